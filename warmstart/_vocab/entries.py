"""Reads one vocabulary, in any format, and keeps the window of it that the job uses."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from warmstart._errors import (
    BlankTokenError,
    EmptyVocabularyError,
    UnsupportedError,
    WindowError,
)
from warmstart._job import VocabularySource, token_bytes
from warmstart._vocab.batch import BLANK, Batch, batches_of
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.formats.registry import FORMATS, format_of
from warmstart._vocab.formats.text import check_token_size
from warmstart._vocab.id_order import in_id_order
from warmstart._vocab.records import classes_of
from warmstart._vocab.spill import Spool
from warmstart._vocab.store import StoredBatch, store_allowance
from warmstart._vocab.workspace import Workspace


@dataclass
class Entries:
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

    def add(self, spool: Spool, batch: Batch) -> None:
        self.stored.append(StoredBatch(spool, batch))
        self.count += len(batch)
        self.census += Counter(dict(enumerate(np.bincount(classes_of(batch.lengths)).tolist())))
        if batch.ids is not None:
            lowest = int(batch.ids[0]) if self.ids is None else self.ids.start
            self.ids = range(lowest, int(batch.ids[-1]) + 1)


def read_entries(source: VocabularySource, label: str, space: Workspace) -> Entries:
    """`label` names inline tokens in messages. A file is named by its path."""
    listing = Listing(source, source.path or label, space)
    entries = Entries(listing)
    spool = Spool(space.scratch, store_allowance(space))
    stop = None if source.limit is None else source.skip + source.limit
    batches = _in_row_order(listing)
    total = listing.skipped_lines
    for batch in batches:
        if entries.first_id is None and batch.ids is not None:
            entries.first_id = int(batch.ids[0])
        window = batch[max(0, source.skip - total) : None if stop is None else max(0, stop - total)]
        total += len(batch)
        entries.file_rows = total if batch.ids is None else int(batch.ids[-1]) + 1
        if len(window):
            _check_lengths(listing, window)
            entries.add(spool, window)
        space.advance()
    if not total:
        raise EmptyVocabularyError(
            f"{listing.label} has no tokens. Check that it is the right one, and complete."
        )
    if max(source.skip, stop or 0) > total:
        window_keys = f"`skip: {source.skip}`" + f" and `limit: {source.limit}`" * bool(stop)
        raise WindowError(
            f"{listing.label} has {total:,} tokens, too few for {window_keys}. "
            "Lower them, or check that the file is complete."
        )
    return entries


def _in_row_order(listing: Listing) -> Iterator[Batch]:
    batches = (batch for batch in _read(listing) if len(batch))
    first = list(itertools.islice(batches, 1))
    if first and first[0].ids is not None:
        return in_id_order(listing, itertools.chain(first, batches))
    return itertools.chain(first, batches)


def _read(listing: Listing) -> Iterator[Batch]:
    source, space = listing.source, listing.space
    if source.tokens is not None:
        listing.unit = "position"
        numbered = zip(map(token_bytes, source.tokens), itertools.count(1), itertools.repeat(None))
        return batches_of(numbered, listing.batch_bytes)
    name = format_of(source)
    file = space.storage.find(listing.url)
    if file is None and source.format is None and _is_parquet_folder(listing):
        name = "parquet"
        space.require(FORMATS[name].library_memory, f"to read {listing.url}")
    if name not in FORMATS:
        raise UnsupportedError(f"{listing.label} has `format: {name}`, which cannot be read.")
    if not FORMATS[name].has_columns and (source.column, source.id_column) != (None, None):
        raise listing.error(
            f"is read as {name}, which has no columns. Remove `column` and `id_column`, or set "
            "`format` to csv, tsv or parquet."
        )
    if file is not None and name != "word2vec" and file.size > store_allowance(space):
        space.scratch.require(file.size, f"for the tokens of {listing.url}")
    return FORMATS[name].read(listing)


def _is_parquet_folder(listing: Listing) -> bool:
    storage = listing.space.storage
    return storage.is_folder(listing.url) and any(
        file.url.endswith(".parquet") for file in storage.list(listing.url, recursive=False)
    )


def _check_lengths(listing: Listing, batch: Batch) -> None:
    check_token_size(listing, int(batch.lengths.max()))
    index = int(batch.lengths.argmin())
    if batch.lengths[index] == BLANK:
        number = int(batch.numbers[index])
        mend = (
            'If that is a reserved row, set `skip: 1` and `before: [""]`; otherwise remove it.'
            if number == 1
            else "Skipping it would move every later token to another row, so remove it, or "
            "write a placeholder there if it has a row."
        )
        raise BlankTokenError(
            f"{listing.label} has a blank token: {listing.unit} {number} is empty. {mend}"
        )
