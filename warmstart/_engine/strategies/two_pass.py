"""For a shuffled table over the budget: partition old rows by output block, then order each."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from warmstart._core.arrays import Array, Ids, bytes_of
from warmstart._core.boxes import Box, grid, ranges, shape_of, whole, with_axis
from warmstart._core.fill import Fill
from warmstart._core.sizes import KIB, MIB
from warmstart._engine.execution import Execution
from warmstart._engine.filling import FillSource
from warmstart._engine.limits import (
    BLOCK_BYTES,
    FILL_BYTES,
    ID_BYTES,
    Cost,
    Limits,
    Share,
    share_out,
)
from warmstart._engine.runner import Buffers, tasks_at
from warmstart._engine.strategies.gaps import MapCursor, Picks, fill_gaps
from warmstart._engine.strategies.scan import plan_scan, scan
from warmstart._engine.strategies.spills import (
    Spill,
    SpillInOutput,
    SpillInScratch,
    SpillOnStage,
    Transfer,
)
from warmstart._engine.strategies.table import Table
from warmstart._engine.targets import FileTarget, Target, Written, joined

_PIECE_BYTES = 2 * MIB
"""An ordered block is made and written in pieces of this size, which stay in the cache."""
_GOOD_TRANSFER_BYTES = 256 * KIB
SMALLEST_WRITE_BYTES = 32 * KIB
"""Below this, partitioning into the output gives way to one large write a stretch into scratch."""


def _stable_order(keys: Ids) -> Ids:
    """As a stable argsort of keys from 0, but a plain sort of packed words is much faster."""
    bits = max(1, len(keys) - 1).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    packed = keys << bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


@dataclass(frozen=True)
class _Partitioning:
    block_rows: int
    store: Transfer

    def arrange(self, new_ids: Ids) -> Ids:
        blocks = new_ids // self.block_rows
        # numpy sorts 8-bit and 16-bit keys by radix, in linear time.
        return np.argsort(blocks.astype(np.min_scalar_type(blocks.max())), kind="stable")

    def receive(self, rows: Array, new_ids: Ids) -> None:
        self.store(bytes_of(rows))


def _partitioning(spill: Spill, block_rows: int, stretch: int, new_ids: Ids) -> _Partitioning:
    return _Partitioning(block_rows, spill.writer(stretch, new_ids))


@dataclass(frozen=True)
class _OrderBlock:
    box: Box
    dtype: np.dtype[np.generic]
    picks: Mapping[int, Picks]
    fetch: Transfer
    piece_rows: int
    fill: Fill | None
    target: Target

    def run(self, buffers: Buffers) -> Written:
        old_ids = self.picks[0].old_ids
        copied = np.flatnonzero(old_ids >= 0)
        partitioned = buffers.array("old", shape_of(self.box), self.dtype)
        self.fetch(bytes_of(partitioned[: len(copied)]))
        homes = np.zeros(len(old_ids), np.int64)
        homes[copied[_stable_order(old_ids[copied])]] = np.arange(len(copied))
        return joined(self.target.algorithm, self._write_pieces(partitioned, homes, buffers))

    def _write_pieces(self, partitioned: Array, homes: Ids, buffers: Buffers) -> Iterator[Written]:
        first, missing = self.box[0].start, self.picks[0].missing_before
        for rows in ranges(0, len(homes), self.piece_rows):
            box = with_axis(self.box, 0, first + rows.start, first + rows.stop)
            piece = buffers.array("new", shape_of(box), self.dtype)
            np.take(partitioned, homes[rows], axis=0, out=piece, mode="clip")
            picks = Picks(self.picks[0].old_ids[rows], missing)
            fill_gaps(piece, box, {**self.picks, 0: picks}, self.fill)
            missing = picks.missing_after
            yield self.target.write(box, piece)


def _order_block(
    spill: Spill,
    cursor: MapCursor,
    dtype: np.dtype[np.generic],
    piece_rows: int,
    fill: Fill | None,
    target: Target,
    place: tuple[int, Box],
) -> _OrderBlock:
    block, box = place
    picks = cursor.picks(box)
    fetch = spill.reader(block, picks[0].old_ids)
    return _OrderBlock(box, dtype, picks, fetch, piece_rows, fill, target)


@dataclass(frozen=True)
class TwoPass:
    table: Table
    partitioning: Share
    ordering: Share
    piece_rows: int
    on_cluster: bool
    cost: Cost

    def run(self, target: Target, filler: FillSource, execution: Execution) -> Iterator[Written]:
        table, block_rows = self.table, self.ordering.rows
        with ExitStack() as cleanup:
            spill = self._open_spill(target, execution, cleanup)
            partitioner = partial(_partitioning, spill, block_rows)
            scan(table, self.partitioning, partitioner, filler, execution)
            boxes = grid(whole(table.shape), (block_rows, *table.shape[1:]))
            parts = spill, MapCursor(table.maps), table.source.dtype, self.piece_rows, filler.fill()
            make = partial(_order_block, *parts, target)
            tasks = tasks_at(enumerate(boxes), make, deferred=table.is_deferred)
            for written in execution.runner.run(tasks, self.ordering.workers):
                execution.advance(written.size / 2)
                yield written

    def _open_spill(self, target: Target, execution: Execution, cleanup: ExitStack) -> Spill:
        table, row_bytes = self.table, self.table.row_bytes
        blocks = -(-table.shape[0] // self.ordering.rows)
        if not self.cost.scratch:
            assert isinstance(target, FileTarget)
            return SpillInOutput(target.sink, target.offset, row_bytes, self.ordering.rows, blocks)
        if self.on_cluster:
            assert execution.stage is not None
            return SpillOnStage(
                execution.stage, row_bytes, self.partitioning.rows, self.ordering.rows, blocks
            )
        stretches = -(-table.source.shape[0] // self.partitioning.rows)
        file = cleanup.enter_context(closing(execution.scratch.create()))
        return SpillInScratch(file, row_bytes, self.partitioning.rows, stretches)


def _piece_rows(table: Table, limits: Limits) -> int:
    unit = limits.chunk[0] if limits.chunk else 1
    rows = min(_PIECE_BYTES, limits.memory // 16) // table.row_bytes
    return max(unit, rows - rows % unit)


def plan_output_blocks(table: Table, limits: Limits, wanted: int, *, held_bytes: int) -> Share:
    """Blocks of whole rows and chunks, each row of which costs `held_bytes` and its ids."""
    chunk = math.prod(limits.chunk) * table.source.dtype.itemsize if limits.chunk else 0
    piece = min(_piece_rows(table, limits), table.shape[0]) * held_bytes
    row_cost = held_bytes + ID_BYTES
    return share_out(
        limits,
        total=table.shape[0],
        row_cost=row_cost,
        overhead=FILL_BYTES + chunk + piece + table.column_memory,
        wanted=wanted // (table.row_bytes + ID_BYTES // 2) * row_cost,
        unit=limits.chunk[0] if limits.chunk else 1,
    )


def plan_two_pass(table: Table, limits: Limits) -> TwoPass:
    cursor_room = 16 * table.source.shape[0] // min(limits.max_rows, 1 << 10)
    limits = replace(limits, memory=limits.memory - cursor_room)
    # Small blocks stay in the cache, but each pair of a stretch and a block is one transfer.
    block_bytes = max(BLOCK_BYTES, math.isqrt(2 * table.nbytes * _GOOD_TRANSFER_BYTES))
    if limits.on_cluster:
        block_bytes *= 2
    ordering = plan_output_blocks(table, limits, block_bytes, held_bytes=table.row_bytes)
    blocks = -(-table.shape[0] // ordering.rows)
    partitioning = plan_scan(table, limits, max(BLOCK_BYTES // 2, blocks * _GOOD_TRANSFER_BYTES))
    stretches = -(-table.source.shape[0] // partitioning.rows)
    partitioned = table.maps[0].num_copied * table.row_bytes
    # Ordering in place cannot be repeated, and a cluster repeats the tasks of a lost worker.
    in_output = (
        limits.rewritable
        and not limits.on_cluster
        and partitioned >= stretches * blocks * SMALLEST_WRITE_BYTES
    )
    memory = max(partitioning.memory, ordering.memory) + cursor_room
    cost = Cost("two_pass", memory, 0 if in_output else partitioned)
    return TwoPass(
        table, partitioning, ordering, _piece_rows(table, limits), limits.on_cluster, cost
    )
