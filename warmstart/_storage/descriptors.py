"""Whole reads and writes on file descriptors, and the system's errors in our words."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from warmstart._crc import Bytes
from warmstart._errors import NoSpaceError, StorageError, WarmstartError


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    """Turn an OSError into a WarmstartError about `path`."""
    try:
        yield
    except WarmstartError:
        raise
    except OSError as error:
        cause = f"Cannot {verb} {path}: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise NoSpaceError(
                f"{cause} Free some space, raise the limit on file size, or use another disk."
            ) from error
        raise StorageError(f"{cause} Check the path and its permissions.") from error


def write_at(descriptor: int, offset: int, data: Bytes) -> None:
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count


def read_at(descriptor: int, offset: int, out: memoryview) -> None:
    while out:
        count = os.preadv(descriptor, [out], offset)
        if not count:
            raise OSError(errno.EIO, f"it ends at byte {offset:,}, before the data that is due")
        out, offset = out[count:], offset + count
