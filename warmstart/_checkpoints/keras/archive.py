"""The parts of a saved model: members of a `.keras` zip, or files of its unzipped folder."""

import zipfile

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.stored import CheckedRange
from warmstart._checkpoints.files.zip_archive import ZipArchive, first_member
from warmstart._checkpoints.refusals import check_size, damaged
from warmstart._core.errors import UnsupportedError
from warmstart._core.sizes import GIB
from warmstart._core.storage import Storage
from warmstart._core.urls import child
from warmstart._storage.reading import stat

WEIGHTS, CONFIG, ASSETS = "model.weights.h5", "config.json", "assets/"
CONFIG_GROWTH = 16
"""The memory that parsing takes, for each byte of the config."""
_MAX_PART_BYTES = 1 * GIB


def starts_like_archive(head: bytes) -> bool:
    known = (name.encode() for name in ("metadata.json", CONFIG, WEIGHTS, ASSETS))
    return first_member(head).startswith(tuple(known))


class KerasArchive:
    def __init__(self, storage: Storage, url: str) -> None:
        self._storage, self.url = storage, url
        file = None if storage.is_folder(url) else stat(storage, url, "Keras model")
        self._zip = ZipArchive(FileRange.whole(storage, file), url) if file else None
        self._members = {info.filename: info for info in self._zip.members} if self._zip else {}

    def names(self) -> list[str]:
        if self._zip:
            return list(self._members)
        return [file.url.removeprefix(child(self.url, "")) for file in self._storage.list(self.url)]

    def size_of(self, name: str) -> int | None:
        """None if there is no such part."""
        if self._zip:
            return self._members[name].file_size if name in self._members else None
        file = self._storage.find(child(self.url, name))
        return file.size if file else None

    def read(self, name: str) -> bytes:
        size = self.size_of(name)
        if size is None:
            raise damaged(self.url, f"it has no {name}")
        fix = "Keep so large a vocabulary in a file of its own."
        check_size(f"{name} in {self.url}", size, _MAX_PART_BYTES, fix)
        return self.tail(name, size + 1)

    def tail(self, name: str, count: int) -> bytes:
        """The last `count` bytes of a part, if there is one, without holding the others."""
        size = self.size_of(name)
        if size is None or size > _MAX_PART_BYTES:
            return b""
        start = max(0, size - count)
        if self._zip is None:
            return self._unzipped(name).read(start, size)
        with self._zip.opened(f"{name} cannot be unzipped") as archive, archive.open(name) as part:
            for position in range(0, start, count):
                part.read(min(count, start - position))
            return part.read(count)

    def weights(self) -> FileRange:
        if self.size_of(WEIGHTS) is None:
            raise damaged(self.url, f"it has no {WEIGHTS}")
        if self._zip is None:
            return self._unzipped(WEIGHTS)
        member = self._members[WEIGHTS]
        if member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 1:
            raise UnsupportedError(
                f"{self.url} was compressed or encrypted after Keras wrote it, so its rows cannot "
                "be read by range. Unzip it, and name the folder."
            )
        return self._zip.range_of(member)

    def weights_checksum(self) -> CheckedRange | None:
        if self._zip is None:
            return None
        stored = self.weights()
        return CheckedRange(
            stored.offset, stored.size, "crc32", self._members[WEIGHTS].CRC, WEIGHTS
        )

    def _unzipped(self, name: str) -> FileRange:
        return FileRange.whole(self._storage, stat(self._storage, child(self.url, name)))
