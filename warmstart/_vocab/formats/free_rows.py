"""The table that `mode: stable` saves: a line for each row, with its token's count of absences.

A free row has only its id. So the file keeps the table's extent, whichever rows are free.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.row_map import MAX_ROWS
from warmstart._vocab.batches.batch import BLANK, Batch, quoted
from warmstart._vocab.batches.spill import blocks
from warmstart._vocab.formats.model import Listing, Saving
from warmstart._vocab.formats.numbering import folded, whole_numbers

STABLE_COLUMNS = ("token", "id", "absent")
_MAX_COUNT = 1 << 30
_BLOCK_ROWS = 1 << 12


def absent_column(names: Sequence[str], tokens: int, ids: int | None) -> int | None:
    """The column of the counts, if this is such a table and is read as one."""
    names = list(map(folded, names))
    is_saved = ids is not None and {*STABLE_COLUMNS} <= {*names}
    if is_saved and (names[tokens], names[ids or 0]) == STABLE_COLUMNS[:2]:
        return names.index(STABLE_COLUMNS[2])
    return None


def without_free_rows(listing: Listing, batch: Batch, texts: Batch) -> Batch:
    """Notes on `listing` the free rows and the counts, which are in `texts`."""
    if not len(batch):
        return batch
    counts = whole_numbers(texts)
    is_empty = counts < 0
    is_empty[is_empty] = [not text.strip() for text in texts[is_empty].tokens()]
    counts[is_empty] = 0
    for index in np.flatnonzero((counts < 0) | (counts > _MAX_COUNT))[:1].tolist():
        raise listing.error(
            f"has {quoted(texts.token(index))} in the column `absent` ({listing.unit} "
            f"{batch.numbers[index]}), which counts jobs. Make it a whole number from 0 on."
        )
    known = listing.saved_rows or range(MAX_ROWS, 0)
    lowest, highest = int(batch.rows.min()), int(batch.rows.max())
    listing.saved_rows = range(min(known.start, lowest), max(known.stop, highest + 1))
    if (is_absent := counts > 0).any():
        pairs = np.stack([batch.rows[is_absent], counts[is_absent]], axis=1)
        listing.absent.append(listing.store.keep(pairs.reshape(-1)))
    return batch[(batch.lengths > 0) | ~is_empty]


def with_free_rows(saving: Saving) -> Iterator[tuple[Batch, Ids]]:
    """Every row, BLANK where it is free, and its count."""
    assert saving.absences is not None
    done = saving.rows.start
    for batch in saving.batches():
        stop = int(batch.rows[-1]) + 1
        for block in blocks(range(done, stop), max(_BLOCK_ROWS, 2 * len(batch))):
            part = batch[slice(*batch.rows.searchsorted([block.start, block.stop]))]
            yield (every := _spread(part, block)), saving.absences(every.rows)
        done = stop
    for block in blocks(range(done, saving.rows.stop), _BLOCK_ROWS):
        every = _spread(Batch.of([], ids=[]), block)
        yield every, np.zeros_like(every.rows)


def _spread(batch: Batch, block: slice) -> Batch:
    rows = np.arange(block.start, block.stop)
    starts, lengths = np.zeros_like(rows), np.full_like(rows, BLANK)
    starts[batch.rows - block.start], lengths[batch.rows - block.start] = (
        batch.starts,
        batch.lengths,
    )
    return Batch(batch.data, starts, lengths, rows, rows)
