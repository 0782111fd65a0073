"""The job that `inspect` drafts: each stored vocabulary with the tensors and sizes that fit it."""
