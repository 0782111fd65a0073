"""The `pieces` and `fitted` initializers. New rows are made a tile at a time, when asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from warmstart._checkpoints.dtypes import float_limits
from warmstart._core.arrays import Array
from warmstart._core.boxes import Box
from warmstart._core.errors import InitError
from warmstart._core.fill import Fill, FitContext, Statistic
from warmstart._core.findings import notice
from warmstart._core.row_map import RowMap
from warmstart._core.tensor import Tensor
from warmstart._fills.blas import BLAS_BUFFERS, blas_lock, one_blas_thread
from warmstart._fills.ridge import Ridge
from warmstart._fills.vectors import TILE, TokenVectors
from warmstart._huggingface.fills.donor_map import DonorMap
from warmstart._huggingface.fills.estimate import (
    BIAS,
    Blend,
    Donation,
    FitSamples,
    PieceMeans,
    Recipe,
)
from warmstart._huggingface.fills.pieces import Pieces
from warmstart._huggingface.fills.starts import Starts, WithStarts
from warmstart._huggingface.fills.usage import Usage

FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
_KEPT_TILES = 8
_TILES_AT_WORK = 10


def _kept_tiles(rows: TokenVectors, missing: int) -> int:
    # Where tokens are columns, every block of the output needs a part of every tile.
    count = -(-missing // TILE)
    return count if rows.axis else min(count, _KEPT_TILES)


def fill_memory(rows: TokenVectors, missing: int, *, fitted: bool) -> int:
    """The most that a fill holds, a donor's share aside."""
    kept = (_kept_tiles(rows, missing) + 1) * TILE * rows.width * rows.tensor.dtype.itemsize
    size = kept + _TILES_AT_WORK * rows.tile_bytes + 2 * rows.tensor.read_memory
    size += 32 * rows.tensor.shape[rows.axis]
    return size + (Ridge.memory(2 * rows.width, rows.width) + BLAS_BUFFERS if fitted else 0)


@dataclass(frozen=True, eq=False)
class TokenInitializer:
    """Starts each new token from the old tokens that spell it."""

    axis: int
    pieces: Pieces
    """Of the MISSING rows, in order."""
    samples: FitSamples
    blend: Blend | None = None
    """None is the plain mean of the pieces."""
    donation: Donation | None = None
    starts: Starts | None = None
    usage: Usage | None = None

    @property
    def statistics(self) -> frozenset[Statistic]:
        return frozenset()

    def check(self, name: str, old: Tensor, maps: Mapping[int, RowMap]) -> None:
        if old.dtype.name not in FLOAT_TYPES or len(maps) > 1:
            cause = "follows two vocabularies" if len(maps) > 1 else f"holds {old.dtype.name}"
            raise InitError(
                f"Tensor {name!r} {cause}, so its new rows cannot be made from a token's pieces. "
                "Give it an `init` of its own under `tensors`, such as zeros."
            )

    def memory(self, old: Tensor, maps: Mapping[int, RowMap]) -> int:
        rows = TokenVectors(old, self.axis)
        size = fill_memory(rows, len(self.pieces), fitted=self.blend is not None)
        if self.donation and rows.width > 1:
            size += DonorMap.memory(rows, self.donation.rows, len(self.donation.own_shared))
        return size + 64 * len(self.pieces.ids)

    def fit(self, old: Tensor, maps: Mapping[int, RowMap], context: FitContext) -> Fill:
        rows = TokenVectors(old, self.axis, context.max_rows)

        def advance() -> None:
            context.monitor.advance("fit", 0, old.nbytes)

        if context.max_rows < TILE < len(self.samples.tokens) and rows.width > 1:
            notice(
                f"New rows of {context.name!r} are computed from tiles of {TILE:,} old rows, more "
                f"than max_rows_in_memory ({context.max_rows:,}), so that no limit changes them."
            )

        with one_blas_thread():
            # A pass over the whole table pays only if some new row is that very mean.
            averaged = self.samples.studied if self.pieces.counts.all() else self.samples.tokens
            with np.errstate(over="ignore", invalid="ignore"):
                plain = PieceMeans(rows, self.pieces, rows.mean(averaged))
            if not np.isfinite(plain.mean).all():
                raise _not_finite(context.name)
            estimator: PieceMeans | Recipe = plain
            if self.blend and rows.width == 1:
                estimator = Recipe.fit(plain, self.samples, BIAS, None, None, advance)
            elif self.blend and rows.width:
                donation = self.donation
                if donation:
                    donation = replace(
                        donation, rows=replace(donation.rows, max_rows=rows.max_rows)
                    )
                estimator = Recipe.fit(
                    plain, self.samples, self.blend, donation, self.usage, advance
                )
        context.monitor.advance("fit", old.nbytes, old.nbytes)
        if self.starts and (self.starts.is_like | self.starts.is_repeat).any():
            studied = self.samples.studied
            spread = rows.take(studied[:: -(-len(studied) // TILE)]).std(axis=0)
            started = WithStarts(estimator, plain, self.starts, spread, context.seed)
            return _TiledFill(context.name, started, rows, len(self.pieces))
        return _TiledFill(context.name, estimator, rows, len(self.pieces))


class _TiledFill:
    """Keeps only the latest tiles: all the new rows of a large model would not fit."""

    def __init__(
        self, name: str, estimator: PieceMeans | Recipe | WithStarts, rows: TokenVectors, count: int
    ) -> None:
        self._name, self._estimator, self._rows, self._count = name, estimator, rows, count
        self._tiles: dict[int, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _TiledFill, (self._name, self._estimator, self._rows, self._count)

    def read(self, axis: int, box: Box) -> Array:
        wanted, rest = box[axis], box[:axis] + box[axis + 1 :]
        parts = [
            self._tile(start)[(slice(max(0, wanted.start - start), wanted.stop - start), *rest)]
            for start in range(wanted.start - wanted.start % TILE, wanted.stop, TILE)
        ]
        return np.moveaxis(np.concatenate(parts), 0, axis)

    def _tile(self, start: int) -> Array:
        with blas_lock:
            tile = self._tiles.pop(start, None)
            if tile is None:
                tile = self._compute(slice(start, min(start + TILE, self._count)))
            self._tiles[start] = tile
            if len(self._tiles) > _kept_tiles(self._rows, self._count):
                del self._tiles[next(iter(self._tiles))]
            return tile

    def _compute(self, tile: slice) -> Array:
        with one_blas_thread():
            values = self._estimator.estimate(tile)
        if not np.isfinite(values).all():
            raise _not_finite(self._name)
        dtype = self._rows.tensor.dtype
        if dtype.itemsize < values.itemsize:
            largest = float(float_limits(dtype).max)
            np.clip(values, -largest, largest, out=values)
        return values.astype(dtype, copy=False).reshape(len(values), *self._rows.row_shape)


def _not_finite(name: str) -> InitError:
    return InitError(
        f"Tensor {name!r}, or the donor's table, holds NaN or infinite values, so new rows cannot "
        "be estimated from it. Give it an `init` of its own under `tensors`, such as zeros."
    )
