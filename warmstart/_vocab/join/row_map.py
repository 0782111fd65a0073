"""Row maps: for each new row an old row, MISSING or PADDING.

The reverse direction is a sorted column of keys, each an old id packed above a new id.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Array, Ids
from warmstart._core.errors import LimitError
from warmstart._core.row_map import MISSING

_BLOCK_ROWS = 1 << 15


class Readable(Protocol):
    """A one-dimensional array, or something that is sliced like one."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


class ArrayRowMap:
    """A row map that keeps `old_ids`, and adds 8 bytes of memory for each copied row."""

    fan_out, num_fanned = 1, 0

    def __init__(
        self,
        old_ids: Readable,
        num_old: int,
        holds_token: Readable | None = None,
        new_buckets: range = range(0),
    ) -> None:
        self.num_old = num_old
        self.num_new = len(old_ids)
        self.new_buckets = new_buckets
        self._old_ids = old_ids
        self._holds_token = holds_token
        self._shift = self.num_new.bit_length()
        if num_old.bit_length() + self._shift > 64:
            raise LimitError(
                f"A map from {num_old:,} to {self.num_new:,} rows is too large: up to "
                f"{2**32 - 1:,} rows a side are supported. Split the table."
            )
        self._count()
        self._sort_keys()

    def old_ids(self, start: int, stop: int) -> Ids:
        return self._old_ids[start:stop].astype(np.int64, copy=False)

    def pairs(self, old_start: int, old_stop: int) -> tuple[Ids, Ids]:
        bounds = [min(row, self.num_old) << self._shift for row in (old_start, old_stop)]
        keys = self._keys_between(np.array(bounds, np.uint64))
        old_ids = keys >> np.uint64(self._shift)
        new_ids = keys & np.uint64((1 << self._shift) - 1)
        return old_ids.view(np.int64), new_ids.view(np.int64)

    def holds_token(self, old_start: int, old_stop: int) -> NDArray[np.bool_]:
        if self._holds_token is None:
            return np.ones(len(range(self.num_old)[old_start:old_stop]), np.bool_)
        return self._holds_token[old_start:old_stop]

    def _count(self) -> None:
        self.num_copied = self.num_missing = self.num_runs = self.num_unmoved = 0
        self.keeps_order = True
        highest, shift = MISSING, None
        for start in range(0, self.num_new, _BLOCK_ROWS):
            ids = self._old_ids[start : start + _BLOCK_ROWS]
            shifts = np.arange(start, start + len(ids)) - ids
            if self.num_unmoved == start:
                self.num_unmoved += int((shifts != 0).argmax()) if shifts.any() else len(ids)
            if not (copied := ids >= 0).all():
                self.num_missing += int(np.count_nonzero(ids == MISSING))
                ids, shifts = ids[copied], shifts[copied]
            if len(ids):
                self.num_copied += len(ids)
                self.num_runs += int(np.count_nonzero(shifts[1:] != shifts[:-1]))
                self.num_runs += int(shifts[0]) != shift
                self.keeps_order &= bool(ids[0] >= highest and (ids[1:] >= ids[:-1]).all())
                highest, shift = int(ids[-1]), int(shifts[-1])

    def _unsorted_keys(self) -> Iterator[NDArray[np.uint64]]:
        for start in range(0, self.num_new, _BLOCK_ROWS):
            ids = self.old_ids(start, start + _BLOCK_ROWS)
            keys = ids << self._shift
            keys |= np.arange(start, start + len(ids))
            yield keys[ids >= 0].view(np.uint64)

    def _sort_keys(self) -> None:
        self._keys = np.empty(self.num_copied, np.uint64)
        filled = 0
        for keys in self._unsorted_keys():
            self._keys[filled : filled + len(keys)] = keys
            filled += len(keys)
        if not self.keeps_order:
            self._keys.sort()

    def _keys_between(self, bounds: NDArray[np.uint64]) -> NDArray[np.uint64]:
        first, last = self._keys.searchsorted(bounds)
        return self._keys[first:last]
