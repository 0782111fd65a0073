"""Entries that are stored as tensors, in any format: lookup tables and lists of tokens."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from warmstart._checkpoints.entries.model import Content, Entry, Item
from warmstart._checkpoints.entries.token_maps import (
    Column,
    NewItems,
    NotRewritable,
    Replacement,
    TokenMap,
    column_of,
    exactly,
)
from warmstart._core.memory import require_memory
from warmstart._core.tensor import ArrayTensor, Tensor

IDF_WEIGHTS = "vector of idf weights"
_BUCKETS_AT_ONCE = 4096
_MAX_DEPTH = 8


def tensor_entries(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Entry]]:
    for name, tensor in tensors.items():
        is_list = len(tensor.shape) == 1 or tensor.shape[1:] == (1,)
        may_be_ids = tensor.dtype.kind in "iuO" and tensor.dtype.itemsize >= 4
        stem, _, part = name.rpartition("-")
        if part in ("keys", "values") and {f"{stem}-keys", f"{stem}-values"} <= tensors.keys():
            values = tensors[f"{stem}-values"]
            if part == "keys" and is_list and values.shape[:1] == tensor.shape[:1]:
                table = partial(_table, tensor, values)
                entry = entry_of_tensor(tensors, name)
                yield name, replace(entry, contents=table, tensors=(name, f"{stem}-values"))
        elif is_list and "idf_weights" in name:
            yield name, Entry.of(Content(IDF_WEIGHTS, tensor.shape[0], lambda _: []), name)
        elif is_list and may_be_ids:
            yield name, replace(entry_of_tensor(tensors, name), contents=partial(_list, tensor))
    yield from _maps_of_scalars(tensors)


def entry_of_tensor(tensors: Mapping[str, Tensor], name: str, bound: Container[str] = ()) -> Entry:
    """A tensor that `stored_in` or `size_in` names. The job's rules name those that are `bound`.

    Beside the keys of a TensorFlow table stand their rows, or else values that follow them.
    """
    tensor, stem = tensors[name], name.removesuffix("-keys")
    partner = f"{stem}-values"
    values = tensors.get(partner) if stem != name else None
    is_mapping = values is not None and values.dtype.kind in "iuO" and len(values.shape) == 1
    names = (name, partner) if is_mapping and partner not in bound else (name,)
    followers = (partner,) if values is not None and partner not in names else ()

    def token_map() -> TokenMap:
        if values is not None and len(tensor.shape) > 1:
            raise NotRewritable(
                "is the buckets of a DenseHashTable, whose places depend on a hash. Copy its "
                "`export()` into a MutableHashTable, and save that."
            )
        if (
            not (len(tensor.shape) == 1 or tensor.shape[1:] == (1,))
            or tensor.dtype.kind not in "iufO"
        ):
            raise NotRewritable(
                f"is {tensor.dtype.name} of the shape {list(tensor.shape)}, not one key for each "
                "row. If it is a table that the vocabulary indexes, name it under `tensors`."
            )
        columns = [_column(tensors[own]) for own in names]
        kind = "lookup table" if len(names) > 1 else "tensor"
        return TokenMap(kind, tensor.shape[0], columns, rebuild, followers=followers)

    def rebuild(items: NewItems) -> Replacement:
        made = {own: _remade(tensors[own], items, column) for column, own in enumerate(names)}
        return Replacement(tensors=made, memory=3 * items.size * tensor.dtype.hasobject)

    def resized(number: int) -> Replacement:
        array = exactly([number], tensor.dtype).reshape(tensor.shape)
        return Replacement(tensors={name: ArrayTensor(array)})

    is_number = tensor.dtype.kind in "iu" and math.prod(tensor.shape) == 1
    return Entry(
        number=lambda: int(tensor.read().item()) if is_number else None,
        tensors=names,
        token_map=token_map,
        resized=resized if is_number else None,
        place=tensor.alias_of or name,
    )


def _column(tensor: Tensor) -> Column:
    if tensor.dtype.hasobject:
        require_memory(tensor.read_memory, "to read a stored vocabulary")
        return column_of(tensor.read().ravel().tolist())
    tensor.confirm()
    return lambda start, stop: list(tensor.read(slice(start, stop)).ravel().tolist())


def _remade(old: Tensor, items: NewItems, column: int) -> Tensor:
    if old.dtype.hasobject:
        array = np.array(items.column(column), object)
    else:
        array = items.numbers(column, old.dtype)
    return ArrayTensor(array.reshape(-1, *old.shape[1:]))


def _maps_of_scalars(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Entry]]:
    """Dicts and lists that hold nothing but tensors of one integer. A key may have dots."""
    ids = {n for n, t in tensors.items() if t.dtype.kind in "iu" and t.shape in ((), (1,))}
    below: dict[str, list[str]] = defaultdict(list)
    for name in tensors if len(ids) > 1 else ():
        for holder in accumulate(name.split(".")[:-1][:_MAX_DEPTH], "{}.{}".format):
            below[holder].append(name)
    for holder, names in below.items():
        keys = [name[len(holder) + 1 :] for name in names] if ids.issuperset(names) else []
        if len({key.partition(".")[0] for key in keys}) > max(1, len(keys) / 2):
            pairs = [(key, tensors[name]) for key, name in zip(keys, names, strict=True)]
            yield holder, Entry(partial(_scalars, pairs), tensors=tuple(names))


def _scalars(pairs: Sequence[tuple[str, Tensor]]) -> Iterator[Content]:
    is_list = all(key == str(at) for at, (key, _) in enumerate(pairs))

    def pick(positions: Sequence[int]) -> list[Item]:
        return [(pairs[at][0], pairs[at][1].read().item())[is_list:] for at in positions]

    yield Content("list" if is_list else "dict", len(pairs), pick)


def _list(tensor: Tensor) -> Iterator[Content]:
    yield Content("tensor", tensor.shape[0], partial(_rows, [tensor]))


def _table(keys: Tensor, values: Tensor) -> Iterator[Content]:
    """TensorFlow's mutable lookup tables."""
    holds_one_value = values.row_bytes == values.dtype.itemsize
    pick, size = partial(_rows, [keys, values] if holds_one_value else [keys]), keys.shape[0]
    if len(keys.shape) == 1:
        yield Content("lookup table", size, pick)
        return
    # A dense table saves every bucket, and marks the empty and the deleted ones with two keys.
    stride = size // _BUCKETS_AT_ONCE | 1
    used: list[Item] = []
    seen = 0
    for first in range(min(size, stride)):
        buckets = pick(range(first, size, stride))
        counts = Counter(bucket[0] for bucket in buckets)
        used += [bucket for bucket in buckets if counts[bucket[0]] == 1]
        seen += len(buckets)
        if len(used) >= _BUCKETS_AT_ONCE:
            break
    yield Content("lookup table", size * len(used) // max(1, seen), lambda _: used)


def _rows(tensors: Sequence[Tensor], positions: Sequence[int]) -> list[Item]:
    columns = []
    for tensor in tensors:
        rows = np.empty((len(positions), *tensor.shape[1:]), tensor.dtype)
        tensor.take_into(np.array(positions, np.int64), rows, tensor.shape[0])
        columns.append(rows.reshape(-1).tolist())
    return list(zip(*columns, strict=True))
