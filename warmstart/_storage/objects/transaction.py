"""One attempt's staged objects, and the order in which they take the earlier output's place.

A store changes one object at a time. So the earlier output is copied aside and taken down, weights
first, before the new one goes up, vocabularies first: old and new never stand together.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from warmstart._core.crc import Bytes
from warmstart._core.errors import OutputExistsError, WarmstartError
from warmstart._core.monitor import Monitor
from warmstart._core.storage import Destinations, FileInfo, Sink, Stage
from warmstart._core.urls import is_within
from warmstart._storage.objects import calls, journal
from warmstart._storage.objects.connection import split_url
from warmstart._storage.objects.copying import copy_all, is_azure
from warmstart._storage.objects.lease import AttemptKeys, AttemptLease
from warmstart._storage.objects.ranges import read_own
from warmstart._storage.objects.upload import MIN_PART, MultipartSink, SmallSink


def _objects_at(url: str, is_folder: bool) -> Iterable[FileInfo]:
    """A store can hold `NAME` beside `NAME/...`. Replacing one must not take the other with it."""
    header = calls.head(url)
    if header is None:
        return calls.walk(url)
    if is_folder and any(calls.walk(url)):
        raise OutputExistsError(
            f"{url} is both an object and a folder, and the job would delete both. "
            "Remove one of them yourself, or choose another path."
        )
    return [header.file]


def earlier_output(destinations: Destinations) -> list[list[FileInfo]]:
    """What stands at the destinations, in groups in the order of removal: the manifest first."""
    groups: list[list[FileInfo]] = []
    seen: set[str] = set()
    for url in (destinations.manifest, *reversed(destinations.urls)):
        found = _objects_at(url, url in destinations.folders)
        files = [file for file in found if file.url not in seen]
        seen.update(file.url for file in files)
        groups += journal.by_depth(files)
    return groups


@dataclass(frozen=True)
class ObjectStage:
    attempt: AttemptKeys

    def staged(self, url: str) -> str:
        return f"{self.attempt.folder}/new/{split_url(url)[1]}"

    def put(self, url: str, parts: Sequence[Bytes]) -> None:
        calls.put(self.staged(url), parts, self.attempt.name)

    def put_spill(self, name: str, data: Bytes) -> None:
        calls.put(f"{self.attempt.folder}/spill/{name}", [data], self.attempt.name)

    def read_spill(self, name: str, offset: int, out: memoryview) -> None:
        read_own(f"{self.attempt.folder}/spill/{name}", offset, out)


class ObjectTransaction:
    stage: Stage

    def __init__(
        self,
        destinations: Destinations,
        attempt: str,
        overwrite: bool,
        monitor: Monitor,
        guard: journal.Guard | None,
    ) -> None:
        self._destinations = destinations
        self._attempt = AttemptKeys(destinations.output, attempt)
        self._overwrite = overwrite
        self._monitor = monitor
        self._guard = guard
        self._sinks: dict[str, SmallSink | MultipartSink] = {}
        self._half_published = False
        self._committed = False
        self.stage = self._stage = ObjectStage(self._attempt)
        self._lease = AttemptLease(self._attempt)

    def create(self, url: str, size: int) -> Sink:
        name, staged = self._attempt.name, f"{self._attempt.folder}/files/{len(self._sinks)}"
        if size <= MIN_PART:
            self._sinks[url] = SmallSink(url, size, name, staged)
        else:
            # Azure's pending upload is blocks of the blob itself, which any change to it discards.
            self._sinks[url] = MultipartSink(staged if is_azure(url) else url, size, name)
        return self._sinks[url]

    def flush(self) -> None:
        for url, sink in self._sinks.items():
            sink.check_whole()
            if sink.url != url:
                sink.publish(replace=True)

    def commit(self, manifest: bytes) -> None:
        self.flush()
        self._lease.claim(lambda: self._monitor.advance("publish", 0, 1))
        journal.clear_dead_attempts(self._lease, self._guard)
        earlier = earlier_output(self._destinations)
        if earlier and not self._overwrite:
            raise calls.appeared(earlier[-1][0].url)
        groups = self._staged_groups()
        total = sum(file.size for group in groups for file in group)
        copy_all(
            ((file, journal.backup_of(self._attempt, file.url)) for file in chain(*earlier)),
            lambda: self._monitor.advance("publish", 0, total),
        )
        self._monitor.before_commit()
        self._lease.renew()

        written = [[file.url for file in group] for group in groups]
        replaced = [[file.url for file in group] for group in earlier]
        self._half_published = True
        journal.write_journal(self._attempt, self._destinations.manifest, written, replaced)
        for group in replaced:
            # The first new file takes its forerunner's place in one step.
            if group is not replaced[-1] or written[:1] != [group] or len(group) > 1:
                self._lease.renew()
                calls.delete(group)
        self._publish(groups, total)
        self._lease.renew()
        calls.put(self._destinations.manifest, [manifest], self._attempt.name)
        self._half_published, self._committed = False, True

    def _staged_groups(self) -> list[list[FileInfo]]:
        """For each destination its chunks, then each of its other files alone, as created."""
        bucket, _ = split_url(self._attempt.output)
        prefix = f"{self._attempt.folder}/new"
        chunks = [
            FileInfo(bucket + file.url.removeprefix(prefix), file.size, "")
            for file in calls.walk(prefix)
        ]
        groups: list[list[FileInfo]] = []
        for url in self._destinations.urls:
            groups += reversed(journal.by_depth(f for f in chunks if is_within(f.url, url)))
            groups += [
                [FileInfo(u, s.size, "")] for u, s in self._sinks.items() if is_within(u, url)
            ]
        return groups

    def _publish(self, groups: list[list[FileInfo]], total: int) -> None:
        def staged(file: FileInfo) -> FileInfo:
            sink = self._sinks.get(file.url)
            return FileInfo(sink.url if sink else self._stage.staged(file.url), file.size, "")

        done = 0
        for group in groups:
            for batch in calls.batches(group, calls.BATCH):
                self._monitor.advance("publish", done, total)
                self._lease.renew(unless_within=1)
                sink = self._sinks.get(batch[0].url)  # Such a file is alone in its group.
                if sink and sink.url == batch[0].url:
                    # In the pool, so that Ctrl-C waits for it before anything is undone.
                    calls.side_by_side(sink.publish, [self._overwrite])
                else:
                    copy_all((staged(file), file.url) for file in batch)
                done += sum(file.size for file in batch)

    def close(self) -> None:
        for sink in self._sinks.values():
            sink.abandon()
        # What a store that is down keeps from being tidied now is left to the next run.
        with suppress(WarmstartError):
            try:
                for sink in self._sinks.values():
                    sink.discard()
                if self._half_published:
                    self._lease.renew()
                    journal.undo(self._attempt, self._lease)
            finally:
                self._lease.release(store_is_up=self._committed)
            journal.clear(self._attempt, "usual" if self._committed else "brief")
