"""The short cut for a new vocabulary that is the old one with tokens added at the end.

It needs no join, only proof that no token repeats. Distinct hashes are such a proof. Where two
are equal, or anything else differs, the full join decides. It also does on a cluster.
"""

import itertools
import threading

import numpy as np

from warmstart._core.sizes import MIB
from warmstart._vocab.batches import records as recs
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.integer_batch import IntegerBatch
from warmstart._vocab.batches.spill import Partitioner, Spool
from warmstart._vocab.batches.store import StoredBatch
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.changes.append import appended_old_ids
from warmstart._vocab.doubts.clues import Clues
from warmstart._vocab.join.hashed import Matches
from warmstart._vocab.join.scratch_map import map_scratch_bytes
from warmstart._vocab.sides.side import Side, integer_type

_MAX_PARTITIONS = 512


def match_prefix(old: Side, new: Side, space: Workspace) -> Matches | None:
    comparable = (
        not space.cluster
        and old.tokens.ids is None
        and new.tokens.ids is None
        and 0 < old.tokens.count <= new.tokens.count
        and old.listed_rows.start == new.listed_rows.start
        and (list(old.before), list(old.after)) == (list(new.before), list(new.after))
    )
    if not (comparable and _starts_with(new, old, space) and _all_distinct(new, old, space)):
        return None
    clues, row = Clues(), old.listed_rows.stop
    for batch in new.tokens.between(old.tokens.count, new.tokens.count):
        clues.see(batch.from_row(row))
        row += len(batch)
    count, old_ids = old.num_tokens, appended_old_ids(old, new, space)
    return Matches(old_ids, count, new.num_tokens, count, lost=Clues(), added=clues)


def _starts_with(new: Side, old: Side, space: Workspace) -> bool:
    """Files that start alike are cut into the same batches, so their buffers can be compared."""
    differs = threading.Event()

    def compare(pair: tuple[StoredBatch, StoredBatch]) -> None:
        ours, theirs = pair[0].read(), pair[1].read()
        if pair[0] is old.tokens.stored[-1]:
            theirs = theirs[: len(ours)]
        if not _are_alike(ours, theirs):
            differs.set()
        space.advance()

    pairs = zip(old.tokens.stored, new.tokens.stored, strict=False)
    space.for_each(compare, itertools.takewhile(lambda _: not differs.is_set(), pairs))
    return not differs.is_set() and len(old.tokens.stored) <= len(new.tokens.stored)


def _are_alike(ours: Batch, theirs: Batch) -> bool:
    if isinstance(ours, IntegerBatch) and isinstance(theirs, IntegerBatch):
        return ours.values.dtype == theirs.values.dtype and np.array_equal(
            ours.values, theirs.values
        )
    size = int(ours.starts[-1] + ours.lengths[-1])
    return (
        ours.data[:size] == theirs.data[:size]
        and np.array_equal(ours.starts, theirs.starts)
        and np.array_equal(ours.lengths, theirs.lengths)
    )


def _all_distinct(new: Side, old: Side, space: Workspace) -> bool:
    size = 8 * new.num_tokens
    piece_bytes = max(64, min(4 * MIB, space.memory // (16 * space.threads)))
    num_partitions = -(-size // piece_bytes)
    if num_partitions > _MAX_PARTITIONS * max(1, space.memory // (64 * MIB)):
        return False
    allowance = space.memory // 3
    scratch_bytes = max(size - allowance, map_scratch_bytes(space, old.num_rows, new.num_rows))
    if scratch_bytes > 0:
        space.scratch.require(scratch_bytes, f"to align {old.label} and {new.label}")
    spool = Spool(space.scratch, allowance)
    partitioner = Partitioner(spool, 1, num_partitions, piece_bytes)
    repeats, integers = threading.Event(), integer_type(new)

    def spread(batch: Batch) -> None:
        for _, records in recs.pack(batch, integers):
            hashes = recs.hashes_of(records)
            partitioner.add(hashes, recs.partitions_of(hashes, num_partitions))
        space.advance(0.6 * len(batch) / new.num_tokens)

    def check(partition: int) -> None:
        if 8 * partitioner.sizes[partition] > 2 * piece_bytes:
            repeats.set()
            return
        hashes = partitioner.read(partition).reshape(-1)
        hashes.sort()
        if (hashes[1:] == hashes[:-1]).any():
            repeats.set()
        space.advance()

    space.for_each(spread, new.named())
    partitioner.flush()
    space.for_each(check, range(num_partitions))
    spool.close()
    return not repeats.is_set()
