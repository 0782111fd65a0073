"""The `rename` key. Rules see source names, and the first that matches a tensor decides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from warmstart._core.errors import RenameError, ShapeError
from warmstart._core.phrases import first_few
from warmstart._engine.compute import join_rows
from warmstart._job.tensor_keys import RenameRule
from warmstart._optimizer_state.names import renamed_slot
from warmstart._planner.renames.presets import NewName, preset_name
from warmstart._planner.sources import Sources
from warmstart._planner.tensors import PlannedTensor


@dataclass(frozen=True)
class _Rule:
    label: str
    apply: Callable[[str], NewName | None]


def apply_renames(
    tensors: Sequence[PlannedTensor],
    rules: Sequence[RenameRule],
    variable_of: Mapping[str, str],
    sources: Sources,
) -> list[PlannedTensor]:
    """Give tensors their new names, and join the shards that a preset finds."""
    compiled = [_compile(rule) for rule in rules]
    # A format finds its own records by name, so not even `.*` renames those.
    names = [tensor.name for tensor in tensors if not sources.is_bookkeeping(tensor.name)]
    matches = {name: match for name in names if (match := _first_match(compiled, name))}
    used = {index for index, _ in matches.values()}
    for index, rule in enumerate(compiled):
        if index not in used:
            raise _unused(rule, names, [new.name for _, new in matches.values()])

    groups: dict[str, list[tuple[int | None, PlannedTensor]]] = {}
    for tensor in tensors:
        new = _new_name(tensor.name, compiled, matches, variable_of)
        groups.setdefault(new.name, []).append((new.shard, tensor))
    for name in sorted(sources.tensors.keys() - {tensor.name for tensor in tensors}):
        match = _first_match(compiled, name)
        if match and match[1].shard is not None and match[1].name in groups:
            raise _missing_shard(match[1].name, match[1].shard, f"since {name!r} is left out")
    return [_renamed(name, group) for name, group in groups.items()]


def _compile(rule: RenameRule) -> _Rule:
    if rule.preset is not None:
        return _Rule(f"preset {rule.preset}", partial(preset_name, rule.preset))
    from warmstart._planner.renames.patterns import NamePattern

    assert rule.pattern is not None and rule.to is not None
    pattern = NamePattern(rule.pattern, rule.to)
    return _Rule(
        f"pattern {rule.pattern!r}",
        lambda name: None if (new := pattern.apply(name)) is None else NewName(new),
    )


def _first_match(rules: Sequence[_Rule], name: str) -> tuple[int, NewName] | None:
    return next(((i, new) for i, rule in enumerate(rules) if (new := rule.apply(name))), None)


def _new_name(
    name: str,
    rules: Sequence[_Rule],
    matches: Mapping[str, tuple[int, NewName]],
    variable_of: Mapping[str, str],
) -> NewName:
    own_rule, own = matches.get(name, (None, NewName(name)))
    variable = variable_of.get(name)
    if variable is None or variable not in matches:
        return own
    rule, new = matches[variable]
    # A later catch-all rule would part the slot from its variable. One written for it stands.
    if own_rule is None or (own_rule > rule and rules[own_rule].apply(variable)):
        followed = renamed_slot(name, variable, new.name)
        return own if followed is None else NewName(followed, new.shard)
    return own


def _unused(rule: _Rule, names: Sequence[str], new_names: Sequence[str]) -> RenameError:
    if any(map(rule.apply, names)):
        cause = "An earlier rule takes each one that it would match. Put it first, or remove it."
    elif any(map(rule.apply, new_names)):
        cause = "Rules match source names, not the results of other rules. Match the old name."
    else:
        scope = "A pattern must match a whole name" if "pattern" in rule.label else "Remove it"
        cause = f"{scope}; the names are {first_few(names)}."
    return RenameError(f"The rename {rule.label} matches no tensor. {cause}")


def _missing_shard(name: str, number: int, why: str) -> RenameError:
    return RenameError(
        f"Cannot join the shards of {name!r}: shard {number} is missing, {why}. "
        "Keep all the shards of a matrix, or none."
    )


def _renamed(name: str, group: Sequence[tuple[int | None, PlannedTensor]]) -> PlannedTensor:
    holders: dict[int, PlannedTensor] = {}
    for shard, tensor in group:
        number = -1 if shard is None else shard
        if holders and (number in holders or number < 0 or -1 in holders):
            other = holders.get(number) or next(iter(holders.values()))
            raise RenameError(
                f"The tensors {other.name!r} and {tensor.name!r} would both be called {name!r}. "
                "Change the `rename` rules, or leave one out with `exclude`."
            )
        holders[number] = tensor
    parts = [holders[number] for number in sorted(holders)]
    first = parts[0]
    if -1 not in holders and (gaps := set(range(len(parts))) - set(holders)):
        raise _missing_shard(name, min(gaps), f"though {parts[-1].name!r} is there")
    if len(parts) > 1:
        return _joined(name, parts)
    if name == first.name:
        return first
    return replace(first, name=name, action="renamed" if first.action == "copied" else first.action)


def _joined(name: str, parts: Sequence[PlannedTensor]) -> PlannedTensor:
    first = parts[0].step
    for part in parts:
        step = part.step
        if (
            not step.shape
            or step.dtype.hasobject
            or (step.shape[1:], step.dtype) != (first.shape[1:], first.dtype)
        ):
            raise ShapeError(
                f"Cannot join the shards of {name!r} along axis 0: {parts[0].name!r} is "
                f"{first.dtype} {list(first.shape)}, and {part.name!r} is {step.dtype} "
                f"{list(step.shape)}. Treat all of them alike in `tensors`."
            )
    sources = tuple(source for part in parts for source in part.sources)
    return PlannedTensor(
        name, sources, "joined", None, join_rows(name, [part.step for part in parts])
    )
