"""Choosing how a table's rows are moved, from its maps and its limits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from warmstart._core.boxes import row_box
from warmstart._core.row_map import MAX_ROWS, RowMap
from warmstart._core.tensor import MERGE_GAP_BYTES
from warmstart._engine.execution import Execution
from warmstart._engine.filling import FillSource
from warmstart._engine.limits import BLOCK_BYTES, Cost, Limits
from warmstart._engine.strategies.gaps import MapCursor
from warmstart._engine.strategies.gather import plan_gather
from warmstart._engine.strategies.pull import Pull, plan_pull, plan_row_parts
from warmstart._engine.strategies.table import FillRow, SourceRow, Table
from warmstart._engine.strategies.two_pass import plan_two_pass
from warmstart._engine.targets import Target, Written


class Strategy(Protocol):
    @property
    def cost(self) -> Cost: ...

    def run(
        self, target: Target, filler: FillSource, execution: Execution
    ) -> Iterator[Written]: ...


def choose_strategy(table: Table, limits: Limits) -> Strategy:
    """The best strategy that fits the limits, or else the one that comes closest."""
    tried = []
    for strategy in _candidates(table, limits):
        if strategy.cost.memory <= limits.memory:
            return strategy
        tried.append(strategy)
    return min(tried, key=lambda strategy: strategy.cost.memory)


def _candidates(table: Table, limits: Limits) -> Iterator[Strategy]:
    rows = table.maps.get(0)
    if rows is None or not table.nbytes or not table.source.nbytes or _has_long_runs(table, rows):
        yield plan_pull(table, limits, "gather" if 1 in table.maps else "copy")
    else:
        if limits.in_memory or (not limits.on_cluster and rows.num_copied < limits.max_rows):
            gather = plan_gather(table, limits)
            # With next to nothing left for reading, two passes are faster.
            if limits.in_memory or table.nbytes <= 0.9 * limits.memory:
                yield gather
        small = limits.on_cluster and table.source.nbytes <= BLOCK_BYTES < limits.max_rows
        if small or rows.keeps_order:
            yield plan_pull(table, limits, "gather")
        yield plan_two_pass(table, limits)
        is_wide = table.row_bytes >= MERGE_GAP_BYTES or table.source.row_bytes >= BLOCK_BYTES
        if is_wide or rows.fan_out > 1:
            yield plan_pull(table, limits, "gather")
    if 1 in table.maps and table.nbytes and (limits.chunk is None or limits.chunk[0] == 1):
        yield _plan_row_by_row(table, limits)


def _has_long_runs(table: Table, rows: RowMap) -> bool:
    source = table.source
    band = source.chunks[0] * source.row_bytes if source.chunks else 0
    if source.seek_bytes and not rows.keeps_order:
        band = source.seek_bytes
    copied = rows.num_copied * source.row_bytes
    return rows.num_runs <= 1 or copied >= rows.num_runs * max(MERGE_GAP_BYTES, 4 * band)


@dataclass(frozen=True)
class _RowByRow:
    """For a row wider than the budget: each is a table of its own, whose rows are the columns."""

    table: Table
    row_limits: Limits
    new_rows: Pull
    cost: Cost

    def run(self, target: Target, filler: FillSource, execution: Execution) -> Iterator[Written]:
        table, fill = self.table, filler.fill()
        cursor = MapCursor(table.maps)
        for index in range(table.shape[0]):
            row = slice(index, index + 1)
            old = int(cursor.along(0, row).old_ids[0]) if 0 in table.maps else index
            if old < 0:
                area = row_box(table.shape, row.start, row.stop)
                yield from self.new_rows.write_area(area, cursor, target, filler, execution)
            else:
                strategy = choose_strategy(_row_table(table, old), self.row_limits)
                row_fill = FillSource(fill and FillRow(fill, index))
                yield from strategy.run(target.row(index), row_fill, execution)


def _row_table(table: Table, index: int) -> Table:
    return Table(SourceRow(table.source, index), {0: table.maps[1]})


def _plan_row_by_row(table: Table, limits: Limits) -> _RowByRow:
    row_limits = replace(limits, max_rows=MAX_ROWS, chunk=limits.chunk and limits.chunk[1:])
    each = choose_strategy(_row_table(table, 0), row_limits).cost
    new_rows = plan_row_parts(table, limits, each.strategy)
    memory = max(each.memory, new_rows.cost.memory if 0 in table.maps else 0)
    cost = replace(each, memory=memory)
    return _RowByRow(table, row_limits, new_rows, cost)
