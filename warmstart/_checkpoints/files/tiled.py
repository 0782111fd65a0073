"""A tensor that is stored as several smaller ones: slices, shards or parts to join."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from warmstart._core.arrays import Array
from warmstart._core.boxes import Box, Shape, overlap, relative, shape_of, whole
from warmstart._core.errors import CorruptCheckpointError
from warmstart._core.tensor import Tensor


class TiledTensor(Tensor):
    """`tiles` pairs each part with its place. They must cover the tensor exactly once."""

    def __init__(
        self, label: str, shape: Shape, dtype: np.dtype[Any], tiles: Sequence[tuple[Box, Tensor]]
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._tiles = [(place, tile) for place, tile in tiles if 0 not in tile.shape]
        fits = all(
            len(place) == len(shape)
            and (shape_of(place), dtype) == (tile.shape, tile.dtype)
            and overlap(place, whole(shape)) == place
            for place, tile in self._tiles
        )
        covered = sum(math.prod(tile.shape) for _, tile in self._tiles)
        if not fits or covered != math.prod(shape) or covered >= 1 << 62 or self._overlaps():
            raise CorruptCheckpointError(
                f"The stored parts of {label} do not cover its shape {list(shape)} exactly once, "
                "so the checkpoint is incomplete or damaged. Copy or save it again."
            )

    @property
    def read_memory(self) -> int:
        inner = max((tile.read_memory for _, tile in self._tiles), default=0)
        return super().read_memory + inner

    def read_into(self, box: Box, out: Array) -> None:
        for index in self._touching(box):
            place, tile = self._tiles[index]
            shared = overlap(box, place)
            assert shared is not None
            tile.read_into(relative(shared, place), out[relative(shared, box) or ...])

    def confirm(self) -> None:
        for _, tile in self._tiles:
            tile.confirm()

    def _overlaps(self) -> bool:
        size = (len(self._tiles), len(self.shape))
        places = [place for place, _ in self._tiles]
        self._starts = np.array([[s.start for s in p] for p in places], np.int64).reshape(size)
        self._stops = np.array([[s.stop for s in p] for p in places], np.int64).reshape(size)
        return any(len(self._touching(place)) > 1 for place in places)

    def _touching(self, box: Box) -> list[int]:
        hit = np.ones(len(self._tiles), bool)
        for axis, part in enumerate(box):
            hit &= (self._starts[:, axis] < part.stop) & (self._stops[:, axis] > part.start)
        return list(np.flatnonzero(hit).tolist())
