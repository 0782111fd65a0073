"""A tensor with its maps, as the strategies see it, and one row of it as a table of its own."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from warmstart._core.arrays import Array
from warmstart._core.boxes import Box, Shape
from warmstart._core.fill import Fill
from warmstart._core.row_map import RowMap, SharedRowMap, remapped_shape
from warmstart._core.tensor import Tensor
from warmstart._engine.limits import Share

COLUMN_ID_BYTES = 40
"""What is held for each column of a table whose columns move: its map, sorted and not."""


@dataclass(frozen=True)
class Table:
    source: Tensor
    maps: Mapping[int, RowMap]
    summing_memory: int = 0
    """What a task holds to sum the old rows that it reads; 0 if the fill needs no sums."""
    in_whole_tiles: Callable[[Share], Share] = lambda share: share

    @property
    def shape(self) -> Shape:
        return remapped_shape(self.source, self.maps)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.source.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.source.dtype.itemsize

    @property
    def is_deferred(self) -> bool:
        """Whether each task reads its own part of the map, on the worker that runs it."""
        rows = self.maps.get(0)
        return len(self.maps) == 1 and isinstance(rows, SharedRowMap) and rows.is_shared

    @property
    def column_memory(self) -> int:
        return self.maps[1].num_new * COLUMN_ID_BYTES if 1 in self.maps else 0


class SourceRow(Tensor):
    def __init__(self, tensor: Tensor, index: int) -> None:
        self._tensor, self._index = tensor, index
        self.shape, self.dtype = tensor.shape[1:], tensor.dtype
        self.chunks = tensor.chunks[1:] if tensor.chunks else None

    @property
    def window_rows(self) -> int:
        """How much of the row a merged read may hold: a stored chunk, or the usual window."""
        return self.chunks[0] if self.chunks else self.shape[0]

    @property
    def read_memory(self) -> int:
        return self._tensor.read_memory + super().read_memory

    def read_into(self, box: Box, out: Array) -> None:
        self._tensor.read_into((slice(self._index, self._index + 1), *box), out[None])


@dataclass(frozen=True)
class FillRow:
    """The column fill of one new row."""

    fill: Fill
    index: int

    def read(self, axis: int, box: Box) -> Array:
        values = self.fill.read(1, (slice(self.index, self.index + 1), *box))
        return values[0] if values.ndim > len(box) else values
