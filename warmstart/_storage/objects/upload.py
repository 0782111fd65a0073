"""Staged files. A small one waits as an object of the attempt. A large one waits as a multipart
upload that is not completed, so that on S3 and GCS it needs no copy.
"""

import mmap
import threading
import time
import weakref
from collections.abc import Iterator

from warmstart._core.crc import Bytes
from warmstart._core.errors import CancelledError, StorageError
from warmstart._core.sizes import MIB
from warmstart._core.storage import FileInfo
from warmstart._storage.objects import calls
from warmstart._storage.objects.connection import connect, explained, retry

MIN_PART = 5 * MIB
MAX_PARTS = 10_000
_BYTES_IN_FLIGHT = 4 * MIN_PART
_CONNECTION_MEMORY = MIB
_SLOW_PART = 4 * MIN_PART
_ABORT_SECONDS = 10
_DRAIN_SECONDS = 120


def part_size(size: int) -> int:
    """Equal parts that leave under MAX_PARTS bytes over: all that must be held until the commit."""
    return size // max(1, min(size // MIN_PART, MAX_PARTS - 1))


def _parts_in_flight(size: int) -> int:
    return max(1, _BYTES_IN_FLIGHT // max(MIN_PART, part_size(size) - MIB))


def upload_memory(size: int) -> int:
    """The most that the sink of a file of `size` bytes holds."""
    parts = _parts_in_flight(size)
    return min(size, (parts + 1) * part_size(size)) + parts * _CONNECTION_MEMORY


class _OrderedSink:
    """Takes the bytes of a file in order, and cuts them into parts."""

    rewritable = False

    def __init__(self, url: str, size: int, attempt: str, part: int) -> None:
        self.url = url
        self.size = size
        self._attempt = attempt
        self._part_size = part
        self._part: memoryview | None = None
        self._position = 0
        self._failure: BaseException | None = None
        self._changed = threading.Condition()

    def write(self, offset: int, data: Bytes, *, final: bool = True) -> None:
        rest = memoryview(data)
        if not rest.nbytes:
            return
        rest = rest.cast("B")
        with self._changed:
            self._changed.wait_for(lambda: self._failure or self._position >= offset)
            self._raise_failure()
            if offset != self._position or offset + len(rest) > self.size:
                raise ValueError(f"bytes {offset:,}+{len(rest):,} are not next in {self.url}")
        try:
            while rest:
                count = self._fill_part(offset, rest)
                rest, offset = rest[count:], offset + count
        except BaseException as error:
            self._fail(error)
            raise
        with self._changed:
            self._position = offset
            self._changed.notify_all()

    def _fill_part(self, offset: int, data: memoryview) -> int:
        at = offset % self._part_size
        if self._part is None:
            # Unlike the heap, a mapping goes back to the system as soon as its part is sent.
            self._part = memoryview(mmap.mmap(-1, min(self._part_size, self.size - offset)))
        count = min(len(data), len(self._part) - at)
        self._part[at : at + count] = data[:count]
        if at + count == len(self._part):
            part, self._part = self._part, None
            self._send(part)
        return count

    def _send(self, part: memoryview) -> None:
        raise NotImplementedError

    def read_into(self, offset: int, out: memoryview) -> None:
        raise NotImplementedError("an upload cannot be read back")

    def copy_from(self, file: FileInfo, file_offset: int, offset: int, size: int) -> bool:
        return False

    def close(self) -> None:
        pass

    def check_whole(self) -> None:
        self._raise_failure()
        if self._position != self.size:
            raise StorageError(
                f"Only {self._position:,} of the {self.size:,} bytes of {self.url} were written, "
                "so it is not published. Run the job again."
            )

    def abandon(self) -> None:
        self._fail(CancelledError(f"The upload of {self.url} was given up."))

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure


class SmallSink(_OrderedSink):
    """A file of less than one part."""

    def __init__(self, url: str, size: int, attempt: str, staged: str) -> None:
        super().__init__(url, size, attempt, size)
        self._staged = staged

    def _send(self, part: memoryview) -> None:
        calls.put(self._staged, [part], self._attempt)

    def publish(self, replace: bool) -> None:
        # Not a copy within the store, which could not be told to spare an existing object.
        data = calls.get(self._staged) if self.size else b""
        if data is None:
            raise StorageError(f"The staged copy of {self.url} is gone. Run the job again.")
        calls.put(self.url, [data], self._attempt, replace=replace)

    def discard(self) -> None:
        self.abandon()


class MultipartSink(_OrderedSink):
    """obstore completes an upload when its iterator ends, and aborts it when that raises.

    So a thread runs the upload, and the iterator holds back its end until `publish`.
    """

    def __init__(self, url: str, size: int, attempt: str) -> None:
        super().__init__(url, size, attempt, part_size(size))
        self._offered: list[memoryview] = []
        self._in_flight: weakref.WeakSet[object] = weakref.WeakSet()
        self._wants_part = False
        self._begun = False
        self._released = False
        self._thread = threading.Thread(target=self._upload, name="warmstart-upload", daemon=True)
        self._thread.start()

    def _send(self, part: memoryview) -> None:
        if len(part) == self._part_size:
            self._in_flight.add(part.obj)
        with self._changed:
            self._offered.append(part)
            self._wants_part = False
            self._changed.notify_all()
            # The next part is not begun until this one is in flight.
            self._changed.wait_for(lambda: self._failure or self._wants_part)
            self._raise_failure()

    def close(self) -> None:
        """Wait until obstore lets go of the parts, so that the next file has their memory."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._in_flight and self._failure is None and time.monotonic() < deadline:
            time.sleep(0.005)

    def _parts(self) -> Iterator[memoryview]:
        self._begun = True
        while True:
            with self._changed:
                self._wants_part = not self._offered
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._failure or self._offered or self._released)
                self._raise_failure()
                if not self._offered:
                    return
            yield self._offered.pop()

    def _upload(self) -> None:
        def put() -> None:
            slow = self._part_size > _SLOW_PART or self.size > 1000 * MIN_PART
            store, key = connect(self.url, "bulk" if slow else "usual")
            try:
                store.put(
                    key,
                    self._parts(),
                    attributes={calls.STAMP: self._attempt},
                    use_multipart=True,
                    chunk_size=self._part_size,
                    max_concurrency=_parts_in_flight(self.size),
                )
            except Exception:
                if not self._begun:
                    raise
                # Parts that are sent are not held, so from here on there is no second try.
                with explained("write", self.url):
                    raise

        try:
            with explained("write", self.url):
                retry(put)
        except BaseException as error:
            self._fail(error)

    def publish(self, replace: bool) -> None:
        with self._changed:
            self._released = True
            self._changed.notify_all()
        self._thread.join()
        # The upload may have been completed although the reply was lost.
        if self._failure is not None and calls.is_stamped(self.url, self._attempt, "brief"):
            self._failure = None
        self._raise_failure()

    def discard(self) -> None:
        self.abandon()
        # Once released, the upload could still complete, and must do so before it is undone.
        self._thread.join(None if self._released else _ABORT_SECONDS)
