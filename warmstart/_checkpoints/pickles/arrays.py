"""Find the numpy arrays among a pickle's values. They are carried over as they are."""

from collections.abc import Iterator

from warmstart._boxes import Shape
from warmstart._checkpoints.pickles.nodes import Node, children_of, maker_of

_MAX_RANK = 64
_MAX_DEPTH = 1000
_MAX_NAME_LENGTH = 200


def find_arrays(root: object, name: str = "") -> list[tuple[str, Shape]]:
    """Each array's shape, and the keys that lead to it from `name`."""
    found = []
    seen = set()
    # Depth first, so that only the names on the way down are held.
    trail: list[tuple[str, Iterator[tuple[str, object]]]] = [("", iter([(name, root)]))]
    while trail:
        above, children = trail[-1]
        for key, value in children:
            if isinstance(value, list | tuple | Node) and id(value) not in seen:
                seen.add(id(value))
                name = _joined(above, key)
                if shape := _shape_of(value):
                    found.append((name or "array", shape))
                if len(trail) < _MAX_DEPTH:
                    trail.append((name, _keyed_children(value)))
                    break
        else:
            trail.pop()
    return found


def _joined(above: str, key: str) -> str:
    if not key or len(above) >= _MAX_NAME_LENGTH:
        return above
    return f"{above}.{key[:_MAX_NAME_LENGTH]}".removeprefix(".")[:_MAX_NAME_LENGTH]


def _keyed_children(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, Node):
        yield from ((key, child) for key, child in value.pairs if isinstance(key, str))
    for child in children_of(value):
        yield "", child


def _shape_of(value: object) -> Shape | None:
    if not (isinstance(value, Node) and maker_of(value).startswith("numpy.")):
        return None
    match maker_of(value).rpartition(".")[2], value.operands, value.states:
        case "_reconstruct", _, [(_, tuple(shape), *_)]:
            pass
        case "_frombuffer", (_, (_, _, tuple(shape), *_)), _:  # From protocol 5.
            pass
        case _:
            return None
    return shape if len(shape) <= _MAX_RANK and all(type(n) is int for n in shape) else None
