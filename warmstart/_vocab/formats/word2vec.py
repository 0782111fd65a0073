"""The tokens of a word2vec or GloVe file, cut as its reader of vectors cuts them."""

from collections.abc import Iterator

from warmstart._checkpoints.word2vec import iter_tokens
from warmstart._vocab.batch import Batch, batches_of
from warmstart._vocab.formats.model import Listing


def read(listing: Listing) -> Iterator[Batch]:
    return batches_of(_entries(listing), listing.batch_bytes)


def _entries(listing: Listing) -> Iterator[tuple[bytes, int, None]]:
    encoding = listing.foreign_encoding()
    for index, (line, token) in enumerate(iter_tokens(listing.space.storage, listing.file())):
        if index % 1024 == 0:
            listing.space.advance()
        if encoding is not None:
            token = b"".join(listing.recoded([token], encoding))
        yield token, line, None
