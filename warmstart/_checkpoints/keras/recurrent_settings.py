"""What a `.keras` file's config says of its recurrent layers, and their weights do not."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from warmstart._checkpoints.keras.archive import CONFIG, Archive
from warmstart._checkpoints.keras.hdf5 import Tree
from warmstart._checkpoints.keras.reader import own_name
from warmstart._checkpoints.refusals import damaged

_CLASSES = ("RNN", "SimpleRNN", "LSTM", "GRU", "SimpleRNNCell", "LSTMCell", "GRUCell")
_KEYS = ("activation", "recurrent_activation", "go_backwards")


def recurrent_settings(
    archive: Archive, tree: Tree, names: Iterable[str]
) -> dict[str, dict[str, list[Any]]]:
    """For each tensor, the settings of its layer and cell: several, if layers share a name."""
    configs = _configs_by_name(archive)
    found: dict[str, dict[str, list[Any]]] = {}
    for name in names:
        settings = found[name] = {}
        steps = name.split("/")
        for group in ("/".join([*steps[:depth], "vars"]) for depth in range(len(steps))):
            namesakes = configs.get(own_name(tree, group), []) if group in tree.groups else []
            for key in _KEYS:
                if values := [_named(config[key]) for config in namesakes if key in config]:
                    settings.setdefault(key, values)
    return found


def _named(value: Any) -> Any:
    """An activation that was given as a function is saved as an object with its name."""
    match value:
        case {"class_name": "function", "module": str(module), "config": str(name)}:
            return name if module.startswith(("keras", "tensorflow", "jax", "torch")) else value
    return value


def _configs_by_name(archive: Archive) -> dict[str, list[dict[str, Any]]]:
    configs = defaultdict(list)

    def collect(item: dict[str, Any]) -> dict[str, Any]:
        if item.get("class_name") in _CLASSES and isinstance(config := item.get("config"), dict):
            configs[str(config.get("name"))].append(config)
        return item

    try:
        json.loads(archive.read(CONFIG), object_hook=collect)
    except (ValueError, RecursionError) as error:
        raise damaged(archive.url, f"its {CONFIG} cannot be read ({error})") from None
    return configs
