"""Optimizer state follows its variable."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache

from warmstart._checkpoints.model import SHADOW, Slot
from warmstart._core.phrases import first_few
from warmstart._core.tensor import Tensor
from warmstart._job.binding import Binding
from warmstart._job.tensor_keys import TensorRule
from warmstart._optimizer_state.doubts import SlotDoubts
from warmstart._optimizer_state.fills import with_fill
from warmstart._optimizer_state.names import Clue, find_clues, link_example
from warmstart._optimizer_state.order import owners_by_order
from warmstart._optimizer_state.owners import Owners


@dataclass(frozen=True)
class SlotLinks:
    bindings: dict[str, Binding]
    """For each slot that moves. It replaces the binding of a slot that the job names itself."""
    variable_of: dict[str, str]
    """For each slot whose variable is known, whether or not that is remapped."""
    settled: set[str]
    """Slots that are known to need no change, and those that are doubted."""


def follow_variables(
    tensors: Mapping[str, Tensor],
    slots: Mapping[str, Slot],
    bindings: Mapping[str, Binding],
    slot_rules: Mapping[str, TensorRule],
    unchanged: Set[str],
    kept: Set[str],
    spelled_out: Collection[str],
    state_dicts: Sequence[Sequence[str]],
    *,
    in_order: bool,
) -> SlotLinks:
    """Decide what becomes of each kept slot, or doubt one that may belong to a remapped tensor.

    `bindings` holds the tensors that the job names, and `slot_rules` those with a `slot_of`.
    `spelled_out` is `unchanged` as the job has it, with its globs.
    """
    clues = {name: Clue(None) for name in slot_rules} | find_clues(tensors, slots)
    finder = Owners(tensors, clues, bindings)
    stated = {name: finder.stated_owner(name, rule) for name, rule in slot_rules.items()}
    by_order = cache(lambda: owners_by_order(finder, state_dicts, stated))
    has_order = any(name in bindings for model in state_dicts for name in model)
    ordered = by_order() if in_order and has_order else {}
    doubts = SlotDoubts(
        finder, by_order if has_order and not in_order else dict, in_order and not has_order
    )
    linker = _Linker(finder, doubts)
    variable_of = {}
    for name in clues:
        rule = slot_rules.get(name)
        owners = [stated[name]] if rule else ordered.get(name) or finder.owners_of(name)
        if len({tensors[owner].alias_of or owner for owner in owners}) == 1:
            variable_of[name] = owners[0]
        if name not in kept:
            continue
        if name in bindings:
            linker.fill_named(name, owners)
        elif name in unchanged:
            doubts.leave_unchanged(name, owners, is_spelled_out=name in spelled_out)
        elif not rule and ordered.get(name) == []:
            doubts.out_of_order(name)
        elif owners:
            linker.follow(name, owners, rule)
        else:
            doubts.check_unlinked(name)
    inferred = {name: owners for name, owners in linker.inferred.items() if name not in ordered}
    doubts.check_namesakes(inferred, variable_of, kept)
    doubts.check_row_wise_state(inferred, linker.have_state)
    doubts.check_flattened_state()
    doubts.check_order()
    return SlotLinks(linker.bindings, variable_of, doubts.settled)


class _Linker:
    def __init__(self, owners: Owners, doubts: SlotDoubts) -> None:
        self._owners, self._doubts = owners, doubts
        self._tensors, self._clues, self._bindings = owners.tensors, owners.clues, owners.bindings
        self.bindings: dict[str, Binding] = {}
        self.inferred: dict[str, Sequence[str]] = {}
        """The owners of each slot that was linked without a `slot_of`."""
        self.have_state: set[str] = set()

    def follow(self, name: str, owners: Sequence[str], rule: TensorRule | None) -> None:
        if not self._owners.would_move_alike(name, owners):
            moving = [owner for owner in owners if owner in self._bindings]
            still = [owner for owner in owners if owner not in moving]
            self._doubts.unclear_owner(
                name,
                f"The optimizer state {name!r} could belong to any of "
                f"{first_few([moving[0], *still, *moving[1:]])}, which are not remapped "
                "alike. If one vocabulary indexes them all, name each under `tensors`. "
                f"Otherwise say there whose it is, as in {link_example(name, 'VARIABLE')}. "
                "An optimizer numbers its state in the order in which it was given the variables.",
            )
            return
        moved = self._owners.map_from(name, owners[0])
        if moved is None:
            self._doubts.misfit(name, owners[0], stated=rule is not None)
            return
        if rule is None:
            self.inferred[name] = owners
        if not moved:
            self._doubts.settled.add(name)
            return
        shadows = self._clues[name].role == SHADOW
        if not shadows:
            self.have_state.update(self._tensors[owner].alias_of or owner for owner in owners)
        note = f"{'average' if shadows else 'optimizer state'} of {' or '.join(owners[:3])}"
        stated = (rule.init or rule.slot_init) if rule else None
        self._fill(name, Binding(moved, stated, note=note), owners)

    def fill_named(self, name: str, owners: Sequence[str]) -> None:
        binding = self._bindings[name]
        moving = [owner for owner in owners if owner in self._bindings]
        # A pattern that matches a variable and its state means its `init` for the variable.
        if binding.init and any(self._bindings[owner].init is binding.init for owner in moving):
            binding = replace(binding, init=None)
        self._fill(name, binding, moving)

    def _fill(self, name: str, binding: Binding, owners: Sequence[str]) -> None:
        stated = [self._bindings[owner].slot_init for owner in owners]
        if stated and not (binding.init or binding.slot_init):
            if any(other != stated[0] for other in stated):
                self._doubts.add(
                    name,
                    f"The optimizer state {name!r} could belong to any of {first_few(owners)}, "
                    "whose `slot_init` differs. Give them all the same, or say which with "
                    "`slot_of`.",
                )
            binding = replace(binding, slot_init=stated[0])
        own = self._tensors[name]
        alike = {
            self._tensors[owner].alias_of or owner: self._bindings[owner]
            for owner in owners
            if self._tensors[owner].shape == own.shape
            and self._bindings[owner].vocabularies == binding.vocabularies
        }
        self.bindings[name] = with_fill(name, own, self._clues[name], binding, alike)
