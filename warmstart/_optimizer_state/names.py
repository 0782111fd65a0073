"""What a name alone tells about optimizer state. It holds in any format, also after a change."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, takewhile

from warmstart._checkpoints.model import SHADOW, Slot
from warmstart._checkpoints.saver_slots import saver_slot
from warmstart._optimizer_state.optax import optax_slot
from warmstart._optimizer_state.roles import ACCUMULATORS, STARTS_AT_ZERO

_ROLES = STARTS_AT_ZERO | ACCUMULATORS | {"ax"}
_TF_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_TF_LINK = "/.OPTIMIZER_SLOT/"
_KERAS = re.compile(r"(?:^|[/:])optimizer/(?:vars|_variables)/\d+(?:/|$)")
_TORCH = re.compile(r"(?:^|[.:])state\.(.+)\.([^.]+)$")
_NUMBERED = re.compile(r"(?:^|[.:])state\.\d+(?=\.[^.]+(?:\.\d+)?$)")
_SEPARATOR = re.compile(r"[./:]")
_WRAPPERS = re.compile(r"\A(?:module\.|_orig_mod\.)+")
_MAX_PARTS = 16


@dataclass(frozen=True)
class Clue:
    """All that is known of a slot before shapes are compared."""

    role: str | None
    stem: str | None = None
    """Its variable's name, perhaps with leading parts more or fewer than the checkpoint has."""
    by_shape: bool = True
    """Whether a variable of its shape may be taken for its own, if the stem finds none."""
    slot: Slot = field(default_factory=Slot)
    """What its format adds."""


def find_clues(names: Collection[str], slots: Mapping[str, Slot]) -> dict[str, Clue]:
    """The tensors that are optimizer state, by their format's word or by their names."""
    clues = {}
    for name in names:
        clue = _torchrec_clue(name, names)
        if clue is None and (slot := slots.get(name)) is not None:
            guess = _clue_in(name, names) or Clue(None)
            by_shape = guess.by_shape and not slot.is_exact
            clue = Clue(slot.role or guess.role, slot.variable or guess.stem, by_shape, slot)
        if clue := clue or _clue_in(name, names):
            clues[name] = clue
    clues |= _optax_clues(names, clues)
    return clues | _averaged_models(names, clues)


def _optax_clues(names: Collection[str], clues: Mapping[str, Clue]) -> dict[str, Clue]:
    found = {n: slot for n in names if n not in clues and (slot := optax_slot(n, names))}
    finder = VariableFinder(n for n in names if found and not (n in found or n in clues))

    def clue(name: str, role: str, path: str | None) -> Clue:
        # Of an actor's and a critic's parameter, it is the one in the same train state.
        shared = {v: _shared_parts(v, name) for v in (finder.find(path) if path else ())}
        nearest = [v for v in shared if shared[v] == max(shared.values())]
        return Clue(role, nearest[0] if len(nearest) == 1 else path, by_shape=path is None)

    return {name: clue(name, *slot) for name, slot in found.items()}


def _shared_parts(first: str, second: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, _SEPARATOR.split(first), _SEPARATOR.split(second))))


def _averaged_models(names: Collection[str], clues: Mapping[str, Clue]) -> dict[str, Clue]:
    """Torch's AveragedModel saves `n_averaged` and `module`. Alone, that is just the model."""
    counters = (name for name in names if _SEPARATOR.split(name)[-1] == "n_averaged")
    heads = [counter.removesuffix("n_averaged") + "module." for counter in counters]
    stems = {name: name[len(head) :] for head in heads for name in names if name.startswith(head)}
    finder = VariableFinder(
        name for name in names if stems and not (name in stems or name in clues)
    )
    return {
        name: Clue(SHADOW, stem, by_shape=False)
        for name, stem in stems.items()
        if finder.find(stem)
    }


def _torchrec_clue(name: str, names: Collection[str]) -> Clue | None:
    """A fused optimizer's state ends in `<table>.weight.<table>.momentum1`."""
    parts = name.split(".")
    if len(parts) < 4 or parts[-3] != "weight" or parts[-4].rpartition(":")[2] != parts[-2]:
        return None
    role, base = parts[-1], name.removesuffix(parts[-1])
    if not (role.startswith("momentum") or role in _ROLES or role.endswith("iter")):
        return None
    # Adagrad has only momentum1, its accumulator. Beside a second, it is Adam's first moment.
    if role == "momentum1" and any(base + other in names for other in ("momentum2", "exp_avg_sq")):
        role = "exp_avg"
    stem = ".".join(parts[:-2])
    return Clue(role, stem.partition("state.")[2] if _TORCH.search(name) else stem, by_shape=False)


