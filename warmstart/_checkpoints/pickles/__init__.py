"""Pickles as inert data: read and written without importing or calling what they name."""
