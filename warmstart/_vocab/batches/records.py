"""Tokens as rows of 64-bit words, which numpy can hash, move and compare in bulk.

A record is a token's bytes, padded with zeros, then a tag: its row above its length. A short token
leaves room there for a part of its hash. Tokens fall into classes by length, so a long one does not
widen the records of the others. Where all are integers, a record holds the value instead, and a
length that no short token has.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Array, Ids
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.integer_batch import IntegerBatch, IntegerType, integer_of

Records = NDArray[np.uint64]

MAX_TOKEN_BYTES = (1 << 24) - 1
MEMORY_PER_TOKEN_BYTE = 24
"""The copies of the longest token that may be alive at once."""

_WORDS = sorted({1, *(n << shift for n in (2, 3) for shift in range(21))})
INTEGERS = len(_WORDS)
"""The class of integers."""
WIDTHS = [*(words + 1 for words in _WORDS), 2]
"""The words in a record of each class."""
_CAPACITIES: Ids = np.array(_WORDS) * 8
_SHORT_BYTES = 128
"""Longer tokens are handled one by one, which costs little beside their size."""
_SIGNED, _UNSIGNED = 0xFF, 0xFE
_HALF_WORD = np.uint64(32)
_HINT_BITS = 24
_HINT_MASK = np.uint64(((1 << _HINT_BITS) - 1) << 8)
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


def census_of(batch: Batch) -> Counter[int]:
    """How many of the tokens fall into each class of length."""
    if isinstance(batch, IntegerBatch):
        values, within = batch.values, []
        low, high = int(values.min()), int(values.max())
        for size in _CAPACITIES[:2].tolist():
            # The sign takes a place.
            longer = np.count_nonzero(values >= 10**size) if high >= 10**size else 0
            longer += np.count_nonzero(values <= -(10 ** (size - 1))) if low < 0 else 0
            within.append(len(batch) - int(longer))
        first = 0
    else:
        first, last = _class_range(batch.lengths)
        within = [int(np.count_nonzero(batch.lengths <= n)) for n in _CAPACITIES[first:last]]
    return +Counter(dict(enumerate(np.diff([0, *within, len(batch)]).tolist(), first)))


def bytes_of_records(census: Counter[int]) -> int:
    return sum(8 * WIDTHS[size_class] * count for size_class, count in census.items())


def _class_range(lengths: Ids) -> tuple[int, int]:
    first, last = _CAPACITIES.searchsorted([lengths.min(), lengths.max()]).tolist()
    return first, last


def pack(batch: Batch, integers: IntegerType | None = None) -> Iterator[tuple[int, Records]]:
    """The records of a batch, for each class that it has.

    With `integers`, a token that is the decimal text of such a value is packed as that value.
    """
    if integers is not None and not isinstance(batch, IntegerBatch):
        values = [integer_of(token, integers) for token in batch.tokens()]
        is_text = np.array([value is None for value in values])
        yield from pack(batch[is_text]) if is_text.any() else ()
        kept = np.array([value for value in values if value is not None], integers)
        batch = IntegerBatch(batch.numbers[~is_text], batch.rows[~is_text], values=kept)
    tags = batch.rows.view(np.uint64) << _HALF_WORD
    if integers is not None and isinstance(batch, IntegerBatch):
        tags |= np.uint64(_SIGNED if integers.kind == "i" else _UNSIGNED)
        yield INTEGERS, np.stack([batch.values.view(np.uint64), tags], axis=1)
        return
    data = batch.data + bytes(_SHORT_BYTES + 8)
    tags |= batch.lengths.view(np.uint64)
    first, last = _class_range(batch.lengths)
    for size_class in range(first, last + 1):
        chosen: slice | Ids = slice(None)
        if first < last:
            fits = batch.lengths <= _CAPACITIES[size_class]
            if size_class > first:
                fits &= batch.lengths > _CAPACITIES[size_class - 1]
            chosen = np.flatnonzero(fits)
        starts = batch.starts[chosen]
        if len(starts):
            records = _padded(data, starts, batch.lengths[chosen], WIDTHS[size_class])
            records[:, -1] = tags[chosen]
            yield size_class, records


def unpack(records: Records) -> Batch:
    rows, lengths = rows_of(records), _lengths_of(records)
    if records.shape[1] == 2 and len(records) and lengths[0] >= _UNSIGNED:
        values = records[:, 0].view(np.int64 if lengths[0] == _SIGNED else np.uint64)
        return IntegerBatch(rows, rows, values=values)
    starts = np.arange(len(records)) * (8 * records.shape[1])
    return Batch(records.tobytes(), starts, lengths, rows, rows)


def _is_short(width: int) -> bool:
    return 8 * (width - 1) <= _SHORT_BYTES


def _padded(data: bytes, starts: Ids, lengths: Ids, width: int) -> Records:
    size = 8 * width
    if _is_short(width):
        windows = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
        records: Records = windows[starts].view(np.uint64).reshape(-1, width)
        # The words that the shortest token fills need no mask.
        for word in range(int(lengths.min()) // 8, width - 1):
            records[:, word] &= _masks(width)[word].take(lengths, mode="clip")
        return records
    records = np.zeros((len(starts), width), np.uint64)
    out = records.data.cast("B")
    for index, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        out[index * size : index * size + length] = data[start : start + length]
    return records


@cache
def _masks(width: int) -> Records:
    """Column n keeps the first n bytes of a record's words."""
    return (np.tri(8 * width, k=-1, dtype=np.uint8) * np.uint8(0xFF)).view(np.uint64).T.copy()


def rows_of(records: Records) -> Ids:
    return (records[:, -1] >> _HALF_WORD).view(np.int64)


