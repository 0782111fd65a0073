"""Orbax: a step's folder, or a CheckpointManager's folder of steps.

Arrays are zarr, in folders or inside an OCDBT database. Both are read, and folders are written.
"""

from warmstart._checkpoints.orbax.reader import read
from warmstart._checkpoints.orbax.steps import owns_file, recognises
from warmstart._checkpoints.orbax.writer import lay_out

__all__ = ["lay_out", "owns_file", "read", "recognises"]
