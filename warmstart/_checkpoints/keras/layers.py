"""The layers of a `.keras` file's config, each with the path of its weights and assets.

A path is made of class names and attributes. A layer's own name is not in it.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from warmstart._checkpoints.keras.archive import CONFIG, KerasArchive
from warmstart._checkpoints.keras.hdf5 import Hdf5Tree
from warmstart._checkpoints.refusals import damaged


@dataclass(eq=False)
class Layer:
    names: tuple[str, ...]
    """Those of the layers around it, then its own. The whole model has none."""
    path: str | None
    item: dict[str, Any] = field(default_factory=lambda: {"config": {}})
    """Blank for a layer that a subclassed model makes by itself."""
    members: list["Layer"] = field(default_factory=list)
    """Of a functional or sequential model."""

    @property
    def name(self) -> str:
        return self.names[-1] if self.names else "config"

    @property
    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = self.item["config"]
        return config

    @property
    def kind(self) -> str:
        """Its class, if that is one of Keras's own."""
        module = str(self.item.get("module")).partition(".")[0]
        return str(self.item.get("class_name")) if module == "keras" else ""

    @property
    def is_lookup(self) -> bool:
        settings = self.config.keys()
        return "vocabulary" in settings and bool(settings & {"num_oov_indices", "standardize"})

    def holds(self, path: str) -> bool:
        return self.path is not None and (not self.path or path.startswith(f"{self.path}/"))


class ModelConfig:
    """Changes to a layer's `config` show in `root`."""

    def __init__(self, archive: KerasArchive, tree: Callable[[], Hdf5Tree]) -> None:
        self.archive, self.tree = archive, tree
        self.layers: list[Layer] = []
        """A model comes before its layers."""
        try:
            self.root = json.loads(archive.read(CONFIG))
            self._add(self.root, None, "")
        except (ValueError, RecursionError) as error:
            raise damaged(archive.url, f"its {CONFIG} cannot be read ({error})") from None

    def _add(self, item: object, outer: Layer | None, path: str | None) -> Layer | None:
        if not isinstance(item, dict) or not isinstance(item.get("config"), dict):
            inner = item.values() if isinstance(item, dict) else item
            for value in inner if isinstance(item, dict | list) else ():  # type: ignore[attr-defined]
                if isinstance(value, dict | list):
                    self._add(value, outer, None)
            return None
        name = str(item["config"].get("name", item.get("class_name")))
        layer = Layer((*outer.names, name) if outer else (), path, item)
        if (
            path is None
            and (layer.kind or "module" not in item)
            and "trainable" not in layer.config
        ):
            return self._add(layer.config, outer, None)  # An initializer, a tuple, or their like.
        if path is None and outer and outer.path is not None:
            layer.path = self._path_named(name, outer)
        self.layers.append(layer)
        members = layer.config.get("layers") if layer.kind or not outer else None
        for member, step in _steps(members if isinstance(members, list) else []):
            inside = None if layer.path is None else f"{layer.path}/{step}".lstrip("/")
            layer.members += filter(None, [self._add(member, layer, inside)])
        self._add([value for value in layer.config.values() if value is not members], layer, None)
        return layer

    def _path_named(self, name: str, outer: Layer) -> str | None:
        tree = self.tree()
        groups = (g for g in tree.groups if outer.holds(g) and tree.own_name(g) == name)
        paths = [group.removesuffix("/vars") for group in groups]
        return paths[0] if len(paths) == 1 else None

    def owner(self, tensor: str) -> Layer | None:
        """The innermost layer that holds it and has a config."""
        holders = (layer for layer in self.layers if layer.holds(tensor))
        return max(holders, key=lambda layer: len(layer.path or ""), default=None)

    def label(self, layer: Layer) -> str:
        """Its own name, or all its names if another layer has that too."""
        rivals = (x for x in self.layers if x.name == layer.name and x is not layer)
        return "/".join(layer.names) if any(rivals) and layer.names else layer.name


def unwrapped(value: object) -> object:
    """Keras wraps bytes, tuples, arrays and tensors as `{class_name, config: {value}}`."""
    config = value.get("config") if isinstance(value, dict) else None
    return config.get("value") if isinstance(config, dict) else value


def _steps(members: list[Any]) -> Iterator[tuple[object, str]]:
    counts: Counter[str] = Counter()
    for member in (member for member in members if isinstance(member, dict)):
        words = re.sub(
            r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", str(member.get("class_name"))
        )
        # An operation is listed among the layers, and has no place in the weights.
        kind = "operation" if ".ops" in str(member.get("module")) else words.lower()
        yield member, f"layers/{kind}_{counts[kind]}" if counts[kind] else f"layers/{kind}"
        counts[kind] += 1
