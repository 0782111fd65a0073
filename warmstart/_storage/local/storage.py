"""Files on a local or mounted disk."""

import os
import shutil
import stat
import time
from collections.abc import Iterator

from warmstart._core.arrays import Ids
from warmstart._core.errors import NoSpaceError, OutputExistsError, StorageError
from warmstart._core.monitor import Monitor
from warmstart._core.sizes import format_size
from warmstart._core.storage import Destinations, FileInfo, Transaction
from warmstart._storage.local.descriptors import describe, explained, opened_unchanged, read_at
from warmstart._storage.local.publishing import STAGING_PREFIX, is_publishing_in, recover
from warmstart._storage.local.transaction import LocalTransaction


def nearest_folder(path: str) -> str:
    """The closest ancestor of `path` that exists."""
    folder = os.path.dirname(path)
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return folder


class LocalStorage:
    def find(self, url: str) -> FileInfo | None:
        with explained("read", url):
            try:
                status = os.stat(url)
            except (FileNotFoundError, NotADirectoryError):
                return None
        if stat.S_ISDIR(status.st_mode):
            return None
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(f"{url} is a pipe or a device. Save it to a file first.")
        return describe(url, status)

    def is_folder(self, url: str) -> bool:
        return os.path.isdir(url)

    def list(self, folder: str, *, recursive: bool = True) -> Iterator[FileInfo]:
        pending = [folder] if os.path.isdir(folder) else []
        followed = {os.path.realpath(folder)}
        while pending:
            path = pending.pop()
            with explained("list", path), os.scandir(path) as entries:
                for entry in entries:
                    if entry.is_file():
                        try:
                            yield describe(entry.path, entry.stat())
                        except FileNotFoundError:
                            continue  # Another job's lock file, gone since the listing.
                    elif recursive and entry.is_dir():
                        target = os.path.realpath(entry.path)
                        if not (entry.is_symlink() and target in followed):
                            followed.add(target)
                            pending.append(entry.path)

    def read_into(self, file: FileInfo, spans: Ids, out: memoryview) -> None:
        with explained("read", file.url), opened_unchanged(file) as descriptor:
            position = 0
            for offset, size in spans.tolist():
                read_at(descriptor, offset, out[position : position + size])
                position += size

    def check_writable(self, destinations: Destinations, size: int, overwrite: bool) -> int:
        for url in destinations.urls:
            if f"/{STAGING_PREFIX}" in url:
                raise StorageError(f"Cannot write {url}: that name is reserved. Choose another.")
            if os.path.ismount(url):
                raise StorageError(
                    f"Cannot write {url}: it is a mount point, which cannot be replaced in one "
                    "step. Name a path inside it."
                )
            if not overwrite and self._is_link_to_nothing(url):
                raise OutputExistsError(
                    f"{url} is a link to {os.path.realpath(url)}, and an output replaces a link "
                    "instead of writing through it. Name that path, or set overwrite (--overwrite)."
                )
            folder = nearest_folder(url)
            if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
                raise StorageError(
                    f"Cannot write {url}: {folder} is not a folder that this user may write to. "
                    "Choose another place."
                )
        free = shutil.disk_usage(folder).free
        if size > free:
            raise NoSpaceError(
                f"The output needs {format_size(size)}, but {folder} has {format_size(free)} free. "
                "Free some space, or write to another disk."
            )
        return 0

    def _is_link_to_nothing(self, url: str) -> bool:
        """A link to files is an existing output like any other."""
        return os.path.islink(url) and not (self.find(url) or any(self.list(url)))

    def recover(self, destinations: Destinations, dead_attempt: str | None = None) -> None:
        recover(destinations, dead_attempt)

    def wait_for_publishers(self, destinations: Destinations, monitor: Monitor) -> None:
        while any(is_publishing_in(os.path.dirname(url)) for url in destinations.urls):
            monitor.advance("publish", 0, 1)
            time.sleep(0.01)

    def begin(
        self, destinations: Destinations, attempt: str, overwrite: bool, monitor: Monitor
    ) -> Transaction:
        return LocalTransaction(destinations, attempt, overwrite, monitor)
