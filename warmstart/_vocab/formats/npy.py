"""A one-dimensional .npy array of integers or strings."""

import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from warmstart._checkpoints.npy import header_bytes
from warmstart._core.arrays import Array
from warmstart._core.sizes import KIB
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.integer_batch import IntegerBatch, integer_of
from warmstart._vocab.formats.model import Listing, Saving
from warmstart._vocab.formats.text import check_token_size

_MAX_SAVED_CHARACTERS = KIB
_INT64 = np.dtype(np.int64)


def read(listing: Listing) -> Iterator[Batch]:
    listing.unit = "entry"
    # The file may be gzipped, so it is parsed as a stream.
    pieces = listing.pieces()
    head = io.BytesIO(next(pieces, b""))
    length, dtype = _read_header(listing, head)
    done, data = 0, b""
    for piece in itertools.chain([head.read()], pieces):
        data += piece
        count = min(len(data) // dtype.itemsize, length - done)
        values = np.frombuffer(data, dtype, count)
        for start in range(0, count, listing.space.batch_rows):
            part = values[start : start + listing.space.batch_rows]
            yield _batch(listing, part, done + start + 1)
        done += count
        data = data[count * dtype.itemsize :] if done < length else b""
    if done < length:
        raise listing.error(f"is cut off after {done:,} of its {length:,} tokens. Copy it again.")


def _read_header(listing: Listing, head: io.BytesIO) -> tuple[int, np.dtype[Any]]:
    try:
        major, _ = npy_format.read_magic(head)
        parse = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, _, dtype = parse(head)
    except Exception:  # numpy lets the errors of Python's own parser through.
        raise listing.error("has no readable npy header. Copy it again, or set `format`.") from None
    if dtype.kind not in "iuUS" or not dtype.itemsize:
        kind = "pickled objects, which could run code" if dtype.hasobject else f"{dtype} values"
        raise listing.error(
            f"holds {kind}. Tokens are integers or strings: convert the array with `astype`, and "
            "save it again."
        )
    if not shape or shape[0] < 0 or any(size != 1 for size in shape[1:]):
        raise listing.error(f"has the shape {shape}. Save one token for each row, in one column.")
    check_token_size(listing, dtype.itemsize)
    return int(shape[0]), dtype


def _batch(listing: Listing, values: Array, first: int) -> Batch:
    numbers = np.arange(first, first + len(values))
    if values.dtype.kind in "iu":
        return IntegerBatch.of_array(values, numbers)
    if values.dtype.kind == "S":
        return Batch.of(list(map(listing.as_utf8, values.tolist())), numbers)
    try:
        # numpy itself does not check that the code points exist.
        values.astype(values.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    except UnicodeDecodeError:
        raise listing.error("holds a string that is not Unicode. Save it again.") from None
    return Batch.of([text.encode() for text in values.tolist()], numbers)


def write(saving: Saving) -> Iterator[bytes]:
    saving.refuse_gaps()
    count, longest, integers = 0, 1, True
    for batch in saving.batches():
        count += len(batch)
        if isinstance(batch, IntegerBatch):
            batch = batch[np.array([batch.values.argmin(), batch.values.argmax()])]
        for token in batch.tokens():
            characters = len(saving.text(token))
            if token.endswith(b"\0") or characters > _MAX_SAVED_CHARACTERS:
                cause = "ends in NUL" if token.endswith(b"\0") else "would widen all others"
                raise saving.refusal(token, cause)
            longest = max(longest, characters)
            integers = integers and integer_of(token, _INT64) is not None
    dtype = np.dtype("<i8" if integers else f"<U{longest}")
    yield header_bytes((count,), dtype)
    for batch in saving.batches():
        if integers and isinstance(batch, IntegerBatch):
            yield batch.values.astype(dtype).tobytes()
            continue
        values = list(map(int if integers else bytes.decode, batch.tokens()))
        step = max(1, len(batch.data) // dtype.itemsize)
        for start in range(0, len(values), step):
            yield np.array(values[start : start + step], dtype).tobytes()
