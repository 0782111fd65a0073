"""Finds the separator and the header of a CSV or TSV file, from its first lines."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from warmstart._errors import VocabularyError
from warmstart._vocab.formats.columns import SAVED_COLUMNS, as_position, folded, position_of, shown
from warmstart._vocab.formats.model import Listing

_MAX_LINES = 50
_MAX_TITLE_LINES = 3
"""More lines than this above a header must have fewer fields than it, or they are data."""
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\n|\r|\Z)")
_SEPARATOR_LINE = re.compile(rb"sep=([,;\t|])", re.IGNORECASE)
_NAME_OF_TOKENS = re.compile(r"(token|word|term|item|vocab|vocabulary|key|(\w+_)?id)s?")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")


@dataclass(frozen=True)
class Dialect:
    separator: str
    width: int
    token_column: int
    id_column: int | None
    start: int
    """The offset of the first row of data."""
    first_line: int


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    start: int
    end: int

    def fields(self, separator: str) -> list[str]:
        try:
            return next(csv.reader([self.text], delimiter=separator, strict=True))
        except csv.Error:
            return self.text.split(separator)

    def num_filled(self, separator: str) -> int:
        return sum(bool(field.strip()) for field in self.fields(separator))


def find_dialect(listing: Listing, head: bytes, separators: str) -> Dialect | None:
    """None if the file has only empty lines. The first of `separators` is the usual one."""
    lines = list(_lines(head))
    if lines and (stated := _SEPARATOR_LINE.fullmatch(head[lines[0].start : lines[0].end].strip())):
        lines, separators = lines[1:], stated[1].decode()
    if not lines:
        return None
    column, id_column = listing.source.column, listing.source.id_column
    names = [
        key for key in (column, id_column) if isinstance(key, str) and as_position(key) is None
    ]
    if not names and column is not None:
        return _without_header(listing, lines, separators)
    header, separator = _find_header(listing, lines, separators, names)
    fields = header.fields(separator)
    if column is None and id_column is None and tuple(map(folded, fields)) == SAVED_COLUMNS:
        id_column = 1
    ids = None if id_column is None else position_of(listing, "id_column", id_column, fields)
    if column is None:
        others = [index for index, field in enumerate(fields) if index != ids and field.strip()]
        tokens = others[0] if len(others) == 1 else position_of(listing, "column", "token", fields)
    else:
        tokens = position_of(listing, "column", column, fields)
    return Dialect(separator, len(fields), tokens, ids, header.end, header.number + 1)


def _lines(head: bytes) -> Iterator[_Line]:
    for number, match in zip(range(1, _MAX_LINES), _LINE.finditer(head), strict=False):
        if match[1]:
            yield _Line(number, match[1].decode(errors="surrogateescape"), *match.span())


def _find_header(
    listing: Listing, lines: list[_Line], separators: str, names: list[str]
) -> tuple[_Line, str]:
    """The first line that has the columns named, and that only a title could stand above."""
    for index, line in enumerate(lines):
        fitting = [s for s in separators if _is_header(line.fields(s), names, index)]
        if not fitting:
            continue
        separator = max(fitting, key=lambda candidate: len(line.fields(candidate)))
        filled = line.num_filled(separator)
        above = [earlier.num_filled(separator) for earlier in lines[:index]]
        below = takewhile(_is_whole_row, lines[index + 1 : index + 1 + _MAX_TITLE_LINES])
        if filled == 1 and any(_is_wide_header(later, separators, names) for later in below):
            continue  # A title that happens to be the column's name.
        if sum(count >= filled for count in above) <= (_MAX_TITLE_LINES if names else 0):
            return line, separator
    raise _no_header(listing, lines, separators, names)


def _is_header(fields: list[str], names: list[str], index: int) -> bool:
    found = [folded(field) for field in fields if field.strip()]
    if names:
        return all(folded(name) in found for name in names)
    if len(found) == 1:
        return index == 0 and _NAME_OF_TOKENS.fullmatch(found[0]) is not None
    return SAVED_COLUMNS[0] in found and not any(map(_NUMBER.fullmatch, found))


def _is_whole_row(line: _Line) -> bool:
    return line.text.count('"') % 2 == 0


def _is_wide_header(line: _Line, separators: str, names: list[str]) -> bool:
    return any(line.num_filled(s) > 1 and _is_header(line.fields(s), names, 1) for s in separators)


def _no_header(
    listing: Listing, lines: list[_Line], separators: str, names: list[str]
) -> VocabularyError:
    separator = _likeliest_separator(lines, separators)
    first = max(lines[: _MAX_TITLE_LINES + 1], key=lambda line: line.num_filled(separator))
    fields = first.fields(separator)
    for key in ("column", "id_column"):
        if getattr(listing.source, key) in names:
            position_of(listing, key, getattr(listing.source, key), fields)
    return listing.error(
        f"starts with {shown(fields)}, which could be a header or data. Set `column` to the name "
        "of the tokens' column, or if there is no header to its position, as in `column: 0`."
    )


def _likeliest_separator(lines: list[_Line], separators: str) -> str:
    """The first that gives most lines the same several fields."""
    for separator in separators:
        widths = [len(line.fields(separator)) for line in lines]
        usual = max(widths, key=widths.count)
        if usual > 1 and 2 * widths.count(usual) > len(widths):
            return separator
    return separators[0]


def _without_header(listing: Listing, lines: list[_Line], separators: str) -> Dialect:
    separator = _likeliest_separator(lines, separators)
    rows = [line.fields(separator) for line in lines]
    first, rest = rows[0], [row for row in rows[1:-1] or rows[1:] if len(row) == len(rows[0])]
    positions = [str(index) for index in range(len(first))]
    source = listing.source
    assert source.column is not None
    tokens = position_of(listing, "column", source.column, positions)
    ids = source.id_column
    ids = None if ids is None else position_of(listing, "id_column", ids, positions)
    named = [
        index
        for index, field in enumerate(first)
        if rest and not _NUMBER.fullmatch(field) and all(_NUMBER.fullmatch(r[index]) for r in rest)
    ]
    if not source.skip and (named or _NAME_OF_TOKENS.fullmatch(folded(first[tokens]))):
        doubt = (
            f"starts with {shown(first)}, which looks like a header, but a `column` given by "
            "position means that there is none. Name the column instead, or set `skip: 1`."
        )
        if set(named) - {tokens}:
            raise listing.error(doubt)
        listing.warnings.append(f"{listing.label} {doubt}")
    return Dialect(separator, len(first), tokens, ids, lines[0].start, lines[0].number)
