"""One member of the archive, as a file that is read by range."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass

from zlib_ng import zlib_ng

from warmstart._checkpoints.files.embedded import Decoder, EmbeddedFiles, Part, StoredBytes
from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.zip_archive import ZipArchive
from warmstart._checkpoints.refusals import damaged
from warmstart._core.crc import crc_of
from warmstart._core.errors import UnsupportedError
from warmstart._core.sizes import KIB
from warmstart._core.storage import FileInfo

_PIECE_BYTES = 256 * KIB
_MAX_COMPRESSION = 1032


class _Inflater:
    def __init__(self, stored: StoredBytes) -> None:
        self._stored, self._stream = stored, zlib_ng.decompressobj(-15)
        self._feed = 4 * KIB  # Grows, since often only a header is wanted.

    def readinto(self, out: memoryview, /) -> int:
        while not self._stream.eof:
            self._feed = min(2 * self._feed, _PIECE_BYTES)
            given = self._stream.unconsumed_tail or self._stored.read(self._feed)
            piece = self._stream.decompress(given, min(len(out), _PIECE_BYTES))
            if piece or not given:
                out[: len(piece)] = piece
                return len(piece)
        return 0


class _Deflate:
    memory = 5 * _PIECE_BYTES

    def open(self, stored: StoredBytes) -> Decoder:
        return _Inflater(stored)


@dataclass(frozen=True)
class Member:
    url: str
    """For messages."""
    stored: FileRange
    size: int
    crc: int
    is_deflated: bool

    def opened(self) -> tuple[FileRange, EmbeddedFiles | None]:
        """Its bytes, and what inflates them."""
        if not self.is_deflated:
            return self.stored, None
        files = EmbeddedFiles({self.url: Part(self.stored, self.size)}, _Deflate())
        return FileRange.whole(files.storage, FileInfo(self.url, self.size, "")), files

    def pieces(self) -> Iterator[bytes]:
        crc = 0
        for piece in self.opened()[0].pieces():
            crc = crc_of("crc32", piece, crc)
            yield piece
        if crc != self.crc:
            raise damaged(self.url, "it does not match its checksum")


def list_members(whole: FileRange) -> dict[str, Member]:
    url = whole.file.url
    archive = ZipArchive(whole, url)
    members = {}
    for info in archive.members:
        is_deflated = info.compress_type == zipfile.ZIP_DEFLATED
        if info.flag_bits & 1 or not (is_deflated or info.compress_type == zipfile.ZIP_STORED):
            raise UnsupportedError(
                f"{info.filename!r} in {url} is encrypted, or compressed otherwise than by numpy. "
                "Load the arrays, and save them with `numpy.savez`."
            )
        stored = archive.range_of(info)
        if info.filename in members or not archive.agrees_with_header(info):
            raise damaged(url, f"its directory is wrong about {info.filename!r}")
        if info.file_size > stored.size * (_MAX_COMPRESSION if is_deflated else 1):
            raise damaged(url, f"{info.filename!r} has too few bytes")
        label = f"{info.filename!r} in {url}"
        members[info.filename] = Member(label, stored, info.file_size, info.CRC, is_deflated)
    return members
