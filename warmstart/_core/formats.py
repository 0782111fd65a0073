"""The one list of checkpoint formats. Each is a module of that name in `_checkpoints`.

It stands here because the job and the command name formats too, and must not import them.
"""

from typing import NamedTuple


class Registration(NamedTuple):
    suffixes: tuple[str, ...] = ()
    """An output with one of these gets the format, unless the job states another."""
    writable: bool = True


# In the order in which they are asked about a file. Those with the weakest marks come last.
FORMATS = {
    "npy": Registration((".npy",)),
    "npz": Registration((".npz",)),
    "safetensors": Registration((".safetensors",)),
    "keras": Registration((".weights.h5", ".keras")),
    "dcp": Registration(),
    "torch": Registration((".pt", ".pth")),
    "tf": Registration(),
    "zarr": Registration((".zarr",)),
    "orbax": Registration(),
    "word2vec": Registration(writable=False),
}
OUTPUT_FORMATS = tuple(name for name, known in FORMATS.items() if known.writable)
