"""The script that people write: a dict and numpy, all in memory.

Arguments: the table, the old vocabulary, the new vocabulary, the output.
"""

import sys
from pathlib import Path

import numpy as np

source, old_vocab, new_vocab, output = sys.argv[1:]

row_of = {token: row for row, token in enumerate(Path(old_vocab).read_bytes().splitlines())}
old_ids = np.array([row_of.get(token, -1) for token in Path(new_vocab).read_bytes().splitlines()])
table = np.load(source)[old_ids]
is_new = old_ids < 0
shape = (np.count_nonzero(is_new), table.shape[1])
table[is_new] = 0.02 * np.random.default_rng(0).standard_normal(shape, np.float32)
np.save(output, table)
