"""Reading the wanted old rows once, in stored order: the first half of a gather or two passes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from warmstart._core.arrays import Array, Ids
from warmstart._core.boxes import ranges, row_box, shape_of
from warmstart._core.row_map import RowMap
from warmstart._core.tensor import Tensor
from warmstart._engine.execution import Execution
from warmstart._engine.filling import FillSource, reading_unit
from warmstart._engine.limits import ID_BYTES, Limits, Share, share_out
from warmstart._engine.runner import Buffers, tasks_at
from warmstart._engine.strategies.table import Table
from warmstart._engine.sums import BlockSums, SumOrder

_DENSE = 8
"""If one row in this many is wanted, the whole stretch is read."""


class Receiver(Protocol):
    """Takes the wanted rows of one stretch."""

    def arrange(self, new_ids: Ids) -> Ids | slice:
        """The order in which it wants them."""

    def receive(self, rows: Array, new_ids: Ids) -> None: ...


@dataclass(frozen=True)
class _ScanStretch:
    source: Tensor
    rows: slice
    old_ids: Ids
    new_ids: Ids
    columns: Ids | None
    sum_order: SumOrder | None
    receiver: Receiver

    @property
    def is_idle(self) -> bool:
        return not len(self.old_ids) and not self.sum_order

    def run(self, buffers: Buffers) -> tuple[int, BlockSums | None]:
        if self.is_idle:
            return 0, None
        source, count = self.source, len(self.old_ids)
        box = row_box(source.shape, self.rows.start, self.rows.stop)
        old = buffers.array("old", shape_of(box), source.dtype)
        if self.sum_order or count * _DENSE >= len(old):
            source.read_into(box, old)
            places = self.old_ids - self.rows.start
        else:
            source.take_into(self.old_ids, old[:count], len(old))
            places = np.arange(count)
        sums = self.sum_order.carry_out(old) if self.sum_order else None
        if count:
            if self.columns is not None:
                shape = (len(old), len(self.columns), *source.shape[2:])
                moved = buffers.array("columns", shape, source.dtype)
                old = np.take(old, self.columns, axis=1, out=moved, mode="clip")
            order = self.receiver.arrange(self.new_ids)
            wanted = buffers.array("new", (max(count, len(old)), *old.shape[1:]), source.dtype)
            np.take(old, places[order], axis=0, out=wanted[:count], mode="clip")
            self.receiver.receive(wanted[:count], self.new_ids)
        return count, sums


def _scan_stretch(
    source: Tensor,
    row_map: RowMap,
    columns: Ids | None,
    receiver_for: Callable[[int, Ids], Receiver],
    place: tuple[int, slice, SumOrder | None],
) -> _ScanStretch:
    stretch, rows, order = place
    old_ids, new_ids = row_map.pairs(rows.start, rows.stop)
    receiver = receiver_for(stretch, new_ids)
    return _ScanStretch(source, rows, old_ids, new_ids, columns, order, receiver)


def plan_scan(table: Table, limits: Limits, wanted_bytes: int) -> Share:
    """Stretches that hold about `wanted_bytes` of old rows."""
    source = table.source
    row_cost = source.row_bytes * (1 + bool(source.chunks)) + table.row_bytes * (
        1 + (1 in table.maps)
    )
    overhead = source.read_memory + table.summing_memory + table.column_memory
    if (rows := table.maps[0]).fan_out > 1:  # A stretch of buckets holds all their copies.
        copy_cost = table.row_bytes + ID_BYTES
        if (all_copies := rows.num_fanned * copy_cost) <= limits.memory // 8:
            overhead += all_copies
        else:
            row_cost += (rows.fan_out - 1) * copy_cost
    share = share_out(
        limits,
        total=source.shape[0],
        row_cost=row_cost + ID_BYTES,
        overhead=overhead,
        wanted=wanted_bytes * row_cost // max(1, source.row_bytes, table.row_bytes),
        unit=reading_unit(source, limits, row_cost + ID_BYTES),
    )
    return table.in_whole_tiles(share)


def scan(
    table: Table,
    share: Share,
    receiver_for: Callable[[int, Ids], Receiver],
    filler: FillSource,
    execution: Execution,
) -> None:
    """Hand every copied row to the receiver of its stretch. Counts as half the table's work."""
    row_map = table.maps[0]
    columns = table.maps[1].old_ids(0, table.shape[1]) if 1 in table.maps else None
    make = partial(_scan_stretch, table.source, row_map, columns, receiver_for)
    stretches = enumerate(ranges(0, row_map.num_old, share.rows))
    places = ((stretch, rows, filler.order_for(rows)) for stretch, rows in stretches)
    tasks = (
        task
        for task in tasks_at(places, make, deferred=table.is_deferred)
        if not (isinstance(task, _ScanStretch) and task.is_idle)
    )
    for count, sums in execution.runner.run(tasks, share.workers):
        filler.add(sums)
        execution.advance(table.nbytes / 2 * count / row_map.num_copied)
