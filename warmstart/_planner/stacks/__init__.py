"""Axes that hold several vocabularies, or several rows for each token."""
