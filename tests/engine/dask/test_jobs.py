import json
import subprocess
import sys

import numpy as np
import pytest
import zarr

import warmstart
from tests.storage.objects.jobs import Example
from tests.support.dask_cluster import running_cluster
from tests.support.jobs import (
    MIB,
    Unmonitored,
    churned,
    read_all,
    table_job,
    verify,
    write_safetensors,
)
from tests.support.s3 import shared_s3
from tests.support.tensors import assert_same_bits, random_bits
from warmstart import CancelledError, OutputFormatError

pytestmark = pytest.mark.heavy


class Halfway(Unmonitored):
    """Calls `action` once, when a share of the rows has been moved."""

    def __init__(self, action, share=0.5):
        self.action, self.share = action, share

    def advance(self, phase, done, total):
        if phase == "move" and self.share * total <= done < total and self.action:
            action, self.action = self.action, None
            action()


def on_threads(example, folder, **keys):
    """The bytes that one thread gives, and all threads too."""
    one, many = (
        example.read_checked(
            warmstart.run(example.job(example.folder, folder / f"{n}", **keys), threads=n).output
        )
        for n in (1, 4)
    )
    assert one == many
    return one


@pytest.mark.parametrize(
    ("source", "output", "shuffled", "init"),
    [
        ("zarr", "zarr", True, "mean"),
        ("dcp", "dcp", True, "column_normal"),
        ("npz", "orbax", True, "mean"),
        ("torch", "dcp", False, "mean"),
        ("tf", "zarr", False, "normal"),
        ("keras", "zarr", True, "truncated_normal"),
    ],
)
def test_threads_and_dask_give_the_same_bytes(cluster, tmp_path, source, output, shuffled, init):
    example = Example(tmp_path / "in", 20_000, 128, shuffled)
    example.convert(source)
    keys = {"source": source, "output": output, "init": init}
    job = example.job(example.folder, tmp_path / "dask", **keys, max_rows_in_memory=3000)
    report = warmstart.run(job, dask=cluster.address)
    assert example.read_checked(report.output) == on_threads(example, tmp_path, **keys)
    assert report.bytes_read >= 0.9 * example.table.nbytes
    assert verify(report.output).compared_with_source
    assert warmstart.run(job, dask=cluster.address).reused


def test_columns_and_given_values_move_on_dask(cluster, tmp_path):
    example = Example(tmp_path / "in", 400, 400)
    np.save(tmp_path / "values.npy", np.random.default_rng(1).random((40, 400), np.float32))
    rules = {
        "both": {"rows": "items", "cols": "items", "init": "mean"},
        "values": {"rows": "items", "init": {"kind": "values", "path": f"{tmp_path}/values.npy"}},
        "weighted": {
            "rows": "items",
            "init": {"kind": "weighted", "weights": {"item400": {"item1": 1}}, "fallback": "mean"},
        },
    }
    for name, rule in rules.items():
        job = example.job(example.folder, tmp_path / name, output="zarr")
        job["tensors"] = [{"name": "array", "cols": False, **rule}]
        with warmstart.open_checkpoint(warmstart.run(job, dask=cluster.address).output) as written:
            assert np.array_equal(written["array"].read(), warmstart.load(job)["array"])


def test_rows_from_features_reach_the_workers(cluster, tmp_path):
    old, new = churned(12_000)
    (tmp_path / "items.csv").write_text("sku,end\n" + "".join(f"{t},{t[-1]}\n" for t in new[9:]))
    init = {"kind": "features", "path": tmp_path / "items.csv", "column": "sku", "text": "end"}
    table = np.random.default_rng(0).normal(size=(10, 4))[np.arange(len(old)) % 10]
    job = table_job(tmp_path, table, old, new, output="new.zarr", rule={"rows": "v", "init": init})
    rows = read_all(warmstart.run(job, dask=cluster.address).output)["array"]
    assert rows.tobytes() == warmstart.load(job)["array"].tobytes()
    assert np.allclose(rows[9:], table[[int(token[-1]) for token in new[9:]]], atol=0.01)


def test_a_format_that_one_machine_must_write_is_refused(cluster, tmp_path):
    example = Example(tmp_path / "in", 100, 4)
    with pytest.raises(OutputFormatError, match="zarr"):
        warmstart.run(example.job(example.folder, tmp_path / "out"), dask=cluster.address)
    assert not (tmp_path / "out").exists()


def test_a_cancelled_job_leaves_nothing(cluster, tmp_path):
    def cancel():
        raise CancelledError("Stopped.")

    example = Example(tmp_path / "in", 20_000, 128)
    job = example.job(example.folder, tmp_path / "out", output="zarr", max_rows_in_memory=2000)
    with pytest.raises(CancelledError):
        warmstart.run(job, dask=cluster.address, monitor=Halfway(cancel))
    assert not (tmp_path / "out").exists()


