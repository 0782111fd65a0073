"""A step's trees of arrays. A tensor is named by its item and its keys, joined with dots."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from warmstart._checkpoints.files.embedded import Part
from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.model import Checkpoint, Probe
from warmstart._checkpoints.orbax.arrays import V2_DOCUMENT, open_array
from warmstart._checkpoints.orbax.entries import Documents
from warmstart._checkpoints.orbax.ocdbt import list_values
from warmstart._checkpoints.orbax.steps import (
    OCDBT,
    SHARDING,
    STEP,
    STEP_FILES,
    TREE,
    TREE_FILE,
    Step,
    find_step,
)
from warmstart._checkpoints.orbax.trees import Tree, read_tree
from warmstart._checkpoints.refusals import damaged
from warmstart._checkpoints.zarr.reading import V3_DOCUMENT
from warmstart._core.errors import UnsupportedError
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.tensor import Tensor
from warmstart._core.urls import child, name_of

_TREE_HANDLERS = ("PyTreeCheckpointHandler", "StandardCheckpointHandler", "PyTreeHandler")


@dataclass(frozen=True)
class OrbaxExtras:
    step: Step
    trees: list[Tree]
    carried: Mapping[str, FileInfo]
    """The files of the step and of its other items, by their paths inside it."""
    strangers: list[str]
    """Files that are not Orbax's."""
    documents: Documents


def read(probe: Probe) -> Checkpoint:
    storage = probe.storage
    step = find_step(storage, probe.folder)
    folders = sorted(path.removesuffix(TREE) for path in step.files if name_of(path) == TREE)
    trees: list[Tree] = []
    tensors: dict[str, Tensor] = {}
    rest = dict(step.files)
    for folder in reversed(folders):
        files = {p.removeprefix(folder): rest.pop(p) for p in [*rest] if p.startswith(folder)}
        # A manager's one unnamed item is named as if a plain checkpointer had saved it.
        prefix = "" if folders == ["default/"] else folder.replace("/", ".")
        trees.insert(0, read_tree(storage, folder, prefix, files))
        arrays, others = _arrays(storage, child(step.url, folder).rstrip("/"), trees[0], files)
        if repeated := arrays.keys() & tensors.keys():
            raise damaged(step.url, f"two of its arrays are called {min(repeated)!r}")
        tensors = arrays | tensors
        rest |= {folder + path: files[path] for path in others}
    carried = {
        path: file
        for path, file in sorted(rest.items())
        if path in STEP_FILES or ("/" in path and not path.startswith(tuple(folders)))
    }
    documents = Documents(storage, step, carried, trees)
    _check_items(step, folders, carried, documents.step_document)
    strangers = sorted(rest.keys() - carried.keys() - {"warmstart.json"})
    extras = OrbaxExtras(step, trees, carried, strangers, documents)
    items = sorted({path.partition("/")[0] for path in carried if "/" in path})
    losses = ["Orbax's shardings and other metadata", *(f"the item {item!r}" for item in items)]
    inputs = [step.url, *(file.url for file in step.root_files.values())]
    entries = cache(documents.entries)
    return Checkpoint(probe.folder, "orbax", tensors, inputs, extras, losses, entries=entries)


def _arrays(
    storage: Storage, url: str, tree: Tree, files: Mapping[str, FileInfo]
) -> tuple[dict[str, Tensor], list[str]]:
    """Also gives the files that are no part of the tree."""
    is_ocdbt = tree.document.get("use_ocdbt") or OCDBT in files
    if is_ocdbt and OCDBT not in files:
        raise damaged(url, f"it has no {OCDBT}")
    if is_ocdbt:
        values = list_values(storage, url, files)
    else:
        values = {path: Part(FileRange.whole(storage, f), f.size) for path, f in files.items()}
    names = {name for name, leaf in tree.leaves.items() if leaf.is_array}
    parts: dict[str, dict[str, Part]] = defaultdict(dict)
    others = {path for path in files if not TREE_FILE.fullmatch(path) or path in STEP_FILES}
    for key, part in values.items():
        name = key.rpartition("/")[0]
        while name and name not in names:
            name = name.rpartition("/")[0]
        if name in names:
            parts[name][key[len(name) + 1 :]] = part
            others.discard(key)
    is_whole = bool(tree.document.get("store_array_data_equal_to_fill_value"))
    arrays = {
        tree.prefix + name: open_array(child(url, name), parts[name], stores_every_chunk=is_whole)
        for name in tree.leaves
        if name in names
    }
    return arrays, [path for path in others if not (tree.folder and path in STEP_FILES)]


def _check_items(
    step: Step, folders: list[str], carried: Mapping[str, FileInfo], document: Mapping[str, Any]
) -> None:
    """Arrays without a tree would be carried over as they are."""
    marks = (OCDBT, SHARDING, V2_DOCUMENT, V3_DOCUMENT)
    if not folders or any(name_of(path) in marks for path in carried):
        raise UnsupportedError(
            f"{step.url} is an Orbax checkpoint with no arrays, or with some that no {TREE} file "
            "describes. If the copy is unfinished, copy it again. If an early release of Orbax "
            "wrote it, restore it and save it again with a current one."
        )
    handlers = document.get("item_handlers")
    for item, handler in handlers.items() if isinstance(handlers, dict) else ():
        if str(handler).endswith(_TREE_HANDLERS) and f"{item}/" not in folders:
            raise damaged(step.url, f"it lacks the item {item!r} that its {STEP} lists")
