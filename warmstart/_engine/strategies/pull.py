"""One pass: each output block reads the old rows that it needs.

This reads the source once only if neighbouring new rows come from neighbouring old rows: long
runs, an order that is kept, or columns that move within their rows.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from warmstart._core.arrays import Array, Ids, bytes_of
from warmstart._core.boxes import (
    Box,
    Shape,
    contiguous_shape,
    count_blocks,
    flat_start,
    grid,
    shape_of,
    whole,
    with_axis,
)
from warmstart._core.crc import crc_of
from warmstart._core.fill import Fill
from warmstart._core.sizes import KIB
from warmstart._core.tensor import MERGE_GAP_BYTES, Tensor
from warmstart._engine.execution import Execution
from warmstart._engine.filling import FillSource, reading_unit
from warmstart._engine.limits import BLOCK_BYTES, FILL_BYTES, ID_BYTES, Cost, Limits, share_out
from warmstart._engine.runner import Buffers, Task, tasks_at
from warmstart._engine.strategies.gaps import MapCursor, Picks, fill_gaps
from warmstart._engine.strategies.table import SourceRow, Table
from warmstart._engine.sums import BlockSums, SumOrder
from warmstart._engine.targets import FileTarget, Target, Written
from warmstart._job.report import StrategyName

_CACHED_BYTES = 256 * KIB


def _read_rows(
    source: Tensor, old_ids: Ids, box: Box, out: Array, buffers: Buffers, max_rows: int
) -> None:
    """Put the part `box` of each row `old_ids[i]` into `out[i]`. Other rows get any value."""
    places = np.flatnonzero(old_ids >= 0)
    if not len(places):
        return
    wanted = old_ids[places]
    breaks = np.flatnonzero(np.diff(wanted - places)) + 1
    if not len(breaks) or (not source.chunks and len(breaks) * MERGE_GAP_BYTES <= out.nbytes):
        for first, stop in zip([0, *breaks], [*breaks, len(places)], strict=True):
            old, new = int(wanted[first]), int(places[first])
            count = int(places[stop - 1]) + 1 - new
            source.read_into(with_axis(box, 0, old, old + count), out[new : new + count])
        return
    if (wanted[1:] >= wanted[:-1]).all():
        # A row that is no copy repeats its neighbour, so that all land in their places at once.
        source.take_into(np.maximum.accumulate(np.maximum(old_ids, wanted[0])), out, max_rows)
        return
    order = np.argsort(wanted, kind="stable")
    ascending = buffers.array("sorted", (len(order), *out.shape[1:]), out.dtype)
    source.take_into(wanted[order], ascending, max_rows)
    homes = np.zeros(len(old_ids), np.int64)
    homes[places[order]] = np.arange(len(order))
    np.take(ascending, homes, axis=0, out=out, mode="clip")


@dataclass(frozen=True)
class _PullBlock:
    source: Tensor
    box: Box
    target: Target
    picks: Mapping[int, Picks]
    fill: Fill | None = None
    sum_order: SumOrder | None = None
    row_by_row: bool = False
    """An old row is too wide to hold, so only its wanted columns are read."""

    def run(self, buffers: Buffers) -> tuple[Written, BlockSums | None]:
        if written := self._copy_in_kernel(buffers):
            return written, None
        block = buffers.array("new", shape_of(self.box), self.source.dtype)
        if not self.picks:
            self.source.read_into(self.box, block)
        elif 1 in self.picks:
            self._read_columns(block, buffers)
        else:
            _read_rows(self.source, self.picks[0].old_ids, self.box, block, buffers, len(block))
        sums = self.sum_order.carry_out(block) if self.sum_order else None
        fill_gaps(block, self.box, self.picks, self.fill)
        return self.target.write(self.box, block), sums

    def _read_columns(self, block: Array, buffers: Buffers) -> None:
        source, columns = self.source, self.picks[1].old_ids
        first, stop = self.box[0].start, self.box[0].stop
        rows = self.picks[0].old_ids if 0 in self.picks else np.arange(first, stop)
        if not source.nbytes:
            return
        if self.row_by_row:
            for place in np.flatnonzero(rows >= 0):
                row = SourceRow(source, int(rows[place]))
                _read_rows(row, columns, whole(row.shape), block[place], buffers, row.window_rows)
            return
        old = buffers.array("old", (len(rows), *source.shape[1:]), source.dtype)
        _read_rows(source, rows, whole(source.shape), old, buffers, len(rows))
        np.take(old, columns, axis=1, out=block, mode="clip")

    def _copy_in_kernel(self, buffers: Buffers) -> Written | None:
        """Copy a block that keeps its place, which some file systems do by sharing extents."""
        place, target = self.source.locate(), self.target
        if self.picks or self.sum_order or not place or not isinstance(target, FileTarget):
            return None
        shape, itemsize = shape_of(self.box), self.source.dtype.itemsize
        offset = place[1] + flat_start(self.box, self.source.shape) * itemsize
        size = math.prod(shape) * itemsize
        if not target.sink.copy_from(place[0], offset, target.offset_of(self.box), size):
            return None
        checksum = 0
        for part in grid(self.box, contiguous_shape(self.source.shape, _CACHED_BYTES // itemsize)):
            piece = buffers.array("new", shape_of(part), self.source.dtype)
            self.source.read_into(part, piece)
            checksum = crc_of(target.algorithm, bytes_of(piece), checksum)
        return Written(size, checksum)


def _pull_block(
    source: Tensor, target: Target, cursor: MapCursor, fill: Fill | None, row_by_row: bool, box: Box
) -> _PullBlock:
    return _PullBlock(source, box, target, cursor.picks(box), fill, row_by_row=row_by_row)


@dataclass(frozen=True)
class Pull:
    table: Table
    block: Shape
    workers: int
    cost: Cost
    row_by_row: bool = False

    def run(self, target: Target, filler: FillSource, execution: Execution) -> Iterator[Written]:
        table, unmoved = self.table, 0
        area = whole(table.shape)
        if set(table.maps) == {0}:
            # Leading rows that keep their place need no fill, so reading them can feed its sums.
            unmoved = table.maps[0].num_unmoved // self.block[0] * self.block[0]
            summing = filler if self.block[1:] == table.shape[1:] else FillSource()
            tasks = (
                _PullBlock(table.source, box, target, {}, sum_order=summing.order_for(box[0]))
                for box in grid(with_axis(area, 0, 0, unmoved), self.block)
            )
            yield from self._results(tasks, filler, execution)
            area = with_axis(area, 0, unmoved, table.shape[0])
        yield from self.write_area(area, MapCursor(table.maps, unmoved), target, filler, execution)

    def write_area(
        self, area: Box, cursor: MapCursor, target: Target, filler: FillSource, execution: Execution
    ) -> Iterator[Written]:
        table = self.table
        make = partial(_pull_block, table.source, target, cursor, filler.fill(), self.row_by_row)
        tasks = tasks_at(grid(area, self.block), make, deferred=table.is_deferred)
        yield from self._results(tasks, filler, execution)

    def _results(
        self,
        tasks: Iterator[Task[tuple[Written, BlockSums | None]]],
        filler: FillSource,
        execution: Execution,
    ) -> Iterator[Written]:
        for written, sums in execution.runner.run(tasks, self.workers):
            filler.add(sums)
            execution.advance(written.size)
            yield written


def plan_pull(table: Table, limits: Limits, strategy: StrategyName) -> Pull:
    """Blocks of whole rows if they fit, else of parts of a row."""
    if not table.shape or not table.nbytes:
        block = tuple(max(1, size) for size in table.shape)
        return Pull(table, block, 1, Cost(strategy, table.nbytes))
    by_rows = _plan_whole_rows(table, limits, strategy, row_by_row=False)
    fits = by_rows.cost.memory <= limits.memory
    if 1 in table.maps:
        options = [by_rows] if fits else [by_rows, _plan_whole_rows(table, limits, strategy, True)]
    elif fits and (table.row_bytes <= BLOCK_BYTES or table.source.chunks):
        options = [by_rows]
    else:
        options = [by_rows, plan_row_parts(table, limits, strategy)]
    return min(options, key=lambda option: option.cost.memory)


def _overhead(table: Table, limits: Limits) -> int:
    """What a task holds beside its rows: a read's window, a fill's piece, a padded edge chunk."""
    chunk = math.prod(limits.chunk) * table.source.dtype.itemsize if limits.chunk else 0
    return table.source.read_memory + chunk + (FILL_BYTES if table.maps else 0)


def _plan_whole_rows(
    table: Table, limits: Limits, strategy: StrategyName, row_by_row: bool
) -> Pull:
    source = table.source
    old_row = table.row_bytes if row_by_row else source.row_bytes
    scattered = 0 in table.maps and table.maps[0].num_runs > 1
    old_copies = (1 in table.maps) + scattered * (1 + bool(source.chunks))
    row_cost = table.row_bytes + old_copies * old_row + (ID_BYTES if table.maps else 0)
    if scattered:
        # Merged reads pass over as many rows again.
        limits = replace(limits, max_rows=max(1, limits.max_rows // 2))
    band = reading_unit(source, limits, row_cost)
    share = share_out(
        limits,
        total=table.shape[0],
        row_cost=row_cost,
        overhead=_overhead(table, limits) + table.summing_memory + table.column_memory,
        wanted=max(BLOCK_BYTES * (1 + old_copies), band * row_cost * (4 if limits.chunk else 1)),
        unit=limits.chunk[0] if limits.chunk else band,
    )
    if not limits.chunk:
        share = table.in_whole_tiles(share)
    memory = share.memory + (2 * source.read_memory if row_by_row else 0)
    block = (share.rows, *table.shape[1:])
    return Pull(table, block, share.workers, Cost(strategy, memory), row_by_row)


def plan_row_parts(table: Table, limits: Limits, strategy: StrategyName) -> Pull:
    """Blocks smaller than a row. Columns that move can then be filled, but not read."""
    itemsize = table.source.dtype.itemsize
    width = math.prod(table.shape[1:])
    chunk = limits.chunk or (1,) * len(table.shape)
    share = share_out(
        replace(limits, threads=min(limits.threads, limits.max_rows), max_rows=1 << 62),
        total=table.nbytes // itemsize,
        row_cost=itemsize + (ID_BYTES if 1 in table.maps else 0),
        overhead=_overhead(table, limits),
        wanted=BLOCK_BYTES,
        unit=math.prod(chunk),
    )
    sizes = contiguous_shape(table.shape, max(math.prod(chunk), min(share.rows, width)))
    block = tuple(
        size if size == full else size - size % step
        for size, full, step in zip(sizes, table.shape, chunk, strict=True)
    )
    workers = min(share.workers, count_blocks(table.shape, block))
    # Chunks of several rows leave no smaller block, so this plan is then no option.
    memory = share.memory if block[0] == 1 else 1 << 62
    return Pull(table, block, workers, Cost(strategy, memory), row_by_row=True)
