"""The documents that describe a tree: its leaves, and how each array was sharded."""

import base64
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from warmstart._checkpoints.orbax.steps import ARRAY_RECORDS, SHARDING, STRINGS, TREE, read_document
from warmstart._checkpoints.refusals import damaged
from warmstart._core.boxes import Shape
from warmstart._core.errors import UnsupportedError, WarmstartError
from warmstart._core.storage import FileInfo, Storage

SEQUENCE, DICT = 1, 2
Keys = tuple[tuple[str, int], ...]
"""The way to a leaf: each key, and the kind of container that has it."""
_EMPTY_TYPES = ("None", "Dict", "List", "Tuple", "NamedTuple")


@dataclass(frozen=True)
class Leaf:
    keys: Keys
    value: Mapping[str, Any]
    """Orbax's `value_metadata`."""
    sharding: Mapping[str, Any] | None = None
    splits: Shape = ()
    """Into how many shards the sharding cuts each leading axis."""
    record: Mapping[str, Any] | None = None
    """What `array_metadatas` says, such as that it is a random key."""
    text: str | None = None

    @property
    def name(self) -> str:
        return ".".join(key for key, _ in self.keys)

    @property
    def is_empty(self) -> bool:
        return bool(self.value["skip_deserialize"])

    @property
    def is_array(self) -> bool:
        return not self.is_empty and self.text is None


@dataclass(frozen=True)
class Tree:
    folder: str = ""
    """Inside the step, with a slash unless it is the step's own."""
    prefix: str = ""
    """Of its tensors' names."""
    document: Mapping[str, Any] = field(default_factory=dict)
    leaves: Mapping[str, Leaf] = field(default_factory=dict)


def read_tree(storage: Storage, folder: str, prefix: str, files: Mapping[str, FileInfo]) -> Tree:
    @contextmanager
    def opened(name: str) -> Iterator[dict[str, Any]]:
        try:
            yield read_document(storage, files[name]) if name in files else {}
        except WarmstartError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            url = files[TREE].url.removesuffix(TREE) + name
            raise damaged(url, f"it is not as Orbax writes it ({error!r})") from None

    leaves = {}
    with opened(TREE) as document:
        for stated in document.pop("tree_metadata").values():
            keys = tuple((str(key["key"]), int(key["key_type"])) for key in stated["key_metadata"])
            leaf = Leaf(keys, stated["value_metadata"])
            leaves[leaf.name] = leaf
            if leaf.value["value_type"] not in _EMPTY_TYPES and leaf.is_empty:
                raise UnsupportedError(
                    f"{files[TREE].url} keeps {leaf.name!r} outside its arrays, as early releases "
                    "of Orbax did. Restore it, and save it again with a current one."
                )
    with opened(STRINGS) as strings:
        for name, leaf in leaves.items():
            if leaf.value["value_type"] == "string":
                leaves[name] = replace(leaf, text=_pointed_at(strings, name))
    with opened(SHARDING) as shardings:
        for name, leaf in leaves.items():
            if text := shardings.get(_sharding_key(name), shardings.get(name)):
                sharding = dict(json.loads(text))
                leaves[name] = replace(leaf, sharding=sharding, splits=_splits(sharding))
    with opened(ARRAY_RECORDS) as records:
        for record in (each["array_metadata"] for each in records.get("array_metadatas", ())):
            if (name := record["param_name"]) in leaves:
                leaves[name] = replace(leaves[name], record=record)
    return Tree(folder, prefix, document, leaves)


def _pointer(name: str) -> list[str]:
    """Orbax takes a string's name for a JSON pointer."""
    return [part.replace("~1", "/").replace("~0", "~") for part in name.split("/")]


def _pointed_at(value: Any, name: str) -> str:
    for key in _pointer(name):
        value = value[key]
    return str(value)


def _sharding_key(name: str) -> str:
    return base64.urlsafe_b64encode(name.encode(errors="surrogatepass")).decode()


def _splits(sharding: Mapping[str, Any]) -> Shape:
    sizes = dict(zip(sharding.get("axis_names", ()), sharding.get("shape", ()), strict=False))
    axes = ([a] if isinstance(a, str) else a or () for a in sharding.get("partition_spec", ()))
    return tuple(max(1, int(math.prod(sizes[name] for name in names))) for names in axes)


def fitted(leaf: Leaf, shape: Shape, chunk: Shape) -> tuple[Leaf, int]:
    """The leaf of an array of this shape, and the shards that an axis no longer divides into."""
    splits = [*leaf.splits, *[1] * len(shape)][: len(shape)]
    uneven = {axis: count for axis, count in enumerate(splits) if shape[axis] % count}
    shard = [size if a in uneven else size // splits[a] for a, size in enumerate(shape)]
    value, sharding, record = leaf.value, leaf.sharding, leaf.record
    if "write_shape" in value:
        value = {**value, "write_shape": shard}
    if sharding and (axes := sharding.get("partition_spec")):
        even = [None if axis in uneven else names for axis, names in enumerate(axes[: len(shape)])]
        sharding = {**sharding, "partition_spec": even}
    if record:
        record = {key: item for key, item in record.items() if not key.startswith("compression_")}
        record |= {"write_shape": shard, "chunk_shape": chunk}
    leaf = replace(leaf, value=value, sharding=sharding, record=record)
    return leaf, max(uneven.values(), default=0)


def tree_documents(document: Mapping[str, Any], leaves: Sequence[Leaf]) -> dict[str, Any]:
    """By their paths in the tree's folder."""
    described = {
        str(tuple(key for key, _ in leaf.keys)): {
            "key_metadata": [{"key": key, "key_type": kind} for key, kind in leaf.keys],
            "value_metadata": leaf.value,
        }
        for leaf in leaves
    }
    strings: dict[str, Any] = {}
    for leaf in (leaf for leaf in leaves if leaf.text is not None):
        holder, (*way, last) = strings, _pointer(leaf.name)
        for key in way:
            holder = holder.setdefault(key, {})
        holder[last] = leaf.text
    records = [
        {"array_metadata": {**leaf.record, "param_name": leaf.name}}
        for leaf in leaves
        if leaf.record
    ]
    layout = {"use_ocdbt": False, "use_zarr3": False, "store_array_data_equal_to_fill_value": True}
    documents = {
        STRINGS: strings,
        SHARDING: {_sharding_key(f.name): json.dumps(f.sharding) for f in leaves if f.sharding},
        ARRAY_RECORDS: records and {"array_metadatas": records},
        TREE: {"tree_metadata": described, **document, **layout},
    }
    return {name: content for name, content in documents.items() if content}
