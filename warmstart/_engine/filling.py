"""Getting a tensor's fill: gathering the statistics it needs, then fitting it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from warmstart._core.boxes import ranges, row_box, shape_of, with_axis
from warmstart._core.fill import Fill, FitContext, Initializer, Statistic, Summary
from warmstart._core.row_map import RowMap
from warmstart._core.tensor import Tensor
from warmstart._engine.execution import Execution
from warmstart._engine.limits import BLOCK_BYTES, FILL_BYTES, Limits, Share, share_out
from warmstart._engine.runner import Buffers
from warmstart._engine.sums import BlockSums, SumOrder, Sums, Tally, tile_rows
from warmstart._fills.masks import mask_limit


def reading_unit(source: Tensor, limits: Limits, row_cost: int) -> int:
    """The rows to read together: a band of stored chunks if one fits, so each is decoded once."""
    band = min(source.chunks[0], source.shape[0]) if source.chunks else 1
    fits = band * row_cost + source.read_memory + 2 * FILL_BYTES <= limits.memory
    return max(1, band) if fits else 1


@dataclass(frozen=True)
class _SumRows:
    source: Tensor
    rows: slice
    order: SumOrder

    def run(self, buffers: Buffers) -> BlockSums:
        box = row_box(self.source.shape, self.rows.start, self.rows.stop)
        rows = buffers.array("old", shape_of(box), self.source.dtype)
        self.source.read_into(box, rows)
        return self.order.carry_out(rows)


@dataclass(frozen=True)
class _SumColumns:
    source: Tensor
    rows: slice
    columns_at_once: int
    wanted: frozenset[Statistic]
    is_token: NDArray[np.bool_]
    mask_limit: float | None

    def run(self, buffers: Buffers) -> tuple[Summary, int]:
        sums = Sums(self.wanted, self.mask_limit)
        rows = row_box(self.source.shape, self.rows.start, self.rows.stop)
        for columns in ranges(0, self.source.shape[1], self.columns_at_once):
            box = with_axis(rows, 1, columns.start, columns.stop)
            block = buffers.array("old", shape_of(box), self.source.dtype)
            self.source.read_into(box, block)
            sums.add_rows(np.moveaxis(block, 1, 0), self.is_token[columns])
        return sums.summary(shape_of(with_axis(rows, 1, 0, 1))), sums.large


@dataclass(frozen=True)
class FillInputs:
    """All that decides a tensor's fill."""

    name: str
    source: Tensor
    maps: Mapping[int, RowMap]
    initializer: Initializer
    seed: int

    @property
    def needed(self) -> bool:
        return any(row_map.num_missing for row_map in self.maps.values())

    def sums_along(self, axis: int) -> bool:
        has_gaps = axis in self.maps and self.maps[axis].num_missing > 0
        return has_gaps and bool(self.initializer.statistics) and self.source.nbytes > 0

    @property
    def held_memory(self) -> int:
        """What is held from the first sum until the last block."""
        size = self.initializer.memory(self.source, self.maps) if self.needed else 0
        for axis in filter(self.sums_along, self.maps):
            cells = math.prod(self.source.shape) // self.source.shape[axis]
            size += cells * 8 * (4 * len(self.initializer.statistics) + 2)  # Two count masks.
        return size + (self.source.shape[1] if self.sums_along(1) else 0)

    @property
    def summing_memory(self) -> int:
        """What a task that sums rows holds beside its block: wide pieces and queued results."""
        if not self.sums_along(0):
            return 0
        width = math.prod(self.source.shape[1:])
        unsummed = min(tile_rows(self.source.shape) * self.source.row_bytes, self.source.nbytes)
        return FILL_BYTES + width * 8 * 4 + (2 * unsummed if self.source.chunks else 0)

    def shares(self, limits: Limits) -> dict[int, Share]:
        """For each axis to sum along, how the old rows that no other stage reads are cut."""
        source = self.source
        shares = {}
        for axis in filter(self.sums_along, self.maps):
            row_cost = source.row_bytes + 4 if axis == 0 else min(source.row_bytes, BLOCK_BYTES)
            share = share_out(
                limits,
                total=source.shape[0],
                row_cost=row_cost,
                overhead=source.read_memory + max(FILL_BYTES, self.summing_memory),
                wanted=BLOCK_BYTES,
                unit=reading_unit(source, limits, row_cost),
            )
            shares[axis] = self.in_whole_tiles(share) if axis == 0 else share
        return shares

    def in_whole_tiles(self, share: Share) -> Share:
        """Round blocks down to tiles, so that no rows wait in a queue to be summed."""
        tile = tile_rows(self.source.shape)
        if not self.sums_along(0) or self.source.chunks:
            return share
        if share.rows < tile:
            return replace(share, workers=1)
        return replace(share, rows=share.rows - share.rows % tile)


