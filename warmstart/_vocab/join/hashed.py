"""Finds each new token's old row, exactly and within the memory allowed.

Both sides are partitioned by hash, in memory or in scratch. Within each partition hashes bring
pairs together, and every pair is compared byte by byte. Both stages are tasks, which run on threads
or on a cluster, and hand back only counts and the places of what they wrote.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import DuplicateTokenError
from warmstart._core.row_map import MISSING
from warmstart._core.sizes import MIB
from warmstart._vocab.batches import records as recs
from warmstart._vocab.batches.batch import abridged, quoted
from warmstart._vocab.batches.integer_batch import IntegerType
from warmstart._vocab.batches.records import WIDTHS, Records, equal_pairs, rows_of, token_of
from warmstart._vocab.batches.spill import Column, Partitioner, Spool, blocks
from warmstart._vocab.batches.store import Placed, stretches
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.doubts.clues import Clues
from warmstart._vocab.join.scratch_map import MapWriter, map_scratch_bytes
from warmstart._vocab.sides.side import Side, integer_type

_PARTITIONING_SHARE = _MATCHING_SHARE = 0.35
# How many times its own size a run or a partition takes while it is worked on.
_RUN_GROWTH, _PARTITION_GROWTH = 6, 8

_Partitioners = dict[int, Partitioner]
"""For each class of records."""


@dataclass(frozen=True)
class Matches:
    """Counts are of distinct tokens, reserved names included."""

    old_ids: Column
    """For each new row an old row, MISSING, or PADDING where it has no name."""
    num_old: int
    num_new: int
    num_shared: int
    lost: Clues
    """From the tokens that only the old side has."""
    added: Clues


def join(old: Side, new: Side, space: Workspace, *, repeats: int = MISSING) -> Matches:
    """`repeats` stands for the old id of a missing token in any row of it but the one in use."""
    integers = integer_type(old, new)
    census = old.census(integers) + new.census(integers)
    total, num_tokens = recs.bytes_of_records(census), max(1, census.total())
    space.fit_to(total, f"to align {old.num_tokens + new.num_tokens:,} tokens")
    in_memory = total <= space.memory // 3 and not space.cluster
    scratch_bytes = (0 if in_memory else total) + map_scratch_bytes(
        space, old.num_rows, new.num_rows
    )
    if scratch_bytes:
        space.scratch.require(scratch_bytes, f"to align {old.label} and {new.label}")
    share = space.memory // (space.threads * (6 if in_memory else 2))
    # Pieces that fit the cache are fastest, but each partition takes a read from each run.
    ceiling = max(MIB, math.isqrt(total * space.read_bytes))
    run_bytes = max(64, min(2 * ceiling, share // _RUN_GROWTH))
    partition_bytes = max(64, min(ceiling, share // _PARTITION_GROWTH))
    counts = {key: -(-8 * WIDTHS[key] * n // partition_bytes) for key, n in census.items()}
    spool = Spool(space.scratch, total if in_memory else 0)

    def partitioned(side: Side) -> _Partitioned:
        def empty() -> _Partitioners:
            return {key: Partitioner(spool, WIDTHS[key], n) for key, n in counts.items()}

        def take(runs: _Partitioners) -> None:
            for size_class, partitioner in runs.items():
                partitioners[size_class].absorb(partitioner)

        partitioners = empty()
        work = [*stretches(side.parts(), run_bytes, as_integers=integers is not None)]
        progress = _PARTITIONING_SHARE * side.num_tokens / num_tokens
        space.run(partial(_spread, space, empty(), integers), work, take, progress)
        return _Partitioned(partitioners, side.source.duplicates, side.listing.redefined)

    writer, found = MapWriter(space, old.num_rows, new.num_rows), _Found()
    matcher = _Matcher(
        space, partitioned(old), partitioned(new), writer.fork(), partition_bytes, repeats
    )

    def take(result: tuple[_Found, MapWriter]) -> None:
        found.add(result[0])
        writer.absorb(result[1])

    space.run(matcher, _groups(census, counts, writer.run_rows), take, _MATCHING_SHARE)
    del matcher
    spool.close()
    _refuse_duplicate(old, found.old)
    _refuse_duplicate(new, found.new)
    numbers = found.old.count, found.new.count, found.num_shared
    return Matches(writer.finish(), *numbers, lost=found.old.clues, added=found.new.clues)


def _groups(census: Counter[int], counts: dict[int, int], rows: int) -> list[tuple[int, slice]]:
    """A class and some of its partitions for each task, which give about `rows` of the map."""
    return [
        (key, partitions)
        for key, count in counts.items()
        for partitions in blocks(range(count), max(1, 2 * rows * count // census[key]))
    ]


def _spread(
    space: Workspace, empty: _Partitioners, integers: IntegerType | None, parts: list[Placed]
) -> _Partitioners:
    """One run for each class."""
    runs: _Partitioners = {}
    for part in parts:
        space.advance()
        for size_class, records in recs.pack(part.read(), integers):
            if size_class not in runs:
                runs[size_class] = empty[size_class].fork()
            run = runs[size_class]
            run.add(records, recs.partitions_of(recs.add_hints(records), run.num_partitions))
    for run in runs.values():
        run.flush()
    return runs


@dataclass
class _Tally:
    """What some partitions have shown of one side."""

    count: int = 0
    clues: Clues = field(default_factory=Clues)
    duplicates: list[tuple[int, int, bytes]] = field(default_factory=list)
    """The second and the first row of a token, and the token."""

    def note(self, records: Records, unmatched: Ids) -> None:
        self.count += len(records)
        if len(unmatched):
            self.clues.see(recs.unpack(records.take(unmatched, axis=0, mode="clip")))

    def add(self, other: "_Tally") -> None:
        self.count += other.count
        self.clues.add(other.clues)
        self.duplicates = sorted(self.duplicates + other.duplicates)[:1]


@dataclass
class _Found:
    old: _Tally = field(default_factory=_Tally)
    new: _Tally = field(default_factory=_Tally)
    num_shared: int = 0

    def add(self, other: "_Found") -> None:
        self.old.add(other.old)
        self.new.add(other.new)
        self.num_shared += other.num_shared


def _refuse_duplicate(side: Side, tally: _Tally) -> None:
    for second, first, token in tally.duplicates:
        raise DuplicateTokenError(
            f"{side.label} has the duplicate token {quoted(token)}, at "
            f"{side.place_of(first)} and {side.place_of(second)}. Remove one, or "
            "set `duplicates` to `first` or `last` to say which row is in use."
        )


@dataclass(frozen=True)
class _Partitioned:
    """One side, with its rule for a token that it repeats."""

    partitioners: _Partitioners
    duplicates: str
    redefined: set[bytes]

    def distinct(self, size_class: int, partition: int, piece_bytes: int, tally: _Tally) -> Records:
        """A partition with one record for each token. One token may repeat past any budget."""
        kept = np.empty((0, WIDTHS[size_class]), np.uint64)
        for piece in self.partitioners[size_class].pieces(partition, piece_bytes):
            kept = np.concatenate([kept, piece])
            kept = kept[rows_of(kept).argsort()]
            first, second = equal_pairs(kept)
            drops_first = np.full(len(first), self.duplicates == "last")
            if self.duplicates == "error" and len(first):
                if self.redefined:
                    drops_first[:] = [token_of(kept[i]) in self.redefined for i in first]
                pairs = np.stack([second, first], axis=1)[~drops_first]
                for pair in kept[pairs[pairs[:, 0].argsort()[:1]]]:
                    later, earlier = rows_of(pair).tolist()
                    tally.duplicates.append((later, earlier, abridged(token_of(pair[0]))))
            kept = np.delete(kept, np.where(drops_first, first, second), axis=0)
        return kept


@dataclass(frozen=True)
class _Matcher:
    space: Workspace
    old: _Partitioned
    new: _Partitioned
    writer: MapWriter
    partition_bytes: int
    repeats: int

    def __call__(self, group: tuple[int, slice]) -> tuple[_Found, MapWriter]:
        (size_class, partitions), found, writer = group, _Found(), self.writer.fork()
        old, new = self.old.partitioners[size_class], self.new.partitioners[size_class]
        for partition in range(partitions.start, partitions.stop):
            self.space.advance()
            size = 8 * WIDTHS[size_class] * (old.sizes[partition] + new.sizes[partition])
            if (
                size > 1.5 * self.partition_bytes
                or _match(old.read(partition), new.read(partition), found, writer) is None
            ):
                self._match_with_repeats(size_class, partition, found, writer)
        writer.flush()
        return found, writer

    def _match_with_repeats(
        self, size_class: int, partition: int, found: _Found, writer: MapWriter
    ) -> None:
        piece_bytes = self.partition_bytes // 2
        old = self.old.distinct(size_class, partition, piece_bytes, found.old)
        new = self.new.distinct(size_class, partition, piece_bytes, found.new)
        old_ids = _match(old, new, found, writer)
        assert old_ids is not None
        partitioner = self.new.partitioners[size_class]
        if len(new) == partitioner.sizes[partition]:
            return
        # Every row of a repeated new token gets the old row, whichever of them is in use.
        old_ids[old_ids == MISSING] = self.repeats
        for piece in partitioner.pieces(partition, piece_bytes):
            in_use = recs.leaders(np.concatenate([new, piece]))[len(new) :]
            rows = rows_of(piece)
            repeated = rows != rows_of(new)[in_use]
            writer.put(rows[repeated], old_ids[in_use[repeated]])
            self.space.advance()


def _match(old: Records, new: Records, found: _Found, writer: MapWriter) -> Ids | None:
    """Enter one partition's matches and return its old ids, unless a side repeats a token."""
    if (matched := recs.match(old, new)) is None:
        return None
    old_ids, lost, added = matched
    old_ids[added] = MISSING
    writer.put(rows_of(new), old_ids)
    found.num_shared += len(new) - len(added)
    found.old.note(old, lost)
    found.new.note(new, added)
    return old_ids
