"""Reading a table of token attributes, for `init: features`."""
