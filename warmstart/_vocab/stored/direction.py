"""Which column of a mapping holds the rows. It is plain unless the tokens are numbers too."""

import re

import numpy as np

from warmstart._checkpoints.entries.token_maps import BLOCK_ITEMS, Column, NotRewritable, TokenMap
from warmstart._vocab.stored.values import rows_of

KEYS, VALUES = 0, 1
STATED = {"index": KEYS, "values": VALUES}
"""By `id_column`."""
_ARROW = re.compile(r"([a-z_]+?)(?:_?2_?|_to_)([a-z_]+)|(i)to(s)|(s)to(i)")
_ROW_WORD = re.compile(r"(^|_)(i|ix|ind|rows?|pos|codes?|dense)$|(idx|index|indices)$")


def fitting_columns(token_map: TokenMap, num_rows: int | None) -> list[int]:
    """The one or two columns that could hold the rows of a table of `num_rows`."""
    if token_map.row_column is not None:
        return [token_map.row_column]
    columns = [c for c in (KEYS, VALUES) if rows_of(token_map.columns[c](0, 100)) is not None]
    if len(columns) > 1:
        tops = [_top(token_map.columns[column], token_map.length) for column in columns]
        limit = num_rows if num_rows and min(tops) < num_rows else 2 * min(tops) + 2
        columns = [column for column in columns if tops[column] < limit]
    if not columns:
        raise NotRewritable(
            "has row numbers neither as its keys nor as its values. Name a mapping of token to "
            "row or of row to token, or a list of the tokens."
        )
    return columns


def _top(column: Column, length: int) -> float:
    top = 0
    for start in range(0, length, BLOCK_ITEMS):
        if (rows := rows_of(column(start, start + BLOCK_ITEMS))) is None:
            return float("inf")
        top = max(top, int(rows.max()))
    return top


def likely_column(name: str, token_map: TokenMap) -> int | None:
    """Where both fit: what the entry's types, its name or its order say."""
    heads = [column(0, BLOCK_ITEMS) for column in token_map.columns]
    are_text = [isinstance(head[-1], str | bytes) for head in heads]
    if are_text[KEYS] != are_text[VALUES] and not token_map.has_text_keys:
        return are_text.index(False)
    own = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.rpartition(".")[2]).lower()
    arrow = _ARROW.fullmatch(re.sub(r"_(map|mapping|dict)$", "", own))
    ends = [end for end in arrow.groups() if end] if arrow else ["", ""]
    named = [column for column, end in enumerate(ends) if _ROW_WORD.search(end)]
    if len(named) == 1:
        return named[0]
    # `id` is a word for tokens too, and tokens may count up too, so the two must not disagree.
    rows = [np.array(rows_of(head)) for head in heads]
    counting = [column for column in (KEYS, VALUES) if (np.diff(rows[column]) == 1).all()]
    hints = {column for column, end in enumerate(ends) if end in ("id", "ids")}
    hints |= set(counting) if len(counting) == 1 and token_map.length > 2 else set()
    return hints.pop() if len(hints) == 1 else None