def _clue_in(name: str, names: Collection[str]) -> Clue | None:
    if slot := saver_slot(name, names):
        return Clue(slot.role, slot.variable, by_shape=False)
    if _TF_LINK in name:
        role = name.removesuffix(_TF_VALUE).rpartition("/")[2]
        return Clue(role, name.partition(_TF_LINK)[0] + _TF_VALUE, by_shape=False)
    if _KERAS.search(name):
        return Clue(None)
    if (found := _TORCH.search(name)) and found[2] in _ROLES:
        return Clue(found[2], None if found[1].isdigit() else found[1])
    # Words such as `v` and `sum` are too common to count without a tensor ahead of them.
    role = _SEPARATOR.split(name)[-1]
    stem = name[: -len(role) - 1]
    if role in _ROLES and (stem in names or any(t in names for t in _tails(stem) if "/" in t)):
        return Clue(role, stem, by_shape=False)
    return None


def _tails(name: str) -> Iterator[str]:
    """`name` without its first part, without its first two, and so on."""
    return (name[found.end() :] for found in islice(_SEPARATOR.finditer(name), _MAX_PARTS))


def torch_parameter(slot: str) -> str | None:
    """`state.0` for `state.0.sum`: what the state of one torch parameter begins with."""
    found = _NUMBERED.search(slot)
    if found:
        return slot[: found.end()]
    return slot.rpartition(".")[0] if _TORCH.search(slot) else None


def state_pattern(slot: str) -> str:
    """What matches the slot, and with it the rest of a torch parameter's state."""
    return f"{parameter}.*" if (parameter := torch_parameter(slot)) else slot


def link_example(slot: str, variable: str) -> str:
    return f'{{name: "{state_pattern(slot)}", slot_of: "{variable}"}}'


def may_also_mean(slot: str, clue: Clue, variable: str) -> bool:
    """Torch names count from whichever module gave its parameters, and no file says which."""
    if not (clue.stem and clue.by_shape and _TORCH.search(slot)):
        return False
    return _WRAPPERS.sub("", clue.stem) in (variable, *_tails(variable))


def renamed_slot(slot: str, variable: str, new_variable: str) -> str | None:
    """`slot` with its variable's name replaced. None if it does not spell that name."""
    old, new = variable.removesuffix(_TF_VALUE), new_variable.removesuffix(_TF_VALUE)
    if slot.startswith(old + _TF_LINK):
        return new + slot.removeprefix(old)
    # An optimizer may know `model.emb.weight` as `emb.weight`.
    for start in (0, *(found.end() for found in _SEPARATOR.finditer(old))):
        tail = old[start:]
        # A number in a slot's name is the parameter's position, whatever the variable is called.
        if tail.isdigit() or not new.startswith(old[:start]):
            break
        if found := re.fullmatch(rf"(.*[./:])?{re.escape(tail)}([./:].+)", slot, re.DOTALL):
            return f"{found[1] or ''}{new[start:]}{found[2]}"
        if (optax := optax_slot(slot, ())) and optax[1] == tail:
            return slot.removesuffix(tail) + new[start:]
    return None


class VariableFinder:
    """Finds the tensors that a stem may stand for."""

    def __init__(self, variables: Iterable[str]) -> None:
        self._variables = set(variables)
        self._by_tail: dict[str, list[str]] = defaultdict(list)
        for name in sorted(self._variables):
            for tail in _tails(name):
                self._by_tail[tail].append(name)

    def find(self, stem: str) -> list[str]:
        if stem in self._variables:
            return [stem]
        # An optimizer knows `emb.weight`, and the checkpoint keeps it as `model.emb.weight`.
        heads = [name.removesuffix(stem) for name in self._by_tail.get(stem, ())]
        # Beside that, `model.user.emb.weight` is another parameter of the same model.
        outer = [a for a in heads if not any(a != b and a.startswith(b) for b in heads)]
        if outer:
            return [head + stem for head in outer]
        # The slot may carry a scope of its own, such as `train/` or `module.`.
        return [tail for tail in _tails(stem) if tail in self._variables][:1]
