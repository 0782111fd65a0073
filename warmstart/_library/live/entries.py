"""A live module's attributes, named as they would be in a whole pickled module."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from inspect import isroutine
from itertools import islice
from operator import setitem
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from warmstart._checkpoints.entries.model import (
    MAX_ENTRIES,
    MAX_MEMBERS,
    Content,
    Entry,
    listed,
    mapped,
)
from warmstart._checkpoints.entries.token_maps import (
    NewItems,
    NotRewritable,
    Replacement,
    TokenMap,
    column_of,
    exactly,
)
from warmstart._checkpoints.torch.modules import follows_weight
from warmstart._checkpoints.torch.tree import MODULE_TABLES
from warmstart._library.live.tensors import is_torch

Change = Callable[[], object]
"""One step of changing the model. It cannot fail."""
_MAX_DEPTH = 3


class Member(NamedTuple):
    value: Any
    holder: Any
    """The dict or list that has it under `key`. None if it can only change in place."""
    key: Any

    def remove(self) -> None:
        if isinstance(self.holder, dict):
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = None


def members_of(module: Any, prefix: str) -> Iterator[tuple[str, Member]]:
    """Its own parameters, buffers and other attributes, and what those hold."""
    # A recurrent layer's second list of its weights, and Lightning's record for its loggers.
    internal = {*vars(sys.modules["torch"].nn.Module()), "_flat_weights", "_hparams_initial"}
    for table in (module._parameters, module._buffers, vars(module)):
        for key, value in table.items():
            if key not in internal:
                # As Lightning's `hparams` stands for `_hparams`.
                is_property = isinstance(getattr(type(module), key[1:], None), property)
                name = key.removeprefix("_") if is_property else key
                members = _below(prefix + name, Member(value, table, key), _MAX_DEPTH)
                yield from islice(members, MAX_ENTRIES)


def _below(name: str, member: Member, depth: int) -> Iterator[tuple[str, Member]]:
    value = member.value
    yield name, member
    if not depth or isinstance(value, str | bytes | int | float):
        return
    parts = value
    if not isinstance(value, dict | list | tuple):
        parts = _attributes(value)
        if name.rpartition(".")[2][:1] == "_":  # A private object may lead to the whole trainer.
            depth = 1
    is_settable = parts is value or parts is getattr(value, "__dict__", None)
    holder = parts if is_settable and not isinstance(value, tuple) else None
    if len(parts) <= MAX_MEMBERS:
        for key, item in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from _below(f"{name}.{key}", Member(item, holder, key), depth - 1)


def _attributes(value: object) -> dict[str, Any]:
    """Of a config, an encoder, a tokenizer or a vocabulary."""
    is_code = isroutine(value) or isinstance(value, type | ModuleType)
    is_torch_s = is_torch(value, "nn", "Module") or is_torch(value, "optim", "Optimizer")
    if is_code or is_torch_s or hasattr(value, "__array__"):
        return {}
    if hasattr(value, "__dict__"):
        return vars(value)
    slots = getattr(type(value), "__slots__", ())
    return {slot: getattr(value, slot) for slot in slots if hasattr(value, slot)}


def entries_of(members: Mapping[str, Member]) -> dict[str, Entry]:
    """The value of each one's `Replacement` is a list of changes."""
    sharers: dict[int, list[Member]] = defaultdict(list)
    for member in members.values():
        sharers[id(member.value)].append(member)
    entries = {}
    for name, member in members.items():
        held = members.get(f"{name}.classes_", member).value
        if type(_plain(held)) is int and member.holder is not None:
            entries[name] = _size(member)
        elif isinstance(held, Collection) and not isinstance(held, str | bytes):
            entries[name] = Entry(
                partial(_contents, member.value),
                token_map=partial(_token_map, held, sharers[id(held)]),
                place=id(held),
                is_removable=member.holder is not None,
            )
    return entries


def _size(member: Member) -> Entry:
    value, holder, key = member
    tables = (holder.get(table, ()) for table in MODULE_TABLES if isinstance(holder, dict))
    return Entry(
        number=partial(int, value),
        resized=lambda size: Replacement([partial(setitem, holder, key, type(value)(size))]),
        place=(id(holder), key),
        is_removable=False,
        is_kept_true=follows_weight(key, tables),
    )


def _token_map(value: Any, places: Sequence[Member]) -> TokenMap:
    """A dict or a list changes in place, so that a data set that shares it has the new ids too."""
    is_array = isinstance(value, np.ndarray) and value.ndim == 1
    if not (is_array or isinstance(value, dict | list) or type(value) is tuple):
        raise NotRewritable(f"is a {type(value).__name__}. Make it a dict, a list or a flat array.")
    if not isinstance(value, dict | list) and any(place.holder is None for place in places):
        raise NotRewritable("is held by something that cannot be changed. Make it a list.")
    parts = (value, value.values()) if isinstance(value, dict) else (value,)
    columns = [column_of([*map(_plain, part)]) for part in parts]

    def rebuild(items: NewItems) -> Replacement:
        first, *second = map(items.column, range(len(columns)))
        if isinstance(value, dict):
            pairs = dict(zip(first, *second, strict=True))
            return Replacement([value.clear, partial(value.update, pairs)])
        if isinstance(value, list):
            return Replacement([partial(setitem, value, slice(None), first)])
        new: object = tuple(first)
        if is_array:  # Text gets as wide as it needs.
            new = exactly(first, np.dtype(value.dtype.type))
        return Replacement([partial(setitem, place.holder, place.key, new) for place in places])

    is_encoder_s = any(place.key == "classes_" for place in places)
    return TokenMap(type(value).__name__, len(value), columns, rebuild, must_ascend=is_encoder_s)


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _contents(value: Any) -> Iterator[Content]:
    if isinstance(value, Mapping):
        yield mapped(value, _plain)
    elif isinstance(value, list | tuple | set | frozenset):
        yield listed("list", value if isinstance(value, list) else [*value], plain=_plain)
    elif hasattr(value, "iloc") and value.ndim == 2:
        yield from (content for _, column in value.items() for content in _contents(column))
    elif hasattr(value, "__array__") and np.ndim(value):
        array: Any = np.asarray(value)
        yield listed("array", array if array.ndim == 1 else (), array.shape, _plain)
