"""Vocabularies that a checkpoint holds: read as a side, held to each other, and rewritten."""
