"""What Azure does and Azurite does not: see `AzureProxy`."""

from contextlib import closing

import pytest

from tests.storage.objects.test_transactions import BIG, places, publish, stage, storage, version
from tests.support.jobs import MIB
from tests.support.proxy import UNAVAILABLE
from warmstart import StorageError

pytestmark = [pytest.mark.heavy, pytest.mark.stores("az")]


def large_version(name):
    """With a chunk that the store copies, an empty one, and a file of several blocks."""
    more = {"out/c/1": BIG[: 2 * MIB], "out/big": BIG[: 6 * MIB]}
    files = version(name, **{path: name.encode() + data for path, data in more.items()})
    return files | {"out/c/empty": b""}


OLD, NEW = large_version("old"), large_version("new")


@pytest.fixture
def earlier(store, folder):
    for path, data in OLD.items():
        store.put(f"{folder}/{path}", data)


def test_the_manifest_waits_for_pending_copies(store, folder, proxy):
    pending_at_manifest = []
    proxy.fault = lambda method, path: (
        pending_at_manifest.extend(proxy.pending) if path.endswith("/out/manifest") else None
    )
    publish(folder, NEW)
    proxy.end_copies()
    assert proxy.copied and not pending_at_manifest
    assert store.contents(folder) == NEW


def test_an_overwrite_keeps_the_blocks_of_its_upload(store, folder, proxy, earlier):
    proxy.delay = 0
    publish(folder, NEW, overwrite=True)
    assert store.contents(folder) == NEW


def test_a_job_that_publishes_first_does_not_discard_anothers_blocks(store, folder, proxy):
    proxy.delay = 0
    with closing(stage(folder, NEW, overwrite=True)) as later:
        publish(folder, OLD)
        later.commit(NEW["out/manifest"])
    assert store.contents(folder) == NEW


def test_a_copy_that_failed_is_made_again(store, folder, proxy, impatient):
    proxy.copy_fails = lambda key: proxy.copied.count(key) == 1
    publish(folder, NEW)
    assert store.contents(folder) == NEW


def test_a_copy_that_stays_pending_for_long_is_not_begun_again(store, folder, proxy, impatient):
    proxy.delay = 12
    publish(folder, version("new", **{"out/c/1": NEW["out/c/1"]}))
    assert len(proxy.copied) == 1
    assert store.get(f"{folder}/out/c/1") == NEW["out/c/1"]


@pytest.mark.parametrize("failing", ["backup", "new file"])
def test_a_copy_that_keeps_failing_fails_the_job_and_loses_nothing(
    store, folder, proxy, impatient, earlier, failing
):
    def is_restoring():
        return any(path.endswith(".journal") and verb == "GET" for verb, path, _ in proxy.requests)

    proxy.copy_fails = lambda key: ("/old/" in key) == (failing == "backup") and not is_restoring()
    with pytest.raises(StorageError, match="Cannot copy .* did not finish"):
        publish(folder, NEW, overwrite=True)
    assert store.contents(folder) == OLD


def go_down_at(proxy, is_time):
    proxy.fault = lambda method, path: UNAVAILABLE if proxy.faults or is_time(path) else None


def test_the_next_run_undoes_a_copy_that_is_still_pending(store, folder, proxy, impatient, earlier):
    go_down_at(proxy, lambda path: any(".warmstart" not in key for key in proxy.pending))
    with pytest.raises(StorageError, match="503"):
        publish(folder, NEW, overwrite=True)
    proxy.fault = lambda method, path: None
    for copy in proxy.pending.values():
        copy.requests_left = 12
    storage.recover(places(folder))
    assert store.contents(folder) == OLD


@pytest.mark.parametrize("name", ["out/big", "out/manifest"])
def test_a_backup_is_kept_until_it_has_been_put_back(store, folder, proxy, impatient, name):
    old = OLD | {"out/manifest": BIG[: 2 * MIB]}
    for path, data in old.items():
        store.put(f"{folder}/{path}", data)
    go_down_at(proxy, lambda path: path.endswith("/out/c/new") and ".warmstart" not in path)
    with pytest.raises(StorageError, match="503"):
        publish(folder, NEW, overwrite=True)

    proxy.fault = lambda method, path: None
    proxy.copy_fails = lambda key: key.endswith(name)
    with pytest.raises(StorageError, match="did not finish"):
        storage.recover(places(folder))
    proxy.copy_fails = lambda key: False
    storage.recover(places(folder))
    assert store.contents(folder) == old
