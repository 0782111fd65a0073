"""Where an OCDBT database keeps each value.

tensorstore parses its manifest and nodes, but is handed only their bytes. So every read passes the
roots check, works on any storage, and notices a file that has changed.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from warmstart._checkpoints.files.embedded import Part
from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.orbax.steps import OCDBT
from warmstart._checkpoints.refusals import check_size, damaged
from warmstart._core.errors import MissingExtraError
from warmstart._core.memory import require_memory
from warmstart._core.sizes import MIB
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.urls import child

_IMPORT_BYTES = 48 * MIB
_MAX_NODE_BYTES = 128 * MIB
_KEY_BYTES = 2048
"""What a key takes while its node is parsed, with the largest value that Orbax keeps there."""


def list_values(storage: Storage, url: str, files: Mapping[str, FileInfo]) -> dict[str, Part]:
    """`files` are those in the database's folder `url`."""
    parse, label = _parser(url), child(url, OCDBT)

    def located(reference: str, base: str) -> tuple[FileRange, str]:
        """Also gives the folder from which a node's own references count."""
        _, more, path, offset, size = map(unquote, reference.split(":"))
        if (file := files.get(base + more + path)) is None:
            raise damaged(url, f"it lacks the file {base + more + path}")
        if (end := int(offset) + int(size)) > file.size:
            raise damaged(file.url, f"it is truncated to {file.size:,} bytes, and needs {end:,}")
        return FileRange(storage, file, int(offset), int(size)), base + more

    versions = parse(FileRange.whole(storage, files[OCDBT]), False).get("versions")
    if not versions or "location" not in (root := versions[-1]["root"]):
        return {}
    num_keys = root["statistics"]["num_keys"]
    require_memory(num_keys * _KEY_BYTES, f"to list {label}")
    values: dict[str, Part] = {}
    pending = [(root["location"], "", b"", versions[-1]["root_height"])]
    while pending:
        reference, base, prefix, height = pending.pop()
        stored, base = located(reference, base)
        node = parse(stored, True)
        if node["height"] != height or len(values) > num_keys:
            raise damaged(label, "its nodes do not form a tree")
        for entry in node["entries"]:
            if height:
                inner = prefix + entry["subtree_common_prefix"]
                pending.append((entry["location"], base, inner, height - 1))
                continue
            key = (prefix + entry["key"]).decode(errors="surrogateescape")
            if "inline_value" in entry:
                values[key] = Part(entry["inline_value"], len(entry["inline_value"]))
            else:
                stored, _ = located(entry["indirect_value"], base)
                values[key] = Part(stored, stored.size)
    return values


def _parser(url: str) -> Callable[[FileRange, bool], Any]:
    if "tensorstore" not in sys.modules:
        require_memory(_IMPORT_BYTES, f"to read {url}")
    try:
        import tensorstore
    except ImportError:
        raise MissingExtraError.needed_for(f"Reading {url}", "tensorstore", "orbax") from None
    store: Any = tensorstore.KvStore.open("memory://").result()

    def parse(stored: FileRange, is_node: bool) -> Any:
        label = f"The index in {stored.file.url}"
        check_size(label, stored.size, _MAX_NODE_BYTES, "Save the tree in several items.")
        store["node" if is_node else OCDBT] = stored.read(0, stored.size)
        node = f"btreenode::node:0:{stored.size}" if is_node else None
        try:
            return tensorstore.ocdbt.dump(store, node).result()
        except ValueError as error:
            cause = str(error).partition(" [")[0].rpartition(": ")[2]
            raise damaged(stored.file.url, f"its index cannot be read ({cause})") from None

    return parse
