"""What the formats share about bytes in files: ranges, zip archives, and tensors that lie there."""
