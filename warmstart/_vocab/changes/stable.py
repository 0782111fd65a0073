"""`mode: stable`: surviving tokens keep their rows, and new ones take the free rows first."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import OutputFormatError, VocabSizeError
from warmstart._core.findings import notice
from warmstart._core.row_map import MISSING, PADDING
from warmstart._job.vocabulary_keys import Vocabulary
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.spill import Column, blocks, discard, values_at
from warmstart._vocab.changes.append import appended_old_ids, check_front, unseen, with_tokens
from warmstart._vocab.doubts.clues import Clues
from warmstart._vocab.formats.registry import format_by_suffix
from warmstart._vocab.join.hashed import Matches
from warmstart._vocab.join.lookup import copied_rows, rows_in
from warmstart._vocab.join.scratch_map import MapWriter
from warmstart._vocab.sides.editing import overlaid, relisted
from warmstart._vocab.sides.reserved import IndexedAxis, old_side, padded
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import TokenList
from warmstart._vocab.stored.values import is_special


def fitted_old_side(spec: Vocabulary, tokens: TokenList, indexed: IndexedAxis | None) -> Side:
    """The old side, with the free rows that an earlier job may have left at its ends."""
    if spec.mode != "stable":
        return old_side(tokens, indexed)
    tokens = replace(tokens)
    listing, source = tokens.listing, tokens.listing.source
    side = old_side(tokens, None)
    if listing.omits_free_rows and tokens.ids and side.front < tokens.ids.start:
        facts = f"has no token for its first {tokens.ids.start - side.front:,} rows"
        answer = "If they are free, state `before` of `old` in full, even as `before: []`."
        if source.before is not None:
            tokens.ids, tokens.first_id = range(side.front, tokens.ids.stop), side.front
        elif side.front:
            listing.doubt(f"{facts} behind the buckets. {answer} If not, name them there.")
        else:
            notice(f"{listing.label} {facts}, which are left alone as reserved. {answer}")
    # A saved table lists its padding, unless that lies behind rows which the job must state.
    may_pad = spec.new.num_rows or spec.new.pad_to_multiple or spec.stored_in
    is_padded = may_pad and listing.saved_rows and side.has_rows_behind
    is_open = source.padding is None and source.num_rows is None
    spare = indexed.size - side.used_rows if indexed else 0
    if spare > 0 and is_open and (is_padded or listing.omits_free_rows):
        tokens.listing = replace(listing, source=source.model_copy(update={"padding": spare}))
    return old_side(tokens, indexed)


def stabilised(
    name: str, spec: Vocabulary, old: Side, new: Side, matches: Matches
) -> tuple[Side, Matches]:
    """The output's side, and how it matches `old`. `matches` is the join of `old` and `new`."""
    space, found = old.space, matches.old_ids
    check_front(old, new, found, spec.mode)
    saved_as = spec.save_vocab and format_by_suffix(spec.save_vocab)
    if spec.keep_absent and not spec.old.gives_tokens:
        notice(
            f"The absences of {name!r} are counted from this job on. They add up only if the next "
            "job's `old` is the file of `save_vocab`."
        )
    if spec.keep_absent and saved_as not in (None, "csv", "tsv", "parquet"):
        raise OutputFormatError(
            f"save_vocab {spec.save_vocab} cannot hold the column `absent`, which `keep_absent` "
            "needs. Give save_vocab a name that ends in .csv or .parquet."
        )
    absences, lost, num_kept = _absences(spec, old, found)
    free = _FreeRows(old, absences)
    kept = (batch[values_at(absences, batch.rows, space.batch_rows) >= 0] for batch in old.listed())
    tokens = relisted(old.tokens, overlaid(kept, free.placed(unseen(new, found))))
    start = old.listed_rows.start
    stop = tokens.ids.stop if tokens.ids else start
    # A mapping cannot say that its last rows are free, so what lies behind follows its last id.
    # So do the first such rows of a table, which may need its free ones.
    is_mapping = spec.stored_in or saved_as == "json"
    if not ((old.after or new.has_rows_behind) and (is_mapping or not old.has_rows_behind)):
        stop = max(stop, old.listed_rows.stop)
    tokens.ids = range(start, stop)
    tokens.absences = absences
    tokens.listing = replace(old.listing, label=f"The output of vocabulary {name!r}")
    num_added = matches.num_new - matches.num_shared
    num_absent = num_kept - matches.num_shared
    output = _sized(name, spec, old, with_tokens(old, new, found, tokens), num_added, num_absent)
    discard(found)

    old_ids = appended_old_ids(old, output, space)
    for block in blocks(range(start, min(old.listed_rows.stop, stop)), space.batch_rows):
        rows = np.arange(block.start, block.stop)
        fresh = np.where(rows < free.stop, MISSING, PADDING)
        old_ids[block] = np.where(absences[block] >= 0, rows, fresh)
    counts = matches.num_old, num_kept + num_added, num_kept
    return output, Matches(old_ids, *counts, lost, matches.added)


