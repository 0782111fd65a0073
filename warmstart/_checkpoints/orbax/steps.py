"""Orbax's file names, and which step a folder stands for."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from warmstart._checkpoints.files.json_index import parse_object
from warmstart._checkpoints.model import Probe
from warmstart._checkpoints.refusals import check_size, damaged
from warmstart._core.errors import UnsupportedError
from warmstart._core.findings import notice
from warmstart._core.memory import require_memory
from warmstart._core.phrases import first_few
from warmstart._core.sizes import MIB
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.urls import child, name_of
from warmstart._storage.reading import read_bytes

STEP, COMMIT = "_CHECKPOINT_METADATA", "commit_success.txt"
STEP_FILES = (STEP, "orbax.checkpoint", COMMIT)
TREE, OCDBT, SHARDING, STRINGS = "_METADATA", "manifest.ocdbt", "_sharding", "_strings.json"
ARRAY_RECORDS = "array_metadatas/process_0"
MARKS = (STEP, TREE, OCDBT, SHARDING)
TREE_FILE = re.compile(
    r"_METADATA|_sharding|_strings\.json|manifest\.ocdbt|commit_success\.txt"
    r"|(array_metadatas|d|ocdbt[._][^/]*)/.+"
)
"""Within a tree's folder, its arrays' own folders aside."""
STEP_NAME = re.compile(r"(.*_)?([0-9]+)")
JSON_GROWTH = 24
_UNFINISHED = ".orbax-checkpoint-tmp"
_MAX_DOCUMENT_BYTES = 256 * MIB
_MAX_PROBED_FILES = 100_000


@dataclass(frozen=True)
class Step:
    url: str
    files: Mapping[str, FileInfo]
    """By their paths inside it."""
    root: str | None = None
    """The manager's folder, if the job named that."""
    root_files: Mapping[str, FileInfo] = field(default_factory=dict)


def recognises(probe: Probe) -> bool:
    if probe.has_mark(*MARKS):
        return True
    files = islice(probe.storage.list(probe.url), _MAX_PROBED_FILES) if probe.is_folder else ()
    return any(name_of(f.url) in MARKS and f.url[len(probe.url) :].count("/") <= 3 for f in files)


def owns_file(name: str, exists: Callable[[str], bool]) -> bool:
    """A manager's folder owns no steps that a job did not write: they are other checkpoints."""
    folders = [name[: cut.end()] for cut in re.finditer("^|/", name)]
    trees = [folder for folder in folders if exists(folder + TREE)]
    if not (exists(STEP) or exists(TREE)):
        return bool(trees) and name_of(name)[:1].isdigit() and exists(f"{folders[-1]}.zarray")
    return (
        name_of(name) in (*STEP_FILES, "metadata")
        or any(TREE_FILE.fullmatch(name.removeprefix(tree)) for tree in trees)
        or any(
            re.fullmatch(r"\.zarray|zarr\.json|c?[0-9./]*", name.removeprefix(folder))
            and (exists(f"{folder}.zarray") or exists(f"{folder}zarr.json"))
            for folder in folders
            if trees
        )
    )


def read_document(storage: Storage, file: FileInfo) -> dict[str, Any]:
    check_size(file.url, file.size, _MAX_DOCUMENT_BYTES, "Save so much data as arrays.")
    require_memory(JSON_GROWTH * file.size, f"to read {file.url}")
    return parse_object(read_bytes(storage, file), file.url, "its content")


def find_step(storage: Storage, url: str) -> Step:
    """The step at `url`, or the latest finished one in it."""
    files = {file.url[len(url) :].lstrip("/"): file for file in storage.list(url)}
    folders: dict[str, dict[str, FileInfo]] = defaultdict(dict)
    for path, file in files.items():
        folder, _, rest = path.partition("/")
        folders[folder][rest] = file
    inner = sorted(name for name, own in folders.items() if any(name_of(p) in MARKS for p in own))
    named = {name: STEP_NAME.fullmatch(name.partition(_UNFINISHED)[0]) for name in inner}
    # Early releases leave no mark on a step but those in its items.
    are_items = all(
        not named[name] and STEP not in folders[name] and folders[name].keys() & MARKS
        for name in inner
    )
    if are_items or not files.keys().isdisjoint(MARKS):
        if not _is_finished(storage, name_of(url), files):
            raise damaged(url, "Orbax has not finished saving it")
        return Step(url, files)
    steps = {name: found for name, found in named.items() if found}
    if len({found[1] for found in steps.values()}) != 1:
        raise UnsupportedError(
            f"{url} holds Orbax checkpoints in {first_few(inner)}, which are not the steps of one "
            "run. Name the folder of the one that you mean."
        )
    latest_first = sorted(steps, key=lambda name: -int(steps[name][2]))
    for name in latest_first:
        if _is_finished(storage, name, folders[name]):
            if name != latest_first[0]:
                notice(f"{latest_first[0]} in {url} is not finished, so step {name} is read.")
            kept = {f"metadata/{path}": file for path, file in folders["metadata"].items() if path}
            return Step(child(url, name), folders[name], url, kept)
    raise damaged(url, f"Orbax has not finished saving any of its steps, {first_few(latest_first)}")


def _is_finished(storage: Storage, name: str, files: Mapping[str, FileInfo]) -> bool:
    if _UNFINISHED in name:
        return False
    if COMMIT in files or STEP not in files:  # Older releases wrote neither on a disk.
        return True
    return read_document(storage, files[STEP]).get("commit_timestamp_nsecs") is not None
