"""Puts entries in the order of the ids that their file states, within the memory allowed."""

from collections.abc import Iterable, Iterator

import numpy as np

from warmstart._tensor import Ids
from warmstart._vocab.batch import Batch, quoted
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.spill import Spool, blocks
from warmstart._vocab.store import StoredBatch, read_all, store_allowance

_BYTES_PER_ENTRY = 40


def ids_of(batch: Batch) -> Ids:
    assert batch.ids is not None
    return batch.ids


def in_id_order(listing: Listing, batches: Iterable[Batch]) -> Iterator[Batch]:
    spool = Spool(listing.space.scratch, store_allowance(listing.space))
    stored = []
    ascending, last = True, -1
    for batch in batches:
        ids = ids_of(batch)
        ascending = ascending and ids[0] > last and bool((ids[1:] > ids[:-1]).all())
        last = int(ids[-1])
        stored.append(StoredBatch(spool, batch))
    yield from read_all(stored) if ascending else _sorted(listing, stored)
    spool.close()


def _sorted(listing: Listing, stored: list[StoredBatch]) -> Iterator[Batch]:
    """Each pass over the entries picks out the lowest ids that remain, as many as fit."""
    done = -1
    while (lowest := _lowest_above(listing, stored, done)) is not None:
        sizes = (lowest.lengths + 16).cumsum() // listing.batch_bytes
        for chosen in np.split(np.arange(len(lowest)), np.flatnonzero(np.diff(sizes)) + 1):
            yield lowest[chosen].compacted()
        done = int(ids_of(lowest)[-1])


def _lowest_above(listing: Listing, stored: list[StoredBatch], done: int) -> Batch | None:
    limit = listing.space.memory // 8
    held: list[Batch] = []
    size, ceiling = 0, np.iinfo(np.int64).max
    for batch in read_all(stored):
        listing.space.advance()
        wanted = batch[(ids_of(batch) > done) & (ids_of(batch) <= ceiling)]
        if len(wanted):
            held.append(batch if len(wanted) == len(batch) else wanted.compacted())
            size += _size(held[-1])
        if size > limit:
            merged = _merged(listing, held)
            lower_half = range(-(-len(merged) // 2))
            ceiling = int(ids_of(merged)[lower_half[-1]])
            held = [merged[p].compacted() for p in blocks(lower_half, listing.space.batch_rows)]
            size = sum(map(_size, held))
            del merged
    return _merged(listing, held) if held else None


def _size(batch: Batch) -> int:
    return len(batch.data) + _BYTES_PER_ENTRY * len(batch)


def _merged(listing: Listing, batches: list[Batch]) -> Batch:
    offsets = np.cumsum([0, *(len(batch.data) for batch in batches[:-1])])
    merged = Batch(
        b"".join(batch.data for batch in batches),
        np.concatenate([b.starts + offset for b, offset in zip(batches, offsets, strict=True)]),
        np.concatenate([batch.lengths for batch in batches]),
        np.concatenate([batch.numbers for batch in batches]),
        np.concatenate([ids_of(batch) for batch in batches]),
    )
    merged = merged[ids_of(merged).argsort(kind="stable")]
    ids = ids_of(merged)
    for index in np.flatnonzero(ids[1:] == ids[:-1])[:1]:
        pair = merged[index : index + 2]
        raise listing.error(
            f"gives the id {ids[index]} twice, to {quoted(*pair.tokens())} ({listing.unit} "
            f"{pair.numbers[0]} and {listing.unit} {pair.numbers[1]}). Give each token its own id."
        )
    return merged
