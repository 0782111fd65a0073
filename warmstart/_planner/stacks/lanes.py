"""Fills of a stack, made lane by lane.

A *lane* has one row for each row of one vocabulary: a fused table's users, or every class's third
box coordinate. Each is filled like a table of its own, so a new user starts as the mean user.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from warmstart._core.arrays import Array, Ids
from warmstart._core.boxes import Box, contiguous_shape, grid, relative, shape_of, with_axis
from warmstart._core.fill import Fill, FitContext, Initializer
from warmstart._core.monitor import Monitor, Unmonitored
from warmstart._core.row_map import RowMap
from warmstart._core.tensor import WINDOW_BYTES, Tensor
from warmstart._engine.execution import Execution
from warmstart._engine.filling import Filler, FillInputs
from warmstart._engine.limits import FILL_BYTES, Limits
from warmstart._engine.runner import ThreadRunner
from warmstart._storage.scratch import Scratch


class LaneTensor(Tensor):
    """The `rows` of a tensor on one axis."""

    def __init__(self, tensor: Tensor, axis: int, rows: range) -> None:
        self._tensor, self._axis, self._rows = tensor, axis, rows
        self.shape = (*tensor.shape[:axis], len(rows), *tensor.shape[axis + 1 :])
        self.dtype = tensor.dtype
        self._window = min(tensor.nbytes, max(WINDOW_BYTES, tensor.read_memory))

    @property
    def read_memory(self) -> int:
        return self._tensor.read_memory + self._window * (self._rows.step > 1)

    def read_into(self, box: Box, out: Array) -> None:
        axis, step = self._axis, self._rows.step
        if step == 1:
            self._tensor.read_into(self._spanning(box), out)
            return
        for part in grid(box, contiguous_shape(self.shape, self._window // (step * out.itemsize))):
            every = np.empty(shape_of(self._spanning(part)), self.dtype)
            self._tensor.read_into(self._spanning(part), every)
            out[relative(part, box)] = every[(*[slice(None)] * axis, slice(None, None, step))]

    def take_into(self, ids: Ids, out: Array, max_rows: int) -> None:
        if self._axis:
            super().take_into(ids, out, max_rows)
        else:
            self._tensor.take_into(self._rows.start + self._rows.step * ids, out, max_rows)

    def _spanning(self, box: Box) -> Box:
        rows = self._rows[box[self._axis]]
        return with_axis(box, self._axis, rows[0], rows[-1] + 1)


@dataclass(frozen=True)
class Lane:
    inputs: FillInputs
    places: range
    """Its new rows among the MISSING rows of the whole axis."""

    @property
    def limits(self) -> Limits:
        """For summing its old rows. No sum depends on them."""
        return Limits(2 * (FILL_BYTES + self.inputs.source.read_memory), threads=1)


@dataclass(frozen=True)
class ByLane(Initializer):
    lanes: Sequence[Lane]

    def check(self, name: str, old: Tensor, maps: Mapping[int, RowMap]) -> None:
        for inputs in (lane.inputs for lane in self.lanes):
            inputs.initializer.check(name, inputs.source, inputs.maps)

    def memory(self, old: Tensor, maps: Mapping[int, RowMap]) -> int:
        shares = (
            share for lane in self.lanes for share in lane.inputs.shares(lane.limits).values()
        )
        summing = max((share.memory for share in shares), default=0)
        return summing + sum(lane.inputs.held_memory for lane in self.lanes)

    def fit(self, old: Tensor, maps: Mapping[int, RowMap], context: FitContext) -> Fill:
        fills = []
        with closing(ThreadRunner()) as runner:
            execution = Execution(runner, Scratch(), _Fitting(context.monitor), 0)
            for number, lane in enumerate(self.lanes):
                inputs, max_rows = lane.inputs, max(1, context.max_rows // lane.places.step)
                filler = Filler(inputs, replace(lane.limits, max_rows=max_rows), execution)
                # Lanes of one shape would otherwise get the same noise.
                own = replace(context, seed=context.seed + number, summaries=filler.summaries())
                fills.append((lane.places, inputs.initializer.fit(inputs.source, inputs.maps, own)))
        return _Interleaved(fills, old.dtype)


@dataclass(frozen=True)
class _Fitting(Unmonitored):
    monitor: Monitor

    def advance(self, phase: str, done: int, total: int) -> None:
        self.monitor.advance("fit", 1, 1)


@dataclass(frozen=True)
class _Interleaved:
    fills: Sequence[tuple[range, Fill]]
    dtype: np.dtype[Any]

    def read(self, axis: int, box: Box) -> Array:
        out, wanted = np.empty(shape_of(box), self.dtype), box[axis]
        for places, fill in self.fills:
            start, stop = (bisect_left(places, place) for place in (wanted.start, wanted.stop))
            if start < stop:
                own = slice(
                    places[start] - wanted.start, places[stop - 1] + 1 - wanted.start, places.step
                )
                out[(*[slice(None)] * axis, own)] = fill.read(
                    axis, with_axis(box, axis, start, stop)
                )
        return out
