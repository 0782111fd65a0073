import json
import pickle
import random
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import ROOT
from tests.support.fuzz import fuzz_file
from tests.support.jobs import MIB, Unmonitored
from tests.support.proxy import CUT, DROP, LOSE_REPLY, SILENCE, UNAVAILABLE, harm_some, is_part
from warmstart import (
    CancelledError,
    OutputExistsError,
    OutsideRootsError,
    StorageError,
    UnsupportedError,
)
from warmstart._core.storage import Destinations
from warmstart._storage.objects import (
    ObjectStorage,
    calls,
    connection,
    copying,
    journal,
    lease,
    transaction,
    upload,
    upload_memory,
)
from warmstart._storage.router import Router

pytestmark = pytest.mark.heavy


storage = ObjectStorage()
BIG = np.random.default_rng(0).bytes(16 * MIB + 7)


def places(folder):
    output = f"{folder}/out"
    urls = (f"{folder}/vocab.txt", output)
    return Destinations(output, urls, frozenset({output}), f"{output}/manifest")


def version(name, **more):
    """The files of one output. Those under `out/c/` are chunks."""
    paths = ["vocab.txt", "out/c/0", f"out/c/{name}", "out/index", "out/manifest"]
    return {path: f"{name} {path}".encode() for path in paths} | more


def stage(folder, files, overwrite=False, monitor=None, attempt=None):
    attempt = attempt or uuid.uuid4().hex
    staged = storage.begin(places(folder), attempt, overwrite, monitor or Unmonitored())
    for path, data in files.items():
        if path.startswith("out/c/"):
            staged.stage.put(f"{folder}/{path}", [data[:2], data[2:]])
        elif path != "out/manifest":
            sink = staged.create(f"{folder}/{path}", len(data))
            sink.write(0, data)
            sink.close()
    return staged


def publish(folder, files, **options):
    with closing(stage(folder, files, **options)) as staged:
        staged.commit(files["out/manifest"])


def visible(store, folder):
    return {name: store.get(f"{folder}/{name}") for name in store.names(folder) if name[0] != "."}


