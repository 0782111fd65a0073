"""What makes the command's own process start and end sooner. The library changes none of it."""

import atexit
import gc
import os


def before_imports() -> None:
    # Else each of OpenBLAS's threads spins for a tenth of a second once numpy is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Else pydantic reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Imports leave next to no garbage, and the end of the process frees everything.
    gc.disable()
    atexit.register(gc.freeze)


def after_imports() -> None:
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
