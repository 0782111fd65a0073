"""From attributes to the inputs of a regression. Each column gets a length of about 1."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Array, Ids
from warmstart._core.boxes import ranges
from warmstart._fills.features.attributes import BUCKETS, FIRST_PAIR, Attributes, AttributeTable
from warmstart._fills.vectors import Floats

MAX_COMMON = 2048
"""The terms that the ridge has a weight for."""
_KNOTS = 9
_KNOT_WEIGHT, _SLOPE_WEIGHT, _GAP_WEIGHT = 0.5, 0.25, 0.25
_FARTHEST = 8
"""In standard deviations. A typing error in a price must not throw a row far out."""


@dataclass(frozen=True)
class Sparse:
    """The entries of a matrix, ordered by row."""

    rows: Ids
    columns: Ids
    values: Floats

    def __getitem__(self, chosen: Array) -> "Sparse":
        return Sparse(self.rows[chosen], self.columns[chosen], self.values[chosen])

    def transposed(self) -> "Sparse":
        # Sorting keys is several times as fast as a stable argsort.
        order = np.sort(self.columns << 32 | np.arange(len(self.rows))) & (1 << 32) - 1
        return Sparse(self.columns, self.rows, self.values)[order]

    def add_product(self, dense: Floats, out: Array) -> None:
        """Add `self @ dense` to `out`. Rows of about equal length are summed together."""
        starts = np.flatnonzero(np.diff(self.rows, prepend=-1))
        lengths = np.diff(starts, append=len(self.rows))
        classes = np.frexp(lengths - 1)[1]
        for size_class in np.unique(classes).tolist():
            alike = np.flatnonzero(classes == size_class)
            places = np.arange(lengths[alike].max())
            for part in ranges(0, len(alike), max(1, (1 << 17) // len(places) // dense.shape[1])):
                first, length = starts[alike[part], None], lengths[alike[part], None]
                entries = first + np.minimum(places, length - 1)
                weights = self.values[entries] * (places < length)
                terms = dense.take(self.columns[entries], axis=0)
                out[self.rows[first[:, 0]]] += np.einsum("rl,rlw->rw", weights, terms)


@dataclass(frozen=True)
class Inputs:
    common: Sparse
    """The commonest words and categories, weighted by inverse document frequency."""
    dense: Floats
    terms: Sparse
    """The terms whose mean row is kept. Each number's range is one; together they count once."""
    rare: Sparse
    """Likewise for the words and categories that the ridge lacks, which `terms` leaves out."""


