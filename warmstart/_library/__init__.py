"""The public functions that work on arrays and lists in memory, one module each."""
