"""The `warmstart` command. Until a command runs, only click is imported."""

from warmstart._cli.entry import main

__all__ = ["main"]
