"""The HTTP service of warmstart."""
