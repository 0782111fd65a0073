"""The dicts, lists and arrays in a pickled value, as far as they can be read without its code."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from warmstart._checkpoints.entries.model import (
    MAX_ENTRIES,
    MAX_FIELDS,
    MAX_MEMBERS,
    Content,
    Entry,
    Item,
    listed,
    text_entry,
)
from warmstart._checkpoints.pickles.nodes import (
    ENCODE,
    Blob,
    Global,
    Node,
    Scalar,
    attributes_of,
    containers_in,
    entries_of,
    maker_of,
)
from warmstart._core.boxes import Shape
from warmstart._core.sizes import MIB

_Bytes = bytes | bytearray | memoryview
_MAX_RANK = 64
_TOKEN_DTYPE = re.compile(r"[iu][1248]|f[48]|[US][1-9]\d{0,3}")
_RANGES = ("builtins.range", "__builtin__.xrange")
_SETS = ("builtins.set", "builtins.frozenset", "__builtin__.set", "__builtin__.frozenset")


def own_content(value: object) -> Content | None:
    """What `value` is itself, leaving aside the containers in it."""
    if isinstance(value, list | tuple):
        return _listed("list", value)
    if not isinstance(value, Node):
        return None
    if value.keyed:
        keyed = value.keyed
        return Content(
            "dict",
            len(keyed) // 2,
            lambda positions: [(plain(keyed[2 * i]), record(keyed[2 * i + 1])) for i in positions],
        )
    if value.items or value.kind == "frozenset":
        return _listed("set" if "set" in value.kind else "list", value.items or value.operands)
    return _library_content(value, maker_of(value)) if maker_of(value) else None


def entry_of_text(value: object) -> Entry | None:
    if isinstance(value, Blob) and value.is_text:
        return text_entry(value.content)
    return text_entry(value) if isinstance(value, str) else None


def is_random_state(value: object) -> bool:
    """numpy's, in any of its forms. Its arrays have sizes that a vocabulary may have too."""
    if isinstance(value, list | tuple):
        return value[:1] in (["MT19937"], ("MT19937",))
    keys = value.keyed[:8:2] if isinstance(value, Node) else ()
    return "bit_generator" in keys or maker_of(value).startswith("numpy.random.")


def all_contents(
    root: object, skip: Callable[[object], bool] = lambda _: False
) -> Iterator[Content]:
    """Those of `root` and of everything in it, outermost first."""
    pending: list[Any] = [root]
    seen = {id(root)}
    wrappers: set[int] = set()
    for value in pending:
        if skip(value) or is_random_state(value):
            continue
        if text := entry_of_text(value):
            yield from text.contents()
        content = None if id(value) in wrappers else own_content(value)
        if content:
            yield content
        if content and (content.kind == "set" or content.length > MAX_MEMBERS):
            continue
        if content and content.shape:
            # An array of objects may hold others, as a ragged list of weights does.
            parts = array_parts(value) if isinstance(value, Node) else None
            value = parts[2] if parts and content.length else None
        if isinstance(value, Node) and maker_of(value) != "numpy.dtype":
            # An object's arguments and attributes are no list or dict of the user's.
            wrappers.update(map(id, (*value.operands[:3], *value.states)))
        elif not isinstance(value, list | tuple):
            continue
        texts = [text for text in getattr(value, "keyed", ())[1::2] if type(text) in (str, Blob)]
        for inner in containers_in(value) + texts:
            if id(inner) not in seen and len(pending) < MAX_ENTRIES:
                seen.add(id(inner))
                pending.append(inner)


def _listed(kind: str, members: Sequence[object], shape: Shape = ()) -> Content:
    return listed(kind, members, shape, record)


def record(value: object) -> object:
    """As `plain`, but a small dict, tuple or object gives its plain fields."""
    if isinstance(value, list | tuple):
        return [*map(plain, value[:MAX_FIELDS])]
    if isinstance(value, Node) and value.kind == "new" and not value.states:  # A named tuple.
        return record(value.operands[1])
    if not isinstance(plain(value), Node) or not isinstance(value, Node):
        return plain(value)
    table = value if value.keyed else next(iter(value.states), None)
    pairs = islice(table.pairs, MAX_FIELDS) if isinstance(table, Node) else ()
    return {key: plain(field) for key, field in pairs if isinstance(key, str)}


def plain(value: object) -> object:
    if scalar := scalar_of(value):
        data = scalar.data
        data = data.encode("latin1", "replace") if isinstance(data, str) else data
        return next(iter(values_in(scalar.dtype, data, 0, 1)), value)
    return bytes(bytes_in(value)) if maker_of(value) == str(ENCODE) else value


def scalar_of(value: object) -> Scalar | None:
    """A numpy scalar, also where the reader has left it a node."""
    if isinstance(value, Scalar):
        return value
    match maker_of(value), value:
        case "numpy._core.multiarray.scalar" | "numpy.core.multiarray.scalar", Node(
            operands=(maker, (dtype, data))
        ):
            raw = bytes(bytes_in(data))
            return Scalar(maker, dtype, raw if isinstance(data, bytes) else raw.decode("latin1"))
    return None


