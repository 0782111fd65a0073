"""The `rnn` key: a network's tensors give way to those of another layout, and its slots go."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import fields
from typing import Any

import numpy as np

from warmstart._checkpoints.model import SHADOW
from warmstart._core.errors import (
    AmbiguousTensorError,
    JobError,
    LimitError,
    RenameError,
    UnsupportedError,
)
from warmstart._core.findings import doubt, notice
from warmstart._core.phrases import first_few
from warmstart._engine.compute import Computation, ComputeStep
from warmstart._job.tensor_keys import RnnRule
from warmstart._optimizer_state.names import find_clues, link_example
from warmstart._planner.sources import Sources
from warmstart._planner.tensors import PlannedTensor
from warmstart.rnn._conversion import EPSILONS, LAYOUTS, Conversion
from warmstart.rnn._shape import RnnShape
from warmstart.rnn._stated_layers import check_layers

MAX_LAYERS = 100


def convert_recurrent(
    rules: Sequence[RnnRule],
    planned: Sequence[PlannedTensor],
    variable_of: Mapping[str, str],
    sources: Sources,
) -> tuple[list[PlannedTensor], dict[str, str]]:
    """The output's tensors, and the source tensors that it now lacks, each with the reason."""
    converted: set[str] = set()
    for rule in rules:
        planned, consumed = _convert(planned, rule)
        source = sources.homes[consumed[0]].source
        if layers := source.checkpoint.recurrent_layers():
            homes = map(sources.homes.__getitem__, consumed)
            check_layers(rule, layers, [home.own_name for home in homes if home.source is source])
        converted.update(consumed)
    return _drop_slots(planned, converted, variable_of, sources)


def _convert(
    planned: Sequence[PlannedTensor], rule: RnnRule
) -> tuple[list[PlannedTensor], tuple[str, ...]]:
    """Put the new layout's tensors where the old one's were. Also gives their source names."""
    by_name = {tensor.name: tensor for tensor in planned}
    conversion = _conversion(rule, by_name)
    inputs = {name: by_name[name] for name in conversion.source.shapes}
    shapes = conversion.target.shapes
    if taken := [name for name in shapes if name in by_name and name not in inputs]:
        raise RenameError(
            f"The `rnn` rule for {rule.name!r} would write {first_few(taken)}, which the output "
            "already has. Give it another `prefix`."
        )
    steps = {name: tensor.step for name, tensor in inputs.items()}
    computation = Computation(
        steps, conversion, shapes, conversion.dtype, conversion.working_memory
    )
    consumed = tuple(dict.fromkeys(name for tensor in inputs.values() for name in tensor.sources))
    note = f"from {rule.from_} to {rule.to}, checked by a forward pass before it is published"
    made = [
        PlannedTensor(name, consumed, "converted", None, ComputeStep(computation, name), note)
        for name in shapes
    ]
    place = next(index for index, tensor in enumerate(planned) if tensor.name in inputs)
    others = [tensor for tensor in planned if tensor.name not in inputs]
    return [*others[:place], *made, *others[place:]], consumed


def _conversion(rule: RnnRule, planned: Mapping[str, PlannedTensor]) -> Conversion:
    if rule.forget_bias and not (rule.rnn_mode == "lstm" and "tf_cell" in (rule.from_, rule.to)):
        raise JobError(
            f"The `rnn` rule for {rule.name!r} has a `forget_bias`, which only an LSTM in the "
            "layout tf_cell adds at run time. Remove it."
        )
    if rule.activation not in (None, rule.assumed_activation):
        raise JobError(
            f"The `rnn` rule for {rule.name!r} has `activation: {rule.activation}`, but "
            f"`rnn_mode: {rule.rnn_mode}` computes {rule.assumed_activation}. Correct one of them."
        )
    shape = RnnShape(**rule.model_dump(include={key.name for key in fields(RnnShape)}))
    stored = {name: tensor.step.shape for name, tensor in planned.items()}
    source = LAYOUTS[rule.from_].find(stored, rule.name, shape, rule.forget_bias)
    if shape.num_layers > MAX_LAYERS:
        raise LimitError(
            f"The `rnn` rule for {rule.name!r} has {shape.num_layers:,} layers; the limit is "
            f"{MAX_LAYERS}. Convert it with warmstart.rnn.params_to_canonical."
        )
    # Between two sets of cells, `forget_bias` describes the source.
    forget_bias = None if rule.from_ == "tf_cell" else rule.forget_bias
    target = LAYOUTS[rule.to].create(_prefix(rule), shape, forget_bias)
    return Conversion(source, target, _dtype([planned[name] for name in source.shapes]))


