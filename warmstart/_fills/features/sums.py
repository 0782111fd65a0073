"""Three estimates of a row, all from sums over the old rows.

They are a ridge regression; the average of the mean rows of a token's terms, which acts like its
nearest neighbours; and for each term that is too rare for the ridge, the mean of what that misses.
"""

import numpy as np

from warmstart._fills.features.encoder import Encoder, Inputs, Sparse
from warmstart._fills.ridge import LinearMap, Ridge
from warmstart._fills.vectors import Floats

_PRIOR_ROWS = 4
"""A term's mean is taken as if it had this many more rows, each the mean of all."""
_PRIOR_TERMS = 0.5


class RowSums:
    def __init__(self, encoder: Encoder, dense_width: int, width: int) -> None:
        self._encoder = encoder
        self._inputs = encoder.num_common + dense_width
        self._products = np.zeros((self._inputs, self._inputs + width))
        self._total = np.zeros(self._inputs + width)
        self._count = 0
        self._term_rows = np.zeros((encoder.num_terms, width), np.float32)
        self._term_counts = np.zeros(encoder.num_terms, np.int32)

    @staticmethod
    def memory(inputs: int, terms: int, width: int) -> int:
        return 8 * inputs * (inputs + width) + 4 * terms * (width + 1) + Ridge.memory(inputs, width)

    def add(self, inputs: Inputs, rows: Floats, sign: int = 1) -> None:
        """`rows` are less their mean. With a `sign` of -1 they are taken out again."""
        common, first_dense = inputs.common, self._encoder.num_common
        self._add_pairs(common, sign)
        beside = np.hstack([inputs.dense, rows])
        signed = sign * beside
        common.transposed().add_product(signed, self._products[:, first_dense:])
        self._products[first_dense:, first_dense:] += inputs.dense.T @ signed
        self._total[:first_dense] += sign * np.bincount(common.columns, common.values, first_dense)
        self._total[first_dense:] += signed.sum(axis=0, dtype=np.float64)
        self._count += sign * len(rows)
        self._add_to_terms(inputs.terms, rows, sign)

    def add_rare(self, inputs: Inputs, rows: Floats, ridge: LinearMap, sign: int = 1) -> None:
        """The second pass, with a ridge from the sums of the first."""
        self._add_to_terms(inputs.rare, rows - self.regressed(inputs, ridge), sign)

    def _add_to_terms(self, terms: Sparse, rows: Floats, sign: int) -> None:
        terms.transposed().add_product(sign * rows, self._term_rows)
        np.add.at(self._term_counts, terms.columns, np.int32(sign))

    def _add_pairs(self, common: Sparse, sign: int) -> None:
        """Each entry times every later one of its row, which gives the upper triangle of XᵀX."""
        rows, values = np.append(common.rows, -1), common.values.astype(np.float64)
        offsets, cells = common.columns * self._products.shape[1], self._products.reshape(-1)
        first, gap = np.arange(len(values)), 0
        while len(first):
            products = sign * values[first] * values[first + gap]
            np.add.at(cells, offsets[first] + common.columns[first + gap], products)
            gap += 1
            first = first[rows[first + gap] == rows[first]]

    def ridge(self, penalty: float) -> LinearMap:
        return Ridge.of_sums(self._products, self._total, self._count).solve(penalty)

    def regressed(self, inputs: Inputs, ridge: LinearMap) -> Floats:
        rows = inputs.dense @ ridge.weights[self._encoder.num_common :] + ridge.offset
        inputs.common.add_product(ridge.weights, rows)
        return rows

    def term_means(self, inputs: Inputs) -> Floats:
        """The second and the third estimate."""
        count = len(inputs.dense)
        both = np.zeros((2, count, self._term_rows.shape[1]), np.float32)
        for terms, out in zip((inputs.terms, inputs.rare), both, strict=True):
            counts = self._term_counts[terms.columns]
            shares = ((counts > 0) / (counts + _PRIOR_ROWS)).astype(np.float32)
            Sparse(terms.rows, terms.columns, shares).add_product(self._term_rows, out)
            if terms is inputs.terms:
                weights = shares * counts * terms.values
                out /= np.bincount(terms.rows, weights, count)[:, None] + _PRIOR_TERMS
        return both
