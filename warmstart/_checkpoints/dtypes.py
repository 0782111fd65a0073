"""The numeric types of all formats, by the names that numpy and ml_dtypes give them."""

from typing import Any

import numpy as np

NUMPY_TYPES = (
    "bool",
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64"),
    *("complex64", "complex128"),
)
ML_TYPES = (
    "bfloat16",
    *("float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn", "float8_e4m3fnuz"),
    *("float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    # These take a whole byte for each value, so a format that packs them cannot use them.
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int2", "int4", "uint2", "uint4"),
)
NUMERIC_TYPES = NUMPY_TYPES + ML_TYPES


def dtype_named(name: str) -> np.dtype[Any]:
    """The type for one of `NUMERIC_TYPES`. `dtype.name` is the way back."""
    if name in NUMPY_TYPES:
        return np.dtype(name)
    if name not in ML_TYPES:
        raise KeyError(name)
    scalar: type[np.generic] = getattr(_ml_dtypes(), name)
    return np.dtype(scalar)


def float_limits(dtype: np.dtype[Any]) -> "np.finfo[Any]":
    limits: np.finfo[Any] = (_ml_dtypes() if dtype.name in ML_TYPES else np).finfo(dtype)
    return limits


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    limits = (_ml_dtypes() if dtype.name in ML_TYPES else np).iinfo(dtype)
    return int(limits.min), int(limits.max)


def _ml_dtypes() -> Any:
    """Imported only for its own types: that takes longer than a small job does."""
    import ml_dtypes

    return ml_dtypes
