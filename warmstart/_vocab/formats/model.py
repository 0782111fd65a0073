"""The seam between a vocabulary format and the aligner.

A format is a module in this package, with one line in `registry.FORMATS`. It defines

    def read(listing: Listing) -> Iterator[Batch]

which yields the file's tokens in file order, in batches of about `space.batch_bytes`.
`batch.batches_of` makes them from single tokens, and `text.lines` splits a file into lines.
If the file states ids, every batch has `ids`. The reader gets its bytes from `listing.pieces()`,
`text_pieces()` or `whole()`, which undo gzip, and notes on `listing` what else the file says,
such as reserved rows that it implies. The aligner applies the window and reserved rows, and checks
the encoding, blank lines, duplicates and empty files. Damage is `raise listing.error(...)`.

A format that `save_vocab` can write also defines

    def write(saving: Saving) -> Iterator[bytes]
"""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from zlib_ng import gzip_ng, zlib_ng

from warmstart._checkpoints.entries.token_maps import Reserved
from warmstart._core.arrays import Ids
from warmstart._core.errors import OutputFormatError, VocabularyError
from warmstart._core.findings import doubt
from warmstart._core.phrases import first_few, suggest
from warmstart._core.row_map import MAX_ROWS
from warmstart._core.sizes import KIB, MIB
from warmstart._core.storage import FileInfo
from warmstart._core.urls import is_remote
from warmstart._job.inline_tokens import token_bytes
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._storage.reading import open_reader, read_bytes, stat
from warmstart._vocab.batches.batch import Batch, quoted
from warmstart._vocab.batches.spill import Column, Spool
from warmstart._vocab.batches.store import new_store
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.formats.numbering import Numbering

RAW_BYTES = "bytes"
"""The `encoding` of tokens that are no text."""
GZIP_MAGIC = b"\x1f\x8b\x08"
UNZIPPED_GROWTH = 4
"""The memory that a binary file takes for each byte, if it is held whole."""
READING_SHARE = 0.125
"""How much of an alignment's progress the reading of one file stands for."""
_HEAD_BYTES = 64 * KIB
_MAX_UNREAD = 50
_RICHER = ".json, .csv or .parquet"
BY_POSITION = "If position is the row, set `id_column: false`."
EITHER_WAY = (
    "If the keys are the ids, set `id_column: index`. If the values are the ids, set "
    "`id_column: values`."
)
WIDE_ENCODINGS = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32",
    rb"(?s)(\xff\xfe|\xfe\xff).*\0": "utf-16",
    rb"([^\0]\0){4}": "utf-16-le",
    rb"(\0[^\0]){4}": "utf-16-be",
}
"""How text of two or four bytes a character starts. Without a mark, the byte order is needed."""


