import gzip
import io
import json
import random
import re
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import warmstart
from tests.storage.objects.jobs import NAMES, Example
from tests.support.jobs import Unmonitored, verify
from tests.support.proxy import UNAVAILABLE, harm_some, is_part
from tests.support.races import RACES, FirstTime, PausedTwin
from warmstart import (
    InputChangedError,
    OutputExistsError,
    OutsideRootsError,
    StorageError,
    UnsupportedError,
    VerificationError,
)
from warmstart._storage.objects import calls, journal, lease

pytestmark = pytest.mark.heavy


COMMAND = [sys.executable, "-m", "warmstart", "run", "-", "--json"]


@pytest.fixture
def small(tmp_path, store, folder):
    example = Example(tmp_path / "in", 300, 8)
    store.upload(example.folder, f"{folder}/in")
    return example


@pytest.fixture
def large(tmp_path, store, folder):
    example = Example(tmp_path / "in", 6000, 1024)
    store.upload(example.folder, f"{folder}/in")
    yield example
    store.remove(folder)


@pytest.mark.parametrize("format", NAMES)
def test_every_format_gives_the_bytes_that_it_gives_on_disk(store, folder, tmp_path, format):
    example = Example(tmp_path / "in", 1500, 1024)
    example.convert(format)
    store.upload(example.folder, f"{folder}/in")
    job = example.job(f"{folder}/in", f"{folder}/out", format)
    on_disk = warmstart.run(example.job(example.folder, tmp_path / "out", format))

    output = warmstart.run(job, roots=[folder]).output
    assert example.read_checked(output) == example.read_checked(on_disk.output)
    assert verify(output).compared_with_source
    assert warmstart.run(job).reused
    with pytest.raises(OutputExistsError):
        warmstart.run(job | {"seed": 1})
    warmstart.run(job | {"seed": 1, "overwrite": True})
    assert example.read_checked(output) != example.read_checked(on_disk.output)
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert store.names(f"{folder}/out") == sorted(
        str(f.relative_to(tmp_path / "out")) for f in files
    )
    store.remove(folder)


@pytest.mark.parametrize("is_marian", [False, True])
def test_an_uploaded_npz_has_a_checksum_behind_each_member_unless_it_is_marians(
    store, folder, small, is_marian
):
    config = {"special:model.yml": np.frombuffer(b"type: s2s", "i1")} if is_marian else {}
    np.savez(small.folder / "table.npz", array=small.table, **config)
    output = warmstart.run(small.job(small.folder, f"{folder}/out", "npz")).output
    data = calls.get(output)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        first, values = archive.infolist()[0], archive.read("array.npy")
    descriptor = b"PK\7\x08" + struct.pack("<3I", first.CRC, len(values), len(values))
    assert values + (b"PK\3\4" if is_marian else descriptor) in data
    assert bool(first.flag_bits & 8) != is_marian


def test_sharded_safetensors_stay_sharded(store, folder, small):
    from safetensors.numpy import load, save

    shards = {"array": "a.safetensors", "other": "b.safetensors"}
    store.put(f"{folder}/model/a.safetensors", save({"array": small.table}))
    store.put(f"{folder}/model/b.safetensors", save({"other": np.arange(1 << 20)}))
    store.put(
        f"{folder}/model/model.safetensors.index.json", json.dumps({"weight_map": shards}).encode()
    )
    job = small.job(f"{folder}/in", folder, "safetensors")
    warmstart.run(job | {"source": f"{folder}/model", "output": f"{folder}/new/"})
    small.read_checked(f"{folder}/new")
    assert np.array_equal(
        load(store.get(f"{folder}/new/b.safetensors"))["other"], np.arange(1 << 20)
    )


def test_vocabularies_of_other_formats_and_a_job_file_are_read_from_the_store(store, folder):
    parquet = pa.BufferOutputStream()
    pq.write_table(pa.table({"item": ["c", "a", "d"]}), parquet)
    store.put(f"{folder}/new.parquet", parquet.getvalue().to_pybytes())
    store.put(f"{folder}/old.txt.gz", gzip.compress(b"a\nb\nc\n"))
    store.put(f"{folder}/vectors.txt", b"3 2\na 1 2\nb 3 4\nc 5 6\n")
    job = {
        "source": "vectors.txt",
        "vocabularies": {"items": {"old": "old.txt.gz", "new": "new.parquet"}},
        "tensors": [{"name": "array", "rows": "items"}],
    }
    assert warmstart.load(job, roots=[folder])["array"].tolist() == [[5, 6], [1, 2], [3, 4]]
    store.put(f"{folder}/job.json", json.dumps(job).encode())
    assert warmstart.load(f"{folder}/job.json")["array"].tolist() == [[5, 6], [1, 2], [3, 4]]


