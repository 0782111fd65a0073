"""Which tensors the names and patterns of a job stand for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from warmstart._core.errors import JobError, UnknownTensorError
from warmstart._core.findings import doubt, notice
from warmstart._core.phrases import first_few, suggest
from warmstart._job.binding import Binding, IdsOf, Index, Stack
from warmstart._job.model import Job
from warmstart._job.tensor_keys import TensorRule
from warmstart._planner.sources import Sources, matching


def _no_match(key: str, pattern: str, sources: Sources) -> UnknownTensorError:
    hint = suggest(pattern, sources.tensors) or f" It has {first_few(sources.tensors) or 'none'}."
    where = sources.main.checkpoint.url if sources.main else "the job"
    return UnknownTensorError(
        f"`{key}` names {pattern!r}, which matches no tensor of {where}.{hint}"
    )


def _match_all(key: str, patterns: Sequence[str], sources: Sources) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        names = matching(pattern, sources.tensors)
        if not names and key == "unchanged" and matching(pattern, sources.entries):
            continue
        if not names and (key == "include" or not set("*?[") & set(pattern)):
            raise _no_match(key, pattern, sources)
        if not names:
            notice(f"The pattern {pattern!r} in `{key}` matches no tensor.")
        found.update(names)
    return found


@dataclass(frozen=True)
class Selection:
    kept: dict[str, None]
    """The tensors that `include` and `exclude` leave, in the source's order."""
    unchanged: set[str]
    bindings: dict[str, Binding]
    slot_rules: dict[str, TensorRule]


def select(job: Job, sources: Sources) -> Selection:
    included = set(sources.tensors)
    if job.include is not None:
        included = _match_all("include", job.include, sources)
    entries = sources.excluded_entries(job)
    included -= _match_all(
        "exclude", [name for name in job.exclude if name not in entries], sources
    )
    if sources.tensors and not included:
        raise JobError("`include` and `exclude` leave no tensor to write. Widen them.")
    kept = dict.fromkeys(n for n in sources.tensors if n in included or sources.is_bookkeeping(n))
    rules: dict[str, TensorRule] = {}
    for rule in job.tensors:
        names = _ruled_by(rule, job, sources, kept)
        _check_has_effect(rule, names, rules)
        for name in names:
            rules.setdefault(name, rule)
    bindings = {name: _binding(rule) for name, rule in rules.items() if rule.slot_of is None}
    unchanged = _match_all("unchanged", job.unchanged, sources) - set(rules)
    return Selection(kept, unchanged, bindings, {n: r for n, r in rules.items() if r.slot_of})


def _ruled_by(rule: TensorRule, job: Job, sources: Sources, kept: Collection[str]) -> list[str]:
    names = matching(rule.name, sources.tensors)
    if not names:
        raise _no_match("tensors", rule.name, sources)
    # A name that `unchanged` spells out is an exception to a glob.
    left = [name for name in names if name in kept and name not in job.unchanged]
    if not left:
        key = "`unchanged` lists" if names[0] in kept else "`include` or `exclude` leaves out"
        raise JobError(f"`tensors` names {rule.name!r}, but {key} {first_few(names)}. Remove one.")
    return left


def _check_has_effect(
    rule: TensorRule, names: Sequence[str], earlier: Mapping[str, TensorRule]
) -> None:
    if not all(name in earlier for name in names):
        return
    otherwise = [n for n in names if dict(earlier[n], name=None) != dict(rule, name=None)]
    # A pattern behind exact names is their default, which they may all override.
    if hidden := [n for n in otherwise if earlier[n].name != n or rule.name == n]:
        doubt(
            JobError(
                f"The rule {rule.name!r} in `tensors` has no effect, since the earlier rule "
                f"{earlier[hidden[0]].name!r} matches {hidden[0]!r} first and says otherwise. "
                "Move it ahead of that one if it is meant, or remove it."
            )
        )


def _binding(rule: TensorRule) -> Binding:
    stated = list(enumerate((rule.rows, rule.cols)))
    free_axes = frozenset(axis for axis, name in stated if name is False)
    axes: dict[int, Index] = {}
    for axis in (axis for axis, name in stated if name):
        stack = Stack(tuple(rule.names(axis)), rule.rows_per_token or 1)
        axes[axis] = stack.names[0] if stack == Stack(stack.names[:1]) else stack
    ids = IdsOf(rule.ids_of, rule.dropped_id) if rule.ids_of else None
    return Binding(axes, rule.init, rule.slot_init, free_axes=free_axes, ids=ids)
