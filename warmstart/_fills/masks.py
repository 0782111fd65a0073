"""Telling mask values, such as -inf or a CRF's -10000, from ordinary large ones.

No list of values would do: dtypes round a mask, and weight decay shrinks it. What marks masks is
that they are few, very negative, and far from all else in their tensor. So the summing notes which
large values occur, as a set that no order of reading changes.
"""

import numpy as np

from warmstart._core.arrays import Array

_SMALLEST_MASK = 8000
_GAP = 10
"""A mask's magnitude is at least this many times that of any other value."""
_SAME, _DISTINCT = 1.02, 2
"""Two masks are within the first ratio, or beyond the second. Values between are a spread."""
_LARGEST = float(np.finfo(np.float32).max)
_LEVELS = 1 << 16


def large_values(values: Array) -> int:
    """A bit set of `values`, cut to their first 16 bits as float32.

    It is empty if all are too small to bear on what is a mask.
    """
    small = _SMALLEST_MASK / _GAP
    if -small < values.min() and values.max() < small:
        return 0
    seen, flat = np.zeros(_LEVELS, np.bool_), values.reshape(-1)
    for start in range(0, len(flat), _LEVELS):
        narrow = flat[start : start + _LEVELS].clip(-_LARGEST, _LARGEST).astype(np.float32)
        seen[narrow.view(np.uint32) >> 16] = True
    return int.from_bytes(np.packbits(seen).tobytes())


def mask_limit(large: int) -> float | None:
    """A number that the masks lie below, if the union of `large_values` shows any."""
    seen = np.unpackbits(np.frombuffer(large.to_bytes(_LEVELS // 8), np.uint8))
    values = (np.flatnonzero(seen).astype(np.uint32) << 16).view(np.float32)
    values = np.sort(values[np.isfinite(values)])
    highest = float(values.max(initial=0))
    sizes: list[float] = (-values[values < 0]).tolist()
    limit, leader = None, np.inf
    for size, following in zip(sizes, [*sizes[1:], 0.0], strict=False):
        if size < _SMALLEST_MASK or _SAME < leader / size < _DISTINCT:
            break
        if leader / size >= _DISTINCT:
            leader = size
        if size >= _GAP * max(following, highest):
            limit = -size / 2
    return limit
