"""The lists, dicts and arrays in a Keras config, such as the tokens that a subclass was given."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from warmstart._checkpoints.entries.json_maps import rewritable_entry
from warmstart._checkpoints.entries.model import MAX_MEMBERS, Entry, listed, mapped
from warmstart._checkpoints.keras.layers import Layer, ModelConfig
from warmstart._core.boxes import Shape

_ARRAYS = ("__numpy__", "__tensor__")
_MAX_DEPTH = 6


class Value(NamedTuple):
    holder: Any
    key: str | int
    is_array: bool

    def entry(self) -> Entry:
        value = self.holder[self.key]
        if isinstance(value, dict):
            content = mapped(value)
        elif self.is_array:
            content = listed("array", value, _shape(value))
        else:
            content = listed("list", value)
        return replace(rewritable_entry(value), contents=lambda: [content], is_removable=False)


def _shape(value: object) -> Shape:
    return (len(value), *_shape(value[0])) if isinstance(value, list) and value else ()


def find_values(model: ModelConfig) -> dict[str, Value]:
    """By entry name. In Keras's own layers, and among the operands of a graph, only the arrays."""
    found = {}
    for layer in (layer for layer in model.layers if not layer.members):
        label = model.label(layer)
        own = {f"{label}.vocabulary", f"{label}.idf_weights"} if layer.is_lookup else set()
        for name, value in _below(label, layer.config, _MAX_DEPTH):
            if name not in own and (value.is_array or not layer.kind):
                found[name] = value
        operands = _below(f"{label}.inbound_nodes", layer.item.get("inbound_nodes"), _MAX_DEPTH)
        found |= {name: value for name, value in operands if value.is_array}
    return found


def _below(prefix: str, holder: object, depth: int) -> Iterator[tuple[str, Value]]:
    if not (depth and isinstance(holder, dict | list) and len(holder) <= MAX_MEMBERS):
        return
    for key, member in holder.items() if isinstance(holder, dict) else enumerate(holder):
        match member:
            case {"class_name": kind, "config": {"value": list()} as inner}:
                value = Value(inner, "value", kind in _ARRAYS)
            case {"class_name": _, "config": _}:  # A layer, an initializer or their like.
                continue
            case dict() | list():
                value = Value(holder, key, False)
            case _:
                continue
        yield f"{prefix}.{key}", value
        if not value.is_array:
            yield from _below(f"{prefix}.{key}", value.holder[value.key], depth - 1)


def forget_first_values(layer: Layer) -> None:
    """Loading builds a layer first, and a `Constant` array of the old shape would fail there."""
    for setting in layer.config.values():
        match setting:
            case {"class_name": "Constant", "config": {"value": dict() | list()} as constant}:
                constant["value"] = 0.0
