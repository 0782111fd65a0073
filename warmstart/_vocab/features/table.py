"""Joins a table of attributes to an aligned vocabulary, and sorts it by position.

The table is read twice: its tokens like any vocabulary's, and then the cells of those that match.
"""

import math
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import EmptyVocabularyError
from warmstart._core.findings import notice, set_aside
from warmstart._core.row_map import MISSING, RowMap
from warmstart._core.sizes import MIB
from warmstart._fills.features.attributes import (
    COLUMN_BITS,
    POSITION_SHIFT,
    Attributes,
    AttributeTable,
    Words,
)
from warmstart._fills.vectors import TILE, Floats
from warmstart._job.tensor_keys import InitOptions
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.batches.batch import BLANK
from warmstart._vocab.batches.spill import Partitioner, ScratchColumn, Spool, blocks, discard
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.features.cells import CellReader
from warmstart._vocab.formats.columns import Cells
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.formats.registry import FORMATS, stored_format
from warmstart._vocab.join.row_map import ArrayRowMap
from warmstart._vocab.join.scratch_map import MapWriter, ScratchRowMap
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import read_token_list


def table_source(init: InitOptions) -> VocabularySource:
    """The table's tokens."""
    keys = init.model_dump(include={"path", "column", "format", "encoding"})
    return VocabularySource(**keys, id_column=False, duplicates="first")


