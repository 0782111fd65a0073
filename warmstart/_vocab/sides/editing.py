"""Sides that are made from the tokens of others. All batches here state their rows, ascending."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from warmstart._core.arrays import Array
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.integer_batch import IntegerBatch
from warmstart._vocab.batches.spill import Column, values_at
from warmstart._vocab.batches.store import new_store
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import TokenList


def relisted(like: TokenList, batches: Iterable[Batch]) -> TokenList:
    """Other tokens, with all else that is known of `like`."""
    tokens = TokenList(like.listing, first_id=like.first_id, file_rows=like.file_rows)
    tokens.skipped = like.skipped
    spool = new_store(like.listing.space)
    for batch in filter(len, batches):
        is_text = not isinstance(batch, IntegerBatch)
        is_sparse = is_text and len(batch.data) > 2 * (int(batch.lengths.sum()) + len(batch))
        tokens.add(spool, batch.compacted() if is_sparse else batch)
        like.listing.space.advance()
    return tokens


def part_of(side: Side, batches: Iterable[Batch]) -> Side:
    """A side of as many rows, in which only these have a name."""
    tokens = relisted(side.tokens, batches)
    tokens.ids = range(side.num_rows)
    return Side(tokens)


def where(side: Side, column: Column, test: Callable[[Array], Array]) -> Iterator[Batch]:
    """The names of the rows whose value in `column` passes the test."""
    for batch in side.named():
        chosen = batch[test(values_at(column, batch.rows, side.space.batch_rows))]
        if len(chosen):
            yield chosen
        side.space.advance()


def overlaid(under: Iterable[Batch], over: Iterable[Batch]) -> Iterator[Batch]:
    """The tokens of both, by row. Where both have one, that of `over`."""
    lowers, uppers = filter(len, under), filter(len, over)
    lower, upper = next(lowers, None), next(uppers, None)
    while lower and upper:
        last = min(lower.rows[-1], upper.rows[-1])
        cuts = [int(batch.rows.searchsorted(last, "right")) for batch in (lower, upper)]
        yield _joined(lower[: cuts[0]], upper[: cuts[1]])
        lower, upper = (
            lower[cuts[0] :] or next(lowers, None),
            upper[cuts[1] :] or next(uppers, None),
        )
    yield from filter(None, chain([lower, upper], lowers, uppers))


def _joined(lower: Batch, upper: Batch) -> Batch:
    if not (lower and upper):
        return lower or upper
    rows, order = np.unique(np.concatenate([upper.rows, lower.rows]), return_index=True)
    both = Batch(
        upper.data + lower.data,
        np.concatenate([upper.starts, lower.starts + len(upper.data)]),
        np.concatenate([upper.lengths, lower.lengths]),
        np.concatenate([upper.numbers, lower.numbers]),
    )
    return replace(both[order], ids=rows)
