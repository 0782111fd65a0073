"""Row maps: for each new row an old row, MISSING or PADDING.

The reverse direction is a sorted column of keys, each an old id packed above a new id.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Array, Ids
from warmstart._core.boxes import ranges
from warmstart._core.errors import LimitError
from warmstart._core.row_map import MISSING

BLOCK_ROWS = 1 << 15


class Readable(Protocol):
    """A one-dimensional array, or something that is sliced like one."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


class Stretch(NamedTuple):
    """What some new rows add to a map's counts."""

    start: int
    unmoved: int
    missing: int
    copied: int = 0
    breaks: int = 0
    keeps_order: bool = True
    first: tuple[int, int] = (0, 0)
    """The old id of the first copied row, and how far it moves."""
    last: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, old_ids: Readable, rows: slice) -> "Stretch":
        ids, missing = old_ids[rows], 0
        shifts = np.arange(rows.start, rows.stop) - ids
        unmoved = int((shifts != 0).argmax()) if shifts.any() else len(ids)
        if not (copied := ids >= 0).all():
            missing = int(np.count_nonzero(ids == MISSING))
            places = np.flatnonzero(copied)
            ids, shifts = ids.take(places, mode="clip"), shifts.take(places, mode="clip")
        if not len(ids):
            return cls(rows.start, unmoved, missing)
        breaks = int(np.count_nonzero(shifts[1:] != shifts[:-1]))
        first, last = ((int(ids[end]), int(shifts[end])) for end in (0, -1))
        ascends = bool((ids[1:] >= ids[:-1]).all())
        return cls(rows.start, unmoved, missing, len(ids), breaks, ascends, first, last)


def keys_of(old_ids: Readable, rows: slice) -> NDArray[np.uint64]:
    """The keys of the copied ones among `rows`, in their order."""
    ids = old_ids[rows]
    places = np.flatnonzero(ids >= 0)
    keys = ids.take(places, mode="clip").astype(np.int64, copy=False)
    keys <<= len(old_ids).bit_length()
    places += rows.start
    keys |= places
    return keys.view(np.uint64)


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
        self._count(self._stretches())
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

    def _stretches(self) -> list[Stretch]:
        return [Stretch.of(self._old_ids, rows) for rows in ranges(0, self.num_new, BLOCK_ROWS)]

    def _count(self, stretches: list[Stretch]) -> None:
        self.num_copied = self.num_missing = self.num_runs = self.num_unmoved = 0
        self.keeps_order = True
        highest, shift = MISSING, None
        for stretch in stretches:
            if self.num_unmoved == stretch.start:
                self.num_unmoved += stretch.unmoved
            self.num_missing += stretch.missing
            if stretch.copied:
                self.num_copied += stretch.copied
                self.num_runs += stretch.breaks + (stretch.first[1] != shift)
                self.keeps_order &= stretch.keeps_order and stretch.first[0] >= highest
                highest, shift = stretch.last

    def _sort_keys(self) -> None:
        self._keys = np.empty(self.num_copied, np.uint64)
        filled = 0
        for rows in ranges(0, self.num_new, BLOCK_ROWS):
            keys = keys_of(self._old_ids, rows)
            self._keys[filled : filled + len(keys)] = keys
            filled += len(keys)
        if not self.keeps_order:
            self._keys.sort()

    def _keys_between(self, bounds: NDArray[np.uint64]) -> NDArray[np.uint64]:
        first, last = self._keys.searchsorted(bounds)
        return self._keys[first:last]
