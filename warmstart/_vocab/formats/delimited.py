"""CSV and TSV, parsed by pyarrow as literal bytes: `007` and `null` stay what they are.

Quotes are checked here, since pyarrow lets a stray one swallow the rows behind it. The text is
given to it in whole rows, so that a message can name the line.
"""

import itertools
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from warmstart._core.arrays import Ids
from warmstart._core.errors import BadQuotesError
from warmstart._core.sizes import KIB
from warmstart._vocab.batches.batch import BLANK, Batch, quoted
from warmstart._vocab.formats import columns
from warmstart._vocab.formats.columns import SAVED_COLUMNS, Cells, batch_of, nulls_of
from warmstart._vocab.formats.csv_header import Dialect, find_dialect
from warmstart._vocab.formats.free_rows import (
    STABLE_COLUMNS,
    absent_column,
    with_free_rows,
    without_free_rows,
)
from warmstart._vocab.formats.model import Listing, Saving
from warmstart._vocab.formats.numbering import whole_numbers
from warmstart._vocab.formats.registry import format_by_suffix
from warmstart._vocab.formats.text import check_token_size

_LINE_END = re.compile(rb"\r\n|\n|\r")
_QUOTED = rb'"(?:[^"]++|"")*+"'
_NEEDS_QUOTES = re.compile(rb'\A\Z|[",;|\t\r\n\0]|\A\xef\xbb\xbf')


def _open(listing: Listing) -> tuple[Dialect, Iterator[tuple[int, bytes]]] | None:
    """The dialect and `_whole_rows` of the data, unless the file is empty."""
    pieces = listing.text_pieces()
    head = next(pieces)
    dialect = find_dialect(listing, head, "\t,;" if listing.format == "tsv" else ",;\t|")
    if dialect is None:
        return None
    if dialect.separator == "\t":
        dialect = replace(dialect, quoting=_quotes_are_sound(listing, dialect))
    head = b"".join(head.splitlines(keepends=True)[dialect.first_line - 1 :])
    return dialect, _whole_rows(listing, dialect, itertools.chain([head], pieces))


def read_cells(
    listing: Listing, texts: Sequence[str], numbers: Sequence[str]
) -> Iterator[tuple[Batch, list[Cells]]]:
    """The tokens as `read` gives them, and beside them the cells of other columns."""
    if opened := _open(listing):
        dialect, rows = opened
        names = dialect.header or list(map(str, range(dialect.width)))
        wanted = [columns.position_of(listing, "init", x, names) for x in (*texts, *numbers)]
        for line, data in rows:
            fields, _ = _parse(listing, dialect, data, line)
            tokens = fields(dialect.token_column)
            bounds = np.arange(len(tokens) + 1)
            yield tokens, [Cells(fields(n), bounds, tokens.numbers) for n in wanted]


def read(listing: Listing) -> Iterator[Batch]:
    if not (opened := _open(listing)):
        return
    dialect, rows = opened
    unread = {
        n: columns.unread_column(listing, dialect.header, dialect.token_column, n)
        for n in range(dialect.width)
        if n != dialect.token_column and dialect.id_column is listing.source.id_column is None
    }
    absent = absent_column(dialect.header, dialect.token_column, dialect.id_column)
    first_empty = last = 0
    for line, data in rows:
        if dialect.quoting:
            _note_joined_rows(listing, dialect, data, line)
        fields, empty_lines = _parse(listing, dialect, data, line)
        first_empty = first_empty or int(empty_lines[:1].sum())
        for column, numbering in unread.items():
            if not numbering.is_ruled_out:
                numbering.see(whole_numbers(fields(column)))
        if len(batch := fields(dialect.token_column)):
            last = int(batch.numbers[-1])
            if dialect.id_column is not None:
                batch = _with_ids(listing, batch, fields(dialect.id_column))
            if absent is not None:
                batch = without_free_rows(listing, batch, fields(absent)[: len(batch)])
            yield batch
    # With one column, an empty line is also how a spreadsheet writes an empty token.
    if dialect.width == 1 and 0 < first_empty < last:
        listing.note_unread(
            [b""],
            f"has an empty line {first_empty}, which gets no row, and the other vocabulary has "
            'the empty token. Write "" there for that token, or else remove the line.',
        )