@given(st.integers(upload.MIN_PART + 1, 5 << 40))
def test_parts_fit_the_limits_of_s3(size):
    part = upload.part_size(size)
    assert 5 * MIB <= part <= 5 << 30
    assert -(-size // part) <= 10_000
    assert size % part < 10_000
    assert upload_memory(size) <= max(48 * MIB, size // 4800)


def test_nothing_is_visible_before_the_commit_and_nothing_is_left_after(store, folder):
    files = version("new", **{"out/big": BIG, "out/empty": b""})
    with closing(stage(folder, files)) as staged:
        staged.flush()
        assert visible(store, folder) == {}
        staged.commit(files["out/manifest"])
    assert store.contents(folder) == files


@pytest.mark.stores("s3", "az", "gs")
def test_an_attempt_that_is_closed_aborts_its_upload(store, folder, proxy):
    stage(folder, version("new", **{"out/big": BIG})).close()
    assert store.names(folder) == []
    aborted = any(method == "DELETE" and "uploadId" in path for method, path, _ in proxy.requests)
    assert aborted or store.scheme == "az"  # Azure has no such request.


def test_writes_wait_for_their_turn_and_their_buffers_can_be_reused(store, folder):
    with closing(stage(folder, {})) as staged:
        sink = staged.create(f"{folder}/out/big", len(BIG))

        def write(offset):
            buffer = bytearray(BIG[offset : offset + 3 * MIB])
            sink.write(offset, memoryview(buffer))
            buffer[:] = bytes(len(buffer))

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(write, reversed(range(0, len(BIG), 3 * MIB))))
        staged.commit(b"{}")
    assert store.get(f"{folder}/out/big") == BIG


def test_abandon_wakes_a_waiting_write_and_an_unfinished_file_is_not_published(store, folder):
    with closing(stage(folder, {})) as staged, ThreadPoolExecutor(1) as pool:
        sink = staged.create(f"{folder}/out/big", len(BIG))
        waiting = pool.submit(sink.write, 10, b"later")
        with pytest.raises(StorageError, match="Only 0 of"):
            staged.commit(b"{}")
        sink.abandon()
        with pytest.raises(CancelledError):
            waiting.result()
    assert store.names(folder) == []


def test_a_pickled_stage_spills_and_reads_back(store, folder):
    with closing(stage(folder, {})) as staged:
        pickle.loads(pickle.dumps(staged.stage)).put_spill("rows-1", b"0123456789")
        out = bytearray(4)
        staged.stage.read_spill("rows-1", 3, memoryview(out))
        staged.commit(b"{}")
    assert out == b"3456"
    assert store.names(folder) == ["out/manifest"]


def test_overwrite_replaces_a_folder_whole_and_never_shows_old_beside_new(store, folder, proxy):
    old, new = version("old"), version("new")
    publish(folder, old)
    states = []
    proxy.fault = lambda method, path: (
        None if method in ("GET", "HEAD") else states.append(visible(store, folder))
    )
    publish(folder, new, overwrite=True)

    assert store.contents(folder) == new
    assert {"vocab.txt": new["vocab.txt"]} in states
    for state in states:
        whole = old if state.items() <= old.items() else new
        assert state.items() <= whole.items()
        assert "out/manifest" not in state or state == whole
        assert "out/index" not in state or len(state) >= len(whole) - 1


def test_an_output_that_appears_meanwhile_is_kept(store, folder):
    with closing(stage(folder, version("late"))) as late:
        publish(folder, version("first"))
        with pytest.raises(OutputExistsError, match="appeared while"):
            late.commit(b"late")
    assert store.contents(folder) == version("first")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.stores("s3", "az", "gs")
def test_jobs_that_commit_at_once_never_mix(store, folder, overwrite):
    versions = [version(name) for name in ("one", "two", "six")]
    barrier = threading.Barrier(len(versions))

    def race(files):
        with closing(stage(folder, files, overwrite)) as staged:
            barrier.wait()
            staged.commit(files["out/manifest"])

    with ThreadPoolExecutor(len(versions)) as pool:
        errors = [future.exception() for future in [pool.submit(race, v) for v in versions]]
    assert [type(error) for error in errors if error] == [OutputExistsError] * (
        0 if overwrite else 2
    )
    assert store.contents(folder) in versions


class CancelsAt(Unmonitored):
    def __init__(self, call):
        self.calls_left = call

    def advance(self, *progress):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise CancelledError("Stopped.")

    before_commit = advance


@pytest.mark.parametrize("call", range(5))
def test_a_cancel_while_publishing_puts_the_earlier_output_back(store, folder, call):
    publish(folder, version("old"))
    with pytest.raises(CancelledError):
        publish(folder, version("new"), overwrite=True, monitor=CancelsAt(call))
    assert store.contents(folder) == version("old")


@pytest.mark.parametrize("earlier", [{}, version("old")], ids=["fresh", "overwrite"])
@pytest.mark.parametrize(
    "at", ["/files/1", ".journal", "/vocab.txt", "/out/c/new", "/out/manifest"]
)
def test_a_store_that_goes_down_is_tidied_by_the_next_run(
    store, folder, proxy, impatient, earlier, at
):
    if earlier:
        publish(folder, earlier)

    def down_from_there(method, path):
        final = at.startswith(("/files", ".")) or ".warmstart" not in path
        if UNAVAILABLE in proxy.faults or (method == "PUT" and path.endswith(at) and final):
            return UNAVAILABLE

    proxy.fault = down_from_there
    staged = storage.begin(places(folder), "attempt", True, Unmonitored())
    with pytest.raises(StorageError, match="503"), closing(staged):
        staged.stage.put(f"{folder}/out/c/new", [b"new"])
        for path in ("vocab.txt", "out/index"):
            staged.create(f"{folder}/{path}", 3).write(0, b"new")
        staged.commit(b"new")
    assert "out/manifest" not in visible(store, folder) or visible(store, folder) == earlier

    proxy.fault = lambda method, path: None
    storage.recover(places(folder))
    assert store.contents(folder) == earlier


def test_a_transaction_is_exact_through_faults(store, folder, proxy):
    publish(folder, version("old"))
    proxy.fault = harm_some(random.Random(0), 0.15)
    files = version("new", **{"out/big": BIG})
    publish(folder, files, overwrite=True)
    assert store.contents(folder) == files
    assert len(proxy.faults) == 4


@pytest.mark.parametrize("fault", [UNAVAILABLE, DROP, LOSE_REPLY, CUT])
def test_every_write_survives_a_fault_on_its_first_try(store, folder, proxy, fault):
    def first_try(method, path):
        tried = any(request[:2] == (method, path) for request in proxy.requests)
        return fault if method in ("PUT", "POST") and not tried else None

    proxy.fault = first_try
    files = version("new", **{"out/big": BIG})
    publish(folder, files)
    assert store.contents(folder) == files


def test_a_part_that_meets_silence_is_sent_again(store, folder, proxy, monkeypatch):
    files = version("new", **{"out/big": BIG[: 6 * MIB]})
    started = time.monotonic()
    publish(store.new_folder(), files)
    # Longer than any sound request takes on this machine.
    monkeypatch.setitem(connection._SILENCE_SECONDS, "usual", 3 + time.monotonic() - started)
    connection._client.cache_clear()

    proxy.fault = lambda method, path: SILENCE if is_part(path) and not proxy.faults else None
    publish(folder, files)
    assert proxy.faults == {SILENCE}
    assert store.contents(folder) == files


def test_a_slow_renewal_leaves_no_marker_behind_a_commit(store, folder, monkeypatch):
    put = calls.put
    committed, renewing, renewed = (threading.Event() for _ in range(3))

    def put_slowly(url, *arguments, **options):
        is_late = committed.is_set() and threading.current_thread().name == "warmstart-lease"
        if is_late:
            renewing.set()
            time.sleep(3)
        put(url, *arguments, **options)
        if is_late:
            renewed.set()

    monkeypatch.setattr(calls, "put", put_slowly)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.6)
    with closing(stage(folder, {})) as staged:
        staged.commit(b"{}")
        committed.set()
        renewing.wait()
    renewed.wait()
    assert store.names(folder) == ["out/manifest"]