def test_the_same_bytes_on_s3_with_a_worker_killed_in_each_pass(
    tmp_path, tmp_path_factory, monkeypatch
):
    s3 = shared_s3(tmp_path_factory)
    s3.use(monkeypatch)
    folder, example = s3.new_folder(), Example(tmp_path / "in", 60_000, 128)
    s3.upload(example.folder, f"{folder}/in")
    expected = on_threads(example, tmp_path, init="mean")
    with running_cluster(tmp_path / "dask", workers=3) as cluster:
        for worker, share, outputs in zip(
            cluster.workers, (0.25, 0.7), (tmp_path / "out", f"{folder}/out"), strict=False
        ):
            job = example.job(
                f"{folder}/in", outputs, "npy", "zarr", "mean", max_rows_in_memory=4000
            )
            report = warmstart.run(job, dask=cluster.address, monitor=Halfway(worker.kill, share))
            assert worker.wait() == -9
            assert report.tensors[0].strategy == "two_pass"
            assert example.read_checked(report.output) == expected
    assert not any(name.startswith(".") for name in s3.names(f"{folder}/out"))
    s3.remove(folder)


def test_the_command_and_each_worker_keep_the_budget(tmp_path):
    example = Example(tmp_path / "in", 60_000, 1024)
    job = example.job(example.folder, tmp_path / "out", output="zarr", max_memory="224MiB")
    with running_cluster(tmp_path / "dask", workers=2, threads=4) as cluster:
        command = [
            sys.executable,
            "-m",
            "warmstart",
            "run",
            "-",
            "--json",
            "--dask",
            cluster.address,
        ]
        done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        report = json.loads(done.stdout)
        assert max(report["peak_memory"], *cluster.peak_memory()) <= 224 * MIB
    example.read_checked(report["output"])


def test_masks_and_averages_give_the_same_bytes(cluster, tmp_path):
    table = np.random.default_rng(0).normal(size=(5000, 8))
    table[::97], table[:, 3] = -1e4, -np.inf
    source = write_safetensors(tmp_path / "old.safetensors", {"emb": table, "emb.ax": table + 1})
    old, new = churned(len(table))
    job = {
        "source": source,
        "vocabularies": {"v": {"old": old, "new": new}},
        "tensors": [{"name": "emb", "rows": "v", "init": "column_normal"}],
    }
    expected = warmstart.load(job, threads=1)
    job |= {"output": tmp_path / "new.zarr", "max_rows_in_memory": 700}
    found = read_all(warmstart.run(job, dask=cluster.address).output)
    assert {n: a.tobytes() for n, a in found.items()} == {
        n: a.tobytes() for n, a in expected.items()
    }


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_workers_decode_sharded_arrays_of_the_types_of_ml_dtypes(cluster, tmp_path, name):
    table, source = random_bits((600, 8), name), tmp_path / "old.zarr"
    bits = table.view(f"u{table.itemsize}")
    zarr.create_array(source, data=bits, chunks=(50, 8), shards=(200, 8))
    document = source / "zarr.json"
    document.write_text(json.dumps({**json.loads(document.read_text()), "data_type": name}))
    tokens = [f"t{row}" for row in range(len(table))]
    job = {
        "source": source,
        "output": tmp_path / "new.zarr",
        "vocabularies": {"v": {"old": tokens, "new": tokens[::-1]}},
        "tensors": [{"name": "array", "rows": "v"}],
        "max_rows_in_memory": 100,
    }
    found = read_all(warmstart.run(job, dask=cluster.address).output)
    assert_same_bits(found["array"], table[::-1])


def test_workers_translate_ids(cluster, tmp_path):
    tokens = [f"t{n}" for n in range(20_000)]
    ids = np.random.default_rng(0).integers(0, len(tokens), (len(tokens), 3))
    rule = {"rows": "v", "ids_of": "v"}
    job = table_job(tmp_path, ids, tokens, tokens[::-1], output="new.zarr", rule=rule)
    warmstart.run({**job, "max_rows_in_memory": 3000}, dask=cluster.address)
    assert_same_bits(read_all(tmp_path / "new.zarr")["array"], len(tokens) - 1 - ids[::-1])


def test_workers_move_and_fill_a_stack(cluster, tmp_path):
    table = np.random.default_rng(0).random((4 * 5000, 16), np.float32)
    rule = {"rows": ["v", "v"], "rows_per_token": 2, "init": "column_normal"}
    job = table_job(tmp_path, table, *churned(5000), output="new.zarr", rule=rule)
    warmstart.run({**job, "max_rows_in_memory": 3000}, dask=cluster.address)
    assert_same_bits(read_all(tmp_path / "new.zarr")["array"], warmstart.load(job)["array"])