class Encoder:
    def __init__(
        self,
        table: AttributeTable,
        counts: NDArray[np.int32],
        is_wanted: NDArray[np.bool_],
        sample: Attributes,
        max_terms: int,
    ) -> None:
        """`counts` are of surviving tokens in each bucket. It is used up.

        Only terms that are wanted by a row to predict get a mean. `sample` sets the scales.
        """
        self._table = table
        self._singles = counts[:FIRST_PAIR].copy()
        common = _commonest(self._singles, MAX_COMMON)
        counts *= is_wanted
        singles = _commonest(counts[:FIRST_PAIR], max_terms)
        pairs = FIRST_PAIR + _commonest(counts[FIRST_PAIR:], max_terms - len(singles))
        kept = np.concatenate([singles, pairs])
        self.num_common, self.num_terms = len(common), len(kept) + _KNOTS * table.num_numbers
        self.is_rare = (kept < FIRST_PAIR) & ~np.isin(kept, common)
        self._common = np.full(FIRST_PAIR, -1, np.int16)
        self._common[common] = np.arange(len(common))
        self._terms = counts
        self._terms.fill(-1)
        self._terms[kept] = np.arange(len(kept))

        is_given = np.isfinite(sample.numbers)
        given = np.maximum(1, is_given.sum(axis=0))
        self._mean = sample.numbers.sum(axis=0, dtype=np.float64, where=is_given) / given
        variance = np.square(sample.numbers - self._mean).sum(axis=0, where=is_given) / given
        self._starts = np.cumsum([0, *[1] * table.num_numbers, *table.vector_widths])
        lengths = np.sqrt([part.sum() for part in np.split(variance, self._starts[1:])[:-1]])
        lengths[lengths == 0] = np.inf
        self._lengths = np.repeat(lengths, np.diff(self._starts))
        self._knots = [
            np.unique(np.quantile(values if len(values) else [0], np.linspace(0, 1, _KNOTS)))
            for values in (
                sample.numbers[is_given[:, n], n].astype(np.float64)
                for n in range(table.num_numbers)
            )
        ]

    @staticmethod
    def dense_width(table: AttributeTable) -> int:
        return table.width + (_KNOTS + 1) * table.num_numbers + len(table.vector_widths)

    @staticmethod
    def memory() -> int:
        return 10 * BUCKETS

    def encode(self, attributes: Attributes) -> Inputs:
        owners, buckets = attributes.owners, attributes.buckets
        terms = Sparse(owners, self._terms[buckets].astype(np.int64), np.ones(len(owners), "f4"))
        single = np.flatnonzero(buckets < FIRST_PAIR)
        owners, buckets, columns = owners[single], buckets[single], attributes.columns[single]
        weights = np.log((self._table.num_old + 2) / (self._singles[buckets] + 1))
        cells = owners * (columns.max(initial=0) + 1) + columns
        weights /= np.sqrt(np.bincount(cells, weights**2))[cells]
        common = Sparse(owners, self._common[buckets].astype(np.int64), weights.astype(np.float32))
        terms = terms[terms.columns >= 0]
        is_rare, places = self.is_rare[terms.columns], self._places(attributes.numbers)
        dense, usual = (
            self._dense(attributes.numbers, places),
            self._add_ranges(terms[~is_rare], places),
        )
        return Inputs(common[common.columns >= 0], dense, usual, terms[is_rare])

    def _places(self, numbers: Floats) -> Array:
        """Where each number lies among the quantiles of its column, or NaN."""
        places = np.empty((len(numbers), len(self._knots)))
        for column, knots in enumerate(self._knots):
            places[:, column] = np.interp(numbers[:, column], knots, np.arange(len(knots)))
        return np.where(np.isfinite(numbers[:, : len(self._knots)]), places, np.nan)

    def _add_ranges(self, terms: Sparse, places: Array) -> Sparse:
        rows, columns = np.nonzero(places >= 0)
        if not len(rows):
            return terms
        slots = len(self.is_rare) + _KNOTS * columns + places[rows, columns].astype(np.int64)
        values = np.append(terms.values, np.full(len(rows), 1 / len(self._knots), np.float32))
        both = Sparse(np.append(terms.rows, rows), np.append(terms.columns, slots), values)
        return both[both.rows.argsort(kind="stable")]

    def _dense(self, numbers: Floats, places: Array) -> Floats:
        """A number is a slope, and a broken line between its quantiles. A gap is an input too."""
        is_given = np.isfinite(numbers)
        scaled = np.where(is_given, numbers - self._mean, 0) / self._lengths
        np.clip(scaled, -_FARTHEST, _FARTHEST, out=scaled)
        scaled[:, : len(self._knots)] *= _SLOPE_WEIGHT
        parts = [scaled, _GAP_WEIGHT * ~is_given[:, self._starts[:-1]]]
        for place in places.T:
            parts.append(_KNOT_WEIGHT * np.fmax(0, 1 - np.abs(place[:, None] - np.arange(_KNOTS))))
        return np.concatenate(parts, axis=1, dtype=np.float32)


def _commonest(counts: NDArray[np.int32], limit: int) -> Ids:
    """At most `limit` of the buckets in use, ascending."""
    if np.count_nonzero(counts) <= limit:
        return np.flatnonzero(counts)
    if not limit:
        return np.empty(0, np.int64)
    least = np.partition(counts, -limit)[-limit]
    chosen = counts > least
    chosen[np.flatnonzero(counts == least)[: limit - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)
