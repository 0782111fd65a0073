"""Arrays that stay in memory while they fit, and otherwise go to scratch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warmstart._core.arrays import Array, Ids, bytes_of
from warmstart._core.locks import PortableLock
from warmstart._storage.scratch import Scratch, ScratchFile
from warmstart._vocab.batches.workspace import Work, Workspace


@dataclass(frozen=True, slots=True)
class ScratchColumn:
    """A one-dimensional array in a scratch file, read and written by slices."""

    file: ScratchFile
    dtype: np.dtype[Any]
    length: int
    offset: int = 0

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> Array:
        wanted = range(self.length)[rows]
        out = np.empty(len(wanted), self.dtype)
        self.read_into(wanted.start, out)
        return out

    def __setitem__(self, rows: slice, values: Array) -> None:
        data = bytes_of(np.ascontiguousarray(values, self.dtype))
        self.file.write(self.offset + rows.start * self.dtype.itemsize, data)

    def read_into(self, start: int, out: Array) -> None:
        if len(out):
            self.file.read_into(self.offset + start * self.dtype.itemsize, out.data.cast("B"))


Column = Array | ScratchColumn


def new_column(space: Workspace, length: int, dtype: DTypeLike, allowance: int) -> Column:
    """A column for the caller to fill: in memory if it takes at most `allowance` bytes."""
    size = length * np.dtype(dtype).itemsize
    if size <= allowance and not space.scratch.is_shared:
        return np.empty(length, dtype)
    space.scratch.require(size, "for the row map")
    return ScratchColumn(space.scratch.create(), np.dtype(dtype), length)


def discard(column: Column) -> None:
    if isinstance(column, ScratchColumn):
        column.file.close()


def blocks(rows: range, size: int) -> Iterator[slice]:
    for start in range(rows.start, rows.stop, size):
        yield slice(start, min(start + size, rows.stop))


def fill(column: Column, rows: range, first: int, space: Workspace, step: int = 0) -> None:
    """Set `rows` to `first`, and each later one to `step` more."""
    for block in blocks(rows, space.batch_rows):
        column[block] = first + step * np.arange(block.start - rows.start, block.stop - rows.start)
        space.advance()


def write_blocks(
    space: Workspace,
    column: ScratchColumn,
    make: Callable[[Work], tuple[int, Array]],
    items: Sequence[Work],
    every: int = 0,
) -> Array:
    """Let a task for each item `make` values, and write them from the row that it names.

    Returns the values in the rows that are multiples of `every`, if that is given.
    """
    samples = np.empty(-(-len(column) // every) if every else 0, column.dtype)

    def take(result: tuple[ScratchFile, int, Array]) -> None:
        written, first, values = result
        column.file.take_over(written)
        samples[first : first + len(values)] = values

    blank = replace(column, file=column.file.blank())
    space.run(partial(_write_block, blank, make, every), items, take)
    return samples


def _write_block(
    column: ScratchColumn, make: Callable[[Work], tuple[int, Array]], every: int, item: Work
) -> tuple[ScratchFile, int, Array]:
    start, values = make(item)
    column = replace(column, file=column.file.blank())
    column[start : start + len(values)] = values
    if not every:
        return column.file, 0, values[:0]
    return column.file, -(-start // every), values[-start % every :: every]


def values_at(column: Column, rows: Ids, window: int) -> Array:
    """The values at ascending `rows`, reading at most `window` at once."""
    if not isinstance(column, ScratchColumn):
        return column[rows]
    parts = np.split(rows, np.flatnonzero(np.diff(rows // window)) + 1)
    return np.concatenate([column[part[0] : part[-1] + 1][part - part[0]] for part in parts])


class Spool:
    """Keeps arrays: the first `allowance` bytes in memory, the rest in scratch. Thread-safe."""

    def __init__(self, scratch: Scratch, allowance: int) -> None:
        self.scratch = scratch
        self._allowance = 0 if scratch.is_shared else allowance
        self._file: ScratchFile | None = None
        self._lock = PortableLock()

    def fork(self) -> "Spool":
        """For one task. Another machine cannot append to this one's file."""
        return Spool(self.scratch, 0) if self.scratch.is_shared else self

    def keep(self, values: Array) -> Column:
        with self._lock:
            if values.nbytes <= self._allowance:
                self._allowance -= values.nbytes
                return values
            file = self._file = self._file or self.scratch.create()
        return ScratchColumn(file, values.dtype, len(values), file.append(bytes_of(values)))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


