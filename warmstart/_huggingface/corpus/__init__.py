"""Text to fit a tokenizer to: its files, what occurs in it, and the merges that it teaches."""
