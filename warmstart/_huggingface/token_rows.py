"""The aligned vocabulary of a transplant: its row map, its account, and its tokens by spelling."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids
from warmstart._core.phrases import printable, shortened
from warmstart._core.row_map import MISSING, RowMap
from warmstart._core.storage import Storage
from warmstart._job.inline_tokens import token_text
from warmstart._job.report import VocabularyReport
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.batches.batch import SAMPLE_CHARACTERS
from warmstart._vocab.batches.spill import blocks
from warmstart._vocab.join.row_map import ArrayRowMap
from warmstart._vocab.tokens import read_tokens

_SAMPLE_SIZE = 10

Names = Sequence[str | None]


@dataclass(frozen=True)
class TokenRows:
    storage: Storage
    row_map: RowMap
    report: VocabularyReport
    old_tokens: Names
    new_tokens: Names

    @classmethod
    def of(
        cls, storage: Storage, old_ids: Ids, holds_token: NDArray[np.bool_], old: Names, new: Names
    ) -> "TokenRows":
        is_token = np.array([token is not None for token in new])
        sources = old_ids[: len(new)]
        # A token that takes a second copy of a row is an addition all the same.
        keeps_row = np.zeros(len(new), np.bool_)
        heirs = np.flatnonzero(is_token & (sources >= 0))
        shared = np.flatnonzero(np.bincount(sources[heirs])[sources[heirs]] > 1)
        keeps_row[heirs] = True
        for old_id in np.unique(sources[heirs[shared]]).tolist():
            rivals = np.flatnonzero(sources == old_id).tolist()
            keeps_row[sorted(rivals, key=lambda id_: new[id_] != old[old_id])[1:]] = False
        missing = np.flatnonzero(is_token & ~keeps_row)
        is_dropped = holds_token.copy()
        is_dropped[sources[sources >= 0]] = False
        dropped = np.flatnonzero(is_dropped)
        report = VocabularyReport(
            num_old=int(holds_token.sum()),
            num_new=int(is_token.sum()),
            num_present=int(is_token.sum()) - len(missing),
            num_missing=len(missing),
            num_dropped=len(dropped),
            num_rows=len(old_ids),
            missing_sample=[_shown(new[id_]) for id_ in missing[:_SAMPLE_SIZE]],
            dropped_sample=[_shown(old[id_]) for id_ in dropped[:_SAMPLE_SIZE]],
        )
        row_map = ArrayRowMap(old_ids, len(holds_token), holds_token=holds_token)
        return cls(storage, row_map, report, old[: len(holds_token)], new)

    @property
    def old_sizes(self) -> set[int]:
        return {self.row_map.num_old}

    def tokens(self) -> list[str | None]:
        return list(self.new_tokens)

    def token_blocks(self) -> Iterator[Names]:
        return (self.new_tokens[block] for block in blocks(range(len(self.new_tokens)), 1 << 13))

    def old_rows_of(self, tokens: Iterable[str | bytes]) -> Ids:
        return _rows_in(self.old_tokens, tokens)

    def new_rows_of(self, tokens: Iterable[str | bytes]) -> Ids:
        return _rows_in(self.new_tokens, tokens)

    def missing_rows_in(self, source: VocabularySource) -> tuple[Ids, int]:
        listed = [token_text(token) for token in read_tokens(source, self.storage)]
        missing = np.flatnonzero(self.row_map.old_ids(0, self.row_map.num_new) == MISSING)
        return _rows_in(listed, (self.new_tokens[i] for i in missing.tolist())), len(listed)


def _rows_in(names: Names, tokens: Iterable[str | bytes | None]) -> Ids:
    wanted = [token_text(token) if isinstance(token, bytes) else token for token in tokens]
    rows = dict.fromkeys(wanted, -1)
    rows |= {name: row for row, name in enumerate(names) if name is not None and name in rows}
    return np.array([rows[token] for token in wanted], np.int64)


def _shown(token: str | None) -> str:
    return printable(shortened(token or "", SAMPLE_CHARACTERS))
