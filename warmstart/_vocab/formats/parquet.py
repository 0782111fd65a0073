"""Parquet: a file, or a folder of parts. A pandas index, as NVTabular writes, states the ids."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from warmstart._errors import WarmstartError
from warmstart._job import MAX_ROWS
from warmstart._protocols import FileInfo
from warmstart._sizes import KIB
from warmstart._storage.reading import open_reader
from warmstart._urls import name_of
from warmstart._vocab.batch import Batch
from warmstart._vocab.formats.columns import SAVED_COLUMNS, batch_of, parse_ids, position_of, shown
from warmstart._vocab.formats.model import Listing, Saving
from warmstart._vocab.formats.unused_ids import UnusedIds, unused_ids_among
from warmstart._vocab.id_order import ids_of

_BUFFER_BYTES = 256 * KIB


@dataclass(frozen=True)
class _Columns:
    tokens: str
    ids: str | range | None
    """A column, or a pandas range index, which exists only in the metadata."""
    numeric: tuple[str, ...]

    @property
    def states_ids(self) -> bool:
        """An index that counts from 0 says nothing, and each part may have its own."""
        if isinstance(self.ids, range):
            return self.ids != range(len(self.ids))
        return self.ids is not None


def read(listing: Listing) -> Iterator[Batch]:
    listing.unit = "row"
    try:
        yield from _read_parts(listing)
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
    files = _parts(listing)
    chosen = [_choose_columns(listing, _open(listing, file)) for file in files]
    states_ids = any(columns.states_ids for columns in chosen)
    unused = []
    if chosen and not states_ids:
        tokens, others = chosen[0].tokens, chosen[0].numeric
        shared = [name for name in others if all(name in part.numeric for part in chosen)]
        unused = unused_ids_among([tokens, *shared], 0)
    done = 0
    for file, columns in zip(files, chosen, strict=True):
        if states_ids and columns.ids is None:
            raise listing.error(f"has ids in some parts, but not in {file.url}. Save it again.")
        ids = columns.ids if states_ids else None
        for batch in _read_part(listing, file, replace(columns, ids=ids), done, unused):
            done += len(batch)
            yield batch
    for column in unused:
        column.note_doubt(listing)


def _parts(listing: Listing) -> list[FileInfo]:
    storage = listing.space.storage
    if not storage.is_folder(listing.url):
        return [listing.file()]
    parts = [
        file
        for file in storage.list(listing.url, recursive=False)
        if file.url.endswith(".parquet") and not name_of(file.url).startswith((".", "_"))
    ]
    # Numbers are compared as numbers: part.10 follows part.9.
    return sorted(parts, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.url))


def _open(listing: Listing, file: FileInfo) -> Any:
    if listing.is_zipped(file):
        stream: Any = pa.BufferReader(
            listing.whole(listing.pieces(file), lambda piece: 3 * len(piece))
        )
    else:
        stream = open_reader(listing.space.storage, file)
    return pyarrow.parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _choose_columns(listing: Listing, part: Any) -> _Columns:
    source, schema = listing.source, part.schema_arrow
    names = schema.names
    index = _pandas_index(listing, part)
    ids: str | range | None = index
    if source.id_column is not None:
        ids = names[position_of(listing, "id_column", source.id_column, names)]
    elif source.column is None and tuple(names) == SAVED_COLUMNS:
        ids = names[1]
    if source.column is not None:
        tokens = names[position_of(listing, "column", source.column, names)]
    else:
        others = [name for name in names if name not in (ids, index)]
        likely = [name for name in others if name == SAVED_COLUMNS[0] or f"{name}_size" in others]
        if len(likely or others) != 1:
            raise listing.error(f"has the columns {shown(names)}. Name the tokens' with `column`.")
        (tokens,) = likely or others
    if source.id_column is None and isinstance(ids, str):
        is_ids = ids != tokens and pa.types.is_integer(schema.field(ids).type)
        ids = ids if is_ids else None
    numeric = (
        field.name
        for field in schema
        if field.name != tokens and names.count(field.name) == 1
        if pa.types.is_integer(field.type) or pa.types.is_float64(field.type)
    )
    return _Columns(tokens, ids, tuple(numeric))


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
    if ids.start == 0 or listing.source.id_column is not None:
        return None  # Left over from before the table was filtered or joined.
    raise listing.error(
        f"has {rows:,} rows, but a pandas index from {ids.start} to {ids.stop}, so its ids are "
        "unknown. Save it again, with a column of ids for `id_column`."
    )


def _read_part(
    listing: Listing, file: FileInfo, columns: _Columns, done: int, unused: list[UnusedIds]
) -> Iterator[Batch]:
    part = _open(listing, file)
    wanted = list({columns.tokens, *([columns.ids] if isinstance(columns.ids, str) else [])})
    wanted += [column.name for column in unused]
    size = _rows_per_batch(listing, part.metadata)
    start = 0
    for rows in part.iter_batches(size, columns=wanted, use_threads=False):
        numbers = np.arange(done + start + 1, done + start + 1 + len(rows))
        batch = batch_of(_as_bytes(listing, rows, columns.tokens), numbers)
        if isinstance(columns.ids, range):
            ids = columns.ids[start : start + len(rows)]
            batch = replace(batch, ids=np.arange(ids.start, ids.stop, ids.step))
        elif columns.ids is not None and len(batch):
            texts = batch_of(_as_bytes(listing, rows, columns.ids, floats=True), numbers)
            batch = replace(batch, ids=parse_ids(listing, batch, texts))
        for column in unused:
            column.see(batch_of(_as_bytes(listing, rows, column.name, floats=True), numbers))
        start += len(rows)
        if start > part.metadata.num_rows:
            break
        yield batch
    if start != part.metadata.num_rows:
        raise ValueError(f"it has {start:,} rows, and promises {part.metadata.num_rows:,}")


def _rows_per_batch(listing: Listing, metadata: Any) -> int:
    # A column's own size would be closer, but asking a damaged file for it aborts the process.
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max((g.total_byte_size // max(1, g.num_rows) for g in groups), default=0)
    return max(16, int(listing.batch_bytes // max(16, row_bytes)))


def _as_bytes(listing: Listing, rows: Any, name: str, *, floats: bool = False) -> Any:
    if rows.schema.names.count(name) != 1:
        raise ValueError(f"it has several columns named {name}, or none")
    array = rows.column(name)
    array.validate(full=pa.types.is_dictionary(array.type))
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_integer(kind) or (floats and pa.types.is_floating(kind)):
        return array.cast(pa.string())
    if pa.types.is_nested(kind) or not re.search("string|binary", str(kind)):
        raise listing.error(
            f"has values of type {kind} in column {name!r}. Tokens are strings or integers; "
            "floats lose digits. Name another `column`, or convert this one."
        )
    return array if kind in (pa.string(), pa.binary()) else array.cast(pa.binary())


class _Outlet(io.RawIOBase):
    """A file whose content is taken away as it is written."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.pieces.append(bytes(data))
        return len(self.pieces[-1])

    def take(self) -> bytes:
        data, self.pieces = b"".join(self.pieces), []
        return data


def write(saving: Saving) -> Iterator[bytes]:
    is_text = all(_is_utf8(batch) for batch in saving.batches())
    types = [pa.string() if is_text else pa.binary(), pa.int64()]
    names = SAVED_COLUMNS if saving.has_gaps else (saving.column or SAVED_COLUMNS[0],)
    schema = pa.schema(list(zip(names, types, strict=False)))
    outlet = _Outlet()
    with pyarrow.parquet.ParquetWriter(outlet, schema, use_dictionary=False) as writer:
        for batch in saving.batches():
            offsets = np.concatenate([[0], batch.lengths.cumsum()]).astype(np.int32)
            contents: list[list[Any]] = [[offsets, b"".join(batch.tokens())], [ids_of(batch)]]
            arrays = [
                pa.Array.from_buffers(kind, len(batch), [None, *map(pa.py_buffer, buffers)])
                for kind, buffers in zip(schema.types, contents, strict=False)
            ]
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))
            yield outlet.take()
    yield outlet.take()


def _is_utf8(batch: Batch) -> bool:
    try:
        batch.compacted().data.decode()
    except UnicodeDecodeError:
        return False
    return True
