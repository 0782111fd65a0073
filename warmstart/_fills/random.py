"""Seeded noise that is the same however the new rows are cut into blocks.

The new cells of a tensor are numbered in row-major order. Each tile of that numbering has a
generator of its own, so any run of cells can be drawn without drawing those before it.
"""

import hashlib
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from warmstart._core.arrays import Array
from warmstart._core.boxes import Box, flat_start, ranges, shape_of
from warmstart._core.errors import InitError
from warmstart._core.fill import Fill, FitContext, Initializer, Statistic
from warmstart._core.row_map import RowMap, remapped_shape
from warmstart._core.tensor import Tensor
from warmstart._fills.casting import cast, is_real_float
from warmstart._fills.statistical import RepeatedRow, statistic_memory, statistic_rows

Distribution = Literal["normal", "truncated_normal", "uniform"]

_TILE = 1 << 15
_TRUNCATION = 2
"""In standard deviations, as in TensorFlow and Keras."""
_REACH = {"normal": (-6, 6), "truncated_normal": (-_TRUNCATION, _TRUNCATION), "uniform": (0, 1)}
_last = threading.local()


def _require_floats(name: str, old: Tensor) -> None:
    if not is_real_float(old.dtype):
        raise InitError(
            f"Tensor {name!r} is {old.dtype}, and random fills are for real floats. "
            "Set its `init` to zeros, constant or mean."
        )


class _Noise:
    """Standard noise for the new cells of one tensor."""

    def __init__(
        self,
        distribution: Distribution,
        old: Tensor,
        maps: Mapping[int, RowMap],
        context: FitContext,
    ) -> None:
        self._distribution = distribution
        self._precision: Any = np.float64 if old.dtype == np.float64 else np.float32
        shape = remapped_shape(old, maps)
        self._shapes = {a: (*shape[:a], m.num_missing, *shape[a + 1 :]) for a, m in maps.items()}
        # With the shapes, so that a table that grows nightly gets other noise each night.
        identity = f"{context.seed} {context.name!a} {old.shape} {shape}"
        self._entropy = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:16])

    def draw(self, axis: int, box: Box) -> Array:
        start = flat_start(box, self._shapes[axis])
        out = np.empty(math.prod(shape_of(box)), self._precision)
        for cells in ranges(start, start + len(out), _TILE):
            tile, skipped = divmod(cells.start, _TILE)
            values = self._tile(axis, tile)[skipped:]
            out[cells.start - start : cells.stop - start] = values[: cells.stop - cells.start]
        return out.reshape(shape_of(box))

    def _tile(self, axis: int, tile: int) -> Array:
        """A thread keeps its last tile, since its next cells mostly start there."""
        key = self, axis, tile
        if getattr(_last, "key", None) != key:
            count = min(_TILE, math.prod(self._shapes[axis]) - tile * _TILE)
            _last.values, _last.key = self._draw_tile(axis, tile, count), key
        values: Array = _last.values
        return values

    def _draw_tile(self, axis: int, tile: int, count: int) -> Array:
        """The first `count` values of a tile."""
        generator = np.random.Generator(np.random.SFC64([self._entropy, axis, tile]))
        if self._distribution == "uniform":
            return generator.random(count, self._precision)
        values = generator.standard_normal(count, self._precision)
        if self._distribution == "truncated_normal":
            while len(values := values[np.abs(values) <= _TRUNCATION]) < count:
                more = generator.standard_normal(count - len(values), self._precision)
                values = np.concatenate([values, more])
        return values


@dataclass(frozen=True)
class _ScaledNoise:
    noise: _Noise
    offset: float
    scale: float
    dtype: np.dtype[Any]
    bounds: tuple[float, float] | None

    def read(self, axis: int, box: Box) -> Array:
        values = self.noise.draw(axis, box)
        values *= self.scale
        if self.offset:
            values += self.offset
        if self.bounds:
            np.clip(values, *self.bounds, out=values)
        return values.astype(self.dtype, copy=False)


@dataclass(frozen=True)
class Random(Initializer):
    """`offset` plus `scale` times standard noise."""

    distribution: Distribution
    offset: float
    scale: float

    def check(self, name: str, old: Tensor, maps: Mapping[int, RowMap]) -> None:
        _require_floats(name, old)
        cast(self._reach(), old.dtype, name)

    def fit(self, old: Tensor, maps: Mapping[int, RowMap], context: FitContext) -> Fill:
        noise = _Noise(self.distribution, old, maps, context)
        bounds = None if self.distribution == "normal" else self._bounds_in(old.dtype)
        return _ScaledNoise(noise, self.offset, self.scale, old.dtype, bounds)

    def _reach(self) -> Array:
        return self.offset + self.scale * np.array(_REACH[self.distribution], np.float64)

    def _bounds_in(self, dtype: np.dtype[Any]) -> tuple[float, float]:
        """The outermost values of `dtype` within the bounds, so that rounding cannot cross them."""
        reach = self._reach()
        low, high = reach.astype(dtype)
        inner_low = np.nextafter(low, high) if float(low) < reach[0] else low
        inner_high = np.nextafter(high, low) if float(high) >= reach[1] else high
        return float(inner_low), float(inner_high)


class GlorotUniform(Initializer):
    """Uniform noise whose limit comes from the whole new tensor's shape."""

    def check(self, name: str, old: Tensor, maps: Mapping[int, RowMap]) -> None:
        _require_floats(name, old)

    def fit(self, old: Tensor, maps: Mapping[int, RowMap], context: FitContext) -> Fill:
        shape = remapped_shape(old, maps)
        fans = (shape[0] + shape[min(1, len(shape) - 1)]) * math.prod(shape[2:])
        limit = math.sqrt(6 / max(1, fans))
        return Random("uniform", -limit, 2 * limit).fit(old, maps, context)


@dataclass(frozen=True)
class _ColumnNoise:
    name: str
    noise: _Noise
    mean: RepeatedRow
    spread: RepeatedRow
    dtype: np.dtype[Any]

    def read(self, axis: int, box: Box) -> Array:
        with np.errstate(all="ignore"):
            values = self.noise.draw(axis, box) * self.spread.read(axis, box)
            values += self.mean.read(axis, box)
        return cast(values, self.dtype, self.name)


@dataclass(frozen=True)
class ColumnNormal(Initializer):
    """Normal noise with each column's old mean and standard deviation."""

    statistics: frozenset[Statistic] = frozenset({"mean", "spread"})

    def check(self, name: str, old: Tensor, maps: Mapping[int, RowMap]) -> None:
        _require_floats(name, old)

    def memory(self, old: Tensor, maps: Mapping[int, RowMap]) -> int:
        return 2 * statistic_memory(old, maps)

    def fit(self, old: Tensor, maps: Mapping[int, RowMap], context: FitContext) -> Fill:
        mean = RepeatedRow(statistic_rows("mean", maps, context))
        spread = RepeatedRow(statistic_rows("spread", maps, context))
        noise = _Noise("normal", old, maps, context)
        return _ColumnNoise(context.name, noise, mean, spread, old.dtype)
