"""Find the numpy arrays among a pickle's values. They are carried over as they are."""

from collections.abc import Iterator

from warmstart._boxes import Shape
from warmstart._checkpoints.pickles.nodes import Node, children_of, maker_of

_MAX_NAME_LENGTH = 200


def find_arrays(root: object, name: str = "") -> list[tuple[str, Shape]]:
    """Each array's shape, and the keys that lead to it from `name`."""
    found = []
    seen = {id(root)}
    pending = [(name, root)]
    while pending:
        name, value = pending.pop()
        if (shape := _shape_of(value)) and all(isinstance(size, int) for size in shape):
            found.append((name or "array", shape))
        for key, child in _keyed_children(value):
            if isinstance(child, list | tuple | Node) and id(child) not in seen:
                seen.add(id(child))
                is_named = key and len(name) < _MAX_NAME_LENGTH
                below = f"{name}.{key[:_MAX_NAME_LENGTH]}".removeprefix(".") if is_named else name
                pending.append((below, child))
    return found[::-1]


def _keyed_children(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, Node):
        yield from ((key, child) for key, child in value.pairs if isinstance(key, str))
    yield from (("", child) for child in children_of(value))


def _shape_of(value: object) -> Shape | None:
    if not (isinstance(value, Node) and maker_of(value).startswith("numpy.")):
        return None
    match maker_of(value).rpartition(".")[2], value.operands, value.states:
        case "_reconstruct", _, [(_, tuple(shape), *_)]:
            return shape
        case "_frombuffer", (_, (_, _, tuple(shape), *_)), _:  # From protocol 5.
            return shape
    return None
