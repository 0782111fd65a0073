"""Undo what an attempt published, and clear what it left.

An earlier manifest is the first thing to be removed and the last to come back, and the new one is
the last to be written. So wherever a manifest stands, the output is whole.
"""

import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, groupby

from pydantic import BaseModel, ValidationError

from warmstart._core.errors import StorageError
from warmstart._core.storage import FileInfo
from warmstart._storage.objects import calls
from warmstart._storage.objects.connection import Patience, split_url
from warmstart._storage.objects.copying import copy_all
from warmstart._storage.objects.lease import AttemptKeys, AttemptLease, find_attempts

Guard = Callable[[str], None]
"""Raises for a URL that must not be written: anyone with the bucket can write a journal."""


class Journal(BaseModel):
    """Keys in the output's bucket, in groups whose order matters."""

    manifest: str
    written: list[list[str]]
    """In the order of publishing."""
    replaced: list[list[str]]
    """In the order of removal."""


def backup_of(attempt: AttemptKeys, url: str) -> str:
    return f"{attempt.folder}/old/{split_url(url)[1]}"


def by_depth(files: Iterable[FileInfo]) -> list[list[FileInfo]]:
    """Shallow objects first: an index lies above its chunks, and must not outlast them."""

    def depth(file: FileInfo) -> int:
        return file.url.count("/")

    return [list(group) for _, group in groupby(sorted(files, key=depth), depth)]


def write_journal(
    attempt: AttemptKeys, manifest: str, written: list[list[str]], replaced: list[list[str]]
) -> None:
    def keys(groups: list[list[str]]) -> list[list[str]]:
        return [[split_url(url)[1] for url in group] for group in groups]

    journal = Journal(
        manifest=split_url(manifest)[1], written=keys(written), replaced=keys(replaced)
    )
    calls.put(attempt.marker("journal"), [journal.model_dump_json().encode()], attempt.name)


def _holds_bytes(url: str) -> bool:
    """An empty object can be a copy that Azure has not finished."""
    header = calls.head(url)
    return header is not None and header.file.size > 0


def undo(attempt: AttemptKeys, publisher: AttemptLease, guard: Guard | None = None) -> None:
    """Put the earlier output back, unless `attempt` got to the end. It can be repeated."""
    data = calls.get(attempt.marker("journal"))
    if data is None:
        return
    try:
        journal = Journal.model_validate_json(data)
    except ValidationError:
        raise StorageError(
            f"{attempt.marker('journal')} is damaged, so a job that died while publishing "
            f"cannot be undone. Check {attempt.output}, then delete that object."
        ) from None
    bucket, _ = split_url(attempt.output)
    if _holds_bytes(f"{bucket}/{journal.manifest}"):
        return
    if guard is not None:
        for key in chain(*journal.written, *journal.replaced):
            guard(f"{bucket}/{key}")

    def unpublish(key: str) -> None:
        if calls.is_stamped(f"{bucket}/{key}", attempt.name):
            calls.delete([f"{bucket}/{key}"])

    def find_missing(key: str) -> None:
        url = f"{bucket}/{key}"
        if _holds_bytes(url):
            return
        if backup := calls.head(backup_of(attempt, url)):
            missing.append((backup.file, url))
        elif calls.head(url) is None:
            raise StorageError(
                f"Cannot put the earlier {url} back: its copy in {attempt.folder} is gone. "
                f"Check {attempt.output}, then delete {attempt.marker('journal')}."
            )

    for group in reversed(journal.written):
        publisher.renew()
        calls.side_by_side(unpublish, group)
    for group in reversed(journal.replaced):
        publisher.renew()
        missing: list[tuple[FileInfo, str]] = []
        calls.side_by_side(find_missing, group)
        copy_all(missing)


def clear(attempt: AttemptKeys, patience: Patience = "usual") -> None:
    """Remove all that `attempt` keeps. The journal goes before the copies that it names."""
    calls.delete([attempt.marker("journal")], patience)
    calls.delete(map(attempt.marker, ("claim", "lease", "beat")), patience)
    calls.delete((file.url for file in calls.walk(attempt.folder, patience)), patience)


def clear_dead_attempts(publisher: AttemptLease, guard: Guard | None) -> None:
    """The caller holds the claim."""
    for attempt in find_attempts(publisher.attempt.output):
        if attempt != publisher.attempt and publisher.remove_if_dead(attempt):
            undo(attempt, publisher, guard)
            clear(attempt)


def recover(output: str, dead_attempt: str | None, guard: Guard | None) -> None:
    """Leave `output` whole or absent. An attempt that is publishing is waited for."""
    if not find_attempts(output):
        return
    if dead_attempt is not None:
        calls.delete([AttemptKeys(output, dead_attempt).marker("lease")])
    lease = AttemptLease(AttemptKeys(output, uuid.uuid4().hex))
    try:
        lease.claim()
        clear_dead_attempts(lease, guard)
    finally:
        lease.release()
        with suppress(StorageError):
            clear(lease.attempt, "brief")
