"""The attributes of tokens, kept in scratch in the order in which a fit reads the rows.

A surviving token's *position* is its old row. New tokens follow from the next tile on, in the
order of the MISSING rows. A *term* is a word, a pair of words or a category, hashed to a bucket.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids, bytes_of
from warmstart._fills.vectors import TILE, Floats
from warmstart._storage.scratch import ScratchFile

Words = NDArray[np.uint64]

FIRST_PAIR = 1 << 21
"""Pairs have the upper half of the buckets to themselves, since they would drown the words."""
BUCKETS = 2 * FIRST_PAIR
COLUMN_BITS, POSITION_SHIFT = 9, 31
"""A term is stored as one word: its position, its bucket and its column."""


@dataclass(frozen=True)
class Attributes:
    """Of some tokens that have any."""

    positions: Ids
    """Ascending."""
    terms: Words
    """Ascending."""
    numbers: Floats
    """A row for each position, with NaN where a value is missing."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, chosen: NDArray[np.bool_]) -> Self:
        terms = self.terms[chosen[self.owners]]
        return type(self)(self.positions[chosen], terms, self.numbers[chosen])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    @property
    def owners(self) -> Ids:
        """For each term, the index of its position."""
        starts = self.terms.searchsorted(self.positions.view(np.uint64) << POSITION_SHIFT)
        return np.repeat(np.arange(len(self)), np.diff(starts, append=len(self.terms)))

    @property
    def buckets(self) -> Ids:
        return self.terms.view(np.int64) >> COLUMN_BITS & BUCKETS - 1

    @property
    def columns(self) -> Ids:
        return self.terms.view(np.int64) & (1 << COLUMN_BITS) - 1


class AttributeTable:
    """Written a tile at a time, in order, and then read as often as the fits need."""

    def __init__(
        self, file: ScratchFile, num_old: int, num_numbers: int, vector_widths: Sequence[int]
    ) -> None:
        self.file = file
        self.old_tiles = -(-num_old // TILE)
        self.num_numbers, self.vector_widths = num_numbers, vector_widths
        """What a row of `numbers` is made of, in this order."""
        self.width = num_numbers + sum(vector_widths)
        self.num_old = self.num_new = 0
        """The surviving and the new tokens that have attributes."""
        self.num_terms = self.most_terms = 0
        """In all, and in one tile."""
        self._tiles: list[tuple[int, int, int]] = []

    def append(self, tile: Attributes) -> None:
        if len(self._tiles) < self.old_tiles:
            self.num_old += len(tile)
        else:
            self.num_new += len(tile)
        self.num_terms += len(tile.terms)
        self.most_terms = max(self.most_terms, len(tile.terms))
        self._tiles.append((self.file.size, len(tile), len(tile.terms)))
        for part in vars(tile).values():
            if part.size:
                self.file.append(bytes_of(np.ascontiguousarray(part)))

    def old(self) -> Iterator[Attributes]:
        return map(self._read, range(self.old_tiles))

    def new(self) -> Iterator[Attributes]:
        return map(self._read, range(self.old_tiles, len(self._tiles)))

    def _read(self, number: int) -> Attributes:
        offset, count, terms = self._tiles[number]
        data = np.empty(8 * (count + terms) + 4 * count * self.width, np.uint8)
        if count:
            self.file.read_into(offset, data.data)
        parts = np.split(data, [8 * count, 8 * (count + terms)])
        numbers = parts[2].view(np.float32).reshape(count, self.width)
        return Attributes(parts[0].view(np.int64), parts[1].view(np.uint64), numbers)
