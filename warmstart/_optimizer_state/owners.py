"""Whose a slot is: by `slot_of`, by its format's links, by name, by shape."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from warmstart._core.boxes import Shape
from warmstart._core.errors import UnknownTensorError
from warmstart._core.phrases import suggest
from warmstart._core.tensor import Tensor
from warmstart._job.binding import Binding, Index
from warmstart._job.tensor_keys import TensorRule
from warmstart._optimizer_state.axes import slot_vocabularies
from warmstart._optimizer_state.names import Clue, VariableFinder, torch_parameter

_FLATTENED_ROLES = ("d", "old_dirs", "old_stps", "prev_flat_grad")
"""LBFGS keeps all parameters in one vector, however few they are."""


class Owners:
    """Finds the variables that a slot may belong to, and how each would move it."""

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        clues: Mapping[str, Clue],
        bindings: Mapping[str, Binding],
    ) -> None:
        self.tensors, self.clues, self.bindings = tensors, clues, bindings
        variables = [name for name in tensors if name not in clues]
        self._finder = VariableFinder(variables)
        self.by_shape: dict[Shape, list[str]] = defaultdict(list)
        self._count_by_shape: Counter[Shape] = Counter()
        num_unbound: Counter[Shape] = Counter()
        for name in variables:
            if self.may_be_trained(name):
                shape = tensors[name].shape
                self._count_by_shape[shape] += 1
                # A few of those that stay as they are speak for all: a model may have thousands.
                if name not in bindings:
                    num_unbound[shape] += 1
                if name in bindings or num_unbound[shape] <= 16:
                    self.by_shape[shape].append(name)
        holders = {(self._peer_group(name), _parameter_of(name) or name) for name in clues}
        self._peers = Counter(group for group, _ in holders)

    def may_be_trained(self, name: str) -> bool:
        return name not in self.clues and self.tensors[name].dtype.kind not in "biuO"

    def stated_owner(self, name: str, rule: TensorRule) -> str:
        assert rule.slot_of is not None
        if rule.slot_of not in self.tensors or rule.slot_of in self.clues:
            variables = (other for other in self.tensors if other not in self.clues)
            hint = suggest(rule.slot_of, variables) or " `warmstart inspect` lists the tensors."
            raise UnknownTensorError(
                f"{name!r} has `slot_of: {rule.slot_of}`, but there is no such variable.{hint}"
            )
        return rule.slot_of

    def owners_of(self, name: str) -> list[str]:
        """The variables that the slot may belong to."""
        clue, shape = self.clues[name], self.tensors[name].shape
        named = self._finder.find(clue.stem) if clue.stem else []
        if fitting := [owner for owner in named if self._fits(name, owner)]:
            return fitting
        known = clue.slot.variable_shape or self._factored_shape(name)
        owners = self.by_shape.get(known or shape, []) if clue.by_shape and shape else []
        if not owners or clue.stem in named or self.is_flattened(name):
            return named
        if known:
            return owners
        # With more parameters' state than variables of its shape, some is another's, row-wise.
        if self._peers[self._peer_group(name)] > self._count_by_shape[shape]:
            return owners if self._all_would_move_alike(name, owners[0]) else []
        return owners

    def map_from(self, name: str, owner: str) -> dict[int, Index] | None:
        """The slot's vocabularies if it is `owner`'s, or None if it cannot follow that."""
        if owner not in self.bindings:
            return {}
        shapes = self.tensors[name].shape, self.tensors[owner].shape
        vocabularies = self.bindings[owner].vocabularies
        return slot_vocabularies(shapes[0], self.clues[name].role, shapes[1], vocabularies)

    def would_move_alike(self, name: str, owners: Sequence[str]) -> bool:
        maps = [self.map_from(name, owner) for owner in owners]
        return all(other == maps[0] for other in maps)

    def is_flattened(self, name: str) -> bool:
        role = (self.clues[name].role or "").partition(".")[0]
        beside = f"{name.removesuffix(self.clues[name].role or '')}prev_flat_grad"
        return role in _FLATTENED_ROLES and beside in self.tensors

    def _factored_shape(self, name: str) -> Shape | None:
        """Adafactor has a factor for its variable's rows, and one for its columns."""
        is_torchs = name.endswith("_var")
        roles = ("row_var", "col_var") if is_torchs else ("exp_avg_sq_row", "exp_avg_sq_col")
        names = [f"{torch_parameter(name)}.{role}" for role in roles]
        shapes = [self.tensors[own].shape for own in names if own in self.tensors]
        if name not in names or len(shapes) < 2 or len(shapes[0]) != len(shapes[1]):
            return None
        if not is_torchs:  # Those of transformers and fairseq lack the other axis.
            return (*shapes[0], *shapes[1][-1:])
        return tuple(map(max, *shapes)) if len(shapes[0]) > 1 else None

    def _all_would_move_alike(self, name: str, owner: str) -> bool:
        """Whether every variable that the slot fits would move it as `owner` does."""
        moved = self.map_from(name, owner)
        others = (other for group in self.by_shape.values() for other in group)
        return bool(moved) and all(
            self.map_from(name, other) == moved for other in others if self._fits(name, other)
        )

    def _fits(self, name: str, owner: str) -> bool:
        slot, variable = self.tensors[name].shape, self.tensors[owner].shape
        return slot_vocabularies(slot, None, variable, {}) is not None

    def _peer_group(self, name: str) -> tuple[str, Shape]:
        """The same for numbered state of one shape, in one optimizer or, for a vector, in any."""
        shape, parameter = self.tensors[name].shape, _parameter_of(name)
        if parameter is None:
            return name, shape
        return parameter.rpartition(".")[0] if len(shape) > 1 else "", shape


def _parameter_of(slot: str) -> str | None:
    """`state.0` for `state.0.sum`: what the state of one numbered torch parameter begins with."""
    parameter = slot.rpartition(".")[0]
    return parameter if parameter.rpartition(".")[2].isdigit() else None
