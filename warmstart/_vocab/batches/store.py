"""Batches kept for later passes, so that a vocabulary's file is read and parsed only once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from warmstart._core.arrays import Array, Ids
from warmstart._core.sizes import MIB
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.integer_batch import IntegerBatch
from warmstart._vocab.batches.spill import Spool
from warmstart._vocab.batches.workspace import Workspace

MAX_STORE_BYTES = 8 * MIB


def store_allowance(space: Workspace) -> int:
    """What a store keeps in memory. It is held after the alignment too, so it is small."""
    return min(MAX_STORE_BYTES, space.memory // 32)


def new_store(space: Workspace) -> Spool:
    return Spool(space.scratch, store_allowance(space))


class StoredBatch:
    """Of its positions only the steps between them are kept, which are mostly small or equal."""

    __slots__ = ("_column", "_content", "_series", "bounds", "count", "record_bytes")

    def __init__(self, store: Spool, batch: Batch, record_bytes: int = 0) -> None:
        self.count, self.record_bytes = len(batch), record_bytes
        self.bounds: tuple[int, int] | None = None
        """The least and the greatest token, if they are integers."""
        positions = [x for x in (batch.numbers, batch.ids) if x is not None]
        series = [(int(x[0]), np.diff(x)) for x in positions]
        if isinstance(batch, IntegerBatch):
            content = batch.values
            self.bounds = int(content.min()), int(content.max())
        else:
            content = np.frombuffer(batch.data, np.uint8)
            gaps = np.diff(batch.starts)
            gaps -= batch.lengths[:-1]
            series = [(0, batch.lengths), (int(batch.starts[0]), gaps), *series]
        self._content = content.dtype, len(content)
        self._series: list[tuple[int, int, int | np.dtype[Any]]] = []
        parts = [np.ascontiguousarray(content).view(np.uint8)]
        for first, steps in series:
            low, high = (int(steps.min()), int(steps.max())) if len(steps) else (0, 0)
            narrowest = np.min_scalar_type(-1 - max(high, -low))
            self._series.append((first, len(steps), low if low == high else narrowest))
            parts += [] if low == high else [steps.astype(narrowest).view(np.uint8)]
        self._column = store.keep(np.concatenate(parts))

    def read(self) -> Batch:
        buffer = self._column[:]
        content = np.frombuffer(buffer, *self._content)
        offset = content.nbytes
        series: list[tuple[int, Array | int]] = []
        for first, count, steps in self._series:
            if isinstance(steps, int):
                series.append((first, steps))
            else:
                series.append((first, np.frombuffer(buffer, steps, count, offset)))
                offset += count * steps.itemsize
        if self.bounds:
            return IntegerBatch(*(self._summed(*x) for x in series), values=content)
        (_, sizes), (start, gaps), *positions = series
        lengths = np.broadcast_to(sizes, self.count).astype(np.int64)
        starts = self._summed(start, lengths[:-1] + gaps)
        return Batch(content.tobytes(), starts, lengths, *(self._summed(*x) for x in positions))

    def _summed(self, first: int, steps: Array | int) -> Ids:
        if not isinstance(steps, int):
            return np.concatenate([[first], steps], dtype=np.int64).cumsum()
        if not steps:
            return np.full(self.count, first)
        return np.arange(first, first + steps * self.count, steps)


@dataclass(frozen=True, slots=True)
class Placed:
    """Tokens and their rows, in a form that a task can take along."""

    tokens: StoredBatch | Batch
    start: int | None
    """The first one's row, unless they have ids."""

    def read(self) -> Batch:
        batch = self.tokens.read() if isinstance(self.tokens, StoredBatch) else self.tokens
        return batch if self.start is None else batch.from_row(self.start)


def stretches(
    parts: Iterable[Placed], record_bytes: int, *, as_integers: bool = False
) -> Iterator[list[Placed]]:
    """The work of one task each: parts whose records take up to about `record_bytes`."""
    held: list[Placed] = []
    total = 0
    for part in parts:
        size = 0
        if isinstance(part.tokens, StoredBatch):
            size = 16 * part.tokens.count if as_integers else part.tokens.record_bytes
        if held and total + size > record_bytes:
            yield held
            held, total = [], 0
        held.append(part)
        total += size
    if held:
        yield held
