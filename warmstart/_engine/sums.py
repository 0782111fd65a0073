"""Statistics of the old tokens' rows that come out the same however the table is cut.

Values are added in float64, strictly in row order within tiles of a fixed size, and the tiles'
sums in tile order. A block that starts inside a tile hands those rows back unsummed.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Array
from warmstart._core.boxes import Shape
from warmstart._core.fill import Statistic, Summary
from warmstart._fills.casting import is_real_float
from warmstart._fills.masks import large_values

_PIECE_ELEMENTS = 1 << 16


def tile_rows(shape: Shape) -> int:
    """A power of two that depends on the width alone."""
    return max(256, _PIECE_ELEMENTS >> (max(1, math.prod(shape[1:])) - 1).bit_length())


def _sum_in_order(rows: Array, carry: Array | float) -> Array:
    rows[0] += carry
    # Along a contiguous axis numpy would add pairwise, which depends on where a piece ends.
    return np.asarray(rows.sum(axis=0) if rows.shape[1] > 1 else np.cumsum(rows)[-1:].copy())


@dataclass
class Sums:
    """Running sums over rows, flattened to one axis."""

    wanted: frozenset[Statistic]
    mask_limit: float | None = None
    """Values below it are left out. Without it, `large` gathers what decides that limit."""
    large: int = 0
    count: int = 0
    num_masks: Array | int = 0
    total: Array | float = 0.0
    squares: Array | float = 0.0
    minimum: Array | float = math.inf

    def add_rows(self, rows: Array, is_token: NDArray[np.bool_]) -> None:
        step = max(1, _PIECE_ELEMENTS // max(1, math.prod(rows.shape[1:])))
        wide = np.complex128 if rows.dtype.kind == "c" else np.float64
        may_hold_masks = "mean" in self.wanted and is_real_float(rows.dtype)
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), step):
                piece, counted = rows[start : start + step], is_token[start : start + step]
                if not counted.all():
                    piece = piece[counted]
                if not len(piece):
                    continue
                values = piece.astype(wide, order="C").reshape(len(piece), -1)
                self.count += len(values)
                if self.mask_limit is not None:
                    is_mask = values < self.mask_limit
                    values[is_mask] = 0
                    self.num_masks = self.num_masks + is_mask.sum(axis=0)
                elif may_hold_masks:
                    # numpy compares narrow floats slowly.
                    self.large |= large_values(piece if piece.itemsize >= 4 else values)
                if "minimum" in self.wanted:
                    self.minimum = np.minimum(self.minimum, values.min(axis=0))
                if "spread" in self.wanted:
                    self.squares = _sum_in_order(values * values, self.squares)
                if self.wanted - {"minimum"}:
                    self.total = _sum_in_order(values, self.total)

    def add_sums(self, other: "Sums") -> None:
        with np.errstate(all="ignore"):
            self.large |= other.large
            self.count += other.count
            self.num_masks = self.num_masks + other.num_masks
            self.total = self.total + other.total
            self.squares = self.squares + other.squares
            self.minimum = np.minimum(self.minimum, other.minimum)

    def summary(self, shape: Shape) -> Summary:
        """The statistics, each of `shape`."""
        if not self.count:
            return Summary(0)
        with np.errstate(all="ignore"):
            count = self.count - self.num_masks
            mean = np.divide(self.total, count)
            found = {"mean": mean, "minimum": self.minimum}
            if "spread" in self.wanted:
                found["spread"] = np.sqrt(np.maximum(self.squares / count - mean * mean, 0))
        masked = None if self.mask_limit is None else np.reshape(count == 0, shape)
        return Summary(self.count, masked, **{s: np.reshape(found[s], shape) for s in self.wanted})


@dataclass(frozen=True)
class BlockSums:
    stop: int
    head: tuple[Array, NDArray[np.bool_]]
    """The rows that continue a tile, and which of them are tokens."""
    tiles: list[Sums]
    """Every tile that begins in the block. The last may be unfinished."""


@dataclass(frozen=True)
class SumOrder:
    """Asks the task that reads a range of old rows to sum them too."""

    wanted: frozenset[Statistic]
    start: int
    is_token: NDArray[np.bool_]
    mask_limit: float | None

    def carry_out(self, rows: Array) -> BlockSums:
        tile = tile_rows(rows.shape)
        first = min(len(rows), -self.start % tile)
        tiles = []
        for start in range(first, len(rows), tile):
            tiles.append(Sums(self.wanted, self.mask_limit))
            tiles[-1].add_rows(rows[start : start + tile], self.is_token[start : start + tile])
        head = rows[:first].copy(), self.is_token[:first]
        return BlockSums(self.start + len(rows), head, tiles)


class Tally:
    """Joins the sums of consecutive blocks, from the first old row on."""

    def __init__(self, wanted: frozenset[Statistic], mask_limit: float | None = None) -> None:
        self.wanted, self.mask_limit, self.position = wanted, mask_limit, 0
        self._closed, self._open = Sums(wanted, mask_limit), Sums(wanted, mask_limit)

    def add(self, block: BlockSums) -> None:
        self._open.add_rows(*block.head)
        for tile in block.tiles:
            self._closed.add_sums(self._open)
            self._open = tile
        self.position = block.stop

    def finish(self) -> Sums:
        self._closed.add_sums(self._open)
        return self._closed
