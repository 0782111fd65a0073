"""Move a checkpoint's trained rows to a new vocabulary, exactly and within a memory budget."""

import importlib
from typing import TYPE_CHECKING

from warmstart._core import errors as _errors

__version__ = "0.2.0"

# Imported on first use, so that `warmstart --help` loads neither numpy nor pydantic.
_MODULES = {
    "Client": "_client",
    "Job": "_job.model",
    "Report": "_job.report",
    "align": "_library.align",
    "generate_vocab_remapping": "_library.vocab_remapping",
    "load": "_library.load",
    "load_and_remap_matrix": "_library.matrix",
    "open_checkpoint": "_library.checkpoint",
    "remap": "_library.remap",
    "remap_module": "_library.module",
    "run": "_library.run",
}
_MODULES |= {name: "_core.errors" for name in vars(_errors) if name.endswith("Error")}

if TYPE_CHECKING:
    from warmstart._client import Client as Client
    from warmstart._core.errors import *  # noqa: F403
    from warmstart._job.model import Job as Job
    from warmstart._job.report import Report as Report
    from warmstart._library.align import align as align
    from warmstart._library.checkpoint import open_checkpoint as open_checkpoint
    from warmstart._library.load import load as load
    from warmstart._library.matrix import load_and_remap_matrix as load_and_remap_matrix
    from warmstart._library.module import remap_module as remap_module
    from warmstart._library.remap import remap as remap
    from warmstart._library.run import run as run
    from warmstart._library.vocab_remapping import (
        generate_vocab_remapping as generate_vocab_remapping,
    )
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name == "rnn":
            return importlib.import_module("warmstart.rnn")
        if name not in _MODULES:
            raise AttributeError(f"module 'warmstart' has no attribute {name!r}")
        return getattr(importlib.import_module(f"warmstart.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "rnn"]
