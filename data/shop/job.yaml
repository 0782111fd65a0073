# Overnight the shop dropped two items, added three and sorted its catalogue anew.
source: monday.safetensors
output: ../../build/shop/tuesday.safetensors
overwrite: true
vocabularies:
  items:
    old: monday.txt
    new: tuesday.txt
tensors:
  - {name: items.weight, rows: items, init: mean}
  - {name: "head.*", rows: items, init: zeros}
