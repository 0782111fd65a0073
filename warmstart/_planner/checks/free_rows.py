"""The doubt that rows behind a mapping's last id, which `mode: stable` takes for free, are in use.

Freed rows collect there, so their number proves nothing. But they were left as zeros, and what
training does to a row that no token reaches seldom makes it look like a token's.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from warmstart._core.arrays import Array
from warmstart._core.findings import notice
from warmstart._core.tensor import Tensor
from warmstart._fills.casting import is_real_float
from warmstart._job.binding import stack_of
from warmstart._job.vocabulary_keys import Vocabulary
from warmstart._planner.binding import Bound
from warmstart._planner.stacks.lanes import LaneTensor
from warmstart._planner.stacks.sizes import offered
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.sides.reserved import MAX_RESERVED, IndexedAxis

_RUNS, _RUN_ROWS, _MAX_WIDTH = 8, 32, 256
_LEAST_SIZE, _LEAST_ACCUMULATED = 0.5, 0.1
"""Of the median token's."""
_LEAST_WIDTH = 8
"""In fewer dimensions a direction tells nothing."""


def check_free_rows(
    specs: Mapping[str, Vocabulary],
    aligned: Mapping[str, Aligned],
    indexed: Mapping[str, IndexedAxis],
    tensors: Mapping[str, Tensor],
    bound: Bound,
) -> None:
    for name, axis in indexed.items():
        if name not in aligned:
            continue
        spec, (old, _) = specs[name], aligned[name].sides
        stated = spec.old.after, spec.old.oov_buckets, spec.old.padding, spec.old.num_rows
        if not (old.listing.omits_free_rows and old.padding) or any(x is not None for x in stated):
            continue
        facts = f"has no token for the last {old.padding:,} of the {axis.size:,} rows"
        multiple = spec.new.pad_to_multiple
        is_capacity = spec.new.num_rows == axis.size or (multiple and axis.size % multiple == 0)
        sizes = {n: rows.row_map.num_old for n, rows in aligned.items()} | {name: old.used_rows}
        stacks = "" if spec.new.num_rows else offered(name, axis, sizes)
        has_holes = len(old.listed_rows) > old.tokens.count
        may_be_reserved = old.padding <= MAX_RESERVED and not (has_holes or is_capacity)
        if (stacks or may_be_reserved) and _look_trained(name, aligned[name], tensors, bound):
            old.listing.doubt(
                f"{facts} of {axis.tensor!r}, which look trained, and `mode: stable` would give "
                f"them to new tokens. {stacks}If they are OOV, mask or other reserved rows, give "
                f"`old` `oov_buckets: {old.padding}`, or their names in `after`. If they are free, "
                "give it `after: []`."
            )
        elif old.listing.format is None:  # A file with this layout is one of `save_vocab`.
            notice(
                f"{old.label} {facts}, which count as free. State `after` or `oov_buckets` of "
                "`old`, even as `after: []`, to say which of them are not."
            )


def _look_trained(name: str, aligned: Aligned, tensors: Mapping[str, Tensor], bound: Bound) -> bool:
    """Whether one of the first rows behind the tokens is like theirs, in every table."""
    tables: list[tuple[Array, Array]] = []
    accumulators: list[tuple[Array, Array]] = []
    for tensor, lane, axis in _lanes(name, tensors, bound):
        tokens, rows = _samples(lane, axis, aligned)
        if tensor in bound.tables:
            tables += [(tokens, rows)] * bool(tokens.any())
        elif tokens.any() and tokens.min() >= 0:
            accumulators.append((tokens, rows))
    signs = []
    with np.errstate(all="ignore"):
        # A bias has one number a row, which may be small for any token.
        for tokens, rows in [pair for pair in tables if pair[0].shape[1] > 1] or tables:
            sizes, usual = np.linalg.norm(rows, axis=1), np.median(np.linalg.norm(tokens, axis=1))
            signs.append((sizes > 0) & (sizes >= _LEAST_SIZE * usual))
            if not accumulators and tokens.shape[1] >= _LEAST_WIDTH:
                signs.append(~_are_pushed(tokens, rows))
        for tokens, rows in accumulators if tables else ():
            # A row that is not zero though it had no gradient at all is none that a job freed.
            sums, usual = rows.sum(axis=1), np.median(tokens.sum(axis=1))
            signs.append((sums == 0) | (sums >= _LEAST_ACCUMULATED * usual))
    return bool(signs and np.all(signs, axis=0).any())


def _are_pushed(tokens: Array, rows: Array) -> Array:
    """A softmax moves a row that is never the answer along the line that all tokens share."""
    mean = tokens.mean(axis=0)
    usual, own = (
        x @ mean / np.linalg.norm(x, axis=1) / np.linalg.norm(mean) for x in (tokens, rows)
    )
    return np.asarray((own < -0.7) | (own > max(0.95, np.nanmedian(usual) + 0.05)))


def _lanes(
    name: str, tensors: Mapping[str, Tensor], bound: Bound
) -> Iterator[tuple[str, Tensor, int]]:
    """Each tensor that the vocabulary alone indexes, with one row for each of its rows."""
    for key, binding in bound.bindings.items():
        for axis, index in binding.vocabularies.items():
            stack, tensor = stack_of(index), tensors[key]
            if set(stack.names) == {name} and tensor.nbytes and is_real_float(tensor.dtype):
                rows = range(0, tensor.shape[axis] // len(stack.names), stack.rows_per_token)
                yield key, LaneTensor(tensor, axis, rows), axis


def _samples(tensor: Tensor, axis: int, aligned: Aligned) -> tuple[Array, Array]:
    """The first values of some tokens' rows from all over the table, and of the rows behind."""
    old, _ = aligned.sides
    widest = max(range(len(tensor.shape)), key=lambda a: tensor.shape[a] * (a != axis))
    box = [slice(_MAX_WIDTH if a == widest else 1) for a in range(len(tensor.shape))]

    def read(start: int, stop: int) -> Array:
        box[axis] = slice(start, stop)
        return np.moveaxis(tensor.read(box), axis, 0).reshape(stop - start, -1).astype(np.float64)

    listed = old.listed_rows
    runs = (
        (start, min(start + _RUN_ROWS, listed.stop))
        for start in listed[:: max(_RUN_ROWS, len(listed) // _RUNS)]
    )
    tokens = np.concatenate([read(*run)[aligned.row_map.holds_token(*run)] for run in runs])
    return tokens, read(old.used_rows, min(old.num_rows, old.used_rows + _RUN_ROWS))
