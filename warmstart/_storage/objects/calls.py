"""Single requests to an object store, by URL.

Whatever an attempt writes is stamped with its name, so it can be told from anyone else's object.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from warmstart._core.crc import Bytes
from warmstart._core.errors import OutputExistsError, StorageError
from warmstart._core.sizes import MIB
from warmstart._core.storage import FileInfo
from warmstart._core.urls import parent
from warmstart._storage.objects.connection import (
    Patience,
    connect,
    explained,
    polls,
    retry,
    split_url,
)

if TYPE_CHECKING:
    from obstore import ObjectMeta

T = TypeVar("T")
STAMP = "warmstart"
REQUESTS_AT_ONCE = 8
BATCH = 8 * REQUESTS_AT_ONCE
"""Requests between two reports of progress."""
_PAGE = 1000
_SLOW_PUT = 16 * MIB
_PENDING_COPY = "PendingCopyOperation|pending copy"
"""Azure's refusal to change the target of a copy that has not ended."""


@dataclass(frozen=True)
class ObjectHead:
    file: FileInfo
    modified: float
    """By the store's clock."""
    stamp: str | None


def version_of(meta: "ObjectMeta") -> str:
    # Some stores quote an ETag in a reply but not in a listing.
    return (meta["e_tag"] or "").strip('"')


def _describe(bucket: str, meta: "ObjectMeta") -> FileInfo:
    return FileInfo(f"{bucket}/{meta['path']}", meta["size"], version_of(meta))


def head(url: str, patience: Patience = "usual") -> ObjectHead | None:
    store, key = connect(url, patience)
    if not key:
        return None
    with explained("read", url), suppress(FileNotFoundError):
        reply = retry(lambda: store.get(key, options={"head": True}), patience)
        meta = reply.meta
        file = FileInfo(url, meta["size"], version_of(meta))
        return ObjectHead(file, meta["last_modified"].timestamp(), reply.attributes.get(STAMP))
    return None


def is_stamped(url: str, attempt: str, patience: Patience = "usual") -> bool:
    header = head(url, patience)
    return header is not None and header.stamp == attempt


def get(url: str) -> bytes | None:
    store, key = connect(url)
    with explained("read", url), suppress(FileNotFoundError):
        return retry(lambda: bytes(store.get(key).bytes()))
    return None


def put(url: str, parts: Sequence[Bytes], attempt: str, *, replace: bool = True) -> None:
    # The wait for a reply includes the time that it takes to send the body.
    slow = sum(memoryview(part).nbytes for part in parts) > _SLOW_PUT
    store, key = connect(url, "bulk" if slow else "usual")
    from obstore.exceptions import AlreadyExistsError

    def call() -> None:
        store.put(
            key,
            iter(parts),  # They are sent as they are, without a copy.
            attributes={STAMP: attempt},
            mode="overwrite" if replace else "create",
            use_multipart=False,
        )

    with explained("write", url):
        try:
            retry(call)
        except AlreadyExistsError:
            if replace:  # Any conflict is given this name.
                raise
            # A request that is repeated after a lost reply finds its own object.
            if not is_stamped(url, attempt):
                raise appeared(url) from None


def appeared(url: str) -> OutputExistsError:
    return OutputExistsError(
        f"{url} appeared while the job was running. Choose another output, or set `overwrite`."
    )


def copy(source: str, target: str) -> bool:
    """Ask the store for a copy, which Azure only begins. False if one is still pending there."""
    store, key = connect(source, "bulk")
    try:
        with explained("copy", f"{source} to {target}"):
            retry(lambda: store.copy(key, split_url(target)[1]), "bulk")
    except StorageError as error:
        if not _is_pending(error):
            raise
        return False
    return True


def _is_pending(error: StorageError) -> bool:
    return bool(re.search(_PENDING_COPY, str(error.__cause__)))


def delete(urls: Iterable[str], patience: Patience = "usual") -> None:
    """Remove objects of one bucket, in no set order. One that is absent is no error."""
    for batch in batches(urls, _PAGE):
        for _ in polls(patience):
            try:
                _delete_batch(batch, patience)
                break
            except StorageError as error:
                if not _is_pending(error):
                    raise
        else:
            raise StorageError(
                f"Cannot remove {batch[0]}: Azure is still copying to it, or to an object beside "
                "it. Run the job again later."
            )


def _delete_batch(urls: Sequence[str], patience: Patience) -> None:
    store, _ = connect(urls[0], patience)
    with explained("remove", urls[0]):
        try:
            retry(lambda: store.delete([split_url(url)[1] for url in urls]), patience)
        except FileNotFoundError:
            # S3 ignores an absent key. The others stop at it.
            for url in urls if len(urls) > 1 else ():
                _delete_batch([url], patience)


def walk(folder: str, patience: Patience = "usual") -> Iterator[FileInfo]:
    """Every object under `folder`."""
    store, key = connect(folder, patience)
    bucket, _ = split_url(folder)
    pages: Iterator[Sequence[ObjectMeta]] | None = None
    last: str | None = None

    def pages_after(offset: str | None) -> "Iterator[Sequence[ObjectMeta]]":
        for page in store.list(key or None, offset=offset, chunk_size=_PAGE):
            # Not every store heeds the offset.
            if rest := [meta for meta in page if offset is None or meta["path"] > offset]:
                yield rest

    def next_page() -> "Sequence[ObjectMeta]":
        nonlocal pages
        # A listing that broke off is taken up again behind the last key that it gave.
        current, pages = pages or pages_after(last), None
        page = next(current, ())
        pages = current
        return page

    while True:
        with explained("list", folder):
            page = retry(next_page, patience)
        if not page:
            return
        last = page[-1]["path"]
        files = [_describe(bucket, meta) for meta in page]
        folders = {folder, *(parent(file.url) for file in files)}
        for file in files:
            # Consoles mark a folder with an empty `NAME/`, which obstore lists as `NAME`.
            is_marker = not file.size and (file.url in folders or not head(file.url, patience))
            if file.url != folder and not is_marker:
                yield file


def children(folder: str) -> tuple[list[FileInfo], list[str]]:
    """The objects and the folders directly in `folder`."""
    store, key = connect(folder)
    bucket, _ = split_url(folder)
    with explained("list", folder):
        found = retry(lambda: store.list_with_delimiter(key or None))
    files = [_describe(bucket, meta) for meta in found["objects"] if meta["path"] != key]
    return files, [f"{bucket}/{prefix}" for prefix in found["common_prefixes"]]


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


@lru_cache(maxsize=1)
def _pool(process: int) -> ThreadPoolExecutor:
    """One for the process, so that the memory of replies in flight has one bound."""
    return ThreadPoolExecutor(REQUESTS_AT_ONCE, "warmstart-store")


def side_by_side(call: Callable[[T], None], items: Iterable[T]) -> None:
    """Make the calls in parallel. None is still running when this returns or raises."""
    failures: list[BaseException] = []

    def guarded(item: T) -> None:
        if not failures:
            try:
                call(item)
            except BaseException as error:
                failures.append(error)

    for batch in batches(items, 32 * REQUESTS_AT_ONCE):
        futures = [_pool(os.getpid()).submit(guarded, item) for item in batch]
        try:
            wait(futures)
        except BaseException as interruption:
            failures.append(interruption)
            wait(futures)
            raise
        if failures:
            raise failures[0]