def test_disk_and_store_mix_in_inputs_but_not_in_outputs(store, folder, small, tmp_path):
    down = warmstart.run(small.job(f"{folder}/in", tmp_path / "out"))
    up = warmstart.run(small.job(small.folder, f"{folder}/out"))
    assert small.read_checked(down.output) == small.read_checked(up.output)
    with pytest.raises(UnsupportedError, match="one transaction"):
        warmstart.run(small.job(small.folder, tmp_path / "v") | {"output": f"{folder}/other.npy"})


@pytest.mark.stores("s3", "az", "gs")
def test_odd_characters_and_a_closing_slash_name_a_folder_output(store, folder, small):
    name = "é 50%2F?#+&"
    job = small.job(f"{folder}/in", f"{folder}/{name}", output="zarr")
    job["output"] = f"{folder}/{name}/{name}/"
    warmstart.run(job)
    small.read_checked(warmstart.run(job | {"overwrite": True}).output)
    assert warmstart.run(job).reused
    assert {path.split("/")[0] for path in store.names(f"{folder}/{name}")} == {name, "vocab.txt"}


def test_a_dead_attempts_file_is_no_obstacle(store, folder, small):
    output = f"{folder}/out/table.npy"
    journal.write_journal(
        lease.AttemptKeys(output, "dead"), f"{output}.warmstart.json", [[output]], []
    )
    calls.put(output, [bytes(100)], "dead")
    small.read_checked(warmstart.run(small.job(f"{folder}/in", f"{folder}/out")).output)


RELAYING_COMMAND = """
import atexit, sys
from warmstart._cli import main
from warmstart._storage.objects import copying

copying.MAX_COPY = 1 << 20
# The report's own figure is taken before publishing.
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
main(["run", "-", "--json"])
"""


@pytest.mark.stores("s3")
def test_an_object_too_large_to_copy_is_overwritten_within_the_budget(store, folder, small):
    store.put(f"{folder}/out/table.npy", bytes(200 << 20))
    job = small.job(f"{folder}/in", f"{folder}/out", overwrite=True, max_memory="200MiB")
    command = [sys.executable, "-c", RELAYING_COMMAND]
    done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
    report, peak = json.loads(done.stdout), int(re.search(r"VmHWM:\s*(\d+)", done.stderr)[1]) << 10
    assert peak <= report["projected_memory"] <= 200 << 20
    small.read_checked(report["output"])
    store.remove(folder)


@pytest.mark.parametrize(("dry_run", "from_the_start"), RACES)
def test_a_twin_that_is_publishing_is_waited_for(folder, small, dry_run, from_the_start):
    class PauseHalfway(Unmonitored):
        def advance(self, phase, done, total):
            if phase == "publish" and done:
                twin.pause()

    job = small.job(f"{folder}/in", f"{folder}/out")
    twin = PausedTwin(lambda: warmstart.run(job, monitor=PauseHalfway()))
    assert twin.race(job | {"dry_run": dry_run}, from_the_start).reused


def test_a_dry_run_outwaits_a_silent_publisher_and_writes_nothing(
    store, folder, small, monkeypatch
):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.3)
    silent = lease.AttemptKeys(f"{folder}/out/table.npy", "silent")
    for url in (silent.marker("lease"), silent.marker("claim"), silent.output):
        calls.put(url, [b"another-machine 1"], "silent")
    before = store.names(f"{folder}/out")
    with pytest.raises(OutputExistsError):
        warmstart.run(small.job(f"{folder}/in", f"{folder}/out", dry_run=True))
    assert store.names(f"{folder}/out") == before


def test_roots_confine_a_job(store, folder, small):
    with pytest.raises(OutsideRootsError):
        warmstart.run(small.job(".", "../out"), roots=[f"{folder}/in"])
    with pytest.raises(OutsideRootsError):
        warmstart.run(small.job(f"{folder}/in", f"{folder}/out"), roots=[f"{folder}/out"])
    assert store.names(f"{folder}/out") == []


