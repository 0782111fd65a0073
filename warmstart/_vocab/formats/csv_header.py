"""Finds the separator and the header of a CSV or TSV file, from its first rows.

The csv module splits those rows. Its Sniffer cannot take over the rest: it finds no header below
a title, and guesses a letter as the separator of a file with one column.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from warmstart._core.row_map import MAX_ROWS
from warmstart._job.inline_tokens import token_bytes
from warmstart._vocab.doubts import words
from warmstart._vocab.formats import columns
from warmstart._vocab.formats.columns import INDEX, SAVED_COLUMNS, shown
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.formats.numbering import NAME_OF_COUNTS, NAME_OF_IDS, folded

_MAX_LINES = 50
_MAX_TITLE_LINES = 3
"""More lines than this above a header must have fewer fields than it, or they are data."""
_SEPARATOR_LINE = re.compile(rb"sep=([,;|])[ \t]*[\r\n]", re.IGNORECASE)
_UNNAMED = ("", "Unnamed: 0")
"""The header of a data frame's index."""
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")


@dataclass(frozen=True)
class Dialect:
    separator: str
    width: int
    token_column: int
    id_column: int | None
    first_line: int
    """Of the data."""
    header: tuple[str, ...] = ()
    quoting: bool = True


@dataclass(frozen=True)
class _HeadRow:
    separator: str
    line: int
    fields: list[str]

    @property
    def names(self) -> list[str]:
        return [folded(field) for field in self.fields if field.strip()]


def find_dialect(listing: Listing, head: bytes, separators: str) -> Dialect | None:
    """None if the file has only empty lines. The first of `separators` is the usual one."""
    stated = _SEPARATOR_LINE.match(head)
    separators = stated[1].decode() if stated else separators
    tables = [list(_rows(head, separator))[bool(stated) :] for separator in separators]
    if not tables[0]:
        return None
    column, id_column = listing.source.column, columns.id_column_of(listing)
    rows = _likeliest(tables, listing.source.skip)
    has_index = id_column == INDEX and rows[0].fields[0] in _UNNAMED
    keys = [column] if has_index else [column, id_column]
    names = [folded(x) for x in keys if isinstance(x, str) and columns.as_position(x) is None]
    if names or column is None:
        header = _find_header(listing, tables, names)
    elif _is_numbered_header(listing, rows):
        header = rows[0]
    else:
        return _without_header(listing, rows, 0 if has_index else None)
    fields = header.fields
    tokens, ids = columns.choose_columns(listing, fields, 0 if has_index else None)
    listing.header, listing.title_lines = token_bytes(fields[tokens]), header.line - 1
    if len(fields) == 1 and not names and fields[0] != SAVED_COLUMNS[0]:
        listing.note_unread(
            [listing.header],
            f"starts with {shown(fields)}, which was taken for a header, but is a token of the "
            f"other vocabulary. If it is a header, set `column: 0` and `skip: {header.line}`. If "
            f"it is a token, set `column: 0` and `skip: {header.line - 1}`.",
            within=_MAX_LINES if column is None else MAX_ROWS,
        )
    return Dialect(header.separator, len(fields), tokens, ids, header.line + 1, (*fields,))


def _rows(head: bytes, separator: str) -> Iterator[_HeadRow]:
    """Line by line, since a quote may be a token."""
    for number, line in enumerate(head.splitlines()[:_MAX_LINES], 1):
        text = line.decode(errors="surrogateescape")
        try:
            fields = next(csv.reader([text], delimiter=separator, strict=True))
        except csv.Error:
            fields = text.split(separator)
        if text:
            yield _HeadRow(separator, number, fields)


def _likeliest(tables: list[list[_HeadRow]], skip: int) -> list[_HeadRow]:
    """The first in which most rows behind line `skip` have the same several fields."""
    for rows in tables:
        widths = [len(row.fields) for row in [row for row in rows if row.line > skip] or rows]
        usual = max(widths, key=widths.count)
        if usual > 1 and 2 * widths.count(usual) > len(widths):
            return rows
    return tables[0]


def _is_numbered_header(listing: Listing, rows: list[_HeadRow]) -> bool:
    """Digits in quotes are a name where pandas has called the columns 0, 1 and so on."""
    fields = rows[0].fields
    has_index = not fields[0] and all(_NUMBER.fullmatch(row.fields[0]) for row in rows[1:])
    numbers = [*[""] * has_index, *map(str, range(len(fields) - has_index))]
    return fields == numbers and listing.source.column in fields and not listing.source.skip


