"""What one `torch.save` wrote in a distributed checkpoint: an item, or a file beside the index."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import islice

from warmstart._checkpoints.entries.model import Content, Entry, Item
from warmstart._checkpoints.entries.token_maps import Replacement, TokenMap
from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.zip_archive import ZIP_MAGIC
from warmstart._checkpoints.files.zip_writer import CarriedRecord
from warmstart._checkpoints.pickles.cost import SMALL_PICKLE
from warmstart._checkpoints.pickles.nodes import mapping
from warmstart._checkpoints.pickles.writer import write_pickle
from warmstart._checkpoints.torch.archive import TorchArchive, archive_segments
from warmstart._checkpoints.torch.entries import entries_in, named_values, replaced_values
from warmstart._checkpoints.torch.tree import Tree
from warmstart._checkpoints.torch.views import decode
from warmstart._core.errors import (
    CorruptCheckpointError,
    LimitError,
    UnknownFormatError,
    UnsupportedError,
)
from warmstart._core.layout import Segment, Streamed

WHOLE = "value"
"""The name of all of it. Those of its parts go on from there."""


class Saved(FileRange):
    def memory(self) -> int:
        archive = self.archive() if self.size > SMALL_PICKLE else None
        return archive.memory() if archive else 0

    def value(self) -> object:
        archive = self.archive()
        return archive.read_values().root if archive else None

    def copy(self) -> Streamed:
        return Streamed(self.size, self._checked_pieces)

    def _checked_pieces(self) -> Iterator[bytes]:
        pieces = self.pieces()
        first = next(pieces, b"")
        if first.startswith(ZIP_MAGIC):
            with suppress(UnknownFormatError, UnsupportedError):  # Some other kind of zip.
                label = f"The value at byte {self.offset:,} of {self.file.url}"
                TorchArchive(self, label).confirm()
        yield first
        yield from pieces

    def archive(self) -> TorchArchive | None:
        # A custom planner may store any bytes.
        with suppress(UnknownFormatError, CorruptCheckpointError):
            return TorchArchive(self, self.file.url)
        return None


class _Opened:
    def __init__(self, saved: Saved) -> None:
        self.archive = saved.archive()
        pickle = self.archive.read_values() if self.archive else None
        self.protocol = pickle.protocol if pickle else 2
        self.tree = tree = Tree(mapping([(WHOLE, pickle and pickle.root)]), "")
        self.members = {name: m for name, m in named_values(tree).items() if m.holder}
        self.entries = {WHOLE: Entry(), **entries_in(self.members)}

    def contents(self, name: str) -> Iterator[Content]:
        yield from self.entries[name].contents()
        for node in self.tree.tensors if name == WHOLE else ():
            if view := decode(node, self.tree.holds_tensor):
                yield Content("tensor", 0, lambda _: [], view.shape)


class SavedEntries:
    """A checkpoint may have many large items, so only one that is to be rewritten is held."""

    def __init__(self, saved: Saved) -> None:
        self.saved = saved

    @cached_property
    def _held(self) -> _Opened:
        return _Opened(self.saved)

    def entries(self) -> dict[str, Entry]:
        memory = cache(self.saved.memory)
        try:
            opened = _Opened(self.saved)
        except (LimitError, UnsupportedError, CorruptCheckpointError):
            # It fails again if the job has to look into it.
            return {WHOLE: Entry(lambda: self._held.contents(WHOLE), memory)}
        places: dict[object, str] = {}
        return {
            name: Entry(
                partial(iter, [*self._unread(opened, name)]),
                memory,
                entry.number,
                token_map=entry.token_map and partial(self._token_map, name),
                resized=entry.resized and partial(self._resized, name),
                place=(self, places.setdefault(entry.place or name, name)),
                is_removable=entry.can_be_left_out or name == WHOLE,
            )
            for name, entry in opened.entries.items()
        }

    def _unread(self, opened: _Opened, name: str) -> Iterator[Content]:
        for number, content in enumerate(opened.contents(name)):
            yield replace(content, pick=partial(self._pick, name, number))

    def _pick(self, name: str, number: int, positions: Sequence[int]) -> Sequence[Item]:
        opened = vars(self).get("_held") or _Opened(self.saved)
        return next(islice(opened.contents(name), number, None)).pick(positions)

    def _token_map(self, name: str) -> TokenMap:
        token_map = self._held.entries[name].token_map
        assert token_map is not None
        return token_map()

    def _resized(self, name: str, number: int) -> Replacement:
        resized = self._held.entries[name].resized
        assert resized is not None
        return resized(number)

    def edited(self, new: Mapping[str, Replacement], excluded: Iterable[str]) -> list[Segment]:
        held = self._held
        archive = held.archive
        assert archive is not None
        replaced = replaced_values(held.members, new)
        omitted = {id(held.members[name].value) for name in excluded}
        _, value = replaced.get(id(held.tree.root), held.tree.root).keyed
        storages = {
            name.removeprefix("data/"): CarriedRecord(
                info.file_size, partial(archive.read_pieces, name), info.CRC
            )
            for name, info in archive.records.items()
            if name.startswith("data/")
        }
        return archive_segments(write_pickle(value, held.protocol, omitted, replaced), storages)
