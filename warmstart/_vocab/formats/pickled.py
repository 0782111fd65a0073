"""A token map in a pickle or a torch file, which is read as data and never run."""

from collections.abc import Iterator, Mapping

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.entries.tensors import entry_of_tensor
from warmstart._checkpoints.entries.token_maps import about
from warmstart._checkpoints.files.zip_archive import ZIP_MAGIC
from warmstart._checkpoints.pickles.cost import memory_for
from warmstart._checkpoints.pickles.reader import read_pickle
from warmstart._checkpoints.registry import checkpoint_memory, read_checkpoint
from warmstart._checkpoints.torch.entries import entries_in, named_values
from warmstart._checkpoints.torch.tree import Tree
from warmstart._core.errors import CorruptCheckpointError
from warmstart._core.urls import name_of
from warmstart._storage.reading import read_bytes
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.formats.model import UNZIPPED_GROWTH, Listing
from warmstart._vocab.stored.entry import StoredEntry, opened

_SAVE_AGAIN = "If you trust it, load it in Python, and save the tokens with `pickle.dump`."


def read(listing: Listing) -> Iterator[Batch]:
    column, stated = listing.source.column, listing.side_of_ids()
    entries = _of_checkpoint(listing) if _is_archive(listing) else _of_pickle(listing)
    name = name_of(listing.url) if column is None else str(column)
    if (entry := entries.get(name)) is None or entry.token_map is None:
        raise listing.needs_column(_maps(entries, ""))
    if not opened(name, entry) and (inside := _maps(entries, "" if column is None else f"{name}.")):
        raise listing.needs_column(inside)
    label = listing.label if column is None else f"{name!r} in {listing.label}"
    with about(label):
        # The name may tell which side has the rows, as `idx2item.pkl` does.
        own = name.partition(".")[0] if column is None else name
        stored = StoredEntry(own, entry.token_map(), label)
    stored.orient(None, stated)
    yield from stored.batches(listing)


def _maps(entries: Mapping[str, Entry], prefix: str) -> list[str]:
    return [
        name for name, entry in entries.items() if name.startswith(prefix) and opened(name, entry)
    ]


def _is_archive(listing: Listing) -> bool:
    return read_bytes(listing.space.storage, listing.file(), 0, len(ZIP_MAGIC)) == ZIP_MAGIC


def parsing_memory(listing: Listing) -> int:
    if _is_archive(listing):
        return checkpoint_memory(listing.space.storage, listing.url)
    file = listing.file()
    if listing.is_zipped(file):  # It cannot be read in ranges, so this is the worst case.
        return 40 * sum(map(len, listing.pieces(file)))
    size = memory_for(lambda *span: read_bytes(listing.space.storage, file, *span), file.size)
    return size + UNZIPPED_GROWTH * file.size


def _of_checkpoint(listing: Listing) -> dict[str, Entry]:
    listing.space.require(parsing_memory(listing), f"to parse {listing.url}")
    checkpoint = read_checkpoint(listing.space.storage, listing.url)
    entries, tensors = dict(checkpoint.entries()), checkpoint.tensors
    if (name := str(listing.source.column)) in tensors:
        entries[name] = entry_of_tensor(tensors, name)
    elif [*tensors] == ["array"]:
        entries[name_of(listing.url)] = entry_of_tensor(tensors, "array")
    return entries


def _of_pickle(listing: Listing) -> dict[str, Entry]:
    data = listing.whole(listing.pieces())
    if not data.startswith(b"\x80"):
        raise listing.error(
            f"is no pickle of protocol 2 or later. {_SAVE_AGAIN} If it is another kind of file, "
            "set `format`."
        )

    def part(start: int, stop: int) -> bytes:
        return data[start:stop]

    listing.space.require(memory_for(part, len(data)), f"to parse {listing.url}")
    try:
        root = read_pickle(part, len(data), listing.url).root
    except CorruptCheckpointError:
        raise listing.error(
            "is cut off, or was written by joblib or Python 2, whose pickles are not read. "
            f"Copy it again. {_SAVE_AGAIN}"
        ) from None
    if type(root) is int:
        raise listing.error(f"has PyTorch's legacy format, or is one number. {_SAVE_AGAIN}")
    return entries_in(named_values(Tree(root, listing.url)))