def test_a_publisher_that_was_passed_over_cannot_wake_and_go_on(store, folder, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(lease, "_RENEWALS_PER_LEASE", 1e-3)
    sleeper, other = (lease.AttemptLease(lease.AttemptKeys(f"{folder}/out", name)) for name in "ab")
    sleeper.claim()
    other.claim()
    with pytest.raises(StorageError, match="cleared it away"):
        sleeper.renew()
    sleeper.release()
    other.release()


def test_a_folder_that_shares_its_name_with_an_object_is_not_deleted_with_it(monkeypatch):
    from obstore.store import MemoryStore

    store = MemoryStore()  # SeaweedFS cannot hold both, as S3 can.
    monkeypatch.setattr(connection, "_client", lambda *settings: store)
    for key in ("run/vocab.txt", "run/vocab.txt/notes", "run/out/notes"):
        store.put(key, b"kept")
    groups = transaction.earlier_output(places("s3://b/run"))
    assert [file.url for (file,) in groups] == ["s3://b/run/out/notes", "s3://b/run/vocab.txt"]
    store.put("run/out", b"kept")
    with pytest.raises(OutputExistsError, match="both an object and a folder"):
        storage.check_writable(places("s3://b/run"), 100, overwrite=True)


def test_a_living_attempt_is_spared_and_one_declared_dead_cannot_publish(store, folder):
    with closing(stage(folder, version("new"), attempt="sleeper")) as staged:
        before = store.names(folder)
        storage.recover(places(folder))
        assert store.names(folder) == before
        storage.recover(places(folder), "sleeper")
        assert store.names(folder) == []
        with pytest.raises(StorageError, match="cleared it away"):
            staged.commit(b"{}")
    assert store.names(folder) == []


def test_an_attempt_of_another_machine_is_waited_for_until_its_lease_runs_out(
    store, folder, monkeypatch
):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1.0)
    started = time.monotonic()
    for name, data in {"far.lease": b"elsewhere 1", "far.claim": b"", "far/new/x": b"x"}.items():
        store.put(f"{folder}/.out.warmstart/{name}", data)
    storage.recover(places(folder))
    assert time.monotonic() - started > 1
    assert store.names(folder) == []


