"""Holds the tokens of a text format to the encoding that they were read in."""

from collections.abc import Iterable, Iterator

from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.integer_batch import IntegerBatch
from warmstart._vocab.formats.model import RAW_BYTES, Listing


def checked_text(listing: Listing, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Text beyond ASCII in another encoding is hardly ever valid UTF-8 from end to end."""
    encoding = listing.foreign_encoding
    may_be_utf8, is_ascii = listing.source.encoding != RAW_BYTES, True
    for batch in batches:
        try:
            if may_be_utf8 and not isinstance(batch, IntegerBatch) and not batch.data.isascii():
                stored = batch.data.decode().encode(encoding) if encoding else batch.data
                is_ascii &= stored.decode().isascii()
        except UnicodeError as error:
            may_be_utf8 = False
            if isinstance(error, UnicodeDecodeError) and not encoding:
                # The buffer may also hold lines that gave no token.
                index = max(0, int(batch.starts.searchsorted(error.start, "right")) - 1)
                listing.doubt(
                    f"is not UTF-8 on {listing.unit} {batch.numbers[index]}. If it is text, set "
                    "`encoding` to what it was saved in, such as `encoding: cp1252`. If its "
                    "tokens are raw bytes, set `encoding: bytes`."
                )
        yield batch
    if encoding and may_be_utf8 and not is_ascii:
        listing.doubt(
            f"is valid UTF-8, which `save_vocab` always writes, but is to be read as {encoding}. "
            "If it is UTF-8, set `encoding: utf-8`. If not, convert it to UTF-8."
        )
