"""A script that lists an HDF5 file, asking its parent process for each range of bytes.

On a damaged file the HDF5 library can loop forever or allocate gigabytes, out of Python's reach.
Here that only ends this process. To start quickly, it imports nothing of warmstart.
"""

import io
import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_CPU_SECONDS_PER_STEP = 1.5
_SPARE_MEMORY = 128 << 20


class Window(io.RawIOBase):
    """A file for h5py, whose bytes come from `fetch(start, stop)`."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size = fetch, size
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        stop = min(self._size, self._position + len(out))
        data = self._fetch(self._position, stop) if self._position < stop else b""
        # h5py does not look at the count, and HDF5 expects zeros past the end.
        out[:] = data.ljust(len(out), b"\0")
        self._position += len(data)
        return len(data)


def _send(*message: object) -> None:
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_PER_STEP)
    sys.stdout.buffer.write(pickle.dumps(message))
    sys.stdout.buffer.flush()


def _fetch(start: int, stop: int) -> bytes:
    _send("read", start, stop)
    return sys.stdin.buffer.read(stop - start)


def _walk(file: Any) -> Iterator[tuple[object, ...]]:
    """A message for every group and dataset, a group before its members. No link is followed."""
    import h5py

    pending, seen = [("", file, "/")], set()
    while pending:
        path, group, own_name = pending.pop()
        item = group[own_name]
        if isinstance(item, h5py.Dataset):
            if item.is_virtual or item.external:
                yield "outside", path, "a virtual dataset or external storage"
            else:
                yield "dataset", path, _describe(item)
        elif isinstance(item, h5py.Group):
            if item.id in seen:
                raise ValueError(f"the group {path!r} is linked twice")
            seen.add(item.id)
            yield "group", path, _attributes(item)
            for name in sorted(item, key=_natural_order, reverse=True):
                inner = f"{path}/{name}" if path else name
                if "/" in name or name == ".":
                    raise ValueError(f"{name!r} is not a valid name")
                if item.id.links.get_info(name.encode()).type == h5py.h5l.TYPE_HARD:
                    pending.append((inner, item, name))
                else:
                    yield "outside", inner, "an external or soft link"


def _natural_order(name: str) -> tuple[str, int, str]:
    return name.rstrip("0123456789"), len(name), name


def _describe(dataset: Any) -> dict[str, Any]:
    import h5py

    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    # An HDF5 type may have padding bits or an odd exponent, which only h5py converts.
    is_plain = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return {
        "shape": dataset.shape,
        "dtype": dataset.dtype,
        "chunks": dataset.chunks,
        "offset": dataset.id.get_offset() if is_plain else None,
        "stored_size": dataset.id.get_storage_size(),
        "address": h5py.h5o.get_info(dataset.id).addr,
        "attributes": _attributes(dataset),
        "strings": dataset[...] if is_text else None,
    }


def _attributes(item: Any) -> dict[str, Any]:
    """Those that are numbers or text. Others may point into the file, and could not be kept."""
    import h5py

    dtypes = {name: item.attrs.get_id(name).dtype for name in item.attrs}
    return {
        name: item.attrs[name]
        for name, dtype in dtypes.items()
        if dtype.kind in "biufc" or h5py.check_string_dtype(dtype)
    }


def _main(size: int) -> None:
    import h5py

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Only Linux holds a process to this limit. A lower one that is already set stays.
    with suppress(OSError, ValueError), open("/proc/self/statm") as status:
        limit = int(status.read().split()[0]) * resource.getpagesize() + _SPARE_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    _send("started")
    try:
        for message in _walk(h5py.File(Window(_fetch, size), "r")):
            _send(*message)
    except Exception as error:
        _send("damaged", str(error) or type(error).__name__)
    else:
        _send("done")
    os._exit(0)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
