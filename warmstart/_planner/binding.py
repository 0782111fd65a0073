"""Settling which tensors follow a vocabulary."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

from warmstart._core.errors import JobError, ShapeError, UnsupportedError
from warmstart._core.tensor import Tensor
from warmstart._job.binding import AXIS_KEYS, Binding
from warmstart._job.model import Job
from warmstart._optimizer_state.linking import follow_variables
from warmstart._planner.selection import Selection
from warmstart._planner.sources import Sources


@dataclass(frozen=True)
class Bound:
    bindings: dict[str, Binding]
    tables: Mapping[str, Binding]
    """Those of `bindings` that are not optimizer state."""
    variable_of: Mapping[str, str]
    """For each optimizer slot whose variable is known, that variable."""
    unaccounted: list[str]
    """The tensors that are copied because nothing speaks of them."""

    def without(self, doubted: Set[str]) -> "Bound":
        return replace(self, unaccounted=[n for n in self.unaccounted if n not in doubted])


def bind(job: Job, sources: Sources, selection: Selection) -> Bound:
    tensors, kept = sources.tensors, selection.kept
    bindings = _with_ties(selection.bindings, job, sources, selection)
    for name, binding in bindings.items():
        _check_axes(name, tensors[name], binding)
    variables = _excluded_ties(bindings, sources, selection) | bindings
    links = follow_variables(
        tensors,
        sources.slots,
        variables,
        selection.slot_rules,
        selection.unchanged,
        kept.keys(),
        job.unchanged,
        [model for model in sources.state_dicts if not kept.keys().isdisjoint(model)]
        or sources.state_dicts,
        in_order=job.slots_in_order,
    )
    bindings = _with_ties({**bindings, **links.bindings}, job, sources, selection)
    accounted = {*bindings, *selection.unchanged, *links.settled}
    accounted |= {tensors[name].alias_of or name for name in accounted & tensors.keys()}
    others = [n for n in kept if accounted.isdisjoint((n, tensors[n].alias_of))]
    tables = {n: b for n, b in bindings.items() if n not in links.variable_of}
    return Bound(bindings, tables or bindings, links.variable_of, others)


def _excluded_ties(
    bindings: Mapping[str, Binding], sources: Sources, selection: Selection
) -> dict[str, Binding]:
    """An optimizer may know a tied tensor by the very name that the job leaves out."""
    moving = {sources.tensors[name].alias_of or name: b for name, b in bindings.items()}
    return {
        name: moving[tensor.alias_of or name]
        for name, tensor in sources.tensors.items()
        if name not in selection.kept and (tensor.alias_of or name) in moving
    }


def _with_ties(
    bindings: Mapping[str, Binding], job: Job, sources: Sources, selection: Selection
) -> dict[str, Binding]:
    """Give each group of tied names one binding."""
    groups: dict[str, list[str]] = {}
    for name in selection.kept:
        groups.setdefault(sources.tensors[name].alias_of or name, []).append(name)
    tied = dict(bindings)
    for names in groups.values():
        if len(names) == 1 or not (named := [name for name in names if name in bindings]):
            continue
        leader = next((name for name in named if bindings[name].init is not None), named[0])
        shared = bindings[leader]
        free_axes = frozenset(axis for name in named for axis in bindings[name].free_axes)
        for name in names:
            own = bindings.get(name, replace(shared, note=f"tied to {leader}"))
            differs = (own.vocabularies, own.ids) != (shared.vocabularies, shared.ids)
            if differs or own.init not in (None, shared.init) or name in job.unchanged:
                raise JobError(
                    f"The tensors {leader!r} and {name!r} are tied, but the job treats them "
                    "differently. Name only one of them, and the other follows."
                )
            tied[name] = replace(own, init=shared.init, free_axes=free_axes)
    return tied


def _check_axes(name: str, tensor: Tensor, binding: Binding) -> None:
    if tensor.dtype.hasobject:
        raise UnsupportedError(
            f"Tensor {name!r} holds strings or objects, which cannot be remapped. "
            "Leave it out of `tensors`."
        )
    if tensor.shape == (0,) and binding.vocabularies:
        raise ShapeError(
            f"Tensor {name!r} is empty. If DeepSpeed ZeRO-3 saved it, it is a placeholder: gather "
            "the weights with the checkpoint's zero_to_fp32.py, and remap the result."
        )
    for axis in binding.vocabularies:
        if axis >= len(tensor.shape):
            fix = "Use `rows`." if tensor.shape else "Leave it out of `tensors`."
            raise ShapeError(
                f"Tensor {name!r} has the shape {list(tensor.shape)}, so it has no axis {axis} "
                f"for `{AXIS_KEYS[axis]}`. {fix}"
            )
