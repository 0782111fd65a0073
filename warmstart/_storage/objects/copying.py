"""Copies within one bucket. Each is whole when the call returns, and has its source's stamp."""

import mmap
import time
from collections.abc import Callable, Iterable

import numpy as np

from warmstart._core.errors import StorageError
from warmstart._core.sizes import GIB, MIB
from warmstart._core.storage import FileInfo
from warmstart._storage.objects import calls, connection
from warmstart._storage.objects.ranges import read_ranges
from warmstart._storage.objects.upload import MultipartSink, upload_memory

MAX_COPY = 5 * GIB
"""The most that S3 copies in one request. GCS can time out on such a size too."""
_RELAY_BUFFER = 16 * MIB
_SMALL_BLOB = MIB
"""Twice this for each request at a time fits READ_MEMORY."""
_AZURE_TRIES = 3


def is_azure(url: str) -> bool:
    return url.startswith("az://")


def _is_relayed(file: FileInfo) -> bool:
    return file.size > MAX_COPY and not is_azure(file.url)


def copy_memory(file: FileInfo) -> int:
    """What a copy of `file` holds beside READ_MEMORY."""
    return _RELAY_BUFFER + upload_memory(file.size) if _is_relayed(file) else 0


def copy_all(
    copies: Iterable[tuple[FileInfo, str]], while_copying: Callable[[], None] = lambda: None
) -> None:
    """Copy each source to its target."""

    def copy_in_store(copy: tuple[FileInfo, str]) -> None:
        source, target = copy
        if is_azure(target):
            _copy_blob(source.url, target)
        elif not _is_relayed(source):
            calls.copy(source.url, target)

    for batch in calls.batches(copies, calls.BATCH):
        while_copying()
        calls.side_by_side(copy_in_store, batch)
        for source, target in batch:
            if _is_relayed(source):
                _relay(source, target, while_copying)


def _gone(source: str) -> StorageError:
    return StorageError(f"Cannot copy {source}: it is no longer there. Run the job again.")


def _relay(source: FileInfo, target: str, while_copying: Callable[[], None]) -> None:
    """Download and upload it, since obstore cannot have the store copy it part by part."""
    if (header := calls.head(source.url)) is None:
        raise _gone(source.url)
    buffer = memoryview(mmap.mmap(-1, _RELAY_BUFFER))
    sink = MultipartSink(target, source.size, header.stamp or "none")
    try:
        for offset in range(0, source.size, _RELAY_BUFFER):
            while_copying()
            piece = buffer[: source.size - offset]
            read_ranges(source, np.array([[offset, len(piece)]], np.int64), piece)
            sink.write(offset, piece)
        sink.publish(replace=True)
    finally:
        sink.discard()


def _copy_blob(source: str, target: str) -> None:
    """Azure answers before it has copied. The target is empty until then, or for good if it fails.

    obstore hides the copy's status, but Azure accepts the request again only if none is pending.
    """
    if (header := calls.head(source)) is None:
        raise _gone(source)
    if header.file.size <= _SMALL_BLOB:
        if (data := calls.get(source)) is None:
            raise _gone(source)
        calls.put(target, [data], header.stamp or "none")
        return
    tries, asked_at = int(calls.copy(source, target)), time.monotonic()
    for _ in connection.polls():
        found = calls.head(target)
        if found and (found.file.size, found.stamp) == (header.file.size, header.stamp):
            return
        if time.monotonic() - asked_at > connection.RETRY_SECONDS / 2:
            if tries == _AZURE_TRIES:
                break
            tries, asked_at = tries + calls.copy(source, target), time.monotonic()
    raise StorageError(
        f"Cannot copy {source} to {target}: Azure began the copy but did not finish it. "
        "Run the job again."
    )
