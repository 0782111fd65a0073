"""A vocabulary that is stored in a TorchRec collision module: raw ids, placed in a fixed table."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from warmstart._checkpoints.entries.token_maps import Replacement, about, exactly
from warmstart._checkpoints.entries.torchrec import EMPTY, SortedTable
from warmstart._core.arrays import Ids
from warmstart._core.errors import JobError, VocabularyError
from warmstart._core.findings import notice
from warmstart._job.vocabulary_keys import Vocabulary, VocabularySource
from warmstart._vocab.align import align_vocabulary
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.sides.reserved import IndexedAxis
from warmstart._vocab.sides.token_list import TokenList, read_token_list
from warmstart._vocab.stored.values import TokenTypes

_BYTES_PER_ID = 64
_BYTES_PER_ROW = 96
"""Of the old table, and of the new one."""


class CollisionVocabulary:
    is_reordered = False

    def __init__(self, name: str, spec: Vocabulary, module: str, table: SortedTable) -> None:
        self.name, self.spec, self._label, self._table = name, spec, f"The module {module!r}", table
        self._placed = np.empty(0, np.int64)

    def align(self, space: Workspace, indexed: IndexedAxis | None) -> Aligned:
        spec = self.spec
        size = spec.new.num_rows or self._table.size
        space.require(_BYTES_PER_ROW * (self._table.size + size), "for a TorchRec table's keys")
        keeps_all = spec.mode == "append" or not spec.new.gives_tokens
        with about(self._label):
            is_plain = not keeps_all and len(self._table.shards) == 1
        if spec.keep_absent or (spec.aliases and not is_plain):
            raise JobError(
                f"{self._label} takes no `keep_absent`, since it evicts ids itself. It takes "
                "`aliases` only in one shard, and with a `new` that lists all ids. Remove the key."
            )
        spec = spec.model_copy(update={"mode": "replace", "new": _sized(size, spec.new)})
        return align_vocabulary(
            self.name, spec, space, indexed, partial(self._sides, size, keeps_all)
        )

    def _sides(self, size: int, keeps_all: bool, space: Workspace) -> tuple[TokenList, TokenList]:
        table, spec = self._table, self.spec
        by_row = np.empty_like(table.keys)
        by_row[table.rows] = table.keys
        ids = held = by_row[by_row != EMPTY]
        with about(self._label):
            if spec.old.gives_tokens and len(np.setxor1d(self._ids("old", space), held)):
                raise VocabularyError(f"{self._label} holds other ids than `old`. Remove `old`.")
            if spec.new.gives_tokens:
                ids = self._admitted(self._ids("new", space), held)
                ids = np.concatenate([ids, np.setdiff1d(held, ids)]) if keeps_all else ids
            self._placed = table.place(ids, size)
        sides = ((by_row, table.shards), (self._placed, table.new_shards(size)))
        old, new = (
            read_token_list(
                _sized(len(keys)), self._label, space, read=partial(_batches, keys, shards)
            )
            for keys, shards in sides
        )
        return old, new

    def _ids(self, side: str, space: Workspace) -> Ids:
        """Each once, in the order of the list."""
        label, types = f"`{side}` of vocabulary {self.name!r}", TokenTypes([0])
        tokens = read_token_list(getattr(self.spec, side), label, space)
        space.require(_BYTES_PER_ID * tokens.count, f"for the ids of {label}")
        parts = (types.values(stored.read()) for stored in tokens.stored)
        ids = np.concatenate([exactly(part, np.dtype(np.int64)) for part in parts])
        if (ids == EMPTY).any():
            raise VocabularyError(
                f"{label} has the id {EMPTY}, which marks a free place. Remove it."
            )
        return ids[np.sort(np.unique(ids, return_index=True)[1])]

    def _admitted(self, ids: Ids, held: Ids) -> Ids:
        if len(self._table.shards) == 1 or (is_held := np.isin(ids, held)).all():
            return ids
        notice(
            f"{self._label} has several shards, and nothing saved tells which one a new id belongs "
            f"to. So {(~is_held).sum():,} new ids get no row yet: TorchRec admits them in training."
        )
        return ids[is_held]

    def followers(self, index: int) -> Sequence[str]:
        return self._table.weights

    def replacement(self, index: int, aligned: Aligned) -> Replacement:
        return Replacement(tensors=self._table.rebuilt(self._placed, aligned.row_map))


def _sized(num_rows: int, source: VocabularySource | None = None) -> VocabularySource:
    return VocabularySource(num_rows=num_rows, path=source.path if source else None)


def _batches(keys: Ids, shards: list[range], listing: Listing) -> Iterator[Batch]:
    """The id of each row that has one, and a name for each shard's row of unknown ids."""
    listing.unit, step = "row", max(64, listing.space.batch_rows // 4)
    for number, shard in enumerate(shards):
        for start in shard[::step]:
            rows = start + np.flatnonzero(keys[start : min(shard.stop, start + step)] != EMPTY)
            if len(rows):
                yield Batch.of([b"%d" % key for key in keys[rows].tolist()], rows, rows)
        yield Batch.of(
            [b"<unknown %d>" % number if number else b"<unknown>"], shard[-1:], shard[-1:]
        )
