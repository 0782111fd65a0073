"""Builds a row map in memory where it fits, and otherwise in scratch files."""

import copy
import math
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Array, Ids
from warmstart._core.locks import PortableLock
from warmstart._core.row_map import MISSING, PADDING
from warmstart._core.sizes import MIB
from warmstart._vocab.batches.spill import (
    Column,
    Partitioner,
    ScratchColumn,
    Spool,
    blocks,
    new_column,
    write_blocks,
)
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.join.row_map import ArrayRowMap, Readable, Stretch, keys_of

_KEY_BYTES = 8
_KEYS_PER_SIGNPOST = 1 << 12
_ID_SHIFT = 24
"""A partitioned key is an old id packed above the new row's place in its range."""


def _id_type(num_old: int) -> np.dtype[np.int32] | np.dtype[np.int64]:
    return np.dtype(np.int32) if num_old < 1 << 31 else np.dtype(np.int64)


def _fits_in_memory(space: Workspace, num_old: int, num_new: int) -> bool:
    size = num_new * (_id_type(num_old).itemsize + _KEY_BYTES)
    return size <= space.memory // 4 and not space.scratch.is_shared


def map_scratch_bytes(space: Workspace, num_old: int, num_new: int) -> int:
    """The most scratch space that a map takes while it is built."""
    if _fits_in_memory(space, num_old, num_new):
        return 0
    return num_new * (_id_type(num_old).itemsize + 2 * _KEY_BYTES)


def map_column(space: Workspace, num_old: int, num_new: int) -> Column:
    """An unfilled column for the old ids of a map."""
    allowance = space.memory if _fits_in_memory(space, num_old, num_new) else 0
    return new_column(space, num_new, _id_type(num_old), allowance)


