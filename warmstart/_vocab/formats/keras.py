"""A lookup layer's vocabulary in a `.keras` file, with its mask and OOV rows. `column` names it."""

import itertools
from collections.abc import Iterator
from functools import cache

from warmstart._checkpoints.entries.token_maps import NotRewritable
from warmstart._checkpoints.files.zip_archive import ZIP_MAGIC
from warmstart._checkpoints.keras.archive import KerasArchive
from warmstart._checkpoints.keras.hdf5 import scan
from warmstart._checkpoints.keras.layers import ModelConfig
from warmstart._checkpoints.keras.lookups import Lookup, find_lookups, parsing_memory
from warmstart._core.phrases import first_few, suggest
from warmstart._job.inline_tokens import token_bytes
from warmstart._storage.reading import read_bytes
from warmstart._vocab.batches.batch import Batch, batches_of
from warmstart._vocab.formats.model import Listing


def read(listing: Listing) -> Iterator[Batch]:
    storage = listing.space.storage
    is_folder = storage.is_folder(listing.url)
    if not is_folder and read_bytes(storage, listing.file(), 0, len(ZIP_MAGIC)) != ZIP_MAGIC:
        raise listing.error(
            "is not a .keras archive, and only those hold a lookup layer's tokens. Name the file "
            "that `model.save` wrote, or a list of the tokens."
        )
    archive = KerasArchive(storage, listing.url)
    listing.space.require(parsing_memory(archive), f"to parse {listing.url}")
    listing.unit = "token"
    model = ModelConfig(archive, cache(lambda: scan(archive.weights())))
    lookup = _choose(listing, find_lookups(model))
    try:
        reserved, tokens = lookup.read(listing.as_utf8)
        listing.imply(reserved)
        numbered = zip((token_bytes(str(token)) for token in tokens), itertools.count(1))
        yield from batches_of(numbered, listing.space.batch_bytes)
    except NotRewritable as error:
        raise listing.error(f"has a layer {lookup.layer.name!r} that {error}") from None
    except UnicodeError as error:
        raise listing.error(f"has a part that cannot be read ({error}). Save it again.") from None
    listing.may_list_reserved = reserved is None


def _choose(listing: Listing, lookups: list[Lookup]) -> Lookup:
    wanted = listing.source.column
    if not lookups:
        raise listing.error(
            "has no StringLookup, IntegerLookup or TextVectorization layer with saved tokens. "
            "Name a list of the tokens instead."
        )
    names = ["/".join(lookup.layer.names) for lookup in lookups]
    fitting = [x for x, name in zip(lookups, names, strict=True) if wanted in (name, x.layer.path)]
    fitting = fitting or [x for x in lookups if wanted is None or str(wanted) == x.layer.name]
    if len(fitting) == 1:
        return fitting[0]
    cause = "has several lookup layers" if fitting else f"has no lookup layer named {wanted!r}"
    hint = "" if fitting else suggest(str(wanted), names)
    raise listing.error(f"{cause}. Set `column` to one of {first_few(names, 20)}.{hint}")
