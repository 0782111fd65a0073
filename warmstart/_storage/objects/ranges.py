"""Byte ranges of an object, streamed straight into the caller's buffer."""

from collections.abc import Iterator

from warmstart._errors import InputChangedError, StorageError
from warmstart._protocols import FileInfo
from warmstart._sizes import KIB, MIB
from warmstart._storage.objects import calls
from warmstart._storage.objects.connection import connect, explained, persist
from warmstart._tensor import Ids

READ_MEMORY = calls.REQUESTS_AT_ONCE * MIB
"""The most that all reads of a process hold beside their buffers."""
_REQUEST_SIZE = 8 * MIB
_PIECE_SIZE = 64 * KIB


def read_ranges(file: FileInfo, spans: Ids, out: memoryview) -> None:
    calls.side_by_side(lambda request: _read_range(file, *request), _requests(spans, out))


def _requests(spans: Ids, out: memoryview) -> Iterator[tuple[int, memoryview]]:
    position = 0
    for offset, size in spans.tolist():
        for start in range(0, size, _REQUEST_SIZE):
            stop = min(size, start + _REQUEST_SIZE)
            yield offset + start, out[position + start : position + stop]
        position += size


def _changed(file: FileInfo) -> InputChangedError:
    return InputChangedError(
        f"{file.url} was replaced or removed while the job was reading it. "
        "Run the job again once nothing is writing to it."
    )


def _read_range(file: FileInfo, offset: int, out: memoryview) -> None:
    store, key = connect(file.url)
    from obstore.exceptions import GenericError, PreconditionError

    stop, filled = offset + len(out), 0
    if stop > file.size:
        raise StorageError(
            f"Cannot read {file.url}: it ends at byte {file.size:,}, before the data that is due "
            f"at byte {stop:,}. Check that it was uploaded whole."
        )

    def read_the_rest() -> None:
        nonlocal filled
        if filled == len(out):
            return
        condition = f'"{file.version}"' if file.version else None
        reply = store.get(key, options={"range": (offset + filled, stop), "if_match": condition})
        # Not every store heeds If-Match.
        if (calls.version_of(reply.meta), reply.meta["size"]) != (file.version, file.size):
            raise _changed(file)
        for piece in reply.stream(min_chunk_size=_PIECE_SIZE):
            out[filled : filled + len(piece)] = piece
            filled += len(piece)
        if filled < len(out):
            raise GenericError(f"the reply ended {len(out) - filled:,} bytes early")

    with explained("read", file.url):
        try:
            persist(read_the_rest)
        except (PreconditionError, FileNotFoundError):
            raise _changed(file) from None
        except GenericError as error:
            # A reply that was cut is resumed inside obstore, which then hides this cause.
            if "status code: 416" in str(error) or "Precondition" in str(error):
                raise _changed(file) from None
            raise
