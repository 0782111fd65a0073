"""Which format a path has, or should get."""

import importlib
from collections.abc import Callable
from typing import cast

from warmstart._checkpoints.model import Checkpoint, Format, Probe
from warmstart._checkpoints.refusals import refuse_lfs_pointer
from warmstart._core.errors import MissingFileError, UnknownFormatError
from warmstart._core.formats import FORMATS
from warmstart._core.sizes import KIB
from warmstart._core.storage import Storage
from warmstart._storage.reading import read_bytes


def format_named(name: str) -> Format:
    return cast(Format, importlib.import_module(f"warmstart._checkpoints.{name}"))


def read_checkpoint(storage: Storage, url: str) -> Checkpoint:
    """Open the checkpoint at `url`, whatever its name says."""
    name, probe = _recognise(storage, url)
    return format_named(name).read(probe)


def format_at(storage: Storage, url: str) -> str:
    return _recognise(storage, url)[0]


def checkpoint_memory(storage: Storage, url: str) -> int:
    """What a job needs for the checkpoint's own structure, if much. It can be slow to tell."""
    name, probe = _recognise(storage, url)
    found = format_named(name)
    return int(found.memory(probe)) if hasattr(found, "memory") else 0


def _recognise(storage: Storage, url: str) -> tuple[str, Probe]:
    file = storage.find(url)
    head = read_bytes(storage, file, 0, 4 * KIB) if file else b""
    refuse_lfs_pointer(url, head)
    probe = Probe(storage, url, file, head, file is None and storage.is_folder(url))
    for name in FORMATS:
        if format_named(name).recognises(probe):
            return name, probe
    if file is None and not probe.is_folder:
        raise MissingFileError(f"The checkpoint {url} does not exist. Check the path.")
    found = "is empty" if file and not head else "is not a checkpoint of a known format"
    raise UnknownFormatError(
        f"{url} {found}. Name a whole zarr, safetensors, npy, npz, PyTorch, TensorFlow, Keras, "
        "Orbax or word2vec checkpoint; if it should be one, it was cut short or damaged."
    )


def owns_file(name: str, exists: Callable[[str], bool]) -> bool:
    """Whether a file in a folder is part of the checkpoint, even a damaged one, that it holds."""
    modules = map(format_named, FORMATS)
    return any(module.owns_file(name, exists) for module in modules if hasattr(module, "owns_file"))


def output_format(url: str, stated: str | None, source: Checkpoint) -> str:
    """The format that the job states, else the one that the suffix implies, else the source's."""
    implied = (name for name, known in FORMATS.items() if url.lower().endswith(known.suffixes))
    return stated or next(implied, source.format)
