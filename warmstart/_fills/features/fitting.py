"""Fitting rows to attributes, with the penalty and the blend that predict held-out rows best.

Every sum is taken over fixed tiles, so no budget changes the result.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from warmstart._core.arrays import Array, Ids
from warmstart._core.boxes import whole, with_axis
from warmstart._core.errors import InitError
from warmstart._core.sizes import MIB
from warmstart._fills.blas import BLAS_BUFFERS
from warmstart._fills.features.attributes import BUCKETS, Attributes, AttributeTable
from warmstart._fills.features.encoder import MAX_COMMON, Encoder, Inputs
from warmstart._fills.features.sums import RowSums
from warmstart._fills.masks import large_values, mask_limit
from warmstart._fills.ridge import LinearMap
from warmstart._fills.vectors import TILE, Floats, TokenVectors

_PENALTIES = (0.002, 0.05, 0.4, 2, 8, 30, 150)
_LEAST_PENALTY_PER_ROW = 1e-6
"""Below this, float32's rounding of the sums would outweigh the penalty."""
_FOLDS, _FOLD_ROWS, _ENOUGH_HELD_OUT = 5, 4 * TILE, TILE
_TERM_MEAN_BYTES = 32 * MIB
_PASSES = 3
_CHANCE = 2
"""A gain of up to this many standard errors is put down to chance."""
_READ_BYTES = 4 * MIB

Advance = Callable[[int, int], None]


@dataclass(frozen=True)
class Predictor:
    encoder: Encoder
    sums: RowSums
    ridge: LinearMap
    blend: Floats
    mean: Floats
    explained: float
    """The share of the held-out rows' variance."""

    def __call__(self, attributes: Attributes) -> Floats:
        inputs = self.encoder.encode(attributes)
        regressed, means = self.sums.regressed(inputs, self.ridge), self.sums.term_means(inputs)
        blended: Floats = np.einsum("e,erw->rw", self.blend, np.stack([regressed, *means]))
        return self.mean + blended


