"""A finished alignment: the map, its account, and what else a job may ask of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from warmstart._core.arrays import Array, Ids
from warmstart._core.layout import PackedFile
from warmstart._core.row_map import MISSING, RowMap
from warmstart._job.inline_tokens import token_bytes
from warmstart._job.report import VocabularyReport
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.batches.spill import Column, blocks, discard
from warmstart._vocab.doubts.checks import check_alone
from warmstart._vocab.doubts.spelling import check_spelling
from warmstart._vocab.join.hashed import Matches, join
from warmstart._vocab.saving import map_file, vocab_file
from warmstart._vocab.sides.reserved import old_side
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import read_token_list

_BLOCK_ROWS = 1 << 13


@dataclass(frozen=True)
class Aligned:
    row_map: RowMap
    report: VocabularyReport
    reordered: bool
    """Whether some token has another row than `new` gives it."""
    _old: Side
    _output: Side
    _column: str | None
    """What the job calls the tokens' column."""
    _is_spelled_exactly: bool
    _redirects: Sequence[Column]

    @property
    def old_sizes(self) -> set[int]:
        old = self._old
        return {old.tokens.count, old.num_tokens, old.used_rows, old.num_rows}

    @property
    def sides(self) -> tuple[Side, Side]:
        """The source's and the output's."""
        return self._old, self._output

    def redirect(self, old_rows: slice, new_ids: Array) -> None:
        """Give the new id of those tokens that live on without their rows: merged, or reset."""
        for column in self._redirects:
            np.copyto(new_ids, part := column[old_rows], "unsafe", part >= 0)

    def vocab_file(self, url: str) -> PackedFile:
        """`save_vocab`. Refuses at once what the format of `url` cannot hold."""
        return vocab_file(url, self._output, self._column)

    def map_file(self, url: str) -> PackedFile:
        return map_file(url, self.row_map)

    def tokens(self) -> list[str | None]:
        """The name of each new row, or None, up to the last row that has one."""
        return list(chain.from_iterable(self.token_blocks()))

    def token_blocks(self) -> Iterator[Sequence[str | None]]:
        done = 0
        for batch in self._output.named():
            for block in blocks(range(done, int(batch.rows[-1]) + 1), _BLOCK_ROWS):
                part = batch[slice(*batch.rows.searchsorted([block.start, block.stop]))]
                done, texts = block.stop, part.texts() if len(part) else []
                if len(texts) == block.stop - block.start:
                    yield texts
                else:
                    by_row = dict(zip(part.rows.tolist(), texts, strict=True))
                    yield list(map(by_row.get, range(block.start, block.stop)))

    def old_rows_of(self, tokens: Iterable[str | bytes]) -> Ids:
        """The old row of each token, or -1."""
        return self._rows_of(self._old, tokens)

    def new_rows_of(self, tokens: Iterable[str | bytes]) -> Ids:
        return self._rows_of(self._output, tokens)

    def missing_rows_in(self, source: VocabularySource) -> tuple[Ids, int]:
        """For each MISSING row, its token's row in `source` or -1; and the rows of `source`."""
        space = self._old.space
        tokens = read_token_list(source, "`vocabulary` of the `values` fill", space)
        other = old_side(tokens, None)
        check_alone(other, self._output)
        found = self.matches_in(other).old_ids
        rows = np.empty(self.row_map.num_missing, np.int64)
        filled = 0
        for block in blocks(range(self.row_map.num_new), space.batch_rows):
            part = found[block][self.row_map.old_ids(block.start, block.stop) == MISSING]
            rows[filled : filled + len(part)] = np.maximum(part, -1)
            filled += len(part)
        discard(found)
        return rows, other.num_rows

    def matches_in(self, other: Side) -> Matches:
        """For each new row, its token's row in `other`."""
        matches = join(other, self._output.allowing_repeats(), other.space)
        if not self._is_spelled_exactly:
            check_spelling(other, self._output, matches)
        return matches

    def _rows_of(self, side: Side, tokens: Iterable[str | bytes]) -> Ids:
        wanted = [token if isinstance(token, bytes) else token_bytes(token) for token in tokens]
        found = side.find(wanted)
        return np.array([found.get(token, -1) for token in wanted], np.int64)
