"""The rows of a block that no old row feeds: new tokens are filled, and padding is zero."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from warmstart._core.arrays import Array, Ids
from warmstart._core.boxes import Box, contiguous_shape, grid, shape_of, whole, with_axis
from warmstart._core.fill import Fill
from warmstart._core.row_map import MISSING, PADDING, RowMap, SharedRowMap

_FILL_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class Picks:
    """The part of a row map that one block covers."""

    old_ids: Ids
    missing_before: int
    """The MISSING rows ahead of the block, by which a fill knows its position."""

    @property
    def missing_after(self) -> int:
        return self.missing_before + int(np.count_nonzero(self.old_ids == MISSING))


class MapCursor:
    """Cuts maps into picks. On each axis a box repeats the last, follows it, or starts at 0.

    Shared maps can be cut anywhere.
    """

    def __init__(self, maps: Mapping[int, RowMap], first_row: int = 0) -> None:
        """No row ahead of `first_row` is MISSING."""
        self._maps = maps
        self._ranges = {0: slice(first_row, first_row), 1: slice(0, 0)}
        self._picks = dict.fromkeys(maps, Picks(np.empty(0, np.int64), 0))

    def along(self, axis: int, part: slice) -> Picks:
        if part != self._ranges[axis]:
            if part.start in (0, self._ranges[axis].stop):
                before = self._picks[axis].missing_after if part.start else 0
            else:
                before = cast(SharedRowMap, self._maps[axis]).missing_before(part.start)
            self._ranges[axis] = part
            self._picks[axis] = Picks(self._maps[axis].old_ids(part.start, part.stop), before)
        return self._picks[axis]

    def picks(self, box: Box) -> dict[int, Picks]:
        return {axis: self.along(axis, box[axis]) for axis in self._maps}


def fill_gaps(block: Array, box: Box, picks: Mapping[int, Picks], fill: Fill | None) -> None:
    """Set every cell of `block`, which lies at `box`, that is not a copy."""
    # Rows come last, so that a new row is the fill of axis 0 all the way across.
    for axis in sorted(picks, reverse=True):
        missing = np.flatnonzero(picks[axis].old_ids == MISSING)
        if not len(missing):
            continue
        assert fill is not None
        first = picks[axis].missing_before
        area = with_axis(box, axis, first, first + len(missing))
        shape = shape_of(area)
        for part in grid(whole(shape), contiguous_shape(shape, _FILL_ELEMENTS)):
            position = tuple(
                slice(a.start + p.start, a.start + p.stop) for a, p in zip(area, part, strict=True)
            )
            cells: Any = (*part[:axis], missing[part[axis]], *part[axis + 1 :])
            block[cells] = fill.read(axis, position)
    for axis in picks:
        padding = np.flatnonzero(picks[axis].old_ids == PADDING)
        if len(padding):
            block.swapaxes(0, axis)[padding] = np.zeros((), block.dtype)
