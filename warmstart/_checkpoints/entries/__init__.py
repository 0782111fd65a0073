"""A checkpoint's values beside its tensors, and how those that hold tokens are rewritten."""