class Partitioner:
    """Splits records of `width` words into partitions, to be read back one at a time.

    Records gather into a run, which is stored in one piece, ordered by partition: once they
    take `run_bytes`, and on `flush`. Thread-safe.
    """

    def __init__(
        self, spool: Spool, width: int, num_partitions: int, run_bytes: int = 1 << 62
    ) -> None:
        self.num_partitions = num_partitions
        self._spool = spool
        self._width = width
        self._run_bytes = run_bytes
        self._partition_type = np.min_scalar_type(num_partitions - 1)
        self._lock = PortableLock()
        self._waiting: list[tuple[Array, Array]] = []
        self._waiting_bytes = 0
        self._runs: list[tuple[Column, Array]] = []
        self.sizes = np.zeros(num_partitions, np.int64)
        """The records in each partition, once flushed."""

    def fork(self) -> "Partitioner":
        """An empty one for a task, which flushes it and hands it back for `absorb`."""
        return Partitioner(self._spool.fork(), self._width, self.num_partitions, self._run_bytes)

    def absorb(self, fork: "Partitioner") -> None:
        with self._lock:
            self._runs += fork._runs
            self.sizes += fork.sizes

    def add(self, records: NDArray[np.uint64], partitions: Array) -> None:
        partitions = partitions.astype(self._partition_type)
        with self._lock:
            self._waiting.append((records.reshape(-1, self._width), partitions))
            self._waiting_bytes += records.nbytes
            full = self._waiting_bytes >= self._run_bytes
        if full:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not waiting:
            return
        records, partitions = (np.concatenate(parts) for parts in zip(*waiting, strict=True))
        del waiting
        sizes = np.bincount(partitions, minlength=self.num_partitions)
        if self.num_partitions > 1:
            # For keys of one or two bytes, a stable sort is a radix sort.
            records = records.take(partitions.argsort(kind="stable"), axis=0, mode="clip")
        bounds = np.zeros(self.num_partitions + 1, np.uint32)
        bounds[1:] = sizes.cumsum() * self._width
        run = self._spool.keep(records.reshape(-1))
        with self._lock:
            self._runs.append((run, bounds))
            self.sizes += sizes

    def read(self, partition: int) -> NDArray[np.uint64]:
        out = np.empty((self.sizes[partition], self._width), np.uint64)
        words, filled = out.reshape(-1), 0
        data, reads = words.view(np.uint8).data, []
        for run, bounds in self._runs:
            start, stop = bounds.item(partition), bounds.item(partition + 1)
            end = filled + stop - start
            if not isinstance(run, ScratchColumn):
                words[filled:end] = run[start:stop]
            elif start < stop:
                reads.append((run.file, run.offset + 8 * start, data[8 * filled : 8 * end]))
            filled = end
        self._spool.scratch.read_all(reads)
        return out

    def pieces(self, partition: int, limit: int) -> Iterator[NDArray[np.uint64]]:
        """A partition in pieces of about `limit` bytes, for one that may not fit whole."""
        step = max(1, limit // (8 * self._width)) * self._width
        held: list[Array] = []
        size = 0
        for run, bounds in self._runs:
            for words in blocks(range(*bounds[partition : partition + 2].tolist()), step):
                held.append(run[words])
                size += len(held[-1])
                if size >= step:
                    yield np.concatenate(held).reshape(-1, self._width)
                    held, size = [], 0
        if held:
            yield np.concatenate(held).reshape(-1, self._width)
