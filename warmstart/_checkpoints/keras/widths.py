"""Follows ids, and a changed width such as a multi-hot vector's, from layer to layer."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from warmstart._checkpoints.keras.layers import Layer, ModelConfig, unwrapped
from warmstart._checkpoints.keras.sizes import stated_width
from warmstart._core.boxes import Shape
from warmstart._core.errors import OutputFormatError

Change = tuple[int, int] | None
"""The old and the new length of a last axis, if they differ."""


def _change(old: int | None, new: int | None) -> Change:
    return (old, new) if old and new and old != new else None


class Widths:
    """Make it before the config changes, and call `follow` afterwards."""

    def __init__(self, model: ModelConfig, old: Mapping[str, Shape], new: Mapping[str, Shape]):
        self._model, self._old, self._new = model, old, new
        self._stated = {layer: stated_width(layer) for layer in model.layers}
        self._has_changed = False

    def follow(self) -> None:
        for root in (layer for layer in self._model.layers[:1] if layer.members):
            self._wanted_by(root)
            self._output(root, [])
            for layer in self._model.layers if self._has_changed else ():
                # They record the old widths. Without them, Keras builds each layer from its input.
                if layer.kind != "Sequential":
                    layer.item.pop("build_config", None)
                elif shape := layer.members and layer.members[0].config.get("batch_shape"):
                    layer.item["build_config"] = {"input_shape": shape}

    def _kernel(self, layer: Layer) -> tuple[str, Shape, Shape] | None:
        """The first weight of one of Keras's own layers."""
        is_plain = layer.kind and not layer.members and not layer.is_lookup
        names = (name for name in self._old if is_plain and layer.holds(name) and self._old[name])
        return next(((name, self._old[name], self._new[name]) for name in names), None)

    def _wanted_by(self, layer: Layer) -> Change:
        """How its weights need its input to change. A model's own inputs then do."""
        if not layer.members:
            kernel = None if "input_dim" in layer.config else self._kernel(layer)
            return _change(kernel[1][-2:][0], kernel[2][-2:][0]) if kernel else None
        wanted: dict[str, Change] = {}
        for member, feeders in reversed([*_graph(layer)]):
            passes_on = member.kind and not member.members and not self._kernel(member)
            change = wanted.get(member.name) if passes_on else self._wanted_by(member)
            if change and member.kind == "InputLayer" and stated_width(member) == change[0]:
                member.config["batch_shape"][-1] = change[1]
            elif change and "output_mode" not in member.config:
                wanted |= {
                    name: change for name, shape in feeders if shape[-1:] in ([], [change[0]])
                }
        inputs = [member for member in layer.members if member.kind == "InputLayer"]
        return _change(self._stated[inputs[0]], stated_width(inputs[0])) if inputs else None

    def _output(self, layer: Layer, fed: list[tuple[Change, list[Any]]]) -> Change:
        """`fed` has each input's change and old shape."""
        change = next((change for change, _ in fed if change), None)
        if layer.members:
            return self._model_output(layer, change)
        if self._stated[layer]:
            return _change(self._stated[layer], stated_width(layer))
        if kernel := self._kernel(layer):
            name, old, new = kernel
            takes_it = change and "input_dim" not in layer.config and old[-2:][0] == change[0]
            if change and takes_it and new[-2:][0] != change[1]:
                raise OutputFormatError(
                    f"The input of the layer {layer.name!r} would be {change[1]:,} wide, and its "
                    f"weight {name!r} is made for {new[-2:][0]:,}. Name that in `tensors`, with "
                    "the vocabulary of each part of the input under `rows`."
                )
            return _change(old[-1], new[-1])
        if not (change and layer.kind):
            return None
        shape = fed[0][1]
        if layer.kind == "Concatenate" and layer.config.get("axis") in (-1, len(shape) - 1):
            widths = [c or (s[-1] or 0,) * 2 for c, s in fed if c or s]
            return _change(*map(sum, zip(*widths, strict=True)))
        if layer.kind == "Flatten" and all(shape[1:]):
            return math.prod(shape[1:-1]) * change[0], math.prod(shape[1:-1]) * change[1]
        if layer.kind == "Reshape":
            _reshape(layer, *change)
        return change

    def _model_output(self, model: Layer, fed: Change) -> Change:
        outputs: dict[str, Change] = {}
        for member, feeders in _graph(model):
            if fed and member.kind == "InputLayer" and stated_width(member) == fed[0]:
                member.config["batch_shape"][-1] = fed[1]
            inputs = [(outputs.get(name), shape) for name, shape in feeders]
            inputs = [(c if c and s[-1:] in ([], [c[0]]) else None, s) for c, s in inputs]
            outputs[member.name] = self._output(member, inputs)
            self._has_changed |= outputs[member.name] is not None
        return outputs[model.members[-1].name]


def _reshape(layer: Layer, old: int, new: int) -> None:
    target = unwrapped(layer.config.get("target_shape"))
    if isinstance(target, list) and target.count(old) == 1:
        target[target.index(old)] = new


def tables_behind(model: ModelConfig, lookup: Layer) -> tuple[str, ...]:
    """The weights of the `Embedding` layers that take a lookup layer's ids as they are."""
    gives_ids = lookup.config.get("output_mode") == "int" and not lookup.config.get("invert")
    return tuple(
        f"{member.path}/vars/0"
        for outer in model.layers
        if gives_ids and lookup in outer.members
        for member, feeders in _graph(outer)
        if member.kind == "Embedding" and {name for name, _ in feeders} == {lookup.name}
    )


def _graph(model: Layer) -> Iterator[tuple[Layer, list[tuple[str, list[Any]]]]]:
    """Each layer after those that feed it, with their names and the shapes that they gave."""
    for at, member in enumerate(model.members):
        match member.item:
            case {"inbound_nodes": nodes}:
                yield member, list(_tensors(nodes))
            case {"build_config": {"input_shape": list(shape)}} if at:
                yield member, [(model.members[at - 1].name, shape)]
            case _:
                yield member, [(model.members[at - 1].name, [])] * bool(at)


def _tensors(value: object) -> Iterator[tuple[str, list[Any]]]:
    match value:
        case {"keras_history": [str(name), *_], "shape": list(shape)}:
            yield name, shape
        case dict() | list():
            for inner in value.values() if isinstance(value, dict) else value:
                yield from _tensors(inner)
