"""Vocabularies: a module for each file format, and the aligner that turns two into a row map."""
