"""The seam between vocabularies and the engine: which old row each new row takes."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids
from warmstart._core.boxes import Shape
from warmstart._core.tensor import Tensor

MAX_ROWS = 1 << 40
MISSING = -1
"""In a row map: a new token or OOV bucket, whose row the initializer fills."""
PADDING = -2
"""In a row map: a spare row that no token reaches, which is zero."""


class RowMap(Protocol):
    """For each new row, an old row, MISSING or PADDING. Thread-safe; an array or a scratch file.

    One old row may feed several new rows.
    """

    num_old: int
    num_new: int
    num_copied: int
    """New rows that have an old row."""
    num_missing: int
    """New rows that are MISSING."""
    num_runs: int
    """Stretches of copied rows that all move equally far. Rows that are not copied end none."""
    fan_out: int
    """The most new rows that one old OOV bucket feeds."""
    num_fanned: int
    """The new rows that are a bucket's second or later copy."""
    num_unmoved: int
    """The leading rows that keep their id."""
    keeps_order: bool
    """Whether tokens were only dropped and inserted, so that old ids never fall."""
    new_buckets: range
    """The new rows that are OOV buckets."""

    def old_ids(self, start: int, stop: int) -> Ids:
        """The map's values for a range of new rows. The caller must not change them."""

    def pairs(self, old_start: int, old_stop: int) -> tuple[Ids, Ids]:
        """(old ids, new ids) of the copies from a range of old rows, by ascending old id."""

    def holds_token(self, old_start: int, old_stop: int) -> NDArray[np.bool_]:
        """Which old rows are tokens or named reserved rows: no buckets, padding or gaps."""


@runtime_checkable
class SharedRowMap(RowMap, Protocol):
    """A map that may lie where the workers of a cluster can read it."""

    is_shared: bool
    """Whether it does. Then it is picklable, and small."""

    def missing_before(self, row: int) -> int:
        """The MISSING rows ahead of a new row."""


def remapped_shape(old: Tensor, maps: Mapping[int, RowMap]) -> Shape:
    return tuple(maps[axis].num_new if axis in maps else n for axis, n in enumerate(old.shape))


def changes_rows(row_map: RowMap) -> bool:
    return not row_map.num_old == row_map.num_new == row_map.num_unmoved
