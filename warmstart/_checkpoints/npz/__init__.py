"""NumPy's .npz: a zip of npy files. Deflated members are read, and stored ones are written."""

from warmstart._checkpoints.npz.reader import read, recognises
from warmstart._checkpoints.npz.writer import lay_out

__all__ = ["lay_out", "read", "recognises"]
