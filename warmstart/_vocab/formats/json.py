"""JSON: an object of token to id, a list of tokens, or a tokenizer.json; or one inside another."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from warmstart._checkpoints.entries.model import MAX_MEMBERS
from warmstart._core.row_map import MAX_ROWS
from warmstart._job.inline_tokens import token_bytes
from warmstart._vocab.batches.batch import Batch, batches_of
from warmstart._vocab.formats.columns import INDEX
from warmstart._vocab.formats.model import EITHER_WAY, Listing, Saving

# Parsing holds the bytes, the text at up to four bytes a character, and an object for each value.
_MEMORY_PER_BYTE = 7
_MEMORY_PER_MARK = {b",": 90, b":": 150, b"[": 100, b"{": 150}
_MAX_CHOICES = 200
_SAVED_START = b'{\n"'
"""`save_vocab` writes a line for each token and indents none, as hardly another program does."""


class Object(list[tuple[str, Any]]):
    """A JSON object as its pairs, since a dict would hide a repeated token."""

    def member(self, key: str) -> Any:
        return next((value for name, value in self if name == key), None)


def read(listing: Listing) -> Iterator[Batch]:
    return read_document(listing, *_parse(listing))


def read_document(listing: Listing, root: Any, is_saved: bool) -> Iterator[Batch]:
    listing.unit, column = "entry", listing.source.column
    listing.side_of_ids()
    document = root if column is None else _member(root, str(column))
    if not (
        _is_flat(document) or _is_tokenizer(document) or (column is None and type(root) is list)
    ):
        raise listing.needs_column([*islice(_choices(root), _MAX_CHOICES)])
    listing.omits_free_rows = is_saved
    numbered: Iterable[tuple[bytes, int] | tuple[bytes, int, int]]
    if type(document) is list:
        numbered = ((_token(listing, _unscored(x), n), n) for n, x in enumerate(document, 1))
    else:
        numbered = (
            (token := _token(listing, name, n), n, listing.checked_id(token, row))
            for n, (name, row) in enumerate(_with_ids(listing, document, is_saved), 1)
        )
    return batches_of(numbered, listing.space.batch_bytes)


def _members(holder: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(holder, Object):
        return holder
    return ((str(at), item) for at, item in enumerate(holder)) if type(holder) is list else ()


def _member(holder: Any, name: str) -> Any:
    """`name` has the keys that lead to it, joined with dots. A key may have dots too."""
    while True:
        fitting = [
            (k, v) for k, v in _members(holder) if type(k) is str and f"{name}.".startswith(f"{k}.")
        ]
        if not fitting:
            return None
        key, holder = max(fitting, key=lambda pair: len(pair[0]))
        if key == name:
            return holder
        name = name[len(key) + 1 :]


def _is_flat(value: Any) -> bool:
    inner = (
        (_unscored(item) for item in value)
        if type(value) is list
        else (v for _, v in _members(value))
    )
    return isinstance(value, list) and not any(isinstance(item, list) for item in inner)


def _is_tokenizer(value: Any) -> bool:
    model = value.member("model") if isinstance(value, Object) else None
    return (
        isinstance(model, Object)
        and (model.member("vocab") or value.member("added_tokens")) is not None
    )


def _choices(root: Any) -> Iterator[str]:
    pending = [("", root)]
    for prefix, holder in islice(pending, MAX_MEMBERS):
        for key, value in islice(_members(holder), MAX_MEMBERS):
            if type(key) is str and isinstance(value, list) and value:
                if _is_flat(value):
                    yield prefix + key
                elif len(pending) < MAX_MEMBERS:
                    pending.append((f"{prefix}{key}.", value))


def parsing_memory(text: bytes) -> int:
    objects = sum(size * text.count(mark) for mark, size in _MEMORY_PER_MARK.items())
    return _MEMORY_PER_BYTE * len(text) + objects


def _parse(listing: Listing) -> tuple[Any, bool]:
    """The document, and whether it is laid out as `save_vocab` does it."""
    data = listing.whole(listing.text_pieces(), parsing_memory)
    if not data.strip():
        return [], False
    try:
        return json.loads(data.decode(), object_pairs_hook=Object), data.startswith(_SAVED_START)
    except UnicodeDecodeError as error:
        raise listing.error(f"is not UTF-8 at byte {error.start:,}. Set `encoding`.") from None
    except (ValueError, RecursionError) as error:
        raise listing.error(
            f"is not valid JSON ({error}). Check that it is complete, or set `format`."
        ) from None


def _token(listing: Listing, name: object, number: int) -> bytes:
    try:
        if type(name) in (str, int):
            return token_bytes(str(name))
    except UnicodeEncodeError:
        pass
    shown = "a list or a mapping" if isinstance(name, list) else json.dumps(name)
    raise listing.error(
        f"has {shown:.60} as entry {number}. A token is a string of whole characters, "
        "or an integer; correct the file."
    )


def _unscored(item: object) -> object:
    """Unigram models list [piece, score]."""
    return item[0] if type(item) is list and len(item) == 2 and type(item[1]) is float else item


def _with_ids(listing: Listing, pairs: Any, is_saved: bool) -> Iterable[tuple[object, object]]:
    if _is_tokenizer(pairs):
        return _of_tokenizer(listing, pairs)
    stated = listing.side_of_ids()
    are_keys_ids = stated == INDEX
    if stated is None and pairs and all(_is_id(key) for key, _ in pairs):
        words = sum(type(value) is str and not _is_id(value) for _, value in pairs)
        are_keys_ids = 2 * words > len(pairs) or all(type(value) is str for _, value in pairs)
        are_numbers = all(type(_as_integer(value)) is int for _, value in pairs)
        if are_numbers and (are_keys_ids or _may_be_reversed(pairs, is_saved)):
            listing.doubt(
                f"has numbers as both keys and values, so either could be the ids. {EITHER_WAY}"
            )
    if are_keys_ids:
        return ((token, _as_integer(key)) for key, token in pairs)
    return ((token, _as_integer(row)) for token, row in pairs)


def _may_be_reversed(pairs: Object, is_saved: bool) -> bool:
    """Whether an object of numbers, read as token to id, could as well be id to token."""
    keys = np.array([min(int(key), MAX_ROWS) for key, _ in pairs])
    values = np.array([max(-1, min(int(value), MAX_ROWS)) for _, value in pairs])
    steps = np.diff(values)
    is_enumerated = (steps == 1).all() and not (np.diff(keys) > 0).all()
    if keys.max() > values.max() or is_enumerated or (is_saved and (steps > 0).all()):
        return False
    by_key, by_value = keys.argsort(), values.argsort()
    # Unless both readings are the same.
    return bool(
        (keys[by_key] != values[by_value]).any() or (values[by_key] != keys[by_value]).any()
    )


def _is_id(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isdigit() and len(text) < 20


def _as_integer(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(value) if isinstance(value, str) and _is_id(value) else value


def _of_tokenizer(listing: Listing, document: Object) -> Iterator[tuple[object, object]]:
    vocab, added = document.member("model").member("vocab"), document.member("added_tokens") or []
    if not (
        isinstance(vocab, list)
        and isinstance(added, list)
        and all(isinstance(item, Object) and type(item.member("id")) is int for item in added)
    ):
        raise listing.error(
            "is a tokenizer.json without a sound `model.vocab` and `added_tokens`. "
            "Save the tokenizer again."
        )
    if type(vocab) is list:
        vocab = [(x[0] if type(x) is list and x else x, row) for row, x in enumerate(vocab)]
    # An added token may repeat one of the model's.
    extras = {(item.member("id"), str(item.member("content"))): item for item in added}
    taken, displaced = dict(list(extras)), []
    for token, row in vocab:
        if type(row) is not int or row not in taken or extras.pop((row, str(token)), None):
            yield token, row
        else:
            displaced.append((token, row))
    yield from ((item.member("content"), row) for (row, _), item in extras.items())
    for token, row in displaced[:1]:
        listing.doubt(
            f"gives the id {row} to {token!r:.60} in `model.vocab` and to {taken[row]!r:.60} in "
            "`added_tokens`. Give both the text that the row has, or load the tokenizer and save "
            "it again, which gives the added token an id of its own."
        )


def write(saving: Saving) -> Iterator[bytes]:
    return map(str.encode, write_items(saving))


def write_items(saving: Saving) -> Iterator[str]:
    as_object = saving.states_ids or saving.has_gaps
    separator = "{\n" if as_object else "[\n"
    for batch in saving.batches():
        items = [json.dumps(saving.text(token), ensure_ascii=False) for token in batch.tokens()]
        if as_object:
            rows = batch.rows.tolist()
            items = [f"{item}: {row}" for item, row in zip(items, rows, strict=True)]
        yield separator + ",\n".join(items)
        separator = ",\n"
    yield "\n}\n" if as_object else "\n]\n"
