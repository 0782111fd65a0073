"""Make a learned token as likely as its corpus says."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._fills.vectors import Floats, TokenVectors, tiles

_FIRST_PER_LOG_SHARE = 0.06
_LEAST_LOG_SHARE = -10
_LIFT_PER_LOG_RATE = 0.15
_NEUTRAL_LOG_RATE = -14


@dataclass(frozen=True)
class Usage:
    """What each new token's row gains beside its blend. Both are 0 if no corpus taught it."""

    first: Floats
    """Of its first piece: a token that seldom follows from that piece should resemble it less."""
    lift: Floats
    """Along the direction of frequent tokens."""

    @classmethod
    def of(cls, rates: Sequence[tuple[float, float] | None]) -> "Usage":
        """A token's count in the corpus, over its first piece's and over that of all tokens."""
        neutral = 1, np.exp(_NEUTRAL_LOG_RATE)
        share, rate = np.log([pair or neutral for pair in rates]).T
        first = _FIRST_PER_LOG_SHARE * np.clip(share, _LEAST_LOG_SHARE, 0)
        lift = _LIFT_PER_LOG_RATE * (rate - _NEUTRAL_LOG_RATE)
        return cls(first.astype(np.float32), lift.astype(np.float32))


def frequent_direction(rows: TokenVectors, ids: Ids, centre: Floats) -> Floats:
    """The slope of the rows over their log frequency, which by Zipf's law is minus the log rank."""
    frequencies = -np.log1p(ids)
    frequencies -= frequencies.mean()
    total = np.zeros(rows.width)
    for tile in tiles(len(ids)):
        total += frequencies[tile].astype(np.float32) @ (rows.take(ids[tile]) - centre)
    return (total / max(float(frequencies @ frequencies), 1.0)).astype(np.float32)
