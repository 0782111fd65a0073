"""Each new id's old row, by pandas. Arguments: the old ids and the new ids, as npy."""

import sys

import numpy as np
import pandas as pd

old_ids = pd.Index(np.load(sys.argv[1])).get_indexer(np.load(sys.argv[2]))
print(np.count_nonzero(old_ids >= 0))
