"""The closed-form estimate of a new token's row: from its pieces, and from a donor if any."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids
from warmstart._core.row_map import MISSING
from warmstart._fills.ridge import LinearMap, Ridge
from warmstart._fills.vectors import Floats, TokenVectors, tiles
from warmstart._huggingface.fills.donor_map import DonorMap
from warmstart._huggingface.fills.pieces import Pieces
from warmstart._huggingface.fills.usage import Usage, frequent_direction

OUTLIER_DISTANCE = 10
"""In median distances from the median."""
_EXAMPLES_PER_COLUMN = 8
_FULL_STUDY = 65_536
_STUDIED_RUN = 16


class Blend(NamedTuple):
    """How far a new row moves from the centre toward each estimate."""

    first: float
    last: float
    composed: float
    donated: float = 0.0
    corrected: float = 0.0


SWAP = Blend(0.3, 0.25, 0.6)
EXTENSION = Blend(0.4, 0.25, 0.8)
"""Tokens are added because they are frequent, so they start likelier."""
WITH_DONOR = Blend(0.1, 0.15, 0.3, 0.8, 0.5)
BIAS = Blend(0.0, 0.0, 1.0)
"""A bias is about a log frequency, and a token is rarer than its pieces: only the fit applies."""


@dataclass(frozen=True)
class FitSamples:
    """What the old vocabulary teaches about itself."""

    tokens: Ids
    """The old ids that have a token."""
    studied: Ids
    """The part of them that fits look at."""
    halves: Ids
    """Rows of (left, right, whole) for the studied tokens that are two old tokens joined."""


def studied_among(tokens: Ids, missing: int, width: int) -> Ids:
    """All of the tokens, or evenly spread runs of them, which are quick to read.

    A change to under a hundredth of the vocabulary moves the model little, and gets a quick fit.
    """
    wanted = _EXAMPLES_PER_COLUMN * max(width, 512)
    if 100 * missing >= len(tokens):
        wanted = max(wanted, _FULL_STUDY)
    if len(tokens) <= wanted:
        return tokens
    starts = np.linspace(0, len(tokens) - _STUDIED_RUN, wanted // _STUDIED_RUN, dtype=np.int64)
    places: Ids = starts[:, None] + np.arange(_STUDIED_RUN)
    return tokens[places.ravel()]


@dataclass(frozen=True)
class Donation:
    """A donor's table, and its row for each token, or MISSING."""

    rows: TokenVectors
    of_missing: Ids
    own_shared: Ids
    donor_shared: Ids


@dataclass(frozen=True)
class PieceMeans:
    """The mean of each token's pieces, or of all old tokens if it has none."""

    rows: TokenVectors
    pieces: Pieces
    mean: Floats

    def estimate(self, tile: slice) -> Floats:
        pieces = self.pieces.part(tile.start, tile.stop)
        weights = (1 / pieces.counts[pieces.owners]).astype(np.float32)
        means = self.rows.weighted_sums(len(pieces), pieces.owners, pieces.ids, weights)
        means[pieces.counts == 0] = self.mean
        return means


