"""Keras 3 weights: an HDF5 file, alone as `.weights.h5` or inside a `.keras` archive."""

from warmstart._checkpoints.keras.reader import read, recognises
from warmstart._checkpoints.keras.writer import lay_out

__all__ = ["lay_out", "read", "recognises"]