def _note_joined_rows(listing: Listing, dialect: Dialect, data: bytes, line: int) -> None:
    separator = dialect.separator.encode()
    for start, rows, is_lone in itertools.islice(_quotes_around_rows(dialect, data), 8):
        problem = (
            f"has a quote on line {line + _count_lines(data[:start])} that joins the lines below "
            'it into one field. If they are rows, write the token " as """". If they are one '
            "field, save the vocabulary as parquet or JSON."
        )
        # A token may well start with a line break, but hardly with several lines of text.
        if is_lone and len({row for row in rows if row.strip()}) > 2:
            listing.doubt(problem)
            return
        tokens = [row.split(separator)[dialect.token_column] for row in rows]
        listing.note_unread(tokens[1:], problem)


def _quotes_are_sound(listing: Listing, dialect: Dialect) -> bool:
    """Many TSV files quote nothing, and then a token may start with a quote."""
    try:
        return not any(
            dialect.width > 1 and any(_quotes_around_rows(dialect, data))
            for _, data in _whole_rows(
                listing, replace(dialect, first_line=1), listing.text_pieces()
            )
        )
    except BadQuotesError:
        return False


def _quotes_around_rows(dialect: Dialect, data: bytes) -> Iterator[tuple[int, list[bytes], bool]]:
    """Quoted fields that run over lines which look like rows.

    Each is its offset, those lines, and whether its first quote stands alone like a token.
    """
    if b'"' not in data:
        return
    separator = dialect.separator.encode()
    for field in re.finditer(_quoted_field(dialect), data):
        is_lone = field[0].startswith((b'"' + separator, b'"\n', b'"\r'))
        if field[0].count(b"\n") < (1 if is_lone else 2):
            continue
        start = data.rfind(b"\n", 0, field.start()) + 1
        rows = data[start : data.find(b"\n", field.end()) + 1 or len(data)].splitlines()
        is_even = all(row.count(separator) == dialect.width - 1 for row in rows)
        if is_even and (dialect.width > 1 or is_lone) and field[0][1:-1].strip():
            yield start, rows, is_lone


