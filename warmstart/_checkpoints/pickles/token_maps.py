"""Pickled dicts, lists and arrays as token maps, and pickled sizes, each remade in its own type."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from warmstart._checkpoints.entries.token_maps import (
    NewItems,
    NotRewritable,
    Replacement,
    TokenMap,
    Values,
    about,
    exactly,
)
from warmstart._checkpoints.pickles.contents import (
    array_parts,
    bytes_in,
    dtype_of,
    plain,
    scalar_of,
    values_in,
)
from warmstart._checkpoints.pickles.nodes import (
    ENCODE,
    Blob,
    Global,
    Lazy,
    Node,
    Scalar,
    attributes_of,
    maker_of,
)
from warmstart._core.memory import require_memory

_PLAIN = {str, bytes, int, float, type(None)}
_NUMPY_SCALAR_BYTES = 48
_CONVERSIONS = {
    "pandas": "`list(tokens)`, or as `tokens.to_dict()` if its index matters",
    "numpy": "`tokens.ravel().tolist()`",
    "torchtext": "`tokens.get_itos()`",
}


def holder_of_tokens(value: object) -> object:
    """What a replacement stands in for: the value, or an encoder's classes."""
    return attributes_of(value).get("classes_", value)


def token_map(value: object) -> TokenMap:
    if (classes := holder_of_tokens(value)) is not value:
        return replace(token_map(classes), must_ascend=True)
    if isinstance(value, list | tuple):
        return _of_parts("list", value, 1, partial(replace, is_tuple=isinstance(value, tuple)))
    if isinstance(value, Node) and value.keyed:
        return _of_parts("dict", value.keyed, 2, partial(_with_items, value))
    if isinstance(value, Node) and (parts := array_parts(value)):
        shape, dtype, data = parts
        is_list = len(shape) == 1 or (sorted(shape)[-2] == 1 and len(shape) == 2)
        if is_list and "_mareconstruct" not in maker_of(value):
            return _of_array(value, shape, dtype, data)
    maker = maker_of(value)
    is_set = "set" in (maker or getattr(value, "kind", "")).rpartition(".")[2]
    line = _CONVERSIONS.get(maker.partition(".")[0], "`dict(tokens)` or `list(tokens)`")
    found = "a set, which has no order" if is_set else f"a {maker or 'value of another kind'}"
    raise NotRewritable(
        f"is {found}. Name a dict, a list or an array inside it, or save it again as "
        f"{'a list in row order' if is_set else line}."
    )


def _with_items(old: Node, parts: Lazy) -> Node:
    """An attribute, or a factory that counts, would keep something of the old tokens."""
    arguments = old.operands[1] if old.operands else ()
    is_factory = (argument is None or isinstance(argument, Global) for argument in arguments)
    if old.states or old.items or not all(is_factory):
        raise NotRewritable(
            f"is a {maker_of(old)} with more in it than its items. Save it again as `dict(tokens)`."
        )
    return replace(old, keyed=cast(Any, parts))


