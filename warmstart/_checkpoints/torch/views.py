"""How a pickle describes one tensor: as a view of a storage, perhaps wrapped as a Parameter."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np

from warmstart._checkpoints.dtypes import NUMPY_TYPES, dtype_named
from warmstart._checkpoints.files.stored import MAX_RANK, row_major_strides
from warmstart._checkpoints.pickles.nodes import Global, Node, call, maker_of
from warmstart._core.boxes import Shape

_STORAGE_OF = {
    "bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int",
    "int64": "Long", "float16": "Half", "bfloat16": "BFloat16", "float32": "Float",
    "float64": "Double", "complex64": "ComplexFloat", "complex128": "ComplexDouble",
}  # fmt: skip
_DTYPE_OF = {f"{storage}Storage": dtype for dtype, storage in _STORAGE_OF.items()}
DTYPES = frozenset({
    *NUMPY_TYPES, "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz",
    "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu",
})  # fmt: skip
"""PyTorch and numpy give these the same names."""

_UTILS = "torch._utils._rebuild_"
_SUBCLASS = "torch._tensor._rebuild_from_type_v2"
_WRAPPERS = {
    _UTILS + name for name in ("parameter", "parameter_with_state", "device_tensor_from_cpu_tensor")
}
_PLAIN = {_UTILS + name for name in ("tensor", "tensor_v2", "tensor_v3")}
_TO_PLAIN = "Save it as a plain tensor"
# What each other kind is, how to fix it, and which of its arguments is its shape.
_OTHER_KINDS = {
    "sparse_tensor": ("is sparse", "Save it after `.to_dense()`", (1, 2)),
    "qtensor": ("is quantised", "Remap the checkpoint from before quantising", (2,)),
    "meta_tensor_no_storage": ("is on the meta device and has no values", _TO_PLAIN, (1,)),
    "wrapper_subclass": (
        "is a wrapper, such as a DTensor or ShardedTensor that holds one rank's part",
        "Save it with torch.distributed.checkpoint, or as a plain tensor",
        (2,),
    ),
}


@dataclass(frozen=True)
class View:
    """Equal views are tied tensors. `offset` and `strides` count elements."""

    key: str
    dtype: np.dtype[Any]
    offset: int
    shape: Shape
    strides: Shape

    @property
    def stop(self) -> int:
        """The element behind the last one that the view reaches."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else self.offset + 1 + sum((n - 1) * s for n, s in steps)


@dataclass(frozen=True)
class UnsupportedTensor:
    """A tensor of a kind whose rows cannot be moved."""

    cause: str
    fix: str = _TO_PLAIN
    shape: Shape = ()


def is_tensor(value: object) -> TypeGuard[Node]:
    return isinstance(value, Node) and (
        value.kind == "persistent"
        or maker_of(value).startswith((_UTILS, _SUBCLASS, "torch.nested."))
    )


def shape_from(value: object) -> Shape | None:
    """The sizes in a tuple or a `torch.Size`, if they are sound."""
    if isinstance(value, Node) and maker_of(value) == "torch.Size":
        value = next(iter(value.operands[1]), ())
    if not isinstance(value, tuple | list) or len(value) > MAX_RANK:
        return None
    return tuple(value) if all(type(n) is int and 0 <= n < 1 << 62 for n in value) else None


def dtype_from(value: object) -> np.dtype[Any] | None:
    if isinstance(value, Global) and value.module == "torch" and value.name in DTYPES:
        return dtype_named(value.name)
    return None


