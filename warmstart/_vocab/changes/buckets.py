"""Hash buckets that grow k times: bucket j takes old bucket j mod N.

A hash h falls into h mod kN, and (h mod kN) mod N is h mod N, so every key finds its trained row.
"""

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids
from warmstart._core.row_map import RowMap


class GrownBuckets:
    """A row map that repeats the buckets of `first`, which has only the first N of them."""

    def __init__(self, first: RowMap, old_buckets: range) -> None:
        self._first, self._old = first, old_buckets
        self._later = first.new_buckets[len(old_buckets) :]
        self.num_old, self.num_new = first.num_old, first.num_new
        self.new_buckets, self.num_fanned = first.new_buckets, len(self._later)
        self.num_missing, self.num_unmoved = first.num_missing, first.num_unmoved
        self.fan_out = len(self.new_buckets) // len(old_buckets)
        self.num_copied = first.num_copied + len(self._later)
        self.num_runs = first.num_runs + self.fan_out - 1
        self.keeps_order = False

    def old_ids(self, start: int, stop: int) -> Ids:
        old_ids = self._first.old_ids(start, stop).copy()
        rows = np.arange(max(start, self._later.start), min(stop, self._later.stop))
        old_ids[rows - start] = self._old.start + (rows - self._later.start) % len(self._old)
        return old_ids

    def pairs(self, old_start: int, old_stop: int) -> tuple[Ids, Ids]:
        old_ids, new_ids = self._first.pairs(old_start, old_stop)
        low, high = old_ids.searchsorted([self._old.start, self._old.stop])
        if low == high:
            return old_ids, new_ids
        copies = new_ids[low:high, None] + len(self._old) * np.arange(self.fan_out)
        return (
            np.concatenate([old_ids[:low], old_ids[low:high].repeat(self.fan_out), old_ids[high:]]),
            np.concatenate([new_ids[:low], copies.ravel(), new_ids[high:]]),
        )

    def holds_token(self, old_start: int, old_stop: int) -> NDArray[np.bool_]:
        return self._first.holds_token(old_start, old_stop)
