"""Find the files of a corpus, and stream them as texts whose bounds no budget changes."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TextIO

import pydantic_core
from zlib_ng import gzip_ng, zlib_ng

from warmstart._core.errors import CorpusError, MissingFileError
from warmstart._core.findings import notice
from warmstart._core.phrases import first_few
from warmstart._core.sizes import KIB, MIB
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.urls import child, is_within, name_of, parent
from warmstart._planner.context import JobContext
from warmstart._storage.reading import open_reader
from warmstart._vocab.formats.model import GZIP_MAGIC

TEXT_LETTERS = 32 * KIB
_HEAD_BYTES = 4 * KIB
_FILE_BYTES = 2 * KIB
"""What a file takes in the listing and the manifest."""
_BYTES_PER_JSON_LETTER = 48
_JSON_LINES = re.compile(r"\.(jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_JSON = re.compile(r"\.json(\.gz)?$", re.IGNORECASE)
_PACKED_TEXT = re.compile(r"\.(parquet|arrow|zst|xz|bz2)$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")
# Best first. No tokenizer joins a word to the space after it, so the first cut changes no split.
_CUTS = (re.compile(r"(?s).*\S(?= \S)"), re.compile(r"(?s).*\S(?=\s)"))


class _StrayError(Exception):
    """A file has text, but not as UTF-8."""


@dataclass(frozen=True)
class CorpusFiles:
    context: JobContext
    paths: Sequence[str]
    files: Sequence[FileInfo]
    """In the order of their names."""

    @classmethod
    def find(cls, paths: Sequence[str], context: JobContext) -> "CorpusFiles":
        found: dict[str, FileInfo] = {}
        output = context.job.output
        for path in paths:
            file = None
            for file in _files_at(context.storage, path):
                if not (output and is_within(file.url, output)):
                    found[file.url] = file
                if len(found) % 4096 == 0:
                    context.budget.require(_FILE_BYTES * len(found), f"to list the files of {path}")
            if file is None and not context.storage.is_folder(path):
                cause = "matches no file" if _WILDCARD.search(path) else "does not exist"
                raise MissingFileError(f"The corpus {path} {cause}. Check the path.")
            if file is None:
                raise CorpusError(f"The corpus {path} is an empty folder. Check the path.")
        return cls(context, paths, [found[url] for url in sorted(found)])

    @property
    def label(self) -> str:
        return ", ".join(self.paths[:3]) + ", ..." * (len(self.paths) > 3)

    def texts(self, stray_share: float = 0) -> Iterator[str]:
        """Text in other encodings is refused once it has over `stray_share` of the bytes."""
        done, total = 0, sum(file.size for file in self.files)
        binary, has_text, text_bytes = [], False, total
        strays: dict[str, str] = {}
        stray_bytes = 0
        for file in self.files:
            with open_reader(self.context.storage, file, max(1, min(file.size, MIB))) as raw:
                try:
                    with _explained(file.url):
                        if (stream := self._open(file.url, raw)) is None:
                            binary.append(name_of(file.url))
                            text_bytes -= file.size
                        for text in _cut(self._parts(file.url, stream)) if stream else ():
                            self.context.monitor.advance("read", done + raw.tell(), total)
                            has_text = has_text or not text.isspace()
                            yield text
                except _StrayError as error:
                    if file.url in self.paths:
                        raise CorpusError(str(error)) from None
                    strays[name_of(file.url)] = str(error)
                    stray_bytes += file.size
            if stray_bytes > stray_share * text_bytes:
                raise CorpusError(next(reversed(strays.values())))
            done += file.size
        if not has_text:
            cause = f"has only binary files: {first_few(binary)}" if binary else "is empty"
            raise CorpusError(f"The corpus {self.label} {cause}. Name files of UTF-8 text.")
        if binary:
            notice(f"The corpus's binary files are passed over: {first_few(binary)}.")
        if strays:
            notice(f"The corpus's text that is not UTF-8 is passed over: {first_few([*strays])}.")
        documents = [file for file in self.files if _JSON.search(file.url)]
        if 2 * sum(file.size for file in documents) > text_bytes:
            notice(
                f"{first_few([name_of(file.url) for file in documents])} in the corpus counts as "
                "plain text, with its keys and escapes. If only its strings are meant, save it as "
                "JSON Lines, named .jsonl."
            )

    def _open(self, url: str, raw: io.BufferedReader) -> TextIO | None:
        """None for a binary file that only came along, such as compiled code beside its source."""
        is_zipped = raw.peek().startswith(GZIP_MAGIC)
        stream: Any = gzip_ng.open(raw) if is_zipped else raw  # type: ignore[no-untyped-call]
        head = stream.read(_HEAD_BYTES)
        stream.seek(0)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise _StrayError(f"The corpus file {url} is UTF-16. Save it as UTF-8.")
        if head.startswith(b"version https://git-lfs"):
            raise CorpusError(f"The corpus file {url} is a Git LFS pointer. Run `git lfs pull`.")
        is_binary = b"\0" in head or head.startswith(b"%PDF")
        if _PACKED_TEXT.search(url) or (is_binary and url in self.paths):
            raise _StrayError(
                f"The corpus file {url} is binary, not text. Save its text as UTF-8, plain or as "
                "JSON Lines, gzipped or not; or leave the file out."
            )
        return None if is_binary else io.TextIOWrapper(stream, "utf-8-sig")

    def _parts(self, url: str, stream: TextIO) -> Iterator[str]:
        if not _JSON_LINES.search(url):
            yield from iter(lambda: stream.read(TEXT_LETTERS), "")
            return
        for number, line in enumerate(iter(lambda: self._line(url, stream), ""), 1):
            try:
                record = None if line.isspace() else pydantic_core.from_json(line)
            except ValueError as error:
                raise CorpusError(
                    f"Line {number:,} of the corpus file {url} is not JSON ({error}). Correct it, "
                    "or rename the file if it is plain text."
                ) from None
            yield from (f"{text}\n" for text in _strings(record))

    def _line(self, url: str, stream: TextIO) -> str:
        parts = [stream.readline(TEXT_LETTERS)]
        while parts[-1] and not parts[-1].endswith("\n"):
            parts.append(stream.readline(TEXT_LETTERS))
            size = _BYTES_PER_JSON_LETTER * TEXT_LETTERS * len(parts)
            self.context.budget.require(size, f"to hold a line of {url}")
        return "".join(parts)


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise _StrayError(
            f"The corpus file {url} is not UTF-8 text, near {near!r}. Save it as UTF-8, or leave "
            "it out."
        ) from None
    except (EOFError, gzip_ng.BadGzipFile, zlib_ng.error) as error:  # type: ignore[misc]
        raise CorpusError(
            f"The corpus file {url} is a damaged or cut-off gzip file ({error}). Copy it again."
        ) from None


def _files_at(storage: Storage, path: str) -> Iterator[FileInfo]:
    """The file of that name, all in the folder of that name, or else the matches of a glob."""
    if file := storage.find(path):
        yield file
        return
    folder = path
    while _WILDCARD.search(folder) and not storage.is_folder(folder):
        folder = parent(folder)
    start = len(child(folder, ""))
    pattern = (path[start:] or "**").split("/")
    for file in storage.list(folder, recursive=len(pattern) > 1 or pattern == ["**"]):
        if _matches(file.url[start:].split("/"), pattern):
            yield file


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """As in a shell: `**` is any number of folders, and no wildcard matches a hidden name."""
    if not names or not pattern:
        return not names and not pattern
    is_hidden = names[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] != "**":
        is_match = not is_hidden and fnmatchcase(names[0], pattern[0])
        return is_match and _matches(names[1:], pattern[1:])
    if _matches(names, pattern[1:]):
        return True
    return not is_hidden and (len(names) == len(pattern) == 1 or _matches(names[1:], pattern))


def _strings(value: object) -> Iterator[str]:
    """A record's `text`, or else every string in it, as in a chat's `messages`."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(value["text"] if "text" in value else list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)


def _cut(parts: Iterator[str]) -> Iterator[str]:
    held = ""
    for part in parts:
        held += part
        start = 0
        while len(held) - start > TEXT_LETTERS:
            stop = start + TEXT_LETTERS
            found = (cut.match(held, start, stop) for cut in _CUTS)
            stop = next((match.end() for match in found if match), stop)
            yield held[start:stop]
            start = stop
        held = held[start:]
    if held:
        yield held
