"""The rows that no name matches: OOV buckets, padding, and gaps between stated ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from warmstart._core.arrays import Array
from warmstart._core.errors import VocabularyError
from warmstart._core.findings import doubt, notice
from warmstart._core.row_map import MISSING, PADDING
from warmstart._vocab.batches.spill import Column, blocks, fill, new_column
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.join.row_map import Readable
from warmstart._vocab.sides.side import Side


@dataclass(frozen=True)
class _Membership:
    """Sliced like an array of booleans that is true within `ranges`."""

    length: int
    ranges: Sequence[range]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> Array:
        wanted = range(self.length)[rows]
        inside = np.zeros(len(wanted), np.bool_)
        for part in self.ranges:
            inside[max(0, part.start - wanted.start) : max(0, part.stop - wanted.start)] = True
        return inside


def named_rows(side: Side, space: Workspace) -> Readable:
    """Which rows hold a token or a reserved name. Where there are no tokens, buckets stand in."""
    listed = side.listed_rows if side.tokens.count else side.bucket_rows
    ranges = [range(len(side.before)), listed, side.after_rows]
    named = _Membership(side.num_rows, ranges)
    if len(side.listed_rows) == side.tokens.count:
        return named
    column = new_column(space, side.num_rows, np.bool_, space.memory // 16)
    reserved = _Membership(side.num_rows, ranges[::2])
    for block in blocks(range(side.num_rows), space.batch_bytes):
        column[block] = reserved[block]
    for rows in (batch.rows for batch in side.listed()):
        for part in np.split(rows, np.flatnonzero(np.diff(rows // space.batch_bytes)) + 1):
            span = slice(int(part[0]), int(part[-1]) + 1)
            flags = np.zeros(span.stop - span.start, np.bool_)
            flags[part - span.start] = True
            column[span] = flags
        space.advance()
    return column


def with_leading_names(old: Side, new: Side) -> Side:
    """Rows ahead of the first old id match by position, so they take the names `new` has there."""
    if old.tokens.first_id is None or list(new.before[: len(old.before)]) != list(old.before):
        return old
    unnamed = max(0, old.tokens.first_id - old.front)
    names = new.before[len(old.before) :][:unnamed]
    return old if old.find(names) else replace(old, before=[*old.before, *names])


def map_buckets(old_ids: Column, old: Side, new: Side, space: Workspace) -> bool:
    """Returns whether they grow k times. The map then has only the first N, for `GrownBuckets`."""
    count = old.oov_buckets
    if count and new.oov_buckets % count == 0:
        fill(old_ids, new.bucket_rows[:count], old.bucket_rows.start, space, step=1)
        return new.oov_buckets > count
    fill(old_ids, new.bucket_rows, MISSING, space)
    change = f"The number of OOV buckets changes from {count:,} to {new.oov_buckets:,}"
    if count and not old.tokens.count:
        doubt(
            VocabularyError(
                f"{change}, so keys hash to other rows, and {old.label} has nothing else: no "
                "trained row would be kept. Give `new` a multiple of the old number, such as "
                f"`oov_buckets: {-(-new.oov_buckets // count) * count}`."
            )
        )
    elif new.oov_buckets:
        notice(
            f"{change}, so unknown tokens hash to other rows. The buckets were filled like new "
            f"tokens.{' A multiple of the old number keeps their values.' * (count > 0)}"
        )
    return False


def keep_spare_rows(old_ids: Column, old: Side, new: Side, old_named: Readable) -> None:
    """Let a row that is spare on both sides keep its values."""
    listed = old.listed_rows
    skipped = range(listed.start - old.unused_ahead, listed.start)
    cut_off = range(listed.stop, old.after_rows.start)
    taken = _Membership(old.num_rows, [old.bucket_rows, skipped, cut_off])
    buckets = _Membership(new.num_rows, [new.bucket_rows])
    candidates = range(0 if new.has_gaps else new.used_rows, min(old.num_rows, new.num_rows))
    for block in blocks(candidates, old.space.batch_rows):
        ids = old_ids[block]
        spare = (ids == PADDING) & ~old_named[block] & ~taken[block] & ~buckets[block]
        old_ids[block] = np.where(spare, np.arange(block.start, block.stop), ids)
        old.space.advance()
