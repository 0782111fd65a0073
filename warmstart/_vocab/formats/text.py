"""Plain text: each line is a token, byte for byte."""

import codecs
import itertools
from collections.abc import Iterator

import numpy as np

from warmstart._core.errors import LimitError
from warmstart._core.sizes import KIB, format_size
from warmstart._vocab.batches.batch import BLANK, Batch
from warmstart._vocab.batches.records import MAX_TOKEN_BYTES, MEMORY_PER_TOKEN_BYTE
from warmstart._vocab.formats.model import GZIP_MAGIC, WIDE_ENCODINGS, Listing, Saving, kind_of

_LF, _CR = b"\n\r"
_LONG_LINE = 64 * KIB
NUMBER = rb"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_OTHER_FILES = {
    rb"PAR1\x15": "a parquet file. Set `format: parquet`",
    rb"\x93NUMPY": "an npy file. Set `format: npy`",
    rb"PK\x03\x04": "a zip file or a spreadsheet. Save it as CSV, or set `format: torch`",
    rb"BZh\d1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd": "compressed, and not with gzip. Unpack it",
    rb"(?s).{2}\0{6}.{5}|(?:.\0{3}){3}": (
        "a binary file, such as a TFRecord. Save the tokens as text"
    ),
    rb"\([ld]p\d\n|c[\w.]+\n\w+\np\d\n|[]}]q\0|\x80[\2-\5][]}(c\x95]": (
        "a pickle. Set `format: pickle`"
    ),
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    rb'\{\s*"[^"\n]*"\s*:\s*(?:\d+|"[^"\n]*")\s*,\s*"[^"\n]*"\s*:\s*(?:\d|null)': (
        "a JSON object. Set `format: json`"
    ),
    rb'\[\s*"[^"\n]*"\s*(?:,\s*"[^"\n]*"|\]\s*\Z)': "a JSON list. Set `format: json`",
}


def read(listing: Listing) -> Iterator[Batch]:
    for batch in lines(listing):
        is_guessed = batch.numbers[0] == 1 and listing.source.format is None
        if is_guessed and (what := kind_of(batch.data, _OTHER_FILES)):
            raise listing.error(f"is not plain text but {what}; `format: text` reads it by lines.")
        yield batch


def lines(listing: Listing, *, spaces_are_blank: bool = False) -> Iterator[Batch]:
    """The file's lines, less one final CR each. Empty ones are BLANK, or at the end left out."""
    number = 1
    for data in _whole_lines(listing, None if spaces_are_blank else b"\r\n"):
        buffer = np.frombuffer(data, np.uint8)
        stops = np.flatnonzero(buffer == _LF)
        starts = np.concatenate([[0], stops[:-1] + 1])
        if b"\r" in data:
            stops -= buffer[stops - 1] == _CR
        batch = Batch(data, starts, stops - starts, np.arange(number, number + len(starts)))
        number += len(batch)
        if spaces_are_blank:
            batch.lengths[[line.isspace() for line in batch.tokens()]] = 0
        batch.lengths[batch.lengths == 0] = BLANK
        yield batch


def _whole_lines(listing: Listing, blanks: bytes | None) -> Iterator[bytes]:
    """The text in pieces that end in LF, behind a line that has more than `blanks`."""
    rest, is_first = b"", True
    for piece in itertools.chain(listing.text_pieces(), [None]):
        if is_first and (piece is None or len(rest) > _LONG_LINE) and b"\r" in rest.strip():
            raise listing.error(
                "ends its lines with CR alone, so it would be one token. Save it with LF or CRLF "
                "line ends."
            )
        check_token_size(listing, len(rest))
        rest += b"\n" if piece is None else piece
        cut = rest.rfind(b"\n") + 1
        if filled := len((data := rest[:cut]).rstrip(blanks)):
            cut = rest.find(b"\n", filled) + 1
            yield data[:cut]
            rest, is_first = rest[cut:], False


def check_token_size(listing: Listing, size: int) -> None:
    if size > MAX_TOKEN_BYTES:
        raise LimitError(
            f"{listing.label} has a {listing.unit} of over {format_size(MAX_TOKEN_BYTES + 1)}, "
            "the limit for a token. Check that it is a vocabulary, and its `format`."
        )
    purpose = f"for a token of {format_size(size)} or more in {listing.label}"
    listing.space.require(size * MEMORY_PER_TOKEN_BYTE, purpose)


def write(saving: Saving) -> Iterator[bytes]:
    saving.refuse_gaps()
    for index, batch in enumerate(saving.batches()):
        data = _as_lines(batch)
        if data.count(b"\n") != len(batch) or b"\r\n" in data or not batch.lengths.all():
            token = next(t for t in batch.tokens() if not t or b"\n" in t or t.endswith(b"\r"))
            cause = "holds a line break" if token else "is empty"
            raise saving.refusal(token, cause)
        is_marked = data.startswith((codecs.BOM_UTF8, GZIP_MAGIC))
        if index == 0 and (is_marked or kind_of(data, WIDE_ENCODINGS | _OTHER_FILES)):
            cause = "at the start would be taken for the mark of another kind of file"
            raise saving.refusal(batch.token(0), cause)
        yield data


def _as_lines(batch: Batch) -> bytes:
    stops = batch.starts + batch.lengths
    if stops[-1] < len(batch.data) and np.array_equal(stops[:-1] + 1, batch.starts[1:]):
        separators = np.frombuffer(batch.data, np.uint8)[stops]
        if (separators == _LF).all():
            return batch.data[batch.starts[0] : stops[-1] + 1]
    return batch.compacted().data