def _absences(spec: Vocabulary, old: Side, found: Column) -> tuple[Column, Clues, int]:
    """For each row that keeps its token, how many jobs in a row have lacked that; the tokens that
    are dropped; and how many are not.
    """
    space, window, limit = old.space, old.space.batch_rows, spec.keep_absent or 0
    earlier = replace(old.tokens, absences=_saved_absences(old) if limit else None)
    copied, writer = copied_rows(old, found), MapWriter(space, limit + 1, old.num_rows)
    may_repeat = old.source.duplicates != "error" or old.listing.redefined
    in_use = rows_in(old, old) if may_repeat else None
    lost, num_kept = Clues(), 0
    for batch in old.named():
        if in_use is not None:
            batch = batch[values_at(in_use, batch.rows, window) == batch.rows]
        if not len(batch):
            continue
        rows = batch.rows
        is_reserved = (rows < old.listed_rows.start) | (rows >= old.listed_rows.stop)
        counts = np.where(
            (values_at(copied, rows, window) >= 0) | is_reserved, 0, 1 + earlier.absences_at(rows)
        )
        if spec.stored_in:  # An entry lists its reserved rows among the tokens.
            absent = np.flatnonzero(counts)
            counts[absent[[is_special(token) for token in batch[absent].heads().tokens()]]] = 0
        stays = counts <= limit
        writer.put(rows[stays], counts[stays])
        lost.see(batch[~stays])
        num_kept += int(stays.sum())
        space.advance()
    discard(copied)
    return writer.finish(), lost, num_kept


def _saved_absences(old: Side) -> Column:
    writer = MapWriter(old.space, 1, old.num_rows)
    for pairs in (piece[:].reshape(-1, 2) for piece in old.listing.absent):
        writer.put(*pairs[pairs[:, 0] < old.num_rows].T)
    return writer.finish()


class _FreeRows:
    """Hands out the rows among the old tokens that keep none, lowest first, then those behind."""

    def __init__(self, old: Side, absences: Column) -> None:
        self._old, self._absences = old, absences
        self.stop = 0
        """Every free row ahead of this one has been handed out."""

    def placed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        supply, rows = self._rows(), np.empty(0, np.int64)
        for batch in batches:
            while len(rows) < len(batch):
                rows = np.concatenate([rows, next(supply)])
            taken, rows = rows[: len(batch)], rows[len(batch) :]
            self.stop = int(taken[-1]) + 1
            yield replace(batch, ids=taken)

    def _rows(self) -> Iterator[Ids]:
        listed, size = self._old.listed_rows, self._old.space.batch_rows
        for block in blocks(listed, size):
            yield block.start + np.flatnonzero(self._absences[block] < 0)
        for start in itertools.count(listed.stop, size):
            yield np.arange(start, start + size)


def _sized(
    name: str, spec: Vocabulary, old: Side, output: Side, num_added: int, num_absent: int
) -> Side:
    """With its padding. The table never shrinks, and a capacity holds whichever side states it."""
    capacity = spec.new.num_rows or (None if spec.new.pad_to_multiple else spec.old.num_rows)
    if capacity is not None and capacity < old.num_rows:
        raise VocabSizeError(
            f"Vocabulary {name!r} has {old.num_rows:,} rows, more than its new `num_rows: "
            f"{capacity}`, and under `mode: stable` a table never shrinks. Raise `num_rows`, or "
            "use `mode: replace` once, which changes the ids."
        )
    if capacity is not None and output.used_rows > capacity:
        parts = {
            "tokens that stay": output.tokens.count - num_added - num_absent,
            "that `keep_absent` holds": num_absent,
            "new tokens": num_added,
            "reserved rows and buckets": output.used_rows - output.tokens.count,
        }
        account = ", ".join(f"{count:,} {what}" for what, count in parts.items() if count)
        raise VocabSizeError(
            f"Vocabulary {name!r} is full: it needs {output.used_rows:,} rows ({account}), and "
            f"`num_rows` is {capacity:,}. Give `new` `num_rows: {output.used_rows}` or more"
            f"{', or lower `keep_absent`' * (num_absent > 0)}."
        )
    multiple = spec.new.pad_to_multiple or 1
    rows = capacity or -(-max(output.used_rows, old.num_rows) // multiple) * multiple
    return padded(output, spec.new.model_copy(update={"num_rows": rows}), old)
