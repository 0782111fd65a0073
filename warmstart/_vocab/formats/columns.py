"""What CSV and parquet share: choosing a column, and turning Arrow's arrays into batches.

Arrays are read from their buffers, since Arrow's conversions import pandas where it is installed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Array, Ids
from warmstart._core.phrases import suggest
from warmstart._core.row_map import MAX_ROWS
from warmstart._vocab.batches.batch import BLANK, Batch, quoted
from warmstart._vocab.formats.free_rows import STABLE_COLUMNS
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.formats.numbering import (
    NAME_OF_COUNTS,
    NAME_OF_IDS,
    Numbering,
    folded,
    whole_numbers,
)

SAVED_COLUMNS = ("token", "id")
"""What `save_vocab` writes, and so what is read when the job names no column."""
INDEX = "index"
"""As `id_column`, a data frame's index, unless a column has this name."""
_NAME_OF_TOKENS = re.compile(
    rf"(token|word|term|item|vocab|vocabulary|key|sku|id)s?|{NAME_OF_IDS.pattern}"
)


@dataclass(frozen=True)
class Cells:
    """Some rows of one column. A cell lists any number of values, as text or as numbers."""

    values: Batch | Array
    bounds: Ids
    """Where each cell's values start, and where the last one's end."""
    numbers: Ids
    """Each cell's line or row, for messages."""


def is_usual_header(name: str) -> bool:
    """Whether a lone column of this name is found without `column`."""
    return _NAME_OF_TOKENS.fullmatch(folded(name)) is not None


def id_column_of(listing: Listing) -> str | int | None:
    """The column that the job names for the ids. Unlike 0, `false` names none."""
    return None if listing.source.id_column is False else listing.source.id_column


def choose_columns(
    listing: Listing, names: Sequence[str], index: int | None = None
) -> tuple[int, int | None]:
    """The tokens' column, and that of the ids. `index` is the column of a data frame's index."""
    column, stated = listing.source.column, id_column_of(listing)
    ids = index
    if stated is not None and (stated != INDEX or index is None or INDEX in names):
        ids = position_of(listing, "id_column", stated, names)
    elif column is None and tuple(map(folded, names)) == SAVED_COLUMNS:
        ids = 1
    elif stated is None and {*STABLE_COLUMNS} <= {*(known := list(map(folded, names)))}:
        is_read = column is None or known[position_of(listing, "column", column, names)] == "token"
        ids = known.index("id") if is_read else ids
    if column is None:
        others = [name for n, name in enumerate(names) if n not in (ids, index) and name.strip()]
        likely = [x for x in others if folded(x) == SAVED_COLUMNS[0] or f"{x}_size" in others]
        likely = likely or [x for x in others if not NAME_OF_COUNTS.fullmatch(folded(x))] or others
        if len(likely) != 1:
            raise listing.error(f"has the columns {shown(names)}. Name the tokens' with `column`.")
        (column,) = likely
    tokens = position_of(listing, "column", column, names)
    is_unused = listing.source.id_column is False or (stated is None and ids == tokens)
    return tokens, None if is_unused else ids


def unread_column(listing: Listing, names: Sequence[str], tokens: int, column: int) -> Numbering:
    """Start to follow a column beside the tokens. `names` is empty if there is no header."""
    name = names[column] if names else None
    is_plain = name and re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in ("false", "null")
    key = name if is_plain and names.count(name) == 1 else column
    if names and (folded(names[tokens]), folded(names[column])) == SAVED_COLUMNS:
        name = "token_id"
    listing.has_saved_columns = tuple(names) == SAVED_COLUMNS and tokens == 0
    numbering = Numbering(
        f"numbers in column {key!r}", f"set `id_column: {key}`", name, listing.source.skip_last
    )
    listing.numberings.append(numbering)
    return numbering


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
    ids = whole_numbers(texts)
    for index in np.flatnonzero((ids < 0) | (ids >= MAX_ROWS))[:1].tolist():
        listing.checked_id(tokens.token(index), texts.token(index).decode(errors="replace"))
    return ids
