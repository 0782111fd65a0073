"""The script that people write for a checkpoint with an id map: load, remap and save it with torch.

Arguments: the checkpoint, the new vocabulary, the output.
"""

import sys
from pathlib import Path

import torch

source, new_vocab, output = sys.argv[1:]

state = torch.load(source)
tokens = Path(new_vocab).read_text().splitlines()
old_ids = torch.tensor([state["item2idx"].get(token, -1) for token in tokens])
table, is_new = state["array"][old_ids], old_ids < 0
table[is_new] = 0.02 * torch.randn(int(is_new.sum()), table.shape[1])
item2idx = {token: row for row, token in enumerate(tokens)}
torch.save({"array": table, "item2idx": item2idx, "n_items": len(tokens)}, output)
