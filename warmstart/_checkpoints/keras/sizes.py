"""The sizes in a Keras config, which must fit the new weights for `load_model` to work."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

from warmstart._checkpoints.keras.layers import Layer, ModelConfig, unwrapped
from warmstart._checkpoints.keras.values import forget_first_values
from warmstart._core.boxes import Shape
from warmstart._core.errors import StaleEntryError
from warmstart._core.findings import doubt, notice
from warmstart._core.phrases import first_few, pasted

_AXES = {"input_dim": 0, "output_dim": 1, "units": -1, "filters": -1}
"""Which axis of its first weight each setting of Keras's own layers states."""
_MAX_RESERVED = 16
_MAX_FEATURES = 100


class Size(NamedTuple):
    """A whole number in a layer's config."""

    layer: Layer
    holder: Any
    key: str | int
    axes: list[tuple[str, int]]
    """Those of the layer's weights that it states, as far as can be told."""


def find_sizes(model: ModelConfig, shapes: Mapping[str, Shape]) -> dict[str, Size]:
    """By entry name. `shapes` are those of the layers' weights."""
    owned: dict[Layer | None, dict[str, Shape]] = defaultdict(dict)
    for name, shape in shapes.items():
        owned[model.owner(name)][name] = shape
    sizes: dict[str, Size] = {}
    for layer in (layer for layer in model.layers if not layer.members):
        numbers, weights = list(_numbers(layer.config)), owned[layer]
        counts = Counter(holder[key] for _, holder, key in numbers)
        is_known = layer.kind and not _AXES.keys().isdisjoint(layer.config)
        for name, holder, key in numbers:
            if is_known:
                axes = [(first, _AXES[name]) for first in [*weights][:1] if name in _AXES]
            else:
                axes = [(own, axis) for own in weights for axis in range(len(weights[own]))]
                axes *= counts[holder[key]] == 1
            axes = [(own, at) for own, at in axes if weights[own][at:][:1] == (holder[key],)]
            sizes.setdefault(f"{model.label(layer)}.{name}", Size(layer, holder, key, axes))
    return sizes


def _numbers(config: dict[str, Any]) -> Iterator[tuple[str, Any, str | int]]:
    for key, value in config.items():
        if key in ("axis", "seed", "vocabulary", "idf_weights", "mask_token", "oov_token"):
            continue
        if type(value) is int:
            yield key, config, key
        elif isinstance(value, dict) and value.get("class_name") == "__tuple__":
            value = unwrapped(value)
        if isinstance(value, list) and len(value) <= 8:
            yield from ((f"{key}.{at}", value, at) for at, n in enumerate(value) if type(n) is int)
        elif isinstance(value, dict) and "class_name" not in value and len(value) <= _MAX_FEATURES:
            yield from ((f"{key}.{at}", value, at) for at, n in value.items() if type(n) is int)


def follow_weights(
    model: ModelConfig,
    sizes: Mapping[str, Size],
    old: Mapping[str, Shape],
    new: Mapping[str, Shape],
    stated: Set[str],
) -> None:
    """Change each size that states an axis. The job itself speaks of the entries in `stated`."""
    spoken_of = {name.partition(".")[0] for name in stated if "." in name}
    for layer in filter(None, dict.fromkeys(model.owner(n) for n in old if old[n] != new[n])):
        forget_first_values(layer)
        own = {name: size for name, size in sizes.items() if size.layer is layer}
        found = {n: {new[tensor][axis] for tensor, axis in s.axes} for n, s in own.items()}
        moved = [n for n, size in own.items() if found[n] - {size.holder[size.key]}]
        for name in (name for name in moved if len(found[name]) == 1 and name not in stated):
            own[name].holder[own[name].key] = min(found[name])
        unclear = [name for name in moved if len(found[name]) > 1]
        if not (layer.kind or moved or model.label(layer) in spoken_of):
            pairs = (zip(old[n], new[n], strict=True) for n in old if model.owner(n) is layer)
            before = {was for pair in pairs for was, now in pair if was != now}
            unclear = [
                name
                for name, size in own.items()
                if any(0 <= was - size.holder[size.key] <= _MAX_RESERVED for was in before)
                and not size.axes
            ]
            if not unclear:
                notice(
                    f"The config of {layer.item.get('class_name')!r} states none of its weights' "
                    "old sizes. If its code does, change that before `load_model`."
                )
        if unclear and stated.isdisjoint(unclear):
            doubt(
                StaleEntryError(
                    f"The weights of a layer change their size, which {first_few(unclear)} may "
                    f"state. If so, give the vocabulary {pasted('size_in', unclear[:1])}, or "
                    f"whichever does. If not, add {pasted('unchanged', unclear)}."
                )
            )


def stated_width(layer: Layer) -> int | None:
    """The last axis of the output of an input or of a layer that encodes tokens as vectors."""
    config = layer.config
    if layer.kind == "InputLayer":
        width = (config.get("batch_shape") or [None])[-1]
    elif layer.kind and config.get("output_mode", "int") != "int":
        keys = ["max_tokens"] if config.get("pad_to_max_tokens") else []
        keys += ["vocabulary_size", "num_tokens", "num_bins"]
        width = next((config[key] for key in keys if key in config), None)
    else:
        return None
    return width if type(width) is int else None
