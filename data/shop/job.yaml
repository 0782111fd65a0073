# Overnight the shop dropped two items, added three and sorted its catalogue anew.
source: monday.pt
output: ../../build/shop/tuesday.pt
overwrite: true
vocabularies:
  items: {stored_in: item2idx, size_in: n_items, new: tuesday.txt}
tensors:
  - {name: model.items.weight, rows: items, init: mean}
  - {name: "model.head.*", rows: items, init: zeros}
