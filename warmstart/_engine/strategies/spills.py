"""Where partitioned rows wait between the two passes.

The first pass reads the old rows a stretch at a time and groups them by output block. However
they are stored, a block gets its rows back in the order of their old ids, so no ids are stored.
The planner of a pass hands out places; the transfers that it returns do the I/O.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.storage import Sink, Stage
from warmstart._storage.scratch import ScratchFile
from warmstart._storage.staged import READS_AT_ONCE

Transfer = Callable[[memoryview], None]
"""Stores a stretch's rows, or fetches a block's. Picklable for a cluster."""


class Spill(Protocol):
    """Stretches are written in order, then blocks are read in order."""

    def writer(self, stretch: int, new_ids: Ids) -> Transfer: ...

    def reader(self, block: int, old_ids: Ids) -> Transfer: ...


def _count(ids: Ids, step: int) -> tuple[Ids, Ids]:
    """Which multiples of `step` the ids fall under, ascending, and how many under each."""
    groups = ids // step
    if len(groups) and groups.max() > 4 * len(groups):
        return np.unique(groups, return_counts=True)
    counts = np.bincount(groups)
    return np.flatnonzero(counts), counts[counts > 0]


def _parts(data: memoryview, offsets: Ids, sizes: Ids) -> list[tuple[int, memoryview]]:
    """Cut `data` into parts of those sizes, each with its offset in a file."""
    spans = zip(offsets.tolist(), sizes.tolist(), np.cumsum(sizes).tolist(), strict=True)
    return [(offset, data[end - size : end]) for offset, size, end in spans]


@dataclass(frozen=True)
class _Spans:
    """Ranges of one file, which lie back to back in memory."""

    file: Sink | ScratchFile
    offsets: Ids
    sizes: Ids

    def store(self, partitioned: memoryview) -> None:
        for offset, part in _parts(partitioned, self.offsets, self.sizes):
            if isinstance(self.file, ScratchFile):
                self.file.write(offset, part)
            else:
                self.file.write(offset, part, final=False)

    def fetch(self, out: memoryview) -> None:
        for offset, part in _parts(out, self.offsets, self.sizes):
            self.file.read_into(offset, part)


class SpillInOutput:
    """Each block's rows wait at the start of its own place in the staged output."""

    def __init__(
        self, sink: Sink, offset: int, row_bytes: int, block_rows: int, blocks: int
    ) -> None:
        self._sink, self._row_bytes, self._block_rows = sink, row_bytes, block_rows
        self._starts = offset + np.arange(blocks) * (block_rows * row_bytes)
        self._ends = self._starts.copy()

    def writer(self, stretch: int, new_ids: Ids) -> Transfer:
        blocks, counts = _count(new_ids, self._block_rows)
        spans = _Spans(self._sink, self._ends[blocks], counts * self._row_bytes)
        self._ends[blocks] += spans.sizes
        return spans.store

    def reader(self, block: int, old_ids: Ids) -> Transfer:
        start = self._starts[block : block + 1]
        return _Spans(self._sink, start, self._ends[block : block + 1] - start).fetch


class SpillInScratch:
    """Each stretch is one write, however many blocks there are. A block reads a part of each."""

    def __init__(
        self, file: ScratchFile, row_bytes: int, stretch_rows: int, stretches: int
    ) -> None:
        self._file, self._row_bytes, self._stretch_rows = file, row_bytes, stretch_rows
        self._next = np.zeros(stretches, np.int64)
        self._end = 0

    def writer(self, stretch: int, new_ids: Ids) -> Transfer:
        size = len(new_ids) * self._row_bytes
        self._next[stretch] = self._end
        self._end += size
        return _Spans(self._file, np.array([self._end - size]), np.array([size])).store

    def reader(self, block: int, old_ids: Ids) -> Transfer:
        stretches, counts = _count(old_ids[old_ids >= 0], self._stretch_rows)
        spans = _Spans(self._file, self._next[stretches], counts * self._row_bytes)
        self._next[stretches] += spans.sizes
        return spans.fetch


@dataclass(frozen=True)
class SpillOnStage:
    """As in scratch, but a file for each stretch, where every machine of a cluster finds it.

    Another file says where each block's rows start in it, so tasks can be made in any order.
    """

    stage: Stage
    row_bytes: int
    stretch_rows: int
    block_rows: int
    blocks: int
    prefix: str = field(default_factory=lambda: os.urandom(4).hex())

    def writer(self, stretch: int, new_ids: Ids) -> Transfer:
        sizes = np.bincount(new_ids // self.block_rows, minlength=self.blocks) * self.row_bytes
        return partial(self._store, f"{self.prefix}-{stretch}", sizes.cumsum() - sizes)

    def reader(self, block: int, old_ids: Ids) -> Transfer:
        stretches, counts = _count(old_ids[old_ids >= 0], self.stretch_rows)
        return partial(self._fetch, block, stretches, counts * self.row_bytes)

    def _store(self, name: str, starts: Ids, partitioned: memoryview) -> None:
        self.stage.put_spill(name, partitioned)
        self.stage.put_spill(f"{name}-starts", starts.astype("<i8").tobytes())

    def _fetch(self, block: int, stretches: Ids, sizes: Ids, out: memoryview) -> None:
        def fetch(stretch: int, part: memoryview) -> None:
            name, start = f"{self.prefix}-{stretch}", memoryview(bytearray(8))
            self.stage.read_spill(f"{name}-starts", 8 * block, start)
            self.stage.read_spill(name, int.from_bytes(start, "little"), part)

        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            list(pool.map(lambda part: fetch(*part), _parts(out, stretches, sizes)))