def _lengths_of(records: Records) -> Ids:
    mask = 0xFF if _is_short(records.shape[1]) else MAX_TOKEN_BYTES
    return (records[:, -1] & np.uint64(mask)).view(np.int64)


def token_of(record: Records) -> bytes:
    return unpack(record[None]).token(0)


def hashes_of(records: Records) -> NDArray[np.uint64]:
    """Only ever a hint: no match rests on it."""
    if not _is_short(records.shape[1]):
        # Not Python's own hash, which differs from process to process.
        return np.array([_long_hash(record) for record in records], np.uint64)
    hashes = records[:, 0] * _MULTIPLIER
    shifted = np.empty_like(hashes)
    for words in records.T[1:-1]:
        hashes ^= np.right_shift(hashes, _HALF_WORD, out=shifted)
        hashes ^= words
        hashes *= _MULTIPLIER
    hashes ^= np.right_shift(hashes, _HALF_WORD, out=shifted)
    hashes *= _MULTIPLIER
    return hashes


def _long_hash(record: Records) -> int:
    return int.from_bytes(blake2b(record[:-1].data, digest_size=8).digest())


def partitions_of(hashes: NDArray[np.uint64], num_partitions: int) -> NDArray[np.uint64]:
    """Spread by the highest bits."""
    partitions = hashes >> _HALF_WORD
    partitions *= np.uint64(num_partitions)
    partitions >>= _HALF_WORD
    return partitions


def add_hints(records: Records) -> NDArray[np.uint64]:
    """Return the hashes, and keep a part of each in its record, for `match`."""
    hashes = hashes_of(records)
    if _is_short(records.shape[1]):
        records[:, -1] |= hashes & _HINT_MASK
    return hashes


def match(old: Records, new: Records) -> tuple[Ids, Ids, Ids] | None:
    """Each new token's old row, and the indices of the old and the new tokens that have no match.

    None if a side repeats a token. Most pairs meet in a table with one old record for each hint,
    and the others are sorted.
    """
    if not (len(old) and len(new)):
        if len(equal_pairs(new if len(new) else old)[0]):
            return None
        return np.empty(len(new), np.int64), np.arange(len(old)), np.arange(len(new))
    table = np.zeros(1 << min(_HINT_BITS, len(old).bit_length() + 2), np.int32)
    table[_slots(old, len(table))] = np.arange(len(old), dtype=np.int32)
    found = table.take(_slots(new, len(table)), mode="clip").astype(np.int64)
    candidates = old.take(found, axis=0, mode="clip")
    old_rows = rows_of(candidates)
    new_left = np.flatnonzero(_differ(candidates, new))
    del candidates
    found[new_left] = len(old)
    is_left = np.ones(len(old) + 1, np.bool_)
    is_left[found] = False
    old_left = np.flatnonzero(is_left[:-1])
    if len(old) - len(old_left) != len(new) - len(new_left):
        return None
    left = old.take(old_left, axis=0, mode="clip")
    holders = table.take(_slots(left, len(table)), mode="clip")
    if (~_differ(old.take(holders, axis=0, mode="clip"), left) & (holders != old_left)).any():
        return None
    first, second = equal_pairs(np.concatenate([left, new.take(new_left, axis=0, mode="clip")]))
    if len(first) and not first.max() < len(left) <= second.min():
        return None
    second -= len(left)
    old_rows[new_left[second]] = rows_of(left)[first]
    return old_rows, np.delete(old_left, first), np.delete(new_left, second)


def _slots(records: Records, size: int) -> Ids:
    slots = records[:, -1] >> np.uint64(32 - (size - 1).bit_length())
    slots &= np.uint64(size - 1)
    return slots.view(np.int64)


def equal_pairs(records: Records) -> tuple[Ids, Ids]:
    """The indices of each record and the next that holds the same token, if there is one.

    The pairs of one token follow each other, in ascending order.
    """
    index_mask = np.uint64((1 << len(records).bit_length()) - 1)
    keys = hashes_of(records)
    keys *= _MULTIPLIER  # A partition's hashes start alike.
    keys &= ~index_mask
    keys |= np.arange(len(records), dtype=np.uint64)
    keys.sort()
    alike = np.flatnonzero((keys[1:] ^ keys[:-1]) <= index_mask)
    keys &= index_mask
    order = keys.view(np.int64)
    first, second = order[:-1].take(alike), order[1:].take(alike)
    if not _differ(records.take(first, axis=0), records.take(second, axis=0)).any():
        return first, second
    # Two tokens share a hash, so sort by the bytes themselves.
    tokens = records.copy()
    tokens[:, -1] <<= _HALF_WORD
    order = tokens.view(f"V{8 * records.shape[1]}").reshape(-1).argsort(kind="stable")
    del tokens
    same = ~_differ(records.take(order[:-1], axis=0), records.take(order[1:], axis=0))
    return order[:-1][same], order[1:][same]


def _differ(spare: Records, others: Records) -> Array:
    """Whether each pair holds two tokens. `spare` is overwritten."""
    spare ^= others
    differences = spare[:, -1] << _HALF_WORD
    if not _is_short(spare.shape[1]):
        return np.asarray(spare[:, :-1].any(axis=1) | (differences != 0))
    for words in spare.T[:-1]:
        differences |= words
    return np.asarray(differences != 0)


def leaders(records: Records) -> Ids:
    """For each record, the index of the first that holds the same token."""
    first, second = equal_pairs(records)
    leader = np.arange(len(records))
    if len(first):
        starts_chain = np.concatenate([[True], first[1:] != second[:-1]])
        leader[second] = first[starts_chain][starts_chain.cumsum() - 1]
    return leader
