"""A module for each vocabulary format. `model` has the seam, `registry` the list."""
