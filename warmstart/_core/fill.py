"""The seam between the engine and the values of new rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Array
from warmstart._core.boxes import Box
from warmstart._core.monitor import Monitor
from warmstart._core.row_map import RowMap
from warmstart._core.storage import Stage
from warmstart._core.tensor import Tensor


class Fill(Protocol):
    """The values of MISSING rows, by position alone. Thread-safe and picklable."""

    def read(self, axis: int, box: Box) -> Array:
        """Values in the tensor's dtype that broadcast to the shape of `box`.

        On `axis` the box counts MISSING rows only: `slice(0, 2)` is the first two. On the other
        axes it is a part of the new tensor. It is a row-major run of at most a MiB or one element.
        """


Statistic = Literal["mean", "spread", "minimum"]


@dataclass(frozen=True)
class Summary:
    """Statistics of the old tokens along one axis, which is kept with length 1."""

    count: int
    masked: NDArray[np.bool_] | None = None
    """Where every token has a mask value, which the mean then is. Elsewhere masks are left out."""
    mean: Array | None = None
    spread: Array | None = None
    minimum: Array | None = None


@dataclass(frozen=True)
class FitContext:
    """What an initializer may use while it fits."""

    name: str
    """The tensor's name, for messages and seeds. Tied tensors share one."""
    seed: int
    summaries: Mapping[int, Summary]
    """For each axis with MISSING rows, the statistics that the initializer asked for."""
    max_rows: int
    """The most old rows to hold at once."""
    threads: int
    monitor: Monitor
    stage: Stage | None = None
    """Set if other machines will read the fill: where to put what it does not hold."""


class Initializer(Protocol):
    """Makes the fill of one tensor. It sees tensors and ids, never paths.

    A subclass inherits the defaults: no statistics, nothing to refuse, and no memory.
    """

    @property
    def statistics(self) -> frozenset[Statistic]:
        """What `fit` needs. The engine gathers it during a read that it makes anyway."""
        return frozenset()

    def check(self, name: str, old: Tensor, maps: Mapping[int, RowMap]) -> None:
        """Refuse, while planning, a fill that cannot be made."""
        return

    def memory(self, old: Tensor, maps: Mapping[int, RowMap]) -> int:
        """The most that `fit` and its fill hold."""
        return 0

    def fit(self, old: Tensor, maps: Mapping[int, RowMap], context: FitContext) -> Fill: ...
