"""The predicted rows, which wait in scratch until the engine asks for them."""

import math
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from warmstart._checkpoints.dtypes import float_limits
from warmstart._core.arrays import Array, Ids, bytes_of
from warmstart._core.boxes import Box, Shape, shape_of, with_axis
from warmstart._core.errors import InitError
from warmstart._core.fill import Fill, FitContext, Initializer, Statistic
from warmstart._core.row_map import RowMap
from warmstart._core.storage import Stage
from warmstart._core.tensor import Tensor
from warmstart._fills.vectors import TILE, Floats, TokenVectors
from warmstart._storage.scratch import ScratchFile


@dataclass(frozen=True)
class _Tiles:
    """Each is a flag for every row that was predicted, then its part of the new tensor."""

    shape: Shape
    dtype: np.dtype[Any]
    home: ScratchFile | tuple[Stage, str]
    fallback: Fill | None = None

    @property
    def size(self) -> int:
        return TILE + math.prod(self.shape) * self.dtype.itemsize

    def load(self, tile: int, offset: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        if isinstance(self.home, ScratchFile):
            self.home.read_into(tile * self.size + offset, data.data)
        else:
            self.home[0].read_spill(f"{self.home[1]}-{tile}", offset, data.data)
        return data

    def read(self, axis: int, box: Box) -> Array:
        out, wanted = np.empty(shape_of(box), self.dtype), box[axis]
        if self.fallback:
            out[...] = self.fallback.read(axis, box)
        stride = math.prod(self.shape[1:]) * self.dtype.itemsize
        for tile in range(wanted.start // TILE, -(-wanted.stop // TILE)):
            start, stop = max(wanted.start, tile * TILE), min(wanted.stop, (tile + 1) * TILE)
            part = with_axis(box, axis, start - tile * TILE, stop - tile * TILE)
            data = self.load(tile, TILE + part[0].start * stride, shape_of(part)[0] * stride)
            values = data.view(self.dtype).reshape(-1, *self.shape[1:])[(slice(None), *part[1:])]
            given = self.load(tile, part[axis].start, stop - start).view(np.bool_)
            place = np.moveaxis(out, axis, 0)[start - wanted.start : stop - wanted.start]
            place[given] = np.moveaxis(values, axis, 0)[given]
        return out


def store_rows(
    name: str, file: ScratchFile, old: TokenVectors, tiles: Iterable[tuple[Ids, Floats]]
) -> _Tiles:
    """`tiles` has, for each tile of the MISSING rows, the places and values of those predicted."""
    dtype = old.tensor.dtype
    largest = min(float(float_limits(dtype).max), float(np.finfo(np.float32).max))
    for places, values in tiles:
        if not np.isfinite(values).all():
            raise InitError(
                f"The values of {name!r} are too large to fit `features` to. Give it `init: mean`."
            )
        given, rows = np.zeros(TILE, np.bool_), np.zeros((TILE, *old.row_shape), dtype)
        given[places] = True
        rows[places] = values.clip(-largest, largest).reshape(-1, *old.row_shape).astype(dtype)
        file.append(bytes_of(given))
        file.append(bytes_of(np.ascontiguousarray(np.moveaxis(rows, 0, old.axis))))
    return _Tiles((*old.row_shape[: old.axis], TILE, *old.row_shape[old.axis :]), dtype, file)


@dataclass(frozen=True)
class Predicted(Initializer):
    tiles: _Tiles
    count: int
    """The rows that were predicted."""
    explained: float
    fallback: Initializer | None
    """For the other rows, if there are any."""

    @property
    def statistics(self) -> frozenset[Statistic]:
        return self.fallback.statistics if self.fallback else frozenset()

    def check(self, name: str, old: Tensor, maps: Mapping[int, RowMap]) -> None:
        if self.fallback:
            self.fallback.check(name, old, maps)

    def memory(self, old: Tensor, maps: Mapping[int, RowMap]) -> int:
        return 2 * self.tiles.size + (self.fallback.memory(old, maps) if self.fallback else 0)

    def fit(self, old: Tensor, maps: Mapping[int, RowMap], context: FitContext) -> Fill:
        tiles = self.tiles
        if context.stage:  # Other machines cannot read this one's scratch.
            (row_map,), prefix = maps.values(), uuid.uuid4().hex
            for tile in range(-(-row_map.num_missing // TILE)):
                context.stage.put_spill(f"{prefix}-{tile}", tiles.load(tile, 0, tiles.size).data)
            tiles = replace(tiles, home=(context.stage, prefix))
        fallback = self.fallback.fit(old, maps, context) if self.fallback else None
        return replace(tiles, fallback=fallback)
