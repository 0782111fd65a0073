"""`gs://` against a stand-in that takes one change a second to a name: see `GcsProxy`."""

import pytest

from tests.storage.objects.test_transactions import BIG, publish, version

pytestmark = [pytest.mark.heavy, pytest.mark.stores("gs")]


def test_a_commit_writes_no_name_twice_in_a_second(store, folder, proxy):
    files = version("new", **{"out/big": BIG})
    publish(folder, files)
    assert [name for method, name in proxy.throttled if method != "DELETE"] == []
    assert store.contents(folder) == files


def test_an_overwrite_outwaits_the_limit(store, folder, proxy):
    publish(folder, version("old"))
    publish(folder, version("new"), overwrite=True)
    assert store.contents(folder) == version("new")