class TableReader:
    def __init__(self, init: InitOptions, space: Workspace) -> None:
        """Reads as far as the first vector of each column, and so refuses a wrong name at once."""
        self._source, self._space = table_source(init), space
        listing = Listing(self._source, init.path or "", space)
        name = listing.format = stored_format(self._source, space.storage)
        if name not in ("csv", "tsv", "parquet"):
            raise listing.error(
                f"is read as {name}, but `features` needs a table. Save it as parquet, CSV or TSV, "
                "or set `format` to one of those."
            )
        self._listing = listing
        self._text, self._categories, self._numbers, self._vectors = (
            [CellReader(listing, name) for name in names or ()]
            for names in (init.text, init.categories, init.numbers, init.vectors)
        )
        self._widths = [0] * len(self._vectors)
        for rows, cells in self._batches():
            for n, reader in enumerate(self._vectors):
                if not self._widths[n]:
                    counts, _ = reader.elements(cells[n - len(self._vectors)], rows)
                    self._widths[n] = int(counts[counts > 0][:1].sum())
            if all(self._widths):
                break
        self._widths = [width or 1 for width in self._widths]

    def _batches(self) -> Iterator[tuple[Ids, list[Cells]]]:
        """The rows that have a token, and the cells of each column."""
        texts = [reader.name for reader in (*self._text, *self._categories)]
        numbers = [reader.name for reader in (*self._numbers, *self._vectors)]
        module = FORMATS[self._listing.format or ""].load()
        for tokens, cells in module.read_cells(self._listing, texts, numbers):
            self._space.advance()
            yield np.flatnonzero(tokens.lengths != BLANK), cells

    def read(self, aligned: Aligned) -> AttributeTable:
        space, row_map = self._space, aligned.row_map
        table = AttributeTable(
            space.scratch.create(), row_map.num_old, len(self._numbers), self._widths
        )
        num_tiles = table.old_tiles + -(-row_map.num_missing // TILE)
        try:
            positions = self._positions(aligned, table.old_tiles * TILE)
        except EmptyVocabularyError:
            return table
        terms = _TileSorter(space, 1, num_tiles)
        numbers = _TileSorter(space, 1 + -(-table.width // 2), num_tiles)
        done = 0
        with set_aside():  # Reading the tokens has told what there is to tell.
            for rows, cells in self._batches():
                found, places = positions.pairs(done, done + len(rows))
                for part in blocks(range(len(found)), TILE):
                    self._add(cells, rows[found[part] - done], places[part], terms, numbers)
                done += len(rows)
        del positions
        for keys, records in zip(terms.tiles(), numbers.tiles(), strict=True):
            keys, records = np.sort(keys[:, 0]), records[records[:, 0].argsort()]
            is_first = np.ones(len(keys), np.bool_)
            is_first[1:] = (keys[1:] ^ keys[:-1]) >> COLUMN_BITS != 0
            places = (records[:, 0] >> POSITION_SHIFT).view(np.int64)
            values = records.view(np.float32)[:, 2 : 2 + table.width]
            table.append(Attributes(places, keys[is_first], values))
        return table

    def _positions(self, aligned: Aligned, first_new: int) -> RowMap:
        """A map that has, for each position, a row of the table."""
        space, row_map = self._space, aligned.row_map
        listed = Side(read_token_list(self._source, "", space, are_rows=False))
        matches = aligned.matches_in(listed)
        if repeats := listed.num_tokens - matches.num_old:
            notice(f"{listed.label} has {repeats:,} rows that repeat a token. The first is used.")
        writer = MapWriter(space, listed.num_rows, first_new + row_map.num_missing)
        for block in blocks(range(row_map.num_new), space.batch_rows):
            places = row_map.old_ids(block.start, block.stop).copy()
            missing = np.flatnonzero(places == MISSING)
            places[missing] = first_new + np.arange(len(missing))
            first_new += len(missing)
            found = matches.old_ids[block].astype(np.int64)
            is_listed = (found >= 0) & (places >= 0)
            writer.put(places[is_listed], found[is_listed])
        discard(matches.old_ids)
        del matches
        column = writer.finish()
        if isinstance(column, ScratchColumn):
            return ScratchRowMap(space, column, listed.num_rows)
        return ArrayRowMap(column, listed.num_rows)

    def _add(
        self,
        cells: list[Cells],
        rows: Ids,
        places: Ids,
        terms: "_TileSorter",
        numbers: "_TileSorter",
    ) -> None:
        keys, columns = (places << POSITION_SHIFT).view(np.uint64), iter(cells)
        has_any = np.zeros(len(rows), np.bool_)
        for n, reader in enumerate([*self._text, *self._categories]):
            owners, found = reader.terms(next(columns), rows, n, is_text=n < len(self._text))
            terms.add(keys[owners] | found)
            has_any[owners] = True
        parts: list[Floats] = [keys.view(np.float32).reshape(-1, 2)]
        parts += [reader.numbers(next(columns), rows) for reader in self._numbers]
        parts += [
            reader.vectors(next(columns), rows, width)
            for reader, width in zip(self._vectors, self._widths, strict=True)
        ]
        padding = np.full((len(rows), sum(part.shape[1] for part in parts) % 2), np.nan, np.float32)
        records = np.hstack([*parts, padding])
        has_any |= np.isfinite(records[:, 2:]).any(axis=1)
        numbers.add(records[has_any].view(np.uint64))


class _TileSorter:
    """Groups records by the tile of the position in their first word.

    It takes two rounds, so that neither a partition nor the index of them outgrows the memory.
    """

    def __init__(self, space: Workspace, width: int, num_tiles: int) -> None:
        self._space, self._width, self._num_tiles = space, width, num_tiles
        self._group = math.isqrt(num_tiles) + 1
        self._run_bytes = min(4 * MIB, space.memory // 32)
        self._spool = Spool(space.scratch, self._run_bytes)
        self._groups = Partitioner(self._spool, width, self._group, self._run_bytes)

    def add(self, records: Words) -> None:
        records = records.reshape(-1, self._width)
        self._groups.add(records, (records[:, 0] >> POSITION_SHIFT) // (TILE * self._group))

    def tiles(self) -> Iterator[Words]:
        self._groups.flush()
        for group, tiles in enumerate(blocks(range(self._num_tiles), self._group)):
            with closing(Spool(self._space.scratch, self._run_bytes)) as spool:
                inner = Partitioner(spool, self._width, self._group, self._run_bytes)
                for records in self._groups.pieces(group, self._run_bytes // 2):
                    inner.add(records, (records[:, 0] >> POSITION_SHIFT) // TILE - tiles.start)
                    self._space.advance()
                inner.flush()
                yield from map(inner.read, range(tiles.stop - tiles.start))
        self._spool.close()
