"""Find the optimizers in a tree: dicts with `state` and `param_groups`."""

from collections.abc import Iterable, Sequence

from warmstart._checkpoints.model import Slot
from warmstart._checkpoints.pickles.nodes import entries_of
from warmstart._checkpoints.torch.tree import Branch, Place


def find_slots(places: Iterable[Place], branches: Sequence[Branch]) -> dict[str, Slot]:
    """A slot's `variable` is its name within the model, which may lie in another file."""
    optimizers = {}
    for branch in branches:
        entries = entries_of(branch.original)
        if "state" in entries and "param_groups" in entries:
            optimizers[(*branch.keys, "state")] = _parameter_names(entries["param_groups"])
    slots = {}
    for place in places:
        keys = place.keys
        for depth in (at + 1 for at, key in enumerate(keys) if key == "state"):
            if keys[:depth] in optimizers and len(keys) > depth + 1:
                parameter = keys[depth]
                named = None if parameter.isdigit() or parameter.startswith("#") else parameter
                variable = optimizers[keys[:depth]].get(parameter, named)
                slots[place.name] = Slot(variable, ".".join(keys[depth + 1 :]))
    return slots


def _parameter_names(groups: object) -> dict[str, str]:
    """Number -> name. An optimizer records them if it was given `named_parameters()`."""
    names = {}
    for group in map(entries_of, groups if isinstance(groups, list) else ()):
        numbers, given = group.get("params"), group.get("param_names")
        if isinstance(numbers, list) and isinstance(given, list) and len(numbers) == len(given):
            for number, name in zip(numbers, given, strict=True):
                if isinstance(number, int) and abs(number) < 1 << 64 and isinstance(name, str):
                    names[str(number)] = name
    return names