def _find_header(listing: Listing, tables: list[list[_HeadRow]], names: list[str]) -> _HeadRow:
    """The first row that could be the header, or a wider one just below: a title may be alike."""
    found = [
        row for rows in tables for n, row in enumerate(rows) if _is_header(row, rows[:n], names)
    ]
    if not found:
        rows = _likeliest(tables, 0)[: _MAX_TITLE_LINES + 1]
        fields = max(rows, key=lambda row: (len(row.fields), row.fields[-1] != "")).fields
        if names:
            columns.choose_columns(listing, fields)  # Which names the column that is missing.
        raise listing.error(
            f"starts with {shown(fields)}, which could be a header or data. Set `column` to the "
            "name of the tokens' column, or if there is no header to its position, as in "
            "`column: 0`."
        )
    first = min(found, key=lambda row: (row.line, -len(row.fields)))
    near = [row for row in found if row.line <= first.line + _MAX_TITLE_LINES + 1]
    wide = [row for row in near if len(row.names) > 1 and '"' not in "".join(row.fields)]
    return min(wide, key=lambda row: row.line) if wide and len(first.names) == 1 else first


def _is_header(row: _HeadRow, above: list[_HeadRow], wanted: list[str]) -> bool:
    """Whether it has the columns wanted, or usual ones, and only a title could stand above it."""
    num_alike = sum(len(title.names) >= len(row.names) for title in above)
    if wanted:
        return set(wanted) <= set(row.names) and num_alike <= _MAX_TITLE_LINES
    others = [name for name in row.names if not NAME_OF_COUNTS.fullmatch(name)]
    if len(others) != 1:
        has_tokens = SAVED_COLUMNS[0] in others and not any(map(_NUMBER.fullmatch, others))
        return has_tokens and not num_alike
    if len(row.names) > 1 or not above:
        return columns.is_usual_header(others[0]) and not num_alike
    # Below the first line, a word alone is more likely a token.
    is_apart = row.line > len(above) + 1 or all(" " in "".join(title.fields) for title in above)
    return is_apart and num_alike <= _MAX_TITLE_LINES and bool(NAME_OF_IDS.fullmatch(others[0]))


def _without_header(listing: Listing, rows: list[_HeadRow], index: int | None) -> Dialect:
    source = listing.source
    data = next((row for row in rows if row.line > source.skip), rows[0])
    # `skip` is spent on the lines that cannot be rows of data: `sep=`, a title, or a header.
    first = next(row for row in rows if _is_like(row, data))
    listing.skipped_lines = min(source.skip, first.line - 1)
    width = len(first.fields)
    tokens, ids = columns.choose_columns(listing, list(map(str, range(width))), index)
    rest = [row for row in rows if row.line > first.line and len(row.fields) == width]
    # A word above the tokens alone is judged with the other vocabulary's help.
    is_named = rest and any(
        not _NUMBER.fullmatch(field)
        and all(_NUMBER.fullmatch(x.fields[n]) for x in rest[:-1] or rest)
        for n, field in enumerate(first.fields)
        if n != tokens
    )
    if first is rows[0] and 0 < source.skip < first.line:
        # Only `sep=` and empty lines stand above, so `skip` may be meant for this row.
        if is_named or words.is_header(token_bytes(first.fields[tokens])):
            listing.skipped_lines -= 1
        else:
            listing.unless_known = (
                f"starts with {shown(first.fields)} on line {first.line}, which `skip` does not "
                f"reach. If it is a header, set `skip: {first.line}`. If it is a token, set "
                "`skip: 0`."
            )
    elif is_named and source.skip == listing.skipped_lines and not source.states_none("skip"):
        listing.doubt(
            f"starts with {shown(first.fields)}, which looks like a header, but a `column` given "
            f"by position means that there is none. If it is a header, set `skip: {first.line}`. "
            "If it is a token, set `skip: 0`."
        )
    return Dialect(first.separator, width, tokens, ids, first.line)


def _is_like(row: _HeadRow, data: _HeadRow) -> bool:
    return len(row.fields) == len(data.fields) and all(
        _NUMBER.fullmatch(ours) or not _NUMBER.fullmatch(theirs)
        for ours, theirs in zip(row.fields, data.fields, strict=True)
    )
