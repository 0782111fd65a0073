"""Checkpoint formats, one module each. `registry` lists them and `model` says what one is."""