def _whole_rows(
    listing: Listing, dialect: Dialect, pieces: Iterator[bytes]
) -> Iterator[tuple[int, bytes]]:
    """The text in pieces of whole rows, each with its first line's number."""
    separator = re.escape(dialect.separator.encode())
    field = rb'(?:%s|[^"%s\r\n][^%s\r\n]*+|)' % (_QUOTED, separator, separator)
    rows = re.compile(rb"(?:%s(?:%s%s)*+(?:\r\n|\n|\r))*+" % (field, separator, field))
    open_row = re.compile(rb'(?:%s%s)*+"(?:[^"]++|"")*+' % (field, separator))
    data, line = b"", dialect.first_line
    for piece in itertools.chain(pieces, [None]):
        data += b"\n" if piece is None else piece
        # A final CR may be half of a CRLF.
        end = cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, len(data) - 1)) + 1
        if dialect.quoting and b'"' in data:
            cut = rows.match(data, 0, end).end()  # type: ignore[union-attr]
        if cut:
            yield line, data[:cut]
            line += _count_lines(data[:cut])
        if cut < end:
            endless = piece is None or len(data) - cut > max(listing.space.memory // 32, 256 * KIB)
            if endless or not open_row.fullmatch(data, cut, end):
                raise BadQuotesError(
                    f"{listing.label} has a quote on line {line} that does not enclose a whole "
                    'field. Write a token that starts with " in quotes, with its own doubled.'
                )
        data = data[cut:]
        check_token_size(listing, len(data))


def _quoted_field(dialect: Dialect) -> bytes:
    return rb"(?<![^%s\r\n])%s" % (dialect.separator.encode(), _QUOTED)


def _count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def _parse(
    listing: Listing, dialect: Dialect, data: bytes, line: int
) -> tuple[Callable[[int], Batch], Ids]:
    """What gives a column's fields; and the lines of wholly empty rows, which are left out."""
    if dialect.width > 1 and (b" \n" in data or b" \r" in data):
        # Empty each line that has only spaces, unless it lies inside a quoted field.
        kept = _quoted_field(dialect) if dialect.quoting else rb"(?!)"
        data = re.sub(rb"(%s)|(?<![^\r\n]) +(?=[\r\n])" % kept, rb"\1", data)
    arrays = _read_columns(listing, dialect, data, line)
    numbers = np.arange(line, line + len(arrays[0]))
    if _count_lines(data) > len(numbers):
        for array in arrays:
            breaks = [_count_lines(field) for field in batch_of(array, numbers).tokens()]
            numbers = numbers + np.cumsum(breaks) - breaks
    empty = np.logical_and.reduce(list(map(nulls_of, arrays)))
    return lambda column: batch_of(arrays[column], numbers)[~empty], numbers[empty]


def _with_ids(listing: Listing, batch: Batch, texts: Batch) -> Batch:
    """`skip_last` is spent on last rows that have no id, such as a total."""
    count = len(batch)
    if listing.source.skip_last:
        count = int(np.flatnonzero(whole_numbers(texts) >= 0).max(initial=-1)) + 1
    if count:
        listing.refuse_footer()
    for number in batch.numbers[count:].tolist():
        listing.take_for_footer(f"has no id on line {number}. Correct the file.")
    return replace(batch[:count], ids=columns.parse_ids(listing, batch[:count], texts[:count]))


def _read_columns(listing: Listing, dialect: Dialect, data: bytes, line: int) -> list[Any]:
    names = [str(index) for index in range(dialect.width)]
    try:
        # The empty line ahead keeps pyarrow from taking a token's first bytes for a BOM.
        table = pyarrow.csv.read_csv(
            pa.BufferReader(b"\r\n" + data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 8, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char='"' if dialect.quoting else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
            memory_pool=pa.system_memory_pool(),
        )
    except (pa.ArrowException, UnicodeDecodeError) as error:
        found = re.search(r"Row #(\d+): Expected \d+ columns, got (\d+)", str(error))
        problem = f"cannot be read as CSV from line {line} on. Check its `format`."
        if found and (index := int(found[1]) - 2) >= 0:
            text = _LINE_END.split(data, index + 1)[index]
            problem = (
                f"has {found[2]} fields on line {line + index} ({quoted(text)}), but "
                f"{dialect.width} in its first row. Put a token that holds {dialect.separator!r} "
                "in quotes, pass over a title with `skip`, remove other lines that are not "
                "tokens, and check that the file is complete."
            )
        raise listing.error(problem) from None
    return [column.combine_chunks().slice(1) for column in table.columns]


def write(saving: Saving) -> Iterator[bytes]:
    separator = b"\t" if format_by_suffix(saving.url) == "tsv" else b","
    if saving.absences:
        yield separator.join(map(str.encode, STABLE_COLUMNS)) + b"\n"
        # One format for a whole batch. A free row's shows neither its token nor its count.
        line, free = (x.replace(b",", separator) for x in (b"%s,%d,%d\n", b"%.0s,%d,%.0a\n"))
        for batch, counts in with_free_rows(saving):
            fields: list[object] = [None] * (3 * len(batch))
            fields[::3], fields[1::3], fields[2::3] = (
                _fields(batch),
                batch.rows.tolist(),
                counts.tolist(),
            )
            yield b"".join(
                [free if x else line for x in (batch.lengths == BLANK).tolist()]
            ) % tuple(fields)
        return
    name = saving.column if saving.column and columns.is_usual_header(saving.column) else "token"
    names = SAVED_COLUMNS if saving.has_gaps else (" ".join(name.split()),)
    yield separator.join(name.encode() for name in names) + b"\n"
    for batch in saving.batches():
        rows = _fields(batch)
        if saving.has_gaps:
            ids = batch.rows.tolist()
            rows = [b"%s%s%d" % (row, separator, n) for row, n in zip(rows, ids, strict=True)]
        yield b"\n".join(rows) + b"\n"


def _fields(batch: Batch) -> list[bytes]:
    tokens = batch.tokens()
    text = b"".join(tokens)
    if batch.lengths.all() and not any(mark in text for mark in (*b'",;|\t\r\n\0', BOM_UTF8)):
        return tokens
    return [
        b'"%s"' % token.replace(b'"', b'""') if _NEEDS_QUOTES.search(token) else token
        for token in tokens
    ]
