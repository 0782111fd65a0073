"""Reads one vocabulary, in any format, and keeps the window of it that the job uses."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import BlankTokenError, EmptyVocabularyError, WindowError
from warmstart._job.inline_tokens import token_bytes
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.batches.batch import BLANK, Batch, batches_of
from warmstart._vocab.batches.integer_batch import IntegerBatch
from warmstart._vocab.batches.records import bytes_of_records, census_of
from warmstart._vocab.batches.spill import Column, Spool, values_at
from warmstart._vocab.batches.store import StoredBatch, new_store, store_allowance
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.formats.registry import FORMATS, column_keys, stored_format
from warmstart._vocab.formats.text import check_token_size
from warmstart._vocab.sides.id_order import in_id_order
from warmstart._vocab.sides.oov_rows import without_oov_rows

_FEW = 8
"""The most lines that are taken for a title or a footer."""
_SAMPLE_RUN = 200
_WINDOW_KEYS = ("skip", "limit", "skip_last")


@dataclass
class TokenList:
    """The tokens that a vocabulary lists, in row order."""

    listing: Listing
    stored: list[StoredBatch] = field(default_factory=list)
    count: int = 0
    census: Counter[int] = field(default_factory=Counter)
    """The tokens in each class of length."""
    ids: range | None = None
    """From the lowest stated id to the highest."""
    first_id: int | None = None
    """The lowest id that the whole file states."""
    file_rows: int = 0
    """The rows that the whole file stands for, outside the window too."""
    skipped: list[bytes] = field(default_factory=list)
    """The first few tokens that `skip` leaves out."""
    absences: Column | None = None
    """Under `mode: stable`, for each row how many jobs in a row have lacked its token."""

    def absences_at(self, rows: Ids) -> Ids:
        counts = np.zeros(len(rows), np.int64)
        if self.absences is not None and (known := int(rows.searchsorted(len(self.absences)))):
            counts[:known] = values_at(self.absences, rows[:known], self.listing.space.batch_rows)
        return np.maximum(counts, 0)

    def add(self, spool: Spool, batch: Batch) -> None:
        census = census_of(batch)
        self.stored.append(StoredBatch(spool, batch, bytes_of_records(census)))
        self.count += len(batch)
        self.census += census
        if batch.ids is not None:
            lowest = int(batch.ids[0]) if self.ids is None else self.ids.start
            self.ids = range(lowest, int(batch.ids[-1]) + 1)

    def between(self, start: int, stop: int) -> Iterator[Batch]:
        """The tokens at these positions."""
        for stored in self.stored:
            if start < stored.count and stop > 0:
                yield stored.read()[max(0, start) : stop]
            start, stop = start - stored.count, stop - stored.count

    @cached_property
    def sample(self) -> list[bytes]:
        """The first, the middle and the last tokens, in order. All, if there are few."""
        size = min(self.count, _SAMPLE_RUN)
        middle = max(size, (self.count - size) // 2)
        last = max(middle + size, self.count - size)
        runs = (self.between(start, start + size) for start in (0, middle, last))
        return [token for run in runs for batch in run for token in batch.heads().tokens()]


def read_token_list(
    source: VocabularySource,
    label: str,
    space: Workspace,
    *,
    are_rows: bool = True,
    read: Callable[[Listing], Iterator[Batch]] | None = None,
) -> TokenList:
    """`label` names inline tokens in messages. A file is named by its path.

    `read` gives the tokens of a source that has none.
    """
    listing = Listing(source, source.path or label, space)
    tokens = TokenList(listing)
    spool = new_store(space)
    stop = None if source.limit is None else source.skip + source.limit
    batches = _in_row_order(
        listing, read(listing) if read else without_oov_rows(listing, _read(listing))
    )
    if source.skip_last:
        batches = _without_last(listing, batches)
    total, blank = listing.skipped_lines, None
    for batch in batches:
        if tokens.first_id is None and batch.ids is not None:
            tokens.first_id = int(batch.ids[0])
        tokens.skipped += batch[: max(0, min(source.skip, _FEW) - total)].heads().tokens()
        start = max(0, source.skip - total)
        window = batch[start : None if stop is None else max(0, stop - total)]
        is_text = not isinstance(window, IntegerBatch)
        if is_text and len(window) and window.lengths.min() == BLANK:
            index = int(window.lengths.argmin())
            blank = blank or (total + start + index + 1, int(window.numbers[index]))
            window = window[window.lengths != BLANK]
        if len(window):
            check_token_size(listing, int(window.lengths.max()) if is_text else 0)
            tokens.add(spool, window)
        total += len(batch)
        tokens.file_rows = total if batch.ids is None else int(batch.ids[-1]) + 1
        space.advance()
    if blank and are_rows:
        raise _blank_token(listing, *blank, total)
    if source.is_all_buckets:
        return tokens
    if not total and not source.skip_last:
        raise EmptyVocabularyError(
            f"{listing.label} has no tokens. Check that it is the right one, and complete."
        )
    if max(source.skip, stop or 0, 1) > total:
        keys = [f"`{key}: {value}`" for key in _WINDOW_KEYS if (value := getattr(source, key))]
        count = f"{total:,} tokens, too few" if total else "too few tokens"
        raise WindowError(
            f"{listing.label} has {count} for {' and '.join(keys)}. Lower them, or check that the "
            "file is complete."
        )
    if listing.saved_rows and not any(getattr(source, key) for key in _WINDOW_KEYS):
        tokens.ids, tokens.first_id = listing.saved_rows, listing.saved_rows.start
    # `save_vocab` writes ids with gaps as `token,id`, and `column: token` must read that back.
    if listing.has_saved_columns and any(
        ids.ascends and ids.could_be_ids() and not ids.counts_from(0) for ids in listing.numberings
    ):
        return read_token_list(source.model_copy(update={"id_column": "id"}), label, space)
    return tokens


def _without_last(listing: Listing, batches: Iterator[Batch]) -> Iterator[Batch]:
    store = new_store(listing.space)
    held = [StoredBatch(store, batch) for batch in batches]
    wanted = sum(batch.count for batch in held) - listing.source.skip_last + listing.footer_lines
    yield from TokenList(listing, held).between(0, wanted)
    store.close()


def _in_row_order(listing: Listing, batches: Iterator[Batch]) -> Iterator[Batch]:
    if listing.source.id_column is False:
        batches = (replace(batch, ids=None) for batch in batches)
    first = list(itertools.islice(batches, 1))
    if first and first[0].ids is not None:
        return in_id_order(listing, itertools.chain(first, batches))
    return itertools.chain(first, batches)


def _read(listing: Listing) -> Iterator[Batch]:
    source, space = listing.source, listing.space
    if source.tokens is not None:
        listing.unit = "position"
        ids = [source.tokens.values()] if isinstance(source.tokens, dict) else []
        numbered: Iterator[Any] = zip(map(token_bytes, source.tokens), itertools.count(1), *ids)
        return batches_of(numbered, listing.space.batch_bytes)
    name = listing.format = stored_format(source, space.storage)
    listing.has_lines = FORMATS[name].content == "lines"
    file = space.storage.find(listing.url)
    for key in column_keys(source):
        if key not in FORMATS[name].keys:
            raise listing.error(
                f"is read as {name}, which has no columns for `{key}`. Remove it, or set `format` "
                "to csv, tsv or parquet."
            )
    if file is not None and name != "word2vec" and file.size > store_allowance(space):
        space.scratch.require(file.size, f"for the tokens of {listing.url}")
    return FORMATS[name].read(listing)


def _blank_token(listing: Listing, position: int, number: int, total: int) -> BlankTokenError:
    """`position` counts as `skip` does, from 1, and `number` is the line."""
    fix = (
        'If that is a reserved row, set `skip: 1` and `before: [""]`; otherwise remove it.'
        if position == 1
        else "Skipping it would move every later token to another row, so remove it, or write a "
        "placeholder there if it has a row."
    )
    if 1 < position <= min(_FEW, total - 1) and listing.header is None:
        fix += f" If it ends a title, set `skip: {position}`."
    if position > total - min(_FEW, total // 2):
        count = listing.source.skip_last + total - position + 1
        fix += f" If it starts a footer, set `skip_last: {count}`."
    return BlankTokenError(
        f"{listing.label} has a blank token: {listing.unit} {number} is empty. {fix}"
    )
