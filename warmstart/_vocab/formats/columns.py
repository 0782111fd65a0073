"""What CSV and parquet share: choosing a column, and turning Arrow's arrays into batches.

Arrays are read from their buffers, since Arrow's conversions import pandas where it is installed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warmstart._job import MAX_ROWS
from warmstart._phrases import suggest
from warmstart._tensor import Ids
from warmstart._vocab.batch import BLANK, Batch, quoted
from warmstart._vocab.formats.model import Listing

SAVED_COLUMNS = ("token", "id")
"""What `save_vocab` writes, and so what is read when the job names no column."""


def folded(name: str) -> str:
    return "_".join(name.casefold().split())


def position_of(listing: Listing, key: str, wanted: str | int, names: Sequence[str]) -> int:
    """The column that the job's `key` means: by name, in any letter case, or by position."""
    found: list[int] = []
    if isinstance(wanted, str):
        found = [index for index, name in enumerate(names) if name == wanted]
        found = found or [i for i, name in enumerate(names) if folded(name) == folded(wanted)]
    position = as_position(wanted)
    if not found and position is not None and position < len(names):
        return position
    if len(found) > 1:
        raise listing.error(f"has {len(found)} columns named {wanted!r}. Rename all but one.")
    if not found:
        raise listing.error(
            f"has no column {wanted!r}, which `{key}` names. Its columns are {shown(names)}."
            f"{suggest(str(wanted), names)}"
        )
    return found[0]


def as_position(wanted: str | int | None) -> int | None:
    if isinstance(wanted, str):
        return int(wanted) if wanted.isascii() and wanted.isdigit() and len(wanted) < 5 else None
    return wanted


def shown(names: Sequence[str]) -> str:
    return quoted(*(name.encode(errors="surrogateescape") for name in names[:12]))


def nulls_of(array: Any) -> NDArray[np.bool_]:
    if not array.null_count:
        return np.zeros(len(array), np.bool_)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    nulls: NDArray[np.bool_] = bits[array.offset : array.offset + len(array)] == 0
    return nulls


def batch_of(array: Any, numbers: Ids) -> Batch:
    """`array` is of Arrow's type binary. Its nulls become BLANK."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset).astype(np.int64)
    content = b"" if data is None else bytes(memoryview(data)[bounds[0] : bounds[-1]])
    lengths = np.diff(bounds)
    lengths[nulls_of(array)] = BLANK
    return Batch(content, bounds[:-1] - bounds[0], lengths, numbers)


def parse_ids(listing: Listing, tokens: Batch, texts: Batch) -> Ids:
    """The ids of `tokens`, from their decimal `texts`."""
    values = texts.tokens()
    try:
        ids = np.array(list(map(int, values)), np.int64)
        if b"_" not in texts.data and ids.min() >= 0 and ids.max() < MAX_ROWS:
            return ids
    except (ValueError, OverflowError):
        pass
    rows = []
    for token, text in zip(tokens.tokens(), values, strict=True):
        digits = text.strip().removesuffix(b".0")  # A column with a gap passed through floats.
        row = (
            int(digits) if digits.isdigit() and len(digits) < 20 else text.decode(errors="replace")
        )
        rows.append(listing.checked_id(token, row))
    return np.array(rows, np.int64)