def _range_bits(space: Workspace, num_old: int, num_new: int) -> int:
    """The log2 of the rows in a range, whose keys one task holds."""
    # Each range takes a read from each run, and a run is as large as a range.
    wanted = 2 * max(MIB, math.isqrt(_KEY_BYTES * max(num_old, num_new) * space.read_bytes))
    size = min(wanted, space.memory // (16 * space.threads))
    return min(_ID_SHIFT, max(1, size // _KEY_BYTES).bit_length() - 1)


def _key_partitioner(spool: Spool, num_rows: int, bits: int) -> Partitioner:
    return Partitioner(spool, 1, (num_rows >> bits) + 1, _KEY_BYTES << bits)


class MapWriter:
    """Takes a map's old ids in any order. Rows that get none are PADDING. Thread-safe."""

    def __init__(self, space: Workspace, num_old: int, num_new: int) -> None:
        self._space = space
        self._column = map_column(space, num_old, num_new)
        self._spool, self._bits = Spool(space.scratch, 0), _range_bits(space, num_old, num_new)
        self._partitioner = _key_partitioner(self._spool, num_new, self._bits)
        self.run_rows = 1 << self._bits
        """How many rows a fork should take, to store them in one piece."""
        if not isinstance(self._column, ScratchColumn):
            self._column.fill(PADDING)
            self.run_rows = 1

    def fork(self) -> "MapWriter":
        """One for a task, which flushes it and hands it back for `absorb`."""
        fork = copy.copy(self)
        fork._partitioner = self._partitioner.fork()
        return fork

    def absorb(self, fork: "MapWriter") -> None:
        self._partitioner.absorb(fork._partitioner)

    def put(self, rows: Ids, old_ids: Array) -> None:
        if isinstance(self._column, ScratchColumn):
            keys = (old_ids - PADDING) << _ID_SHIFT | rows & ((1 << self._bits) - 1)
            self._partitioner.add(keys.view(np.uint64), rows >> self._bits)
        else:
            self._column[rows] = old_ids

    def flush(self) -> None:
        self._partitioner.flush()

    def finish(self) -> Column:
        if isinstance(column := self._column, ScratchColumn):
            self.flush()
            make = partial(_ids_of_range, self._partitioner, self._bits, column.dtype)
            write_blocks(self._space, column, make, [*blocks(range(len(column)), 1 << self._bits)])
            self._spool.close()
        return column


def _ids_of_range(
    partitioner: Partitioner, bits: int, dtype: np.dtype[Any], rows: slice
) -> tuple[int, Array]:
    keys = partitioner.read(rows.start >> bits).reshape(-1).view(np.int64)
    block = np.full(rows.stop - rows.start, PADDING, dtype)
    block[keys & ((1 << bits) - 1)] = ((keys >> _ID_SHIFT) + PADDING).astype(dtype)
    return rows.start, block


class ScratchRowMap(ArrayRowMap):
    """A row map in scratch files. In memory it keeps one key in 4,096, to find the others."""

    def __init__(self, space: Workspace, old_ids: Readable, num_old: int, *rest: Any) -> None:
        self._space, self._bits = space, _range_bits(space, num_old, len(old_ids))
        self._lock = PortableLock()
        self._index: tuple[ScratchColumn, Array] | None = None
        self.is_shared = space.scratch.is_shared and space.moves_rows
        super().__init__(old_ids, num_old, *rest)

    def missing_before(self, row: int) -> int:
        index = min(row >> self._bits, len(self._missing_before) - 1)
        rest = self._old_ids[index << self._bits : row]
        return self._missing_before[index] + int(np.count_nonzero(rest == MISSING))

    def _ranges(self) -> list[slice]:
        return [*blocks(range(self.num_new), 1 << self._bits)]

    def _stretches(self) -> list[Stretch]:
        found: list[Stretch] = []
        self._space.run(partial(Stretch.of, self._old_ids), self._ranges(), found.append)
        found.sort()
        self._missing_before = [*accumulate((x.missing for x in found), initial=0)]
        self._copied_before = [*accumulate((x.copied for x in found), initial=0)]
        return found

    def _sort_keys(self) -> None:
        if self._space.moves_rows:
            self._index = self._sorted_keys()

    def _sorted_keys(self) -> tuple[ScratchColumn, Array]:
        space, every = self._space, _KEYS_PER_SIGNPOST
        column = new_column(space, self.num_copied, np.uint64, -1)
        assert isinstance(column, ScratchColumn)
        if self.keeps_order:
            items = [*zip(self._copied_before, self._ranges(), strict=False)]
            return column, write_blocks(
                space, column, partial(_keys_at, self._old_ids), items, every
            )
        spool = Spool(space.scratch, 0)
        partitioner = _key_partitioner(spool, self.num_old, self._bits)
        spread = partial(_spread_keys, self._old_ids, partitioner.fork(), self._shift + self._bits)
        space.run(spread, self._ranges(), partitioner.absorb)
        sort, partitions = partial(_sort_range, partitioner), range(partitioner.num_partitions)
        signposts = write_blocks(space, column, sort, partitions, every)
        spool.close()
        return column, signposts

    def _keys_between(self, bounds: NDArray[np.uint64]) -> NDArray[np.uint64]:
        with self._lock:
            column, signposts = self._index = self._index or self._sorted_keys()
        low, high = signposts.searchsorted(bounds).tolist()
        keys = column[max(0, low - 1) * _KEYS_PER_SIGNPOST : high * _KEYS_PER_SIGNPOST]
        first, last = keys.searchsorted(bounds)
        return keys[first:last]


def _keys_at(old_ids: Readable, place: tuple[int, slice]) -> tuple[int, Array]:
    return place[0], keys_of(old_ids, place[1])


def _spread_keys(old_ids: Readable, empty: Partitioner, shift: int, rows: slice) -> Partitioner:
    keys, run = keys_of(old_ids, rows), empty.fork()
    run.add(keys, keys >> np.uint64(shift))
    run.flush()
    return run


def _sort_range(partitioner: Partitioner, partition: int) -> tuple[int, Array]:
    keys = partitioner.read(partition).reshape(-1)
    keys.sort()
    return int(partitioner.sizes[:partition].sum()), keys