def _of_parts(
    kind: str, parts: Sequence[Any], width: int, holder: Callable[[Lazy], object]
) -> TokenMap:
    """`parts` has a value of each column in turn."""

    def read(column: int, start: int, stop: int) -> Values:
        return _plain_values(parts[width * start + column : width * stop : width])

    def rebuild(items: NewItems) -> Replacement:
        writers = [_Spelling(parts, column, width) for column in range(width)]

        def blocks() -> Iterator[Sequence[Any]]:
            with about(items.label):
                for block in items.blocks():
                    mixed: list[Any] = [None] * (width * len(block[0]))
                    for column, values in enumerate(block):
                        mixed[column::width] = writers[column].of(values)
                    yield mixed

        each = sum(6 if type(part) in _PLAIN else _NUMPY_SCALAR_BYTES for part in parts[-width:])
        text = 5 * items.size if each > 6 * width else items.size
        return Replacement(holder(Lazy(blocks)), memory=5 * (each * items.length + text) // 4)

    return TokenMap(kind, len(parts) // width, [partial(read, c) for c in range(width)], rebuild)


def _plain_values(values: Sequence[Any]) -> Values:
    kinds = set(map(type, values))
    if kinds <= _PLAIN:
        return list(values)
    if kinds == {Scalar} and len({(id(v.dtype), type(v.data), len(v.data)) for v in values}) == 1:
        data = values[0].data[:0].join([value.data for value in values])
        data = data.encode("latin1", "replace") if isinstance(data, str) else data
        if len(found := values_in(values[0].dtype, data, 0, len(values))) == len(values):
            return found
    return [_text_of(value) if isinstance(value, Blob) else plain(value) for value in values]


def _text_of(blob: Blob) -> str | bytes:
    return str(blob.content, "utf-8", "surrogatepass") if blob.is_text else bytes(blob.content)


class _Spelling:
    """Writes each plain value as the column's last of that type is written."""

    def __init__(self, parts: Sequence[Any], column: int, width: int) -> None:
        self._parts, self._places = parts, range(len(parts) - width + column, -1, -width)
        self._examples: dict[type, object] = {}

    def of(self, values: Values) -> Sequence[Any]:
        kinds = set(map(type, values))
        if len(kinds) != 1:
            return [self.of([value])[0] for value in values]
        if (kind := kinds.pop()) not in self._examples:
            found = (self._parts[at] for at in self._places)
            self._examples[kind] = next((old for old in found if type(plain(old)) is kind), None)
        return spelled_like(self._examples[kind], values)


def spelled_like(example: object, values: Values) -> Sequence[Any]:
    """`values` as numpy scalars, or as protocol 2's bytes, if `example` is one."""
    if scalar := scalar_of(example):
        dtype = dtype_of(scalar.dtype)
        assert dtype is not None
        node, array = _typed(scalar.dtype, values, dtype.kind in "US")
        data: Any = array.tobytes()
        data = data.decode("latin1") if isinstance(scalar.data, str) else data
        size = array.itemsize
        return [
            Scalar(scalar.maker, node, data[at : at + size]) for at in range(0, len(data), size)
        ]
    return [_encoded(value) for value in values] if maker_of(example) == str(ENCODE) else values


def _encoded(data: bytes) -> Node:
    return Node("call", (ENCODE, (data.decode("latin1"), "latin1")))


def _typed(node: Node, values: Values, is_text: bool) -> tuple[Node, np.ndarray[Any, Any]]:
    """The values as an array of the pickled dtype, which is widened for longer text."""
    dtype = dtype_of(node)
    assert dtype is not None
    if not is_text:
        return node, exactly(values, dtype)
    letters = max(dtype.itemsize // (4 if dtype.kind == "U" else 1), *map(len, values))
    wide = np.dtype(f"{dtype.str[:2]}{letters}")
    require_memory(5 * wide.itemsize * len(values), "to rewrite a stored vocabulary")
    (maker, (_, *flags)), (state,) = node.operands, node.states
    state = (*state[:5], wide.itemsize, *state[6:])
    return Node("call", (maker, (wide.str[1:], *flags)), states=[state]), exactly(values, wide)


def _of_array(array: Node, shape: tuple[int, ...], dtype: Any, data: object) -> TokenMap:
    def holder(length: int, new_dtype: Node, values: object) -> Node:
        axis = shape.index(max(shape))
        new_shape = (*shape[:axis], length, *shape[axis + 1 :])
        if array.states:
            version, _, _, order, *_ = array.states[0]
            return replace(array, states=[(version, new_shape, new_dtype, order, values)])
        maker, (_, _, _, *rest) = array.operands
        return replace(array, operands=(maker, (values, new_dtype, new_shape, *rest)))

    if isinstance(data, list):
        objects = _of_parts("array", data, 1, lambda parts: parts)

        def rebuild_objects(items: NewItems) -> Replacement:
            made = objects.rebuild(items)
            return replace(made, value=holder(items.length, dtype, made.value))

        return replace(objects, rebuild=rebuild_objects)
    known, stored = dtype_of(dtype), bytes_in(data)
    if known is None or len(stored) != max(shape) * known.itemsize:
        raise NotRewritable("is an array of neither text nor integers. Save it with `.tolist()`.")

    def rebuild(items: NewItems) -> Replacement:
        if known.kind in "US":
            new_dtype, values = _typed(dtype, items.column(0), True)
        else:
            new_dtype, values = dtype, items.numbers(0, known)
        require_memory(3 * values.nbytes, "to rewrite a stored vocabulary")
        raw = values.tobytes()
        own = _encoded(raw) if isinstance(data, Node) else raw if array.states else bytearray(raw)
        return Replacement(holder(items.length, new_dtype, own), memory=6 * len(raw))

    return TokenMap("array", max(shape), [partial(values_in, dtype, stored)], rebuild)
