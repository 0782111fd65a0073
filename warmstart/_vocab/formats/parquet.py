"""Parquet: a file, or a folder of parts. A pandas index may state the ids, as in NVTabular's."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from warmstart._core.arrays import Array
from warmstart._core.errors import WarmstartError
from warmstart._core.row_map import MAX_ROWS
from warmstart._core.sizes import KIB
from warmstart._core.storage import FileInfo
from warmstart._core.urls import name_of
from warmstart._storage.reading import open_reader
from warmstart._vocab.batches.batch import BLANK, Batch
from warmstart._vocab.batches.integer_batch import IntegerBatch
from warmstart._vocab.formats import columns
from warmstart._vocab.formats.columns import INDEX, SAVED_COLUMNS, Cells, batch_of
from warmstart._vocab.formats.free_rows import (
    STABLE_COLUMNS,
    absent_column,
    with_free_rows,
    without_free_rows,
)
from warmstart._vocab.formats.model import Listing, Saving
from warmstart._vocab.formats.numbering import Numbering, whole_numbers

_BUFFER_BYTES = 256 * KIB
_SAVED_GROUP_BYTES, _SAVED_ROW_BYTES = 1024 * KIB, 16
_CELL_ROWS = 2048
"""A text that many rows share takes little room in the file, and much once it is decoded."""


@dataclass(frozen=True)
class _Part:
    file: FileInfo
    schema: Any
    tokens: str
    ids: str | range | None
    """A column, or a pandas range index, which exists only in the metadata."""
    index: str | range | None
    absent: str | None

    @property
    def states_ids(self) -> bool:
        """An index that counts from 0 says nothing, and each part may have its own."""
        if isinstance(self.ids, range):
            return self.ids != range(len(self.ids))
        return self.ids is not None


def read(listing: Listing) -> Iterator[Batch]:
    with _explained(listing):
        yield from _read_parts(listing)


def read_cells(
    listing: Listing, texts: Sequence[str], numbers: Sequence[str]
) -> Iterator[tuple[Batch, list[Cells]]]:
    """The tokens as `read` gives them, and beside them the cells of other columns."""
    done = 0
    with _explained(listing):
        for part in (_look_at(listing, file) for file in _files(listing)):
            known = part.schema.names
            names = [
                known[columns.position_of(listing, "init", x, known)] for x in (*texts, *numbers)
            ]
            wanted = list(dict.fromkeys([part.tokens, *names]))
            for rows in _rows(listing, _open(listing, part.file), wanted, _CELL_ROWS):
                cells = [
                    _cells(listing, rows, name, done, as_text=n < len(texts))
                    for n, name in enumerate(names)
                ]
                yield _texts(listing, rows, part.tokens, done), cells
                done += len(rows)


def _cells(listing: Listing, rows: Any, name: str, done: int, *, as_text: bool) -> Cells:
    array, bounds = rows.column(name), np.arange(len(rows) + 1)
    array.validate(full=True)
    if re.match(r"\w*list", str(array.type)):
        counts = np.nan_to_num(_floats(array.value_lengths())).astype(np.int64)
        array, bounds = array.flatten(), np.append(0, counts.cumsum())
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind, numbers = array.type, np.arange(done + 1, done + 1 + len(rows))
    try:
        if "binary" in str(kind):
            array = array.cast(pa.binary())
        elif as_text or "string" in str(kind):
            array = array.cast(pa.string())
        else:
            if pa.types.is_temporal(kind):
                array = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
            return Cells(_floats(array), bounds, numbers)
    except pa.ArrowNotImplementedError:
        raise listing.error(
            f"has values of type {kind} in column {name!r}. Give each attribute a column of text "
            "or numbers, or of lists of those."
        ) from None
    return Cells(batch_of(array, np.arange(len(array))), bounds, numbers)


def _floats(array: Any) -> Array:
    """With NaN for null."""
    if array.null_count == len(array):
        return np.full(len(array), np.nan)
    array = array.cast(pa.float64(), safe=False)
    values = np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset)
    return np.where(columns.nulls_of(array), np.nan, values)


@contextmanager
def _explained(listing: Listing) -> Iterator[None]:
    listing.unit = "row"
    try:
        yield
    except WarmstartError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise listing.error(
            f"is damaged, or not parquet: {str(error).strip()[:200]!r}. Copy it again, or set "
            "`format`."
        ) from None
    finally:
        pa.default_memory_pool().release_unused()


def _read_parts(listing: Listing) -> Iterator[Batch]:
    parts = [_look_at(listing, file) for file in _files(listing)]
    states_ids, index = any(part.states_ids for part in parts), None
    if states_ids and listing.source.id_column is None and parts[0].ids == parts[0].index:
        key = INDEX if INDEX not in parts[0].schema.names else parts[0].ids
        answer = f"set `id_column: {key}`" if isinstance(key, str) else "save it as a column"
        index = listing.index = Numbering("a data frame's index", answer, INDEX)
    done = 0
    for part in parts:
        if states_ids and part.ids is None:
            raise listing.error(
                f"has ids in some parts, but not in {part.file.url}. Save it again."
            )
        for batch in _read_part(listing, part if states_ids else replace(part, ids=None), done):
            done += len(batch)
            if index:
                index.see(batch.rows)
            yield batch
    if index and _is_nvtabular(listing, parts[0], index):
        listing.index = None
    elif parts and listing.source.id_column is None and (index or not states_ids):
        _follow_numbers(listing, parts)


def _is_nvtabular(listing: Listing, part: _Part, index: Numbering) -> bool:
    """Its ids count up from behind the rows for padding and for null."""
    has_sizes = f"{part.tokens}_size" in part.schema.names
    is_marked = has_sizes or name_of(listing.url).startswith("unique.")
    return is_marked and index.lowest > 1 and index.counts_from(index.lowest)


def _follow_numbers(listing: Listing, parts: list[_Part]) -> None:
    """One column at a time, since most are ruled out by their first rows."""
    names, tokens = parts[0].schema.names, parts[0].tokens
    for column, name in enumerate(names):
        is_usable = all(
            part.schema.names.count(name) == 1 and _is_readable(part.schema.field(name).type)
            for part in parts
        )
        if is_usable and name not in (tokens, parts[0].index):
            numbering = columns.unread_column(listing, names, names.index(tokens), column)
            opened = (_open(listing, part.file) for part in parts)
            for rows in chain.from_iterable(_rows(listing, part, [name]) for part in opened):
                numbering.see(whole_numbers(_texts(listing, rows, name, 0, floats=True)))
                if numbering.is_ruled_out:
                    break


def _files(listing: Listing) -> list[FileInfo]:
    if not listing.space.storage.is_folder(listing.url):
        return [listing.file()]
    files = []
    for file in listing.space.storage.list(listing.url):
        path = file.url.removeprefix(listing.url).lstrip("/")
        if re.fullmatch(r"(?:[^._][^/]*/)*(?![._])[^/]*\.parquet", path):
            files.append((re.sub(r"\d+", lambda n: n[0].zfill(20), path), path, file))
    # Writing by partitions reorders the rows, so their order is unknown.
    if nested := min((path for _, path, _ in files if "/" in path), default=None):
        listing.doubt(
            f"has parquet files in subfolders, such as {nested}, whose tokens would get no row. "
            "If they are tokens, save all as one file, in the order of the rows. If not, move "
            "them out."
        )
    # Numbers are compared as numbers: part.10 follows part.9.
    return [file for _, path, file in sorted(files, key=lambda x: x[0]) if "/" not in path]


def _open(listing: Listing, file: FileInfo) -> Any:
    if listing.is_zipped(file):
        stream: Any = pa.BufferReader(listing.whole(listing.pieces(file)))
    else:
        stream = open_reader(listing.space.storage, file)
    return pyarrow.parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _look_at(listing: Listing, file: FileInfo) -> _Part:
    opened = _open(listing, file)
    schema, index = opened.schema_arrow, _pandas_index(listing, opened)
    names = schema.names
    place = names.index(index) if isinstance(index, str) else None if index is None else len(names)
    tokens, column = columns.choose_columns(listing, names, place)
    ids = None if column is None else index if column == place else names[column]
    if listing.source.id_column is None and isinstance(ids, str) and ids == index:
        ids = ids if pa.types.is_integer(schema.field(ids).type) else None
    absent = absent_column(names, tokens, None if column == place else column)
    return _Part(file, schema, names[tokens], ids, index, None if absent is None else names[absent])


def _pandas_index(listing: Listing, part: Any) -> str | range | None:
    schema, rows = part.schema_arrow, part.metadata.num_rows
    try:
        (index,) = json.loads(schema.metadata[b"pandas"])["index_columns"]
        if isinstance(index, str):
            return index if schema.names.count(index) == 1 else None
        ids = range(index["start"], index["stop"], index["step"])
        if len(ids) == rows and all(0 <= end < MAX_ROWS for end in (*ids[:1], *ids[-1:])):
            return ids
    except (TypeError, KeyError, ValueError, OverflowError, RecursionError):
        return None
    stated = listing.source.id_column
    if (ids.start == 0 and stated is None) or stated not in (None, INDEX) or INDEX in schema.names:
        return None  # Left over from before the table was filtered or joined.
    raise listing.error(
        f"has {rows:,} rows, but a pandas index from {ids.start} to {ids.stop}, so its ids are "
        "unknown. Name a column of ids with `id_column`, or if position is the row, set "
        "`id_column: false`."
    )


def _read_part(listing: Listing, part: _Part, done: int) -> Iterator[Batch]:
    opened, start = _open(listing, part.file), 0
    wanted = list({name for name in (part.tokens, part.ids, part.absent) if isinstance(name, str)})
    for rows in _rows(listing, opened, wanted):
        batch = _texts(listing, rows, part.tokens, done + start)
        if isinstance(part.ids, range):
            ids = part.ids[start : start + len(rows)]
            batch = replace(batch, ids=np.arange(ids.start, ids.stop, ids.step))
        elif part.ids is not None:
            texts = _texts(listing, rows, part.ids, 0, floats=True)
            batch = replace(batch, ids=columns.parse_ids(listing, batch, texts))
        if part.absent:
            counts = _texts(listing, rows, part.absent, 0, floats=True)
            batch = without_free_rows(listing, batch, counts)
        start += len(rows)
        if start > opened.metadata.num_rows:
            break
        yield batch
    if start != opened.metadata.num_rows:
        raise ValueError(f"it has {start:,} rows, and promises {opened.metadata.num_rows:,}")


def _rows(listing: Listing, part: Any, names: list[str], most: int = MAX_ROWS) -> Any:
    metadata = part.metadata
    # A column's own size would be closer, but asking a damaged file for it aborts the process.
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max((g.total_byte_size // max(1, g.num_rows) for g in groups), default=0)
    size = max(16, int(listing.space.batch_bytes // max(16, row_bytes)))
    return part.iter_batches(min(size, most), columns=names, use_threads=False)


def _is_readable(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return re.fullmatch(r"u?int\d+|float|double|\w*(string|binary)[\w[\]]*", str(kind)) is not None


def _texts(listing: Listing, rows: Any, name: str, done: int, *, floats: bool = False) -> Batch:
    """A column as text. pandas turns a column of ids into `floats` if it ever had a gap."""
    if rows.schema.names.count(name) != 1:
        raise ValueError(f"it has several columns named {name}, or none")
    array = rows.column(name)
    array.validate(full=pa.types.is_dictionary(array.type))
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if not _is_readable(kind) or (pa.types.is_floating(kind) and not floats):
        raise listing.error(
            f"has values of type {kind} in column {name!r}. Tokens are strings or integers; "
            "floats lose digits. Name another `column`, or convert this one."
        )
    numbers = np.arange(done + 1, done + 1 + len(rows))
    if pa.types.is_integer(kind) and len(array) and not array.null_count:
        dtype = np.dtype(str(kind))
        values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
        return IntegerBatch.of_array(values, numbers)
    if kind not in (pa.string(), pa.binary()):
        array = array.cast(pa.binary() if "binary" in str(kind) else pa.string())
    return batch_of(array, numbers)


def write(saving: Saving) -> Iterator[bytes]:
    texts = (batch.compacted().data for batch in saving.batches())
    is_text = all(text.decode(errors="ignore").encode() == text for text in texts)
    types = [pa.string() if is_text else pa.binary(), pa.int64(), pa.int64()]
    names = SAVED_COLUMNS if saving.has_gaps else (saving.column or SAVED_COLUMNS[0],)
    parts: Iterator[tuple[Batch, Any]] = ((batch, batch.rows) for batch in saving.batches())
    if saving.absences:
        parts = with_free_rows(saving)
    schema = pa.schema(list(zip(STABLE_COLUMNS if saving.absences else names, types, strict=False)))
    outlet = io.BytesIO()
    with pyarrow.parquet.ParquetWriter(outlet, schema, use_dictionary=False) as writer:
        for _, group in groupby(_by_row_group(parts, schema), lambda pair: pair[0]):
            writer.write_table(pa.Table.from_batches([rows for _, rows in group]).combine_chunks())
            yield outlet.getvalue()
            outlet.truncate(outlet.seek(0))  # The writer keeps its own count of the bytes.
    yield outlet.getvalue()


def _by_row_group(parts: Iterable[tuple[Batch, Any]], schema: Any) -> Iterator[tuple[int, Any]]:
    """Arrow's rows, with their group's number. The tokens decide it, and not their batches."""
    done = 0
    for batch, counts in parts:
        offsets = np.concatenate([[0], np.maximum(batch.lengths, 0).cumsum()])
        valid = np.packbits(batch.lengths != BLANK, bitorder="little")
        contents: list[list[Any]] = [
            [valid, offsets.astype(np.int32), b"".join(batch.tokens())],
            [None, batch.rows],
            [valid, counts],
        ]
        arrays = [
            pa.Array.from_buffers(
                kind, len(batch), [x if x is None else pa.py_buffer(x) for x in buffers]
            )
            for kind, buffers in zip(schema.types, contents, strict=False)
        ]
        rows = pa.RecordBatch.from_arrays(arrays, schema=schema)
        starts = done + offsets + _SAVED_ROW_BYTES * np.arange(len(offsets))
        done = int(starts[-1])
        groups, firsts = np.unique(starts[:-1] // _SAVED_GROUP_BYTES, return_index=True)
        stops = [*firsts[1:], len(batch)]
        for group, first, stop in zip(groups, firsts, stops, strict=False):
            yield group, rows[first:stop]