def test_an_idle_attempt_goes_on_beating_and_never_rewrites_its_lease(store, folder, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.6)
    attempt = lease.AttemptKeys(f"{folder}/out", "slow")
    with closing(stage(folder, {}, attempt="slow")):
        begun = calls.head(attempt.marker("lease")).modified
        while lease._last_heard(attempt) <= begun:
            time.sleep(0.05)
        assert calls.head(attempt.marker("lease")).modified == begun


KILLED_JOB = """
import os, sys
from tests.storage.objects.test_transactions import Unmonitored, publish, version

class Dies(Unmonitored):
    def advance(self, phase, done, total):
        if done > 20:
            os.kill(os.getpid(), 9)

publish(sys.argv[1], version("new"), overwrite=True, monitor=Dies())
"""


@pytest.mark.stores("s3", "az", "gs")
def test_a_process_killed_while_publishing_is_undone_at_once(store, folder):
    publish(folder, version("old"))
    command = [sys.executable, "-c", KILLED_JOB, folder]
    assert subprocess.run(command, cwd=ROOT).returncode == -9
    assert visible(store, folder)["out/c/0"] == b"new out/c/0"
    storage.recover(places(folder))
    assert store.contents(folder) == version("old")


@pytest.mark.stores("s3")
@pytest.mark.parametrize("cancel", [None, "while copying aside", "while publishing"])
def test_an_object_too_large_for_the_store_to_copy_is_replaced_or_put_back(
    store, folder, proxy, monkeypatch, cancel
):
    class Cancels(Unmonitored):
        def advance(self, phase, done, total):
            copying_aside = any(is_part(path) for _, path, _ in proxy.requests)
            if {"while copying aside": copying_aside, "while publishing": done}.get(cancel):
                raise CancelledError("Stopped.")

    old, new = version("old", **{"out/big": BIG * 2}), version("new")
    for path, data in old.items():
        store.put(f"{folder}/{path}", data)
    monkeypatch.setattr(copying, "MAX_COPY", len(BIG))
    with pytest.raises(CancelledError) if cancel else nullcontext():
        publish(folder, new, overwrite=True, monitor=Cancels())
    assert store.contents(folder) == (old if cancel else new)
    assert ("PUT", "big") not in [(verb, path[-3:]) for verb, path, _ in proxy.requests]


def test_what_a_store_cannot_keep_is_refused_beforehand(store, folder):
    apart = Destinations(
        f"{folder}/a", (f"{store.scheme}://other/v", f"{folder}/a"), frozenset(), f"{folder}/m"
    )
    with pytest.raises(UnsupportedError, match="one bucket"):
        storage.check_writable(apart, 100, overwrite=False)
    with pytest.raises(StorageError, match="bucket does not exist"):
        storage.check_writable(places(f"{store.scheme}://no-such-bucket"), 100, overwrite=False)


def test_a_planted_journal_cannot_write_outside_the_roots(store, folder):
    inside, key = f"{folder}/root", f"{folder.rpartition('/')[2]}/outside"
    planted = {"manifest": "none", "written": [], "replaced": [[key]]}
    store.put(f"{inside}/.out.warmstart/planted.journal", json.dumps(planted).encode())
    store.put(f"{inside}/.out.warmstart/planted/old/{key}", b"planted")
    with pytest.raises(OutsideRootsError):
        Router([inside]).recover(places(inside))
    assert "outside" not in store.names(folder)
    with pytest.raises(StorageError, match="kept for staging"):
        storage.check_writable(places(f"{inside}/.out.warmstart"), 100, overwrite=False)


def test_fuzzed_journals_are_refused_or_harmless(store, folder, tmp_path):
    path, key = tmp_path / "journal", f"{folder.rpartition('/')[2]}/out"
    path.write_text(json.dumps({"manifest": f"{key}/m", "written": [[key]], "replaced": []}))
    store.put(f"{folder}/out", b"another's")
    attempt = lease.AttemptKeys(f"{folder}/out", "dead")

    def undo():
        store.put(attempt.marker("journal"), path.read_bytes())
        journal.undo(attempt, publisher)

    publisher = lease.AttemptLease(lease.AttemptKeys(f"{folder}/out", "living"))
    fuzz_file(path, undo)
    publisher.release()
    assert store.get(f"{folder}/out") == b"another's"
