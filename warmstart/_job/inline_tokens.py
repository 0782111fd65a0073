"""Tokens as a job or a Python call gives them: a list, an array, a pandas column or a dict."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from warmstart._core.row_map import MAX_ROWS

_EXACT_BITS = {"float16": 11, "bfloat16": 8, "float32": 24}
_OR_POSITION = "If position is the row, pass its `.tolist()`"


def token_bytes(token: str) -> bytes:
    """The bytes that a token of a job stands for."""
    return token.encode("utf-8", "surrogateescape")


def token_text(token: bytes) -> str:
    """A token as text that `token_bytes` turns back, whether or not it is UTF-8."""
    return token.decode("utf-8", "surrogateescape")


def as_token(value: object, dtype: object = None) -> str:
    """`dtype` is that of the array that `value` comes from."""
    if isinstance(value, bytes):
        return token_text(value)
    if _is_integer(value):
        return str(int(value))  # type: ignore[call-overload]
    if isinstance(value, str):
        token_bytes(value)  # Refuses half of a surrogate pair, which has no bytes.
        return str(value)
    is_float = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if str(value) in ("nan", "<NA>"):
        raise ValueError(
            "a token is missing (NaN); leave it out with `dropna()`, or if it has a row, name it "
            "with `fillna()`"
        )
    if not (is_float and (number := float(value)).is_integer()):  # type: ignore[arg-type]
        raise ValueError(f"a token is text or an integer, not {value!r:.60}; put it in quotes")
    name = str(getattr(value, "dtype", dtype)).lower().removeprefix("torch.")
    if abs(number) >= 1 << _EXACT_BITS.get(name, 53):
        raise ValueError(
            f"the token {value!r} is a float that may have lost its last digits; read the ids as "
            "integers or text, as with `dtype='Int64'` in pandas"
        )
    return str(int(number))


def listed_tokens(value: Any) -> list[str]:
    # A set has no order, and a data frame gives the names of its columns.
    is_unordered = isinstance(value, str | bytes | Mapping | set | frozenset)
    if is_unordered or hasattr(value, "columns") or not isinstance(value, Iterable):
        raise ValueError(f"expected a list of tokens in row order, not {type(value).__name__}")
    dtype = getattr(value, "dtype", None)
    if getattr(value, "ndim", 1) != 1:
        raise ValueError(f"expected a list of tokens, not an array of {value.ndim} axes")  # type: ignore[attr-defined]
    items = value.tolist() if str(dtype).startswith("torch.") else value  # type: ignore[attr-defined]
    return [x if type(x) is str and x.isascii() else as_token(x, dtype) for x in items]


def listed_or_numbered(value: Any) -> list[str] | dict[str, int]:
    """The tokens in row order, or each with its id."""
    if not isinstance(value, Mapping):
        tokens = listed_tokens(value)
        if hasattr(value, "iloc"):
            _check_index(value)
        return tokens
    pairs = [(b, a) for a, b in value.items()] if _is_by_id(value) else value.items()
    ids: dict[str, int] = {}
    for token, row in ((as_token(token), row) for token, row in pairs):
        if token in ids:
            raise ValueError(f"the token {token!r:.60} has two ids; keep one, or give a list")
        ids[token] = _id(token, row)
    return ids


def has_ids(value: Mapping[Any, Any]) -> bool:
    """Whether a dict is a vocabulary itself. The keys that describe one hold a path or a list."""
    are_ids = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in value.values())
    return are_ids or _is_by_id(value)


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_by_id(value: Mapping[Any, Any]) -> bool:
    return all(_is_integer(key) and isinstance(token, str | bytes) for key, token in value.items())


def _id(token: str, row: object) -> int:
    text = str(row).removesuffix(".0")  # YAML's scalars come as text.
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) < MAX_ROWS):
        raise ValueError(f"the token {token!r:.60} has the id {row!r:.40}; give a row from 0")
    return int(text)


def _check_index(series: Any) -> None:
    """Sorting and filtering leave an index that means nothing. These two kinds may be meant."""
    index, count = series.index, len(series)
    is_numbered = index.dtype.kind in "iu"
    if is_numbered and count and index.min() == 0 and index.max() == count - 1:
        return
    are_numbers = series.dtype.kind in "iuf"
    are_rows = are_numbers and count > 1 and series.is_unique and series.min() in (0, 1)
    if (are_numbers and not is_numbered) or (are_rows and series.max() <= count < index.min()):
        raise ValueError(
            "this Series may have its tokens in its index. If its values are their ids, pass its "
            f"`.to_dict()`; if they are counts, its `.index`. {_OR_POSITION}"
        )
    if is_numbered and count > 1 and index.tolist() == [*range(1, count + 1)]:
        raise ValueError(
            "this Series has an index that counts from 1. If those are the ids, pass "
            f"`dict(zip(series, series.index))`. {_OR_POSITION}"
        )