def fit_memory(table: AttributeTable, rows: TokenVectors) -> int:
    dense, terms = Encoder.dense_width(table), min(table.num_terms, _max_terms(rows))
    sums = RowSums.memory(min(MAX_COMMON, table.num_terms) + dense, terms + dense, rows.width)
    held_tiles = 1 + min(table.num_old // _FOLDS, _FOLD_ROWS) / TILE
    examples = int((48 + 12 * held_tiles) * TILE * (rows.width + dense))
    examples += int((120 + 16 * held_tiles) * table.most_terms) + 4 * dense * (dense + rows.width)
    reading = 2 * _block_rows(rows) * rows.width * rows.tensor.dtype.itemsize
    return Encoder.memory() + sums + examples + reading + rows.tensor.read_memory + BLAS_BUFFERS


def fit(name: str, table: AttributeTable, rows: TokenVectors, advance: Advance) -> Predictor:
    """Call it with one BLAS thread."""
    survey = _Survey(name, table, rows, None, advance)
    if limit := mask_limit(survey.large):
        del survey
        survey = _Survey(name, table, rows, limit, advance)
    mean, sample = survey.mean, Attributes.joined(survey.held_out)
    encoder = Encoder(table, survey.counts, survey.is_wanted, sample, _max_terms(rows))
    held_rows, folds = np.concatenate(survey.held_rows) - mean, _folds(table, sample.positions)
    del survey
    sums = RowSums(encoder, Encoder.dense_width(table), rows.width)
    for number, attributes, values in _examples(table, rows, limit):
        advance(table.old_tiles + number, _PASSES * table.old_tiles)
        sums.add(encoder.encode(attributes), values - mean)

    penalties = sorted({max(p, _LEAST_PENALTY_PER_ROW * table.num_old) for p in _PENALTIES})
    first = sums.ridge(penalties[len(penalties) // 2])
    for number, attributes, values in _examples(table, rows, limit) if any(encoder.is_rare) else ():
        advance(2 * table.old_tiles + number, _PASSES * table.old_tiles)
        sums.add_rare(encoder.encode(attributes), values - mean, first)

    def held_out(fold: int) -> Iterator[tuple[Inputs, Floats]]:
        numbers = np.where(folds == fold, (np.cumsum(folds == fold) - 1) // TILE, -1)
        for number in range(numbers.max() + 1):
            advance(1, 1)
            yield encoder.encode(sample[numbers == number]), held_rows[numbers == number]

    def add_fold(fold: int, sign: int) -> None:
        for inputs, truth in held_out(fold):
            sums.add(inputs, truth, sign)
            sums.add_rare(inputs, truth, first, sign)

    trials: list[list[Array]] = [[] for _ in penalties]
    for fold in np.unique(folds).tolist():
        add_fold(fold, -1)
        for trial, ridge in zip(trials, map(sums.ridge, penalties), strict=True):
            trial += [_products(sums, ridge, *part) for part in held_out(fold)]
        add_fold(fold, 1)
    products = np.stack([np.concatenate(trial) for trial in trials])
    errors = (products[..., 1, 1] - 2 * products[..., 0, 1]).sum(axis=1)  # Of the ridge alone.
    best = int(np.nan_to_num(errors, nan=np.inf).argmin())
    blend, explained = _blend(products[best])
    return Predictor(encoder, sums, sums.ridge(penalties[best]), blend, mean, explained)


def _max_terms(rows: TokenVectors) -> int:
    return _TERM_MEAN_BYTES // (4 * (rows.width + 16))


def _block_rows(rows: TokenVectors) -> int:
    """Whole tiles to read at once: enough for a stored chunk, which is decoded whole."""
    tensor = rows.tensor
    wanted = min(rows.max_rows, _READ_BYTES // (rows.width * tensor.dtype.itemsize))
    wanted = max(wanted, tensor.chunks[rows.axis] if tensor.chunks else 1)
    return -(-min(wanted, tensor.shape[rows.axis]) // TILE) * TILE


def _examples(
    table: AttributeTable, rows: TokenVectors, mask_limit: float | None
) -> Iterator[tuple[int, Attributes, Floats]]:
    """Each tile's number, and its surviving tokens with their rows, less those that are masked."""
    tensor, size, start = rows.tensor, _block_rows(rows), -1
    for number, attributes in enumerate(table.old()):
        if not len(attributes):
            continue
        if start != (start := number * TILE // size * size):
            block = tensor.read(with_axis(whole(tensor.shape), rows.axis, start, start + size))
        values = np.moveaxis(block, rows.axis, 0)[attributes.positions - start]
        values = values.reshape(-1, rows.width).astype(np.float32, copy=False)
        is_masked = np.asarray((values <= (mask_limit or -np.inf)).any(axis=1))
        if not is_masked.any():
            yield number, attributes, values
        elif not is_masked.all():
            yield number, attributes[~is_masked], values[~is_masked]


def _folds(table: AttributeTable, positions: Ids) -> Ids:
    """By a hash, since rows are often in the order of some attribute. -1 is never held out."""
    count = max(_FOLDS, -(-table.num_old // _FOLD_ROWS))
    hashes = (positions.view(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    hashes = (hashes ^ hashes >> 29) * np.uint64(0xBF58476D1CE4E5B9)
    folds = (hashes >> 32).view(np.int64) % count
    return np.where(folds * table.num_old < _ENOUGH_HELD_OUT * count, folds, -1)


class _Survey:
    """The first pass: the mean, any masks, how common the terms are, and the rows to hold out."""

    def __init__(
        self,
        name: str,
        table: AttributeTable,
        rows: TokenVectors,
        mask_limit: float | None,
        advance: Advance,
    ) -> None:
        self.counts, self.is_wanted = np.zeros(BUCKETS, np.int32), np.zeros(BUCKETS, np.bool_)
        self.held_out: list[Attributes] = []
        self.held_rows: list[Floats] = []
        self.large, total, count = 0, np.zeros(rows.width), 0
        for number, attributes, values in _examples(table, rows, mask_limit):
            advance(number, _PASSES * table.old_tiles)
            total += values.sum(axis=0, dtype=np.float64)
            if not np.isfinite(total).all():
                raise InitError(
                    f"The old rows of {name!r} hold NaN or infinity, and so would the new rows "
                    "that are made from them. If training diverged, take an earlier checkpoint. "
                    "Otherwise give it an `init` that reads no old row, such as zeros."
                )
            count += len(values)
            self.large |= large_values(values)
            np.add.at(self.counts, attributes.buckets, np.int32(1))
            if (is_held := _folds(table, attributes.positions) >= 0).any():
                self.held_out.append(attributes[is_held])
                self.held_rows.append(values[is_held])
        if not self.held_out:
            raise InitError(
                f"The surviving rows of {name!r} hold masks, such as -inf, which leaves too few "
                "to fit `features` to. Give it `init: mean`."
            )
        self.mean = (total / count).astype(np.float32)
        for part in (self.held_out, table.new()):
            for attributes in part:
                self.is_wanted[attributes.buckets] = True


def _products(sums: RowSums, ridge: LinearMap, inputs: Inputs, truth: Floats) -> Array:
    """For each held-out row, the dot products among that row and its three estimates."""
    vectors = np.stack([truth, sums.regressed(inputs, ridge), *sums.term_means(inputs)])
    return np.asarray(np.einsum("arw,brw->rab", vectors, vectors, dtype=np.float64))


def _blend(products: Array) -> tuple[Floats, float]:
    """The best weights of the estimates that are not negative, and what share they explain."""
    total, best, gain = np.nan_to_num(products.sum(axis=0)), np.zeros(4), 0.0
    for used in (list(used) for size in (1, 2, 3) for used in combinations((1, 2, 3), size)):
        weights = np.zeros(4)
        weights[used] = np.linalg.lstsq(total[used][:, used], total[0, used], rcond=1e-6)[0]
        if weights.min() >= 0 and weights @ total[0] > gain:
            best, gain = weights, float(weights @ total[0])
    if not gain:
        return np.zeros(3, np.float32), 0.0
    # Each row's estimate times its error: their spread gives the standard error of the gain.
    error = np.linalg.norm(products @ best @ ([1, 0, 0, 0] - best))
    trust = max(0.0, 1 - (_CHANCE * error / gain) ** 2)
    return (trust * best[1:]).astype(np.float32), float(trust * (2 - trust) * gain / total[0, 0])
