"""List an HDF5 file's groups and datasets through any storage, safely even if it is damaged."""

import importlib.util
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.keras import scanner
from warmstart._checkpoints.refusals import damaged
from warmstart._core.arrays import Array
from warmstart._core.boxes import Shape
from warmstart._core.errors import CrashedError, MissingExtraError, UnsupportedError, WarmstartError
from warmstart._storage.reading import open_reader

SIGNATURE = b"\x89HDF\r\n\x1a\n"
Attributes = Mapping[str, Any]


@dataclass(frozen=True)
class Dataset:
    shape: Shape | None
    dtype: np.dtype[Any]
    chunks: Shape | None
    offset: int | None
    """Where the values start, if they lie in the file as plain row-major bytes."""
    stored_size: int
    address: int
    """The same for all paths that link to one dataset."""
    attributes: Attributes
    strings: Array | None


@dataclass(frozen=True)
class Hdf5Tree:
    """A file's content by path. The root group's path is empty."""

    groups: dict[str, Attributes] = field(default_factory=dict)
    datasets: dict[str, Dataset] = field(default_factory=dict)

    def own_name(self, group: str) -> str:
        """The name of the layer or optimizer of this `vars` group. Early Keras 3 saved none."""
        name = self.groups.get(group, {}).get("name")
        return name if isinstance(name, str) else ""


def require_h5py() -> None:
    if importlib.util.find_spec("h5py") is None:
        raise MissingExtraError.needed_for("A Keras file", "h5py", "keras")


def scan(source: FileRange) -> Hdf5Tree:
    require_h5py()
    command = [sys.executable, "-P", scanner.__file__, str(source.size)]
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **settings},
    ) as process:
        try:
            return _collect(_messages(process, _fetcher(source)), source.file.url)
        finally:
            process.kill()


def _messages(
    process: subprocess.Popen[bytes], fetch: Callable[[int, int], bytes]
) -> Iterator[tuple[Any, ...]]:
    """Serve the scanner's reads, and pass on all else that it says, until it ends or dies."""
    assert process.stdin and process.stdout
    while True:
        try:
            message = pickle.load(process.stdout)
            if message[0] != "read":
                yield message
                continue
            # Past the pipe's buffer object, which would try again on closing.
            data = memoryview(fetch(*message[1:]))
            while data:
                data = data[os.write(process.stdin.fileno(), data) :]
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            return


def _collect(messages: Iterator[tuple[Any, ...]], url: str) -> Hdf5Tree:
    if next(messages, None) is None:
        raise CrashedError(
            f"The process that lists {url} did not start. "
            f"Check that `{sys.executable} -c 'import h5py'` works."
        )
    tree = Hdf5Tree()
    for message in messages:
        match message:
            case "group", path, attributes:
                tree.groups[path] = attributes
            case "dataset", path, facts:
                tree.datasets[path] = Dataset(**facts)
            case "outside", path, kind:
                raise UnsupportedError(
                    f"{path!r} in {url} is {kind}, which can name data outside the file and is "
                    "never followed. Save the weights with Keras, which keeps them in one file."
                )
            case "damaged", cause:
                raise damaged(url, f"HDF5 cannot read it ({cause})")
            case ("done",):
                return tree
    raise damaged(url, "HDF5 hangs or crashes on it")


@contextmanager
def opened(source: FileRange) -> Iterator[Any]:
    """Open a file that `scan` has passed. Whatever h5py raises is reported as damage."""
    import h5py

    try:
        with h5py.File(scanner.Window(_fetcher(source), source.size), rdcc_nbytes=0) as file:
            yield file
    except WarmstartError:
        raise
    except (ArithmeticError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise damaged(source.file.url, f"HDF5 cannot read it ({error})") from None


def _fetcher(source: FileRange) -> Callable[[int, int], bytes]:
    reader = open_reader(source.storage, source.file)

    def fetch(start: int, stop: int) -> bytes:
        if start < 0:
            raise damaged(source.file.url, "it names an impossible address")
        reader.seek(source.offset + start)
        return reader.read(stop - start)

    return fetch
