"""The record that is published last, beside or inside an output: job, report and checksums."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ValidationError

from warmstart import __version__
from warmstart._core.crc import Algorithm
from warmstart._core.errors import UnsupportedError, VerificationError
from warmstart._core.sizes import GIB
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.urls import child, is_within, name_of, parent
from warmstart._job.report import Report
from warmstart._storage.reading import read_bytes

FORMAT_VERSION = 1
REVISION = 3
"""Goes up with each fix that changes what some job writes."""
COPIES_GROWN_BUCKETS = 3
"""Earlier revisions filled buckets whose number grew to a multiple."""
_NAME = "warmstart.json"
_MAX_BYTES = GIB


class TensorRecord(BaseModel):
    shape: list[int]
    dtype: str
    checksum: int | None
    """Of the row-major, little-endian bytes. None for strings."""


class CheckpointRecord(BaseModel):
    path: str
    algorithm: Algorithm
    tensors: dict[str, TensorRecord]


class FileRecord(BaseModel):
    path: str
    size: int
    spans: list[tuple[int, int, int]]
    """Offset, size and CRC-32C of the bytes that belong to no tensor."""


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    warmstart_version: str
    revision: int = 0
    job: dict[str, Any]
    owner: str | None
    attempt: str | None = None
    """Which of the owner's attempts this was."""
    report: Report
    inputs: dict[str, str]
    """For each file or folder that was read, its `fingerprint`."""
    checkpoints: list[CheckpointRecord]
    files: list[FileRecord]

    @property
    def is_of_this_release(self) -> bool:
        return (self.warmstart_version, self.revision) == (__version__, REVISION)

    def encode(self) -> bytes:
        # Not pydantic's writer, which refuses the escapes of tokens that are not UTF-8.
        content = bytearray()
        for piece in json.JSONEncoder(indent=1).iterencode(self.model_dump()):
            content += piece.encode()  # `json.dumps` would hold every piece as an object.
        return bytes(content)


def manifest_url(output: str, is_folder: bool) -> str:
    return child(output, _NAME) if is_folder else f"{output}.{_NAME}"


def output_of(url: str) -> str:
    """The output that `url` is, or is the manifest of."""
    return parent(url) if name_of(url) == _NAME else url.removesuffix(f".{_NAME}")


def to_stored_path(url: str, output: str) -> str:
    """A name for `url` that still holds when the output is moved or renamed with its files."""
    if is_within(url, output) or url.startswith(f"{output}."):
        return f"$OUTPUT{url.removeprefix(output)}"
    if is_within(url, parent(output)):
        return f"$FOLDER{url.removeprefix(parent(output).rstrip('/'))}"
    return url


def from_stored_path(path: str, output: str) -> str:
    for variable, value in (("$OUTPUT", output), ("$FOLDER", parent(output).rstrip("/"))):
        if path.startswith(variable):
            return value + path.removeprefix(variable)
    return path


def file_fingerprint(file: FileInfo) -> str:
    return f"{file.size} bytes, version {file.version}"


def fingerprint(storage: Storage, url: str) -> str:
    """Changes whenever the file, or any file in the folder, does."""
    if file := storage.find(url):
        return file_fingerprint(file)
    total = 0
    for file in storage.list(url):
        line = f"{file.url.removeprefix(url)!a} {file_fingerprint(file)}"
        total += int.from_bytes(hashlib.sha256(line.encode()).digest()[:16])
    return f"folder {total:x}"


def read_manifest(storage: Storage, output: str) -> Manifest | None:
    """The manifest of `output`, or None if it has none."""
    file = storage.find(manifest_url(output, True)) or storage.find(manifest_url(output, False))
    if file is None:
        return None
    try:
        content = json.loads(read_bytes(storage, file, 0, _MAX_BYTES))
        if content["format_version"] > FORMAT_VERSION:
            raise UnsupportedError(
                f"{file.url} has format version {content['format_version']}, which a later "
                "release wrote. Upgrade warmstart."
            )
        return Manifest.model_validate(content)
    except (ValueError, TypeError, KeyError, RecursionError, ValidationError):
        raise VerificationError(
            f"The manifest {file.url} is damaged. Run the job again with overwrite."
        ) from None
