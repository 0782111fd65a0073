"""TensorFlow bundles: `PREFIX.index`, a sorted table of entries, and the data shards it names."""

from warmstart._checkpoints.tf.prefix import recognises
from warmstart._checkpoints.tf.reader import read
from warmstart._checkpoints.tf.writer import lay_out

__all__ = ["lay_out", "read", "recognises"]
