"""The records of a `torch.save` archive, which may be only a part of its file."""

import zipfile
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.stored import CheckedRange
from warmstart._checkpoints.files.zip_archive import LOCAL_HEADER, ZipArchive
from warmstart._checkpoints.files.zip_writer import Part, zip_segments
from warmstart._checkpoints.pickles.cost import memory_for
from warmstart._checkpoints.pickles.reader import Pickle, read_pickle
from warmstart._checkpoints.refusals import damaged
from warmstart._core.crc import crc_of
from warmstart._core.errors import UnknownFormatError, UnsupportedError
from warmstart._core.layout import Segment
from warmstart._core.sizes import MIB


class TorchArchive(ZipArchive):
    def __init__(self, source: FileRange, label: str) -> None:
        super().__init__(source, label)
        self._checks: dict[str, CheckedRange] = {}
        self.records = {info.filename.partition("/")[2]: info for info in self.members}
        offsets = [info.header_offset for info in self.members] or [0]
        if min(offsets) != 0 or max(offsets) + LOCAL_HEADER.size > source.size:
            raise damaged(label, "its records are not where its zip directory says")
        if "data.pkl" not in self.records:
            raise UnknownFormatError(
                f"{label} is a zip archive, but not one that `torch.save` wrote: it has no "
                "data.pkl. Unzip it, and name the checkpoint inside."
            )
        if "constants.pkl" in self.records:
            raise UnsupportedError(
                f"{label} is a TorchScript program, whose code fixes its shapes. "
                "Save its weights with `torch.save(torch.jit.load(path).state_dict(), new_path)`."
            )
        if any(info.compress_type != zipfile.ZIP_STORED for info in self.records.values()):
            raise UnsupportedError(
                f"{label} was compressed after PyTorch saved it, so its rows cannot be read one by "
                "one. Unzip it if it holds the checkpoint as a file, else run "
                "`torch.save(torch.load(path), new_path)`."
            )
        self.is_big_endian = "byteorder" in self.records and self._read("byteorder", 0, 8) == b"big"

    def read_values(self) -> Pickle:
        size = self.records["data.pkl"].file_size
        return read_pickle(partial(self._read, "data.pkl"), size, self.label)

    def memory(self) -> int:
        return memory_for(partial(self._read, "data.pkl"), self.records["data.pkl"].file_size)

    def check_of(self, name: str, tensor: str) -> CheckedRange | None:
        """The record's checksum, unless it was saved without: PyTorch then writes 0."""
        info = self.records[name]
        if info.CRC and name not in self._checks:
            offset, label = self.range_of(info).offset, f"Tensor {tensor!r}"
            self._checks[name] = CheckedRange(offset, info.file_size, "crc32", info.CRC, label)
        return self._checks.get(name)

    def read_pieces(self, name: str) -> Iterator[bytes]:
        """A record's bytes, a MiB at a time. Raises at the end if they are damaged."""
        crc = 0
        for piece in self.range_of(self.records[name]).pieces():
            crc = crc_of("crc32", piece, crc)
            yield piece
        self._compare(name, crc)

    def confirm(self) -> None:
        """Raise if the pickle or a storage is damaged. PyTorch would load it all the same."""
        for name in (name for name in self.records if name.startswith("data")):
            if (size := self.records[name].file_size) <= MIB:
                self._read(name, 0, size)
            else:
                deque(self.read_pieces(name), maxlen=0)

    def _read(self, name: str, start: int, stop: int) -> bytes:
        record = self.range_of(self.records[name])
        first = record.offset - self.source.offset
        data = self.read(first + start, first + min(stop, record.size))
        if len(data) == record.size:
            self._compare(name, crc_of("crc32", data))
        return data

    def _compare(self, name: str, crc: int) -> None:
        if self.records[name].CRC not in (0, crc):
            raise damaged(self.label, f"its record {name!r} does not match its checksum")


def archive_segments(pickled: bytes, storages: Mapping[str, Part]) -> list[Segment]:
    """The archive whose pickle knows each of `storages` by its key."""
    members: dict[str, Part] = {"data.pkl": pickled, "byteorder": b"little"}
    members |= {f"data/{key}": storage for key, storage in storages.items()}
    members["version"] = b"3\n"
    return zip_segments({f"archive/{name}": [part] for name, part in members.items()})