def decode(node: Node, holds_tensor: Callable[[object], bool]) -> View | UnsupportedTensor | None:
    """What a node that `is_tensor` describes, or None if it is damaged."""
    wrappers, maker, arguments = _unwrap(node)
    if node.kind == "persistent":
        return UnsupportedTensor("is a bare storage")
    if maker not in _PLAIN:
        unknown = (f"is of the kind {maker or 'unknown'!r}", _TO_PLAIN, ())
        cause, fix, steps = _OTHER_KINDS.get(maker.removeprefix(_UTILS), unknown)
        sizes: Any = arguments if steps else None
        for step in steps:
            sizes = sizes[step] if isinstance(sizes, tuple) and step < len(sizes) else None
        return UnsupportedTensor(cause, fix, shape_from(sizes) or ())
    match arguments:
        case (
            Node("persistent", (("storage", Global(_, storage), str(key), _, _),)),
            int(offset),
            sizes,
            steps_given,
            *rest,
        ):
            shape, strides = shape_from(sizes), shape_from(steps_given)
        case _:
            return None
    typed = maker.endswith("v3")
    if shape is None or strides is None or len(shape) != len(strides) or not 0 <= offset < 1 << 62:
        return None
    if typed and not (len(rest) > 2 and isinstance(rest[2], Global)):
        return None
    dtype = dtype_from(rest[2] if typed else Global("torch", _DTYPE_OF.get(storage, "")))
    if dtype is None:
        stated = rest[2].name if typed else storage
        return UnsupportedTensor(f"has the type {stated!r}", shape=shape)
    if any(isinstance(flags, Node) and flags.keyed for flags in rest[2:]):
        fix = "Save it after `.resolve_conj().resolve_neg()`"
        return UnsupportedTensor("is a lazily conjugated or negated view", fix, shape)
    attributes = [*rest, *(part for wrapper in wrappers for part in _beside(wrapper))]
    if any(map(holds_tensor, attributes)):
        return UnsupportedTensor("has other tensors as its attributes", shape=shape)
    # An axis of length 1 may have any stride, which must not hide a tie.
    strides = tuple(step if size > 1 else 0 for size, step in zip(shape, strides, strict=True))
    return View(key, dtype, offset, shape, strides)


def encode(key: str, shape: Shape, dtype: np.dtype[Any], like: Node | None = None) -> Node:
    """A row-major tensor that fills storage `key`, with the class, device and flags of `like`."""
    wrappers, _, old = _unwrap(like) if like else ([], "", ())
    device = old[0].operands[0][3] if old else "cpu"
    requires_grad = len(old) > 4 and old[4] is True
    shape = tuple(map(int, shape))
    count = int(np.prod(shape, dtype=np.int64))
    strides = row_major_strides(tuple(size or 1 for size in shape), 1)
    view = (0, shape, strides, requires_grad, call("collections", "OrderedDict"))
    if dtype.name in _STORAGE_OF:
        storage = ("storage", Global("torch", f"{_STORAGE_OF[dtype.name]}Storage"), key, device)
        stored = Node("persistent", ((*storage, count),))
        node = call("torch._utils", "_rebuild_tensor_v2", stored, *view)
    else:
        storage = ("storage", Global("torch.storage", "UntypedStorage"), key, device)
        stored = Node("persistent", ((*storage, count * dtype.itemsize),))
        node = call(
            "torch._utils", "_rebuild_tensor_v3", stored, *view, Global("torch", dtype.name)
        )
    for wrapper in reversed(wrappers):
        maker, arguments = wrapper.operands
        if str(maker) == _SUBCLASS:
            arguments = (node.operands[0], arguments[1], node.operands[1], *arguments[3:])
        else:
            arguments = (node, *arguments[1:])
        node = replace(wrapper, operands=(maker, arguments))
    return node


def _unwrap(node: Node) -> tuple[list[Node], str, tuple[Any, ...]]:
    """The wrappers, outermost first, then the maker and arguments of what they wrap."""
    wrappers: list[Node] = []
    while len(wrappers) < 4:
        match node.operands:
            case (_, (Node() as inner, *_)) if maker_of(node) in _WRAPPERS:
                pass
            case (_, (maker, _, tuple(arguments), *_)) if maker_of(node) == _SUBCLASS:
                inner = Node("call", (maker, arguments))
            case _:
                break
        wrappers.append(node)
        node = inner
    return wrappers, maker_of(node), node.operands[1] if maker_of(node) else ()


def _beside(wrapper: Node) -> list[Any]:
    """All that a wrapper holds, but for its tensor."""
    arguments = wrapper.operands[1]
    first = 3 if maker_of(wrapper) == _SUBCLASS else 1
    return [*arguments[first:], *wrapper.items, *wrapper.keyed, *wrapper.states]


def overlaps(views: Mapping[str, View]) -> Iterator[tuple[str, str]]:
    storages: dict[str, list[tuple[View, str]]] = defaultdict(list)
    for name, view in views.items():
        storages[view.key].append((view, name))
    for users in storages.values():
        reaching: list[tuple[View, str]] = []
        for view, name in sorted(users, key=lambda pair: pair[0].offset):
            reaching = [pair for pair in reaching if pair[0].stop > view.offset]
            yield from ((earlier, name) for other, earlier in reaching if other != view)
            reaching.append((view, name))