@dataclass(frozen=True)
class Recipe:
    plain: PieceMeans
    """For tokens with no pieces, or with an untrained one."""
    is_untrained: NDArray[np.bool_]
    centre: Floats
    compose: LinearMap
    blend: Blend
    donor: tuple[DonorMap, Ids] | None
    usage: tuple[Usage, Floats] | None

    @classmethod
    def fit(
        cls,
        plain: PieceMeans,
        samples: FitSamples,
        blend: Blend,
        donation: Donation | None,
        usage: Usage | None,
        advance: Callable[[], None],
    ) -> "Recipe":
        rows = plain.rows
        used = [
            samples.halves.ravel(),
            plain.pieces.ids,
            *([donation.own_shared] if donation else []),
        ]
        is_untrained = _find_untrained(rows, plain.mean, samples.studied, np.concatenate(used))
        centre = plain.mean
        if is_untrained.any():
            centre = rows.mean(samples.studied[~is_untrained[samples.studied]])
        halves = samples.halves[~is_untrained[samples.halves].any(axis=1)]
        ridge = Ridge(2 * rows.width, rows.width)
        for tile in tiles(len(halves)):
            advance()
            examples = np.empty((tile.stop - tile.start, 3, rows.width), np.float32)
            for column, ids in enumerate(halves[tile].T):
                np.subtract(rows.take(ids), centre, out=examples[:, column])
            ridge.add(examples.reshape(len(examples), -1))
        compose = ridge.solve()
        donor = None
        if donation and (trained := ~is_untrained[donation.own_shared]).any():
            advance()
            own, theirs = donation.own_shared[trained], donation.donor_shared[trained]
            donor = DonorMap.fit(rows, centre, own, donation.rows, theirs), donation.of_missing
        taught = None
        if usage:
            ids = samples.studied[~is_untrained[samples.studied]]
            taught = usage, frequent_direction(rows, ids, centre)
        return cls(plain, is_untrained, centre, compose, blend, donor, taught)

    def estimate(self, tile: slice) -> Floats:
        pieces = self.plain.pieces.part(tile.start, tile.stop)
        spoiled = np.bincount(pieces.owners, self.is_untrained[pieces.ids], len(pieces)) > 0
        is_plain = spoiled | (pieces.counts == 0)
        shape = (len(pieces), len(self.centre))
        values = self.plain.estimate(tile) if is_plain.any() else np.empty(shape, np.float32)
        tokens = np.flatnonzero(~is_plain)
        blends = np.tile(np.array(self.blend, np.float32), (len(tokens), 1))
        shifts = np.zeros((len(tokens), shape[1]), np.float32)
        if self.usage:
            usage, direction = self.usage
            blends[:, 0] += usage.first[tile][tokens]
            shifts += usage.lift[tile][tokens, None] * direction
        if self.donor:
            donor, donor_ids = self.donor[0], self.donor[1][tile][tokens]
            if (known := donor_ids != MISSING).any():
                donated, corrected = donor.estimate(donor_ids[known])
                blends[known] = WITH_DONOR
                shifts[known] = WITH_DONOR.donated * donated + WITH_DONOR.corrected * corrected
                del donated, corrected
        rows = self.plain.rows
        last = rows.take(pieces.ids[pieces.bounds[tokens + 1] - 1]) - self.centre
        head = self._heads(pieces)[tokens] - self.centre
        shifts += blends[:, 2:3] * self.compose(np.hstack([head, last]))
        shifts += blends[:, 1:2] * last
        shifts += blends[:, 0:1] * (rows.take(pieces.ids[pieces.bounds[tokens]]) - self.centre)
        values[tokens] = shifts + self.centre
        return values

    def _heads(self, pieces: Pieces) -> Floats:
        """The mean of each token's pieces but the last, or its only piece."""
        owners = pieces.owners
        sizes = np.maximum(pieces.counts - 1, 1)[owners]
        in_head = np.arange(len(owners)) - pieces.bounds[owners] < sizes
        weights = (1 / sizes[in_head]).astype(np.float32)
        return self.plain.rows.weighted_sums(
            len(pieces), owners[in_head], pieces.ids[in_head], weights
        )


def _find_untrained(rows: TokenVectors, mean: Floats, studied: Ids, used: Ids) -> NDArray[np.bool_]:
    """Tokens that training never saw drift far along the mean row, and would wreck a fit."""
    ids = np.union1d(studied, used)
    scores = np.zeros(rows.tensor.shape[rows.axis], np.float32)
    scores[ids] = rows.dot(ids, mean)
    distances = np.abs(scores - np.median(scores[studied]))
    usual = np.median(distances[studied])
    is_untrained = np.zeros(len(scores), np.bool_)
    if usual > 0:
        is_untrained[ids] = distances[ids] > OUTLIER_DISTANCE * usual
    return is_untrained