@dataclass
class Listing:
    """One vocabulary as it is being read."""

    source: VocabularySource
    label: str
    """Names the vocabulary in messages."""
    space: Workspace
    format: str | None = None
    """None for inline tokens."""
    has_lines: bool = False
    unit: str = "line"
    """What `Batch.numbers` counts."""
    before: list[bytes] | None = None
    """Reserved rows that the file implies, like the two that follow. The job's keys win."""
    oov_buckets: int | None = None
    oov_position: Literal["after", "before"] | None = None
    oov_token: bytes | None = None
    """What the file calls each of those buckets."""
    skipped_lines: int = 0
    """How much of `skip` the reader has spent, before its first batch, on lines of no token."""
    footer_lines: int = 0
    """Likewise of `skip_last`, behind its last batch."""
    redefined: set[bytes] = field(default_factory=set)
    """Tokens that the file itself allows to repeat. The last row is the one in use."""
    header: bytes | None = None
    """The name of the tokens' column, if the reader has passed over a header."""
    title_lines: int = 0
    """The lines above that header."""
    numberings: list[Numbering] = field(default_factory=list)
    """Numbers beside the tokens that were not taken for ids."""
    has_saved_columns: bool = False
    index: Numbering | None = None
    """A data frame's index that was taken for ids without a word from the job."""
    unread: list[tuple[list[bytes], str, int]] = field(default_factory=list)
    unless_known: str | None = None
    """A doubt about the first token, which the other side settles by having it."""
    may_list_reserved: bool = False
    """Whether the first tokens may be rows that a vocabulary of another format would not list."""
    omits_free_rows: bool = False
    """Whether it is a mapping from which `mode: stable` may have left rows out, at its ends too."""
    saved_rows: range | None = None
    """The rows that a table of `mode: stable` lists, free ones included."""
    absent: list[Column] = field(default_factory=list)
    """Its rows whose tokens were absent, each followed by the count."""
    _footer_error: VocabularyError | None = None

    @property
    def url(self) -> str:
        assert self.source.path is not None
        return self.source.path

    @cached_property
    def store(self) -> Spool:
        return new_store(self.space)

    @property
    def index_advice(self) -> str:
        """For an error about ids, which may be no more than a stale index."""
        return f" {BY_POSITION}" if self.index else ""

    def imply(self, reserved: Reserved | None) -> None:
        """Unknown tokens are hashed over several OOV rows, so only a single one has a name."""
        if reserved:
            self.oov_token, is_single = token_bytes(reserved.oov_token), reserved.num_oov == 1
            self.before = [*map(token_bytes, reserved.masks), *[self.oov_token] * is_single]
            self.oov_buckets, self.oov_position = 0 if is_single else reserved.num_oov, "before"

    def error(self, problem: str) -> VocabularyError:
        """`problem` goes on from the file's name: "is cut off. Copy it again." """
        return VocabularyError(f"{self.label} {problem}")

    def doubt(self, problem: str) -> None:
        doubt(self.error(problem))

    def needs_column(self, choices: Sequence[str]) -> VocabularyError:
        """For a document that is not the tokens itself. `choices` are the entries that may be."""
        column = self.source.column
        found = "is" if column is None else f"has as {str(column)!r}"
        hint = suggest(str(column), choices) if column is not None else ""
        fix = f"Name one with `column`: it has {first_few(choices)}.{hint}"
        return self.error(
            f"{found} no list of tokens and no mapping of tokens and ids. "
            f"{fix if choices else 'Save the vocabulary in one of those shapes.'}"
        )

    def side_of_ids(self) -> str | None:
        """For a mapping, what `id_column` says: `index` for its keys, or `values`."""
        stated = self.source.id_column
        if stated is None or stated is False:
            return None
        if stated not in ("index", "values"):
            raise self.error(
                f"has no columns: its ids are its keys or its values. {EITHER_WAY} Or remove "
                "`id_column`."
            )
        return str(stated)

    def take_for_footer(self, problem: str) -> None:
        """Spend `skip_last` on a line that is not sound, or else raise."""
        self._footer_error = self._footer_error or self.error(problem)
        self.footer_lines += 1
        if self.footer_lines > self.source.skip_last:
            raise self._footer_error

    def refuse_footer(self) -> None:
        """Call on a sound line: what stands above it was no footer."""
        if self._footer_error:
            raise self._footer_error

    def note_unread(self, tokens: list[bytes], problem: str, within: int = MAX_ROWS) -> None:
        """Text that got no row is in doubt if the other side has it `within` its first tokens."""
        if len(self.unread) < _MAX_UNREAD:
            kept = [token for token in tokens[:_MAX_UNREAD] if len(token) < KIB // 4]
            self.unread.append((kept, problem, within))

    def checked_id(self, token: bytes, row: object) -> int:
        if type(row) is not int or not 0 <= row < MAX_ROWS:
            raise self.error(
                f"gives the token {quoted(token)} the id {row!r:.40}. "
                f"An id is a whole number from 0 to {MAX_ROWS - 1:,}; correct the file."
            )
        return row

    def file(self) -> FileInfo:
        return stat(self.space.storage, self.url, "vocabulary")

    def pieces(self, file: FileInfo | None = None) -> Iterator[bytes]:
        """The file's bytes, unzipped, in pieces of `batch_bytes`. The first holds any header."""
        file = file or self.file()
        # Small requests to an object store are slow.
        ahead = min(8 * MIB, self.space.memory // 16) if is_remote(file.url) else 0
        with open_reader(self.space.storage, file, max(16 * KIB, ahead)) as raw:
            zipped = raw.peek(len(GZIP_MAGIC)).startswith(GZIP_MAGIC)
            stream: Any = gzip_ng.open(raw) if zipped else raw  # type: ignore[no-untyped-call]
            position, size = 0, max(_HEAD_BYTES, self.space.batch_bytes)
            while True:
                try:
                    piece = stream.read(size)
                except (EOFError, gzip_ng.BadGzipFile, zlib_ng.error) as error:  # type: ignore[misc]
                    raise self.error(
                        f"is a damaged or cut-off gzip file ({error}). Copy it again."
                    ) from None
                if not piece:
                    return
                self.space.advance(READING_SHARE * (raw.tell() - position) / file.size)
                position, size = raw.tell(), self.space.batch_bytes
                yield piece

    def is_zipped(self, file: FileInfo) -> bool:
        return read_bytes(self.space.storage, file, 0, len(GZIP_MAGIC)) == GZIP_MAGIC

    def text_pieces(self) -> Iterator[bytes]:
        """Like `pieces`, turned from `encoding` to UTF-8, and without a byte order mark."""
        pieces = self.recoded(self.pieces())
        first = next(pieces, b"")
        if wide := kind_of(first, WIDE_ENCODINGS):
            raise self.error(f"is {wide.upper()}. Set `encoding: {wide}`, or save it as UTF-8.")
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from pieces

    def whole(self, pieces: Iterator[bytes], cost: Callable[[bytes], int] | None = None) -> bytes:
        """All of `pieces`, if the memory that `cost` says parsing each takes is there."""
        held, needed = [], 0
        for piece in pieces:
            needed += cost(piece) if cost else UNZIPPED_GROWTH * len(piece)
            self.space.require(needed, f"to parse {self.url}")
            held.append(piece)
        return b"".join(held)

    @cached_property
    def foreign_encoding(self) -> str | None:
        """The stated encoding, unless it leaves the bytes as they are."""
        encoding = self.source.encoding
        if encoding is None or encoding == RAW_BYTES:
            return None
        try:
            b"\0\0\0\0".decode(encoding, "ignore")  # Also refuses codecs that are not for text.
        except (LookupError, ValueError):
            raise self.error(
                f"is given the unknown `encoding` {encoding!r}. Use a name such as utf-16 or "
                "latin-1."
            ) from None
        return None if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig") else encoding

    def as_utf8(self, text: bytes) -> bytes:
        return b"".join(self.recoded(iter([text]))) if self.foreign_encoding else text

    def recoded(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        if (encoding := self.foreign_encoding) is None:
            yield from pieces
            return
        try:
            for text in codecs.iterdecode(pieces, encoding):
                yield text.encode()
        except UnicodeError as error:
            cause = getattr(error, "reason", error)
            raise self.error(
                f"is not {encoding} text ({cause}). Set `encoding` to what it was saved in."
            ) from None


def kind_of(head: bytes, kinds: dict[bytes, str]) -> str | None:
    return next((kind for start, kind in kinds.items() if re.match(start, head[:KIB])), None)


@dataclass(frozen=True)
class Saving:
    """The tokens that `save_vocab` writes."""

    url: str
    batches: Callable[[], Iterator[Batch]]
    """Starts at the first token each time it is called. `ids` holds the rows."""
    has_gaps: bool
    """Whether the rows are more than the tokens' order, so that the file must state them."""
    states_ids: bool
    """Whether the vocabulary that the tokens come from stated ids."""
    column: str | None
    """The job's name for the tokens' column. With it, the same `column` reads the saved file."""
    rows: range
    absences: Callable[[Ids], Ids] | None
    """Given if a table is to list all of `rows`, with these counts."""

    def refusal(self, token: bytes, cause: str, suffix: str = _RICHER) -> OutputFormatError:
        return OutputFormatError(
            f"save_vocab {self.url} cannot hold the token {quoted(token)}, which {cause}. "
            f"Give save_vocab a name that ends in {suffix}."
        )

    def refuse_gaps(self) -> None:
        if self.has_gaps:
            raise OutputFormatError(
                f"save_vocab {self.url} cannot hold this vocabulary: its ids leave rows without "
                "a token, and this format states no ids. Give save_vocab a name that ends in "
                f"{_RICHER}."
            )

    def text(self, token: bytes) -> str:
        try:
            return token.decode()
        except UnicodeDecodeError:
            raise self.refusal(token, "is not UTF-8", ".csv or .parquet") from None