def bytes_in(value: object) -> _Bytes:
    match value:
        case Blob():
            return value.content
        case bytes() | bytearray():
            return value
        case Node("call", (Global(_, "bytearray"), (inner,))) if maker_of(inner) == str(ENCODE):
            return bytes_in(inner)
        case Node("call", (maker, (str(text), *_))) if maker is ENCODE:
            return text.encode("latin1", "replace")
        case Node("call", (maker, (Blob() as text, *_))) if maker is ENCODE:
            data = bytearray()
            pieces = (text.content[at : at + MIB] for at in range(0, len(text.content), MIB))
            for piece in codecs.iterdecode(map(bytes, pieces), "utf-8", "replace"):
                data += piece.encode("latin1", "replace")
            return data
    return b""


def _library_content(node: Node, maker: str) -> Content | None:
    library, name = maker.partition(".")[0], maker.rpartition(".")[2]
    match library, name, node.operands[1], node.states:
        case _, _, (list(members),), _ if maker in _SETS:
            return _listed("set", members)
        case "numpy", _, _, _ if array := array_parts(node):
            return _array(*array)
        case "pyarrow", "_restore_array", ((kind, int(length), _, int(first), list(parts), *_),), _:
            return Content("array", length, partial(_arrow_items, kind, parts, first), (length,))
        case "pandas", "_new_Index", (_, Node() as fields), _ if len(fields.keyed) <= 8:
            numbers = _range([entries_of(fields).get(key) for key in ("start", "stop", "step")])
            return _listed("array", numbers, (len(numbers),)) if numbers else None
        case _, _, (*bounds,), _ if maker in _RANGES:
            return _listed("list", _range(bounds))
        case "scipy", _, _, _ if ".sparse." in maker:
            return _array(attributes_of(node).get("_shape"), None, None)
    return None


def _range(bounds: Sequence[Any]) -> range:
    are_sound = len(bounds) == 3 and all(type(n) is int and abs(n) < 1 << 60 for n in bounds)
    return range(*bounds) if are_sound and bounds[2] else range(0)


def _array(shape: object, dtype: object, data: object) -> Content | None:
    if not (isinstance(shape, tuple) and _is_shape(shape)):
        return None
    if sum(size != 1 for size in shape) > 1:
        return Content("array", 0, lambda _: [], shape)
    if isinstance(data, list):
        return _listed("array", data, shape)
    return Content("array", max(shape), partial(_numpy_items, dtype, data), shape)


def array_parts(node: Node) -> tuple[Shape, object, object] | None:
    """A numpy array's shape, dtype and data."""
    library, name = maker_of(node).partition(".")[0], maker_of(node).rpartition(".")[2]
    match library, name, node.operands[1:], node.states:
        case "numpy", "_reconstruct" | "_mareconstruct", _, [(_, shape, dtype, _, data, *_)]:
            pass
        case "numpy", "_frombuffer", ((data, dtype, shape, *_),), _:  # From protocol 5.
            pass
        case _:
            return None
    return (shape, dtype, data) if _is_shape(shape) else None


def _is_shape(shape: object) -> bool:
    is_tuple = isinstance(shape, tuple) and 0 < len(shape) <= _MAX_RANK
    return is_tuple and isinstance(shape, tuple) and all(type(n) is int for n in shape)


def dtype_of(dtype: object) -> np.dtype[Any] | None:
    """If it is one that tokens or sizes may have."""
    match dtype:
        case Node("call", (_, (str(code), *_)), states=[(_, "<" | ">" | "|" as order, *_)]):
            return np.dtype(order + code) if _TOKEN_DTYPE.fullmatch(code) else None
    return None


def values_in(dtype: object, data: _Bytes, start: int, stop: int) -> list[Any]:
    if (known := dtype_of(dtype)) is None:
        return []
    if known.kind == "U":
        return [text for (text,) in _values(known.str, data, range(start, stop))]
    return list(np.frombuffer(data, known, len(data) // known.itemsize)[start:stop].tolist())


def _numpy_items(dtype: object, data: object, positions: Sequence[int]) -> list[Item]:
    known = dtype_of(dtype)
    return [] if known is None else _values(known.str, bytes_in(data), positions)


def _values(dtype: str, data: _Bytes, at: Sequence[int]) -> list[Item]:
    if "U" in dtype:  # numpy does not check that its characters exist.
        encoding = "utf-32-be" if dtype[0] == ">" else "utf-32-le"
        raw: Any = _values(f"V{4 * int(dtype[2:])}", data, at)
        return [(text.decode(encoding, "replace").rstrip("\0"),) for (text,) in raw]
    values = np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)
    return [(values[i].item(),) for i in at if 0 <= i < len(values)]


def _arrow_items(kind: object, parts: list[Any], first: int, at: Sequence[int]) -> list[Item]:
    """pandas keeps an index of text in Arrow's form: offsets, then the bytes."""
    match kind, parts:
        case Node("call", (_, ("string" | "large_string" as name,))), [
            _,
            Node("call", (_, (offsets,))),
            Node("call", (_, (text,))),
        ]:
            dtype, data = "<i4" if name == "string" else "<i8", bytes_in(text)
            positions = [first + i + side for i in at for side in (0, 1)]
            ends: Any = _values(dtype, bytes_in(offsets), positions)
            spans = zip(ends[::2], ends[1::2], strict=False)
            return [(bytes(data[a : min(b, a + 4096)]),) for (a,), (b,) in spans]
    return []
