"""A module and its optimizers as a checkpoint, and the changes that make them the plan's output."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, cast

from warmstart._checkpoints.entries.torchrec import keyed_tables
from warmstart._checkpoints.model import Checkpoint, Slot, mark_ties
from warmstart._checkpoints.torch.modules import WEIGHTS, changed_attributes
from warmstart._checkpoints.torch.optimizers import start_of
from warmstart._checkpoints.torch.views import overlaps
from warmstart._core.arrays import Array
from warmstart._core.errors import JobError, UnsupportedError
from warmstart._engine.steps import RemapStep
from warmstart._job.model import Job
from warmstart._library.live.entries import Change, Member, entries_of, members_of
from warmstart._library.live.tensors import LiveTensor, is_torch
from warmstart._planner.plan import Plan

FORMAT = "torch"


class LiveModel:
    """Tensors are named as in the module's state dict, and state as `optimizer.state.0.sum`."""

    def __init__(self, model: Any, optimizers: Mapping[str, Any]) -> None:
        self._optimizers = optimizers
        named = model.named_modules(remove_duplicate=False)
        self._modules = {f"{name}." if name else "": module for name, module in named}
        self._members: dict[str, Member] = {}
        self._tensors: dict[str, LiveTensor] = {}
        self._slots: dict[str, Slot] = {}
        self._forget: dict[str, Callable[[], object]] = {}
        for prefix, module in self._modules.items():
            for name, member in members_of(module, prefix):
                if is_torch(member.value, "Tensor"):
                    self._add(name, member.value)
                else:
                    self._members[name] = member
        for name, optimizer in optimizers.items():
            self._add_state(name, optimizer)
        views = {name: view for name, tensor in self._tensors.items() if (view := tensor.view)}
        mark_ties(self._tensors, views)
        self.checkpoint = Checkpoint(
            "the model",
            FORMAT,
            self._tensors,
            (),
            slots=self._slots,
            entries=partial(entries_of, self._members),
            overlaps=partial(overlaps, views),
        )

    def _add(self, name: str, tensor: Any) -> None:
        # What a forward pass has left is made again by the next.
        if tensor.is_leaf and not sys.modules["torch"].nn.parameter.is_lazy(tensor):
            self._tensors[name] = LiveTensor(name, tensor)

    def _add_state(self, label: str, optimizer: Any) -> None:
        names = {id(tensor.live): name for name, tensor in reversed(self._tensors.items())}
        given = [(p, group) for group in optimizer.param_groups for p in group["params"]]
        for index, (parameter, group) in enumerate(given):
            if (variable := names.get(id(parameter))) is None:
                self._add(variable := f"{label}.params.{index}", parameter)
            state = optimizer.state.get(parameter, {})
            # LBFGS files the state of all parameters under the first.
            owner = None if "prev_flat_grad" in state else variable
            for role, tensor in _tensors_in(state):
                self._add(name := f"{label}.state.{index}.{role}", tensor)
                self._slots[name] = Slot(owner, role, start=start_of(role, group), is_exact=True)
                self._forget[name] = partial(optimizer.state.pop, parameter, None)

    def check(self, plan: Plan, job: Job) -> list[Change]:
        """Refuse what cannot be done in place. Gives the changes that need no new values."""
        if lost := [name for name in plan.excluded if name not in self._forget]:
            raise JobError(
                f"`exclude` names {lost[0]!r}, but a live model cannot do without a tensor. "
                "Replace it yourself first, or name it in `tensors` or `unchanged`."
            )
        resized = {t.name for t in plan.tensors if t.step.shape != self._tensors[t.name].shape}
        for table in (table for table in keyed_tables(self._tensors) if table.keys in resized):
            raise UnsupportedError(
                f"{table.name!r} is {table.kind}, which cannot change its size in place. Run the "
                "job on its saved `state_dict()`, and load that into a model of the new size."
            )
        changes: list[Change] = [self._forget[name] for name in plan.excluded]
        changes += [self._members[name].remove for name in plan.sources.excluded_entries(job)]
        unchanged = plan.sources.unchanged_entries(job)
        for rewrite in plan.rewrites:
            changes += cast(list[Change], rewrite.replacement.value or [])
        for tensor in (tensor for tensor in plan.tensors if tensor.action != "copied"):
            old, step = self._tensors[tensor.name], tensor.step
            old.require_values()
            prefix = min((tensor.name.removesuffix(own) for own in WEIGHTS), key=len)
            if isinstance(step, RemapStep) and (module := self._modules.get(prefix)) is not None:
                shapes = old.shape, step.shape
                found = changed_attributes(
                    vars(module), prefix, shapes, step.maps.get(0), unchanged
                )
                changes.append(partial(vars(module).update, found))
        for optimizer in self._optimizers.values():
            if hasattr(optimizer, "_numel_cache"):  # LBFGS counts the values once.
                changes.append(partial(setattr, optimizer, "_numel_cache", None))
        return changes

    def new_values(self, arrays: dict[str, Array]) -> list[Change]:
        """Empties `arrays`, so that only one tensor is ever held twice."""
        made: dict[str, Any] = {}
        changes: list[Change] = []
        while arrays:
            name, array = arrays.popitem()
            old = self._tensors[name]
            if (first := old.alias_of or name) not in made:
                made[first] = old.like(array)
                if old.live.is_shared():
                    made[first].share_memory_()
            changes.append(partial(_assign, old.live, made[first]))
        return changes


def _tensors_in(state: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if is_torch(state, "Tensor"):
        yield prefix.removesuffix("."), state
    elif isinstance(state, Mapping | list | tuple):
        for key, value in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from _tensors_in(value, f"{prefix}{key}.")


def _assign(tensor: Any, values: Any) -> None:
    """The object stays, so ties, hooks and an optimizer's groups still hold it."""
    torch = sys.modules["torch"]
    tensor.grad = None
    if tensor.requires_grad:
        # While the last loss is held, so is a node that expects gradients of the old shape. Only
        # a change of dtype makes torch drop it.
        other = torch.float16 if tensor.dtype == torch.float32 else torch.float32
        tensor.data = torch.empty(0, dtype=other, device=tensor.device)
    tensor.data = values
