"""What the cells of a table say, as terms and as numbers."""

import math
import re
import unicodedata
from dataclasses import dataclass, field
from itertools import chain
from zlib import crc32

import numpy as np
import regex

from warmstart._core.arrays import Ids
from warmstart._fills.features.attributes import COLUMN_BITS, FIRST_PAIR, Words
from warmstart._fills.vectors import Floats
from warmstart._job.inline_tokens import token_bytes, token_text
from warmstart._vocab.batches.batch import Batch, quoted
from warmstart._vocab.formats.columns import Cells
from warmstart._vocab.formats.model import Listing

MAX_TERMS = 256
"""The words or categories that are read of one cell."""
_MAX_TEXT_BYTES = 32 * MAX_TERMS
_ASCII_WORDS = bytes(c if bytes([c]).isalnum() else ord(" ") for c in range(256)).lower()
# In scripts without spaces each character is a word, so that a pair is about what a word is.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+", regex.V1)
_MISSING = {"", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "\\n"}
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_DECORATION = regex.compile(r"[\s'’%\p{Sc}]")
_MARKS = {
    ".": re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?(e[-+]?\d+)?"),
    ",": re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?(e[-+]?\d+)?"),
}
_SEPARATORS = bytes.maketrans(b",;|", b"   ")
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class CellReader:
    """Reads the chosen rows of one column."""

    listing: Listing
    name: str
    _marks: set[str] = field(default_factory=set)
    """The decimal marks that the column has used."""

    def terms(self, cells: Cells, rows: Ids, column: int, *, is_text: bool) -> tuple[Ids, Words]:
        """For each term an index into `rows`, and its bucket above its column."""
        if is_text:
            texts = enumerate(b" ".join(cell)[:_MAX_TEXT_BYTES] for cell in _lists(cells, rows))
            lists = [
                text.translate(_ASCII_WORDS).split()[:MAX_TERMS]
                if text.isascii()
                else self._words(text, cells.numbers[rows[index]])
                for index, text in texts
            ]
        else:
            lists = [
                [name for name in map(_label, cell[:MAX_TERMS]) if name not in (b"", b"nan")]
                for cell in _lists(cells, rows)
            ]
        owners = np.repeat(np.arange(len(rows)), list(map(len, lists)))
        hashes = np.fromiter(map(crc32, chain.from_iterable(lists)), np.uint64, len(owners))
        buckets = _buckets(hashes, column)
        if is_text:
            # The first and the last word make a pair with the edge: they often name the kind.
            is_first = np.diff(owners, prepend=-1) > 0
            is_last = np.roll(is_first, -1)
            pairs = [(np.roll(hashes, 1) * ~is_first) << 32 | hashes, hashes[is_last] << 32]
            buckets = np.concatenate([buckets, FIRST_PAIR + _buckets(np.hstack(pairs), column)])
            owners = np.concatenate([owners, owners, owners[is_last]])
        return owners, buckets << np.uint64(COLUMN_BITS) | np.uint64(column)

    def _words(self, text: bytes, number: int) -> list[bytes]:
        try:
            decoded = text.decode(errors="strict" if len(text) < _MAX_TEXT_BYTES else "ignore")
        except UnicodeDecodeError:
            raise self.listing.error(
                f"is not UTF-8 in column {self.name!r} of {self.listing.unit} {number}. Set "
                "`encoding` to what it was saved in, such as `encoding: cp1252`."
            ) from None
        words = _WORD.findall(_folded(decoded))
        return [word.encode() for word in words[:MAX_TERMS]]

    def numbers(self, cells: Cells, rows: Ids) -> Floats:
        if not isinstance(cells.values, Batch):
            return self.vectors(cells, rows, 1)
        texts, numbers = map(b" ".join, _lists(cells, rows)), cells.numbers[rows].tolist()
        return np.array(list(map(self._number, texts, numbers)), np.float32)[:, None]

    def vectors(self, cells: Cells, rows: Ids, width: int) -> Floats:
        counts, values = self.elements(cells, rows)
        for index in np.flatnonzero((counts != 0) & (counts != width))[:1]:
            raise self.listing.error(
                f"has {counts[index]:,} numbers in column {self.name!r} of {self.listing.unit} "
                f"{cells.numbers[rows[index]]}, where {width:,} should be. A cell of `numbers` "
                "holds one, and all cells of a column of `vectors` hold equally many or none."
            )
        out = np.full((len(rows), width), np.nan, np.float32)
        out[counts > 0] = values.reshape(np.count_nonzero(counts), width)
        return out

    def elements(self, cells: Cells, rows: Ids) -> tuple[Ids, Floats]:
        """How many numbers each cell lists, and all of those."""
        if not isinstance(cells.values, Batch):
            counts = np.diff(cells.bounds)[rows]
            firsts = np.repeat(cells.bounds[rows] - counts.cumsum() + counts, counts)
            return counts, cells.values[firsts + np.arange(len(firsts))].astype(np.float32)
        lists = []
        for cell, number in zip(_lists(cells, rows), cells.numbers[rows].tolist(), strict=True):
            texts = b" ".join(cell).strip(b"[](){} ").translate(_SEPARATORS).split()
            try:
                values = list(map(float, texts))
            except ValueError:
                values = [self._number(text, number) for text in texts]
            lists.append([] if len(values) == 1 and math.isnan(values[0]) else values)
        counts = np.fromiter(map(len, lists), np.int64)
        return counts, np.fromiter(chain.from_iterable(lists), np.float32)

    def _number(self, cell: bytes, number: int) -> float:
        if b"," not in cell and "," not in self._marks:
            try:
                value = float(cell)
            except ValueError:
                pass
            else:
                if b"." in cell:
                    self._marks.add(".")
                return value
        text = _DECORATION.sub("", _folded(cell.decode(errors="replace"))).replace("−", "-")
        if text in _MISSING or text in _FLAGS:
            return _FLAGS.get(text, math.nan)
        marks = {mark for mark, form in _MARKS.items() if form.fullmatch(text)}
        if not marks or not any(map(str.isdigit, text)):
            fix = "Correct it, empty the cell, or list the column in `categories`"
        else:
            if "," in text or "." in text:
                marks = self._marks & marks if self._marks else marks
                self._marks |= marks if len(marks) == 1 else set()
            if len(marks) == 1 or (marks and "," not in text and "." not in text):
                grouping = "," if "." in marks else "."
                return float(text.replace(grouping, "").replace(",", "."))
            fix = "Write the whole column with one decimal mark, and no marks between thousands"
        raise self.listing.error(
            f"has {quoted(cell)} in column {self.name!r} of {self.listing.unit} {number}, which "
            f"cannot be read as a number. {fix}."
        )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _label(value: bytes) -> bytes:
    return (value.lower() if value.isascii() else token_bytes(_folded(token_text(value)))).strip()


def _lists(cells: Cells, rows: Ids) -> list[list[bytes]]:
    assert isinstance(cells.values, Batch)
    values, starts, stops = cells.values.tokens(), cells.bounds[rows], cells.bounds[rows + 1]
    return [values[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]


def _buckets(hashes: Words, column: int) -> Words:
    mixed = (hashes ^ np.uint64(column << 32)) * _MIX
    mixed = (mixed ^ mixed >> 31) * _MIX
    return np.asarray(mixed >> 65 - FIRST_PAIR.bit_length())
