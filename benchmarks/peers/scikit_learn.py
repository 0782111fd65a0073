"""New rows from descriptions as people write it: a hashing vectoriser and a ridge, in memory.

Arguments: the table, the old vocabulary, the new vocabulary, the descriptions, the output.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import Ridge

source, old_vocab, new_vocab, items, output = sys.argv[1:]

old, new = (pd.Index(Path(path).read_text().splitlines()) for path in (old_vocab, new_vocab))
old_ids = old.get_indexer(new)
table, is_new = np.load(source)[old_ids], old_ids < 0
descriptions = pd.read_parquet(items).set_index("sku")["description"].loc[new]
words = HashingVectorizer(n_features=1 << 18, dtype=np.float32).transform(descriptions)
table[is_new] = Ridge(alpha=1.0).fit(words[~is_new], table[~is_new]).predict(words[is_new])
np.save(output, table)
