import pickle
import random
import subprocess

import numpy as np
import pytest

from tests.support.proxy import CUT, DROP, UNAVAILABLE, harm_some
from tests.support.requirements import free_port, program
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from warmstart import (
    InputChangedError,
    OutsideRootsError,
    StorageError,
    UnsupportedError,
)
from warmstart._storage.objects import ObjectStorage, calls
from warmstart._storage.objects.settings import PREFIXES
from warmstart._storage.reading import read_bytes
from warmstart._storage.router import Router

pytestmark = pytest.mark.heavy


storage = ObjectStorage()
DATA = np.random.default_rng(0).bytes(20 << 20)


def read(file, spans):
    out = bytearray(sum(size for _, size in spans))
    storage.read_into(file, np.array(spans, np.int64).reshape(-1, 2), memoryview(out))
    return out


def mark_folder(store, url):
    """As a console does. obstore would drop the closing slash, so curl signs the request."""
    command = [program("curl", "install curl"), "-fsS", "--noproxy", "*", "-X", "PUT"]
    command += ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{ACCESS_KEY}:{SECRET_KEY}"]
    command += ["-H", "Content-Length: 0", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    subprocess.run([*command, url.replace("s3://", f"http://127.0.0.1:{store.port}/")], check=True)


@pytest.mark.stores("s3", "az", "gs")
def test_files_and_folders_are_told_apart(store, folder):
    for name in ("a", "ab", "sub/b", "sub/deep/c"):
        store.put(f"{folder}/{name}", name.encode())

    assert storage.find(f"{folder}/ab").size == 2
    assert storage.find(f"{folder}/sub") is None
    assert storage.find(f"{folder}/none") is None
    assert storage.find(f"{store.scheme}://models") is None
    assert [storage.is_folder(f"{folder}/{n}") for n in ("sub", "su", "a")] == [True, False, False]
    assert storage.is_folder(f"{store.scheme}://models")
    assert {file.url for file in storage.list(folder, recursive=False)} == {
        f"{folder}/a",
        f"{folder}/ab",
    }
    assert list(storage.list(f"{folder}/sub")) == [
        storage.find(f"{folder}/sub/b"),
        storage.find(f"{folder}/sub/deep/c"),
    ]


@pytest.mark.parametrize("name", ["a b", "a%2Fb", "naïve", "a+b", "q?x=1#y", "[a]*", "a&<b>"])
@pytest.mark.stores("s3", "az", "gs")
def test_a_key_is_taken_as_it_is_typed(store, folder, name):
    store.put(f"{folder}/{name}", b"data")
    (file,) = storage.list(folder)
    assert file == storage.find(f"{folder}/{name}")
    assert read_bytes(storage, file) == b"data"
    calls.copy(file.url, f"{file.url}.copy")
    calls.delete([file.url])
    assert store.contents(folder) == {f"{name}.copy": b"data"}


@pytest.mark.stores("s3")
def test_markers_of_folders_are_not_listed_but_empty_files_are(store, folder):
    for name in ("", "sub/", "sub/deep/", "hollow/"):
        mark_folder(store, f"{folder}/{name}")
    store.put(f"{folder}/sub/deep/empty", b"")
    assert len(store.names(folder)) > 1
    assert [file.url for file in storage.list(folder)] == [f"{folder}/sub/deep/empty"]
    assert list(storage.list(folder, recursive=False)) == []


def test_spans_come_back_to_back_and_nothing_else_is_fetched(store, folder, proxy):
    store.put(f"{folder}/big", DATA)
    spans = [(5, 17 << 20), (0, 0), (len(DATA) - 3, 3)] + [(i * 4099, 100) for i in range(300)]
    (file,) = storage.list(folder)
    assert read(file, spans) == b"".join(DATA[at : at + size] for at, size in spans)
    assert proxy.bytes_served("/big") == sum(size for _, size in spans)


def test_reads_and_listings_are_exact_through_faults(store, folder, proxy, monkeypatch):
    monkeypatch.setattr(calls, "_PAGE", 3)
    store.put(f"{folder}/big", DATA)
    for index in range(10):
        store.put(f"{folder}/small-{index}", b"")
    proxy.fault = harm_some(random.Random(1), 0.3)
    spans = [(0, len(DATA))] + [(i << 18, 1 << 17) for i in range(60)]
    for _ in range(5):
        assert len(list(storage.list(folder))) == 11
        assert len(list(storage.list(folder, recursive=False))) == 11
    assert read(storage.find(f"{folder}/big"), spans) == b"".join(
        DATA[at : at + size] for at, size in spans
    )
    assert len(proxy.faults) == 4


@pytest.mark.parametrize("replacement", [b"other text", b"x", None])
@pytest.mark.stores("s3", "az", "gs")
def test_an_object_that_changed_is_detected(store, folder, replacement):
    store.put(f"{folder}/a", b"first text")
    file = storage.find(f"{folder}/a")
    store.put(file.url, replacement) if replacement else store.remove(folder)
    with pytest.raises(InputChangedError, match=file.url):
        read(file, [(4, 4)])


def test_a_change_between_a_cut_and_its_resumption_is_detected(store, folder, proxy):
    store.put(f"{folder}/a", DATA[: 1 << 20])
    file = storage.find(f"{folder}/a")
    proxy.requests.clear()

    def cut_then_replace(method, path):
        if not proxy.requests:
            return CUT
        store.put(file.url, DATA[1 << 20 : 2 << 20])

    proxy.fault = cut_then_replace
    with pytest.raises(InputChangedError):
        read(file, [(0, 1 << 20)])


def test_a_range_past_the_end_is_refused(store, folder):
    store.put(f"{folder}/a", b"short")
    with pytest.raises(StorageError, match="ends at byte 5"):
        read(storage.find(f"{folder}/a"), [(2, 4)])


@pytest.mark.parametrize("fault", [UNAVAILABLE, DROP, "no server"])
def test_a_store_that_stays_down_is_named(store, folder, proxy, impatient, monkeypatch, fault):
    proxy.fault = lambda method, path: fault
    if fault == "no server":
        store.use(monkeypatch, free_port())
    with pytest.raises(StorageError, match=f"Cannot read {folder}/a: .* store is up") as caught:
        storage.find(f"{folder}/a")
    assert "\n" not in str(caught.value)


def test_http_that_the_environment_forbids_is_named(store, folder, monkeypatch):
    monkeypatch.setenv(f"{PREFIXES[store.scheme]}ALLOW_HTTP", "false")
    with pytest.raises(StorageError, match="http:// is not allowed"):
        storage.find(f"{folder}/a")


def test_wrong_keys_and_a_missing_bucket_are_named(store, folder, monkeypatch):
    with pytest.raises(StorageError, match="bucket does not exist"):
        storage.is_folder(f"{store.scheme}://no-such-bucket/a")
    secret = {"s3": "AWS_SECRET_ACCESS_KEY", "az": "AZURE_STORAGE_ACCOUNT_KEY"}[store.scheme]
    monkeypatch.setenv(secret, "wrongKey")
    for call in (storage.find, storage.is_folder):
        with pytest.raises(StorageError, match="access is denied"):
            call(f"{folder}/a")


@pytest.mark.parametrize(
    ("url", "error", "words"),
    [
        ("ftp://127.0.0.1/a", UnsupportedError, "s3://, gs:// or az://"),
        ("s3:///a", StorageError, "no valid bucket"),
        ("s3://key:secret@models/a", StorageError, "no valid bucket"),
        ("s3://models/a/../b", StorageError, "Spell the key out"),
        ("s3://models//a", StorageError, "Spell the key out"),
        ("s3://models/a\nb", StorageError, "Spell the key out"),
    ],
)
@pytest.mark.stores("s3")
def test_a_url_that_names_no_object_is_refused(store, url, error, words):
    with pytest.raises(error, match=words):
        storage.find(url)


def test_roots_hold_in_a_bucket_and_survive_pickling(store, folder):
    store.put(f"{folder}/root/a", b"a")
    store.put(f"{folder}/root-2/a", b"a")
    router = pickle.loads(pickle.dumps(Router([f"{folder}/root/"])))
    assert read_bytes(router, router.find(f"{folder}/root/a")) == b"a"
    for url in (f"{folder}/root-2/a", f"{folder}/root/../root-2/a"):
        with pytest.raises(OutsideRootsError):
            router.find(url)