def test_verify_finds_a_flipped_bit(store, folder, small):
    output = warmstart.run(small.job(f"{folder}/in", f"{folder}/out")).output
    damaged = bytearray(store.get(output))
    damaged[-9] ^= 1
    store.put(output, bytes(damaged))
    with pytest.raises(warmstart.WarmstartError) as refusal:
        verify(output)
    assert refusal.value.code == VerificationError.code


@pytest.mark.parametrize("output", ["npy", "zarr"])
def test_a_job_is_exact_through_faults(store, folder, large, proxy, tmp_path, output):
    expected = warmstart.run(large.job(large.folder, tmp_path / "out")).output
    proxy.fault = harm_some(random.Random(0), 0.15)
    report = warmstart.run(large.job(f"{folder}/in", f"{folder}/out", output=output))
    assert len(proxy.faults) == 4
    assert large.read_checked(report.output) == large.read_checked(expected)


def test_a_table_over_the_budget_is_read_once_and_within_the_budget(store, folder, proxy, tmp_path):
    example = Example(tmp_path / "in", 40_000, 1024)
    store.upload(example.folder, f"{folder}/in")
    job = example.job(f"{folder}/in", f"{folder}/out", init="mean", max_memory="160MiB")
    done = subprocess.run(COMMAND, input=json.dumps(job), capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert done.returncode == 0, report
    assert report["tensors"][0]["strategy"] == "two_pass"
    assert report["peak_memory"] <= report["projected_memory"] <= 160 << 20
    assert proxy.bytes_served("/in/table.npy") <= 1.01 * example.table.nbytes
    example.read_checked(report["output"])
    store.remove(folder)


def test_a_store_that_stays_down_fails_the_job_and_nothing_is_published(
    store, folder, large, proxy, impatient
):
    job = large.job(f"{folder}/in", f"{folder}/out")
    proxy.fault = lambda method, path: (
        UNAVAILABLE if sum(is_part(sent) for _, sent, _ in proxy.requests) >= 2 else None
    )
    with pytest.raises(StorageError, match="503"):
        warmstart.run(job)
    assert all(name.startswith(".") for name in store.names(f"{folder}/out"))

    proxy.fault = lambda method, path: None
    large.read_checked(warmstart.run(job).output)
    assert store.names(f"{folder}/out") == ["table.npy", "table.npy.warmstart.json", "vocab.txt"]


def test_a_source_that_is_replaced_midway_fails_the_job(store, folder, large):
    def replace_source():
        store.put(f"{folder}/in/table.npy", (large.folder / "table.npy").read_bytes()[:-1] + b"!")

    monitor = FirstTime(move=replace_source)
    with pytest.raises(InputChangedError, match="table.npy"):
        warmstart.run(large.job(f"{folder}/in", f"{folder}/out"), monitor=monitor)
    assert store.names(f"{folder}/out") == []


@pytest.mark.parametrize("at", ["a part", "/out/vocab.txt", "/out/table.npy.warmstart.json"])
def test_a_rerun_after_a_kill_needs_no_overwrite(store, folder, large, proxy, at):
    job = large.job(f"{folder}/in", f"{folder}/out")
    process = subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def kill(method, path):
        if method == "PUT" and (is_part(path) if at == "a part" else at in path):
            process.kill()
            return UNAVAILABLE

    proxy.fault = kill
    process.communicate(json.dumps(job).encode())
    assert process.returncode == -9
    assert "table.npy.warmstart.json" not in store.names(f"{folder}/out")

    proxy.fault = lambda method, path: None
    large.read_checked(warmstart.run(job).output)
    assert store.names(f"{folder}/out") == ["table.npy", "table.npy.warmstart.json", "vocab.txt"]


def test_a_compressed_and_sharded_zarr_source_is_read(store, folder, tmp_path):
    table = np.random.default_rng(0).random((300, 8))
    zarr.create_array(tmp_path / "in/old.zarr", data=table, chunks=(50, 8), shards=(200, 8))
    store.upload(tmp_path / "in", f"{folder}/in")
    with warmstart.open_checkpoint(f"{folder}/in/old.zarr") as checkpoint:
        assert checkpoint["array"].read(slice(120, 260)).tolist() == table[120:260].tolist()
