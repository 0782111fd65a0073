"""Find the numpy arrays and lists of tokens in a pickle. They are carried over as they are."""

from collections.abc import Iterator

from warmstart._boxes import Shape
from warmstart._checkpoints.pickles.nodes import Node, children_of, maker_of

_MAX_RANK = 64
_MAX_DEPTH = 1000
_MAX_NAME_LENGTH = 200


def find_arrays(root: object, name: str = "", *, tokens: bool = False) -> list[tuple[str, Shape]]:
    """Each array's shape, and the keys that lead to it from `name`. `tokens` counts those too."""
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
                if shape := _shape_of(value) or (
                    tokens and key != "param_names" and _listed(value)
                ):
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


def _listed(value: object) -> Shape | None:
    """The length of a list of strings, or of a dict between strings and their numbers."""
    if isinstance(value, list) and len(value) > 1 and all(type(item) is str for item in value):
        return (len(value),)
    pairs = value.pairs if isinstance(value, Node) else []
    for text, number in ((0, 1), (1, 0)):
        if len(pairs) > 1 and all(type(p[text]) is str and type(p[number]) is int for p in pairs):
            span = max(p[number] for p in pairs) - min(p[number] for p in pairs)
            return (len(pairs),) if span == len(pairs) - 1 else None
    return None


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