def _prefix(rule: RnnRule) -> str:
    if rule.prefix == "" and rule.to == "cudnn":
        raise JobError(
            f"The `rnn` rule for {rule.name!r} has an empty `prefix`, which for cudnn is the "
            "whole name of the buffer. Give it one."
        )
    if rule.prefix is not None:
        return rule.prefix
    if (rule.from_ == "cudnn") == (rule.to == "cudnn"):
        return rule.name
    if rule.to == "cudnn":
        return f"{rule.name}opaque_kernel"
    return rule.name + ("." if rule.to == "torch" else "/")


def _dtype(inputs: Sequence[PlannedTensor]) -> np.dtype[Any]:
    first = inputs[0]
    for tensor in inputs:
        dtype = tensor.step.dtype
        if dtype.name not in EPSILONS or dtype != first.step.dtype:
            beside = "" if tensor is first else f", and {first.name!r} is {first.step.dtype}"
            raise UnsupportedError(
                f"Tensor {tensor.name!r} is {dtype}{beside}. Save the network with all its tensors "
                f"in one of {', '.join(EPSILONS)}."
            )
    return first.step.dtype


def _drop_slots(
    planned: Sequence[PlannedTensor],
    converted: Set[str],
    variable_of: Mapping[str, str],
    sources: Sources,
) -> tuple[list[PlannedTensor], dict[str, str]]:
    """Moments of two biases have no sum, so no optimizer state is converted."""
    tensors = sources.tensors
    clues = find_clues(tensors, sources.slots)
    shapes = {tensors[name].shape for name in converted}
    shared = {t.shape for name, t in tensors.items() if name not in clues and name not in converted}
    unlinked = [n for n, clue in clues.items() if n not in variable_of and clue.role != SHADOW]
    slots = {name for name, variable in variable_of.items() if variable in converted}
    slots |= {name for name in unlinked if tensors[name].shape in shapes - shared}
    # A torch parameter's step count is of no use without its moments.
    states = {name.rpartition(".")[0] for name in slots}
    numbered = {state for state in states if re.search(r"(^|[.:])state\.[0-9]+$", state)}
    slots |= {name for name in tensors if name.rpartition(".")[0] in numbered}

    # An averaged model is a network of its own, which another rule may convert.
    slots -= {name for name, clue in clues.items() if clue.role == SHADOW}

    kept = [tensor for tensor in planned if tensor.sources[0] not in slots]
    dropped = [name for t in planned if t.sources[0] in slots for name in t.sources]
    if dropped:
        notice(
            "The optimizer slots of the recurrent weights are dropped, since "
            f"they do not fit the new layout: {first_few(dropped)}. Start their optimizer afresh."
        )
    doubtful = {name for name in unlinked if tensors[name].shape in shapes}
    if unsure := [tensor.sources[0] for tensor in kept if tensor.sources[0] in doubtful]:
        doubt(
            AmbiguousTensorError(
                f"The optimizer state {first_few(unsure)} may belong to the converted weights, "
                f"and would stay in their old layout. Leave it out with `exclude`, or "
                f"say under `tensors` whose each is, as in {link_example(unsure[0], 'VARIABLE')}."
            )
        )
    return kept, dict.fromkeys(dropped, "optimizer state of weights that were converted")
