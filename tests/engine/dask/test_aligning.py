"""Vocabularies that are large enough for the workers to align them."""

import os
import shutil
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import warmstart
from tests.support.dask_cluster import running_cluster
from tests.support.jobs import Unmonitored, read_all, verify
from tests.support.s3 import shared_s3
from warmstart import CancelledError, WarmstartError
from warmstart._storage.staged import StagedFile
from warmstart._vocab.sides import cluster as reading

pytestmark = pytest.mark.heavy

ROWS = 150_000


def lines(ids):
    return "".join(f"item_{number}\n" for number in ids.tolist())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("aligning"), np.random.default_rng(0)
    ids = rng.permutation(2 * ROWS) * 7919
    sides = {
        "old": ids[:ROWS],
        "shuffled": rng.permutation(ids[ROWS // 10 : ROWS + ROWS // 5]),
        "ordered": np.insert(ids[1000:ROWS], rng.integers(0, ROWS // 2, 3000), ids[-3000:]),
    }
    for name, side in sides.items():
        np.save(folder / f"{name}.npy", side)
        (folder / f"{name}.txt").write_text(lines(side))
    np.save(folder / "table.npy", rng.random((ROWS + 3, 4), np.float32))
    return folder


def job_of(folder, output, old="old.txt", new="shuffled.txt", **keys):
    vocabulary = {
        "old": {"path": f"{folder}/{old}", "before": ["<pad>"], "oov_buckets": 2},
        "new": f"{folder}/{new}",
    }
    return {
        "source": f"{folder}/table.npy",
        "output": f"{output}/new.zarr",
        "vocabularies": {"items": vocabulary | keys},
        "tensors": [{"name": "array", "rows": "items", "init": "column_normal"}],
        "max_rows_in_memory": 70_000,
    }


def outcome(job, **settings):
    try:
        report = warmstart.run(job, **settings)
    except WarmstartError as error:
        return str(error)
    return report.vocabularies, report.warnings, read_all(report.output)["array"].tobytes()


class WhileAligning(Unmonitored):
    """Calls each action once, when its share of the alignment is done."""

    def __init__(self, actions):
        self.actions = dict(actions)

    def advance(self, phase, done, total):
        for share in [*self.actions]:
            if phase == "align" and share * total <= done < total:
                self.actions.pop(share)()


@pytest.mark.parametrize(
    ("old", "new"),
    [("old.txt", "shuffled.txt"), ("old.npy", "shuffled.npy"), ("old.txt", "ordered.txt")],
)
def test_the_same_bytes_with_neither_tokens_nor_the_map_here(cluster, folder, tmp_path, old, new):
    one, many = (outcome(job_of(folder, tmp_path / f"{n}", old, new), threads=n) for n in (1, 4))
    read_here = []
    real = StagedFile.read_into

    def counted(file, offset, out):
        read_here.append(len(out))
        real(file, offset, out)

    with (
        mock.patch.object(StagedFile, "read_into", counted),
        mock.patch.object(reading, "read_token_list", side_effect=AssertionError),
    ):
        found = outcome(job_of(folder, tmp_path / "dask", old, new), dask=cluster.address)
    assert one == many == found
    assert len(read_here) <= 10, "only the batches of each side's start, middle and end"
    assert os.listdir(tmp_path / "dask") == ["new.zarr"]
    assert verify(tmp_path / "dask/new.zarr").compared_with_source


@pytest.mark.parametrize(
    ("change", "evidence"),
    [
        (lambda text: text + text.splitlines(True)[5], "duplicate token"),
        (lambda text: text.replace("\n", " \n", 20), "spell them alike"),
        (lambda text: "item_id\n" + text, "looks like a header"),
        (lambda text: text + "caf\udce9\n", "is not UTF-8"),
        (lambda text: text.replace("\n", "\n\n", 1), "blank token"),
    ],
)
def test_the_same_refusals(cluster, folder, tmp_path, change, evidence):
    text = change((folder / "shuffled.txt").read_text())
    (folder / "odd.txt").write_bytes(text.encode(errors="surrogateescape"))
    job = job_of(folder, tmp_path / "out", new="odd.txt")
    refusal = outcome(job, dask=cluster.address)
    assert evidence in refusal
    assert refusal == outcome(job)
    assert not os.listdir(tmp_path)


def test_stated_ids_with_gaps_and_given_values(cluster, folder, tmp_path):
    tokens = np.load(folder / "shuffled.npy")
    ids = np.random.default_rng(0).permutation(len(tokens) + 50)[: len(tokens)] + 1
    pyarrow.parquet.write_table(pa.table({"token": tokens, "id": ids}), folder / "new.parquet")
    np.save(values := tmp_path / "values.npy", np.arange(4000, dtype=np.float32).reshape(-1, 4))
    np.save(listed := tmp_path / "listed.npy", tokens[:1000])
    init = {"kind": "values", "path": values, "vocabulary": listed, "fallback": "mean"}
    outcomes = []
    for name, settings in {"threads": {}, "dask": {"dask": cluster.address}}.items():
        job = job_of(folder, tmp_path / name, "old.npy", "new.parquet")
        job["tensors"][0]["init"] = init
        outcomes.append(outcome(job, **settings))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0]["items"].num_present == ROWS - ROWS // 10 + 1


def test_saved_files_need_no_source(cluster, folder, tmp_path):
    saved = {}
    for name, settings in {"threads": {}, "dask": {"dask": cluster.address}}.items():
        keys = {"save_map": tmp_path / name / "map.npy", "save_vocab": tmp_path / name / "new.txt"}
        warmstart.run({"vocabularies": job_of(folder, "", **keys)["vocabularies"]}, **settings)
        saved[name] = [path.read_bytes() for path in keys.values()]
    assert saved["threads"] == saved["dask"]


def test_a_vocabulary_that_the_workers_see_otherwise_is_read_here(cluster, folder, tmp_path):
    shutil.copy(folder / "ordered.txt", path := folder / "moving.txt")
    real = reading._files

    def files_before_a_change(source, storage):
        files = real(source, storage)
        if source.path == str(path) and calls.pop():
            shutil.copy(folder / "shuffled.txt", path)
        return files

    calls = [True, False]
    with mock.patch.object(reading, "_files", files_before_a_change):
        found = outcome(job_of(folder, tmp_path / "dask", new=path.name), dask=cluster.address)
    assert found == outcome(job_of(folder, tmp_path / "threads"))


def test_a_cancel_while_aligning_leaves_nothing(cluster, folder, tmp_path):
    monitor = WhileAligning({0.4: mock.Mock(side_effect=CancelledError("Stopped."))})
    with pytest.raises(CancelledError):
        warmstart.run(job_of(folder, tmp_path / "out"), dask=cluster.address, monitor=monitor)
    assert not os.listdir(tmp_path)


def test_the_same_bytes_on_s3_with_workers_killed_while_aligning(
    folder, tmp_path, tmp_path_factory, monkeypatch
):
    s3 = shared_s3(tmp_path_factory)
    s3.use(monkeypatch)
    remote = s3.new_folder()
    expected = outcome(job_of(folder, tmp_path / "threads"))
    with running_cluster(tmp_path / "dask", workers=3) as cluster:
        killed = cluster.workers[:2]
        monitor = WhileAligning({0.1: killed[0].kill, 0.6: killed[1].kill})
        assert outcome(job_of(folder, remote), dask=cluster.address, monitor=monitor) == expected
        assert [worker.wait() for worker in killed] == [-9, -9]
    assert all(name.startswith("new.zarr/") for name in s3.names(remote))
    s3.remove(remote)


@pytest.mark.parametrize("suffix", ["txt", "npy"])
def test_two_nights_of_stable_ids_and_growing_buckets(cluster, folder, tmp_path, suffix):
    old, new = (np.load(folder / f"{name}.npy") for name in ("old", "shuffled"))
    named = (lambda ids: lines(ids).split()) if suffix == "txt" else np.ndarray.tolist
    gone, added = (named(np.setdiff1d(*sides)[:500]) for sides in ((old, new), (new, old)))
    keys = {"mode": "stable", "keep_absent": 1, "aliases": dict(zip(gone, added, strict=True))}
    keys["reset"] = named(np.intersect1d(old, new)[:300])
    found = []
    for name, settings in (("here", {}), ("dask", {"dask": cluster.address})):
        job = job_of(folder, tmp_path, f"old.{suffix}", f"shuffled.{suffix}", **keys)
        items = job["vocabularies"]["items"]
        items["new"] = {"path": items["new"], "oov_buckets": 6}
        for night in range(2):
            items["save_vocab"] = f"{tmp_path}/{name}{night}.csv"
            job["output"] = f"{tmp_path}/{name}{night}.zarr"
            found.append(outcome(job, **settings))
            job["source"] = job["output"]
            items["old"] |= {"path": items["save_vocab"], "oov_buckets": 6}
    assert found[:2] == found[2:]
    counts = [vocabularies["items"] for vocabularies, _, _ in found[:2]]
    assert [(x.num_aliased, x.num_reset, x.num_dropped) for x in counts] == [
        (500, 300, 0),
        (0, 300, ROWS // 10 - 500),
    ]
