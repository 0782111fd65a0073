"""New rows that have no text to go by: they start from an old token's row, or from the mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warmstart._fills.vectors import Floats
from warmstart._huggingface.fills.estimate import PieceMeans, Recipe
from warmstart._huggingface.fills.pieces import Pieces

NUDGE = 0.05
"""How far a repeated start moves toward a random row."""


@dataclass(frozen=True)
class Starts:
    """For each new token."""

    is_like: NDArray[np.bool_]
    """Its only piece is the old token that it is like."""
    is_repeat: NDArray[np.bool_]
    """An earlier one has the same start."""

    @classmethod
    def of(cls, pieces: Pieces, is_like: Sequence[bool]) -> "Starts":
        like = np.array(is_like, np.bool_)
        origins = np.full(len(pieces), -1)
        origins[like] = pieces.ids[pieces.bounds[:-1][like]]
        is_repeat = like | (pieces.counts == 0)
        candidates = np.flatnonzero(is_repeat)
        is_repeat[candidates[np.unique(origins[candidates], return_index=True)[1]]] = False
        return cls(like, is_repeat)


@dataclass(frozen=True)
class WithStarts:
    """An estimate in which no two such rows are the same."""

    estimator: PieceMeans | Recipe
    plain: PieceMeans
    starts: Starts
    spread: Floats
    seed: int

    def estimate(self, tile: slice) -> Floats:
        values = self.estimator.estimate(tile)
        if (like := self.starts.is_like[tile]).any():
            values[like] = self.plain.estimate(tile)[like]
        repeats = np.flatnonzero(self.starts.is_repeat[tile])
        rng = np.random.default_rng([self.seed, tile.start])
        noise = rng.standard_normal((len(repeats), len(self.spread)), np.float32)
        values[repeats] += NUDGE * (self.plain.mean + self.spread * noise - values[repeats])
        return values
