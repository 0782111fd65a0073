"""Joins of a vocabulary with a list that is mostly far shorter, such as its aliases."""

import numpy as np

from warmstart._core.arrays import Array
from warmstart._vocab.batches import records as recs
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.spill import Column, blocks
from warmstart._vocab.join.hashed import join
from warmstart._vocab.join.scratch_map import MapWriter
from warmstart._vocab.sides.editing import part_of
from warmstart._vocab.sides.side import Side

_SLOTS_PER_TOKEN = 64


def rows_in(side: Side, wanted: Side) -> Column:
    """For each row of `wanted`, the row in `side` of its token. Negative where there is none."""
    return join(side, wanted.allowing_repeats(), side.space).old_ids


def narrowed(side: Side, *lists: Side) -> Side:
    """`side` without most of the tokens that none of `lists` has, so that joining it is cheap."""
    count = sum(listed.num_tokens for listed in lists)
    if 4 * count > side.num_tokens:
        return side
    is_wanted = np.zeros(1 + min(_SLOTS_PER_TOKEN * count, side.space.memory // 8), np.bool_)

    def slots(batch: Batch) -> Array:
        found = np.empty(len(batch), np.uint64)
        for _, records in recs.pack(batch.from_row(0)):
            found[recs.rows_of(records)] = recs.hashes_of(records)
        side.space.advance()
        return found % np.uint64(len(is_wanted))

    for batch in (batch for listed in lists for batch in listed.named()):
        is_wanted[slots(batch)] = True
    return part_of(side, (batch[is_wanted[slots(batch)]] for batch in side.named()))


def copied_rows(old: Side, old_ids: Column) -> Column:
    """For each old row PADDING, unless a new row takes it."""
    writer = MapWriter(old.space, 1, old.num_rows)
    for block in blocks(range(len(old_ids)), old.space.batch_rows):
        ids = np.sort(old_ids[block]).astype(np.int64)
        ids = ids[(ids >= 0) & (np.diff(ids, prepend=-1) > 0)]
        writer.put(ids, np.zeros_like(ids))
        old.space.advance()
    return writer.finish()