class FillSource:
    """Gives a strategy its fill. This one has it already, and so asks for no sums."""

    def __init__(self, fill: Fill | None = None) -> None:
        self._fill = fill

    def order_for(self, rows: slice) -> SumOrder | None:
        """What to sum of `rows`, for a stage that reads the old rows in order from the first."""
        return None

    def add(self, sums: BlockSums | None) -> None:
        """Take the sums that `order_for` asked for."""

    def fill(self) -> Fill | None:
        return self._fill


class Filler(FillSource):
    """Makes the fill when it is first asked for. Stages that read old rows feed it before."""

    def __init__(self, inputs: FillInputs, limits: Limits, execution: Execution) -> None:
        super().__init__()
        self._inputs, self._limits, self._execution = inputs, limits, execution
        self._tally = Tally(inputs.initializer.statistics) if inputs.sums_along(0) else None

    def order_for(self, rows: slice) -> SumOrder | None:
        if self._tally is None:
            return None
        is_token = self._inputs.maps[0].holds_token(rows.start, rows.stop)
        return SumOrder(self._tally.wanted, rows.start, is_token, self._tally.mask_limit)

    def add(self, sums: BlockSums | None) -> None:
        if self._tally and sums:
            self._tally.add(sums)

    def fill(self) -> Fill | None:
        inputs = self._inputs
        if self._fill is None and inputs.needed:
            context = FitContext(
                inputs.name,
                inputs.seed,
                self.summaries(),
                self._limits.max_rows,
                self._limits.threads,
                self._execution.monitor,
                self._execution.stage if self._limits.on_cluster else None,
            )
            self._fill = inputs.initializer.fit(inputs.source, inputs.maps, context)
        return self._fill

    def summaries(self) -> dict[int, Summary]:
        shares = self._inputs.shares(self._limits)
        return {axis: self._summary(axis, share) for axis, share in shares.items()}

    def _summary(self, axis: int, share: Share) -> Summary:
        """Only a tensor that turns out to hold masks is read a second time."""
        add_up = self._sum_columns if axis else self._sum_rows
        plain, large = add_up(share, None)
        if not large or (limit := mask_limit(large)) is None:
            return plain
        summary, _ = add_up(share, limit)
        assert summary.mean is not None and summary.masked is not None and plain.mean is not None
        np.copyto(summary.mean, plain.mean, where=summary.masked)
        if summary.spread is not None:
            summary.spread[summary.masked] = 0
        return summary

    def _sum_rows(self, share: Share, limit: float | None) -> tuple[Summary, int]:
        if limit is not None:
            self._tally = Tally(self._inputs.initializer.statistics, limit)
        source, tally = self._inputs.source, self._tally
        assert tally is not None
        tasks = (
            _SumRows(source, rows, order)
            for rows in ranges(tally.position, source.shape[0], share.rows)
            if (order := self.order_for(rows))
        )
        for block in self._execution.runner.run(tasks, share.workers):
            tally.add(block)
            self._execution.advance()
        sums = tally.finish()
        return sums.summary((1, *source.shape[1:])), sums.large

    def _sum_columns(self, share: Share, limit: float | None) -> tuple[Summary, int]:
        source, wanted = self._inputs.source, self._inputs.initializer.statistics
        is_token = self._inputs.maps[1].holds_token(0, source.shape[1])
        at_once = max(1, BLOCK_BYTES * source.shape[1] // source.row_bytes)
        tasks = (
            _SumColumns(source, rows, at_once, wanted, is_token, limit)
            for rows in ranges(0, source.shape[0], share.rows)
        )
        parts, large = [], 0
        for part, found in self._execution.runner.run(tasks, share.workers):
            parts.append(part)
            large |= found
            self._execution.advance()
        if not parts[0].count:
            return parts[0], 0
        names = [*wanted] if limit is None else [*wanted, "masked"]
        joined = {name: np.concatenate([getattr(p, name) for p in parts]) for name in names}
        return Summary(parts[0].count, **joined), large
