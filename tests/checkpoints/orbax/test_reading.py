"""Each way in which Orbax stores arrays, and each way in which a copy of them goes wrong."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import warmstart
from tests.checkpoints.jobs import remap, rows, taken, tokens
from tests.support.fuzz import fuzz_file
from tests.support.tensors import assert_same_bits, comparable, opened, random_bits, read_all
from warmstart import CorruptCheckpointError, UnsupportedError, WarmstartError

pytestmark = pytest.mark.heavy
TABLE = random_bits((400, 12), "float32")
NEW = np.random.default_rng(0).permutation(450)[:380].tolist()
LAYOUTS = [
    {},
    {"use_zarr3": True},
    {"use_ocdbt": False},
    {"use_ocdbt": False, "use_zarr3": True},
    {"use_compression": False},
    {"use_compression": False, "use_zarr3": True},
]


@pytest.fixture(scope="module")
def saved(jx, tmp_path_factory):
    return jx.save(tmp_path_factory.mktemp("orbax") / "7", {"t": jx.sharded(TABLE, "devices")})


@pytest.fixture
def step(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "run/7")


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_every_layout_is_read(jx, tmp_path, layout):
    tree = {"rows": jx.sharded(TABLE, "devices"), "a/b": jx.sharded(TABLE, None, "devices")}
    tree |= {"half": random_bits(TABLE.shape, "bfloat16"), "step": 5, "flag": np.array([True])}
    source = jx.save(tmp_path / "in", tree, **layout)
    for name, array in read_all(source).items():
        assert_same_bits(array, np.asarray(tree[name]))
    tensor = pickle.loads(pickle.dumps(opened(source).tensors["a/b"]))
    for start in (300, 7, 150):
        box = (slice(start, start + 60), slice(2, 11))
        assert_same_bits(tensor.read(box), TABLE[box])
    tables = [*rows("rows"), *rows("a/b"), *rows("half")]
    remap(source, tmp_path / "out", 400, NEW, tables, max_rows_in_memory=70)
    for name in ("rows", "a/b", "half"):
        assert_same_bits(np.asarray(jx.restore(tmp_path / "out")[name]), taken(tree[name], NEW))


def test_a_deep_database_and_another_codec_are_read(step):
    import tensorstore

    shutil.rmtree(step / "ocdbt.process_0")
    (step / "manifest.ocdbt").unlink()
    config = {"max_decoded_node_bytes": 100, "max_inline_value_bytes": 8}
    store = {"driver": "ocdbt", "base": f"file://{step}", "path": "t/", "config": config}
    metadata = {"chunks": [30, 5], "compressor": {"id": "blosc"}, "dtype": "<f4"}
    spec = {"driver": "zarr", "kvstore": store, "metadata": metadata}
    array = tensorstore.open(spec, create=True, shape=TABLE.shape, dtype="float32").result()
    array.write(TABLE).result()
    assert_same_bits(read_all(step)["t"], TABLE)


def test_a_shard_larger_than_the_budget_is_streamed_once_without_jax(jx, tmp_path):
    table = np.random.default_rng(0).integers(0, 99, (50_000, 1024), np.int32).view(np.float32)
    source, new = (
        jx.save(tmp_path / "in", {"t": table}),
        np.random.default_rng(0).permutation(50_000),
    )
    sides = {"old": {"tokens": tokens(range(50_000))}, "new": {"tokens": tokens(new)}}
    job = {"source": str(source), "output": str(tmp_path / "out"), "max_memory": "190MiB"}
    job |= {"vocabularies": {"v": sides}, "tensors": rows("t")}
    code = "import sys; sys.modules.update(jax=None, orbax=None); import warmstart.__main__"
    command = [sys.executable, "-c", code + "; warmstart.__main__.main()", "run", "-", "--json"]
    report = json.loads(subprocess.check_output(command, input=json.dumps(job).encode()))
    assert report["peak_memory"] <= 190 << 20 < table.nbytes
    stored = sum(path.stat().st_size for path in source.rglob("*"))
    assert report["bytes_read"] < 3.1 * stored
    assert_same_bits(read_all(tmp_path / "out")["t"], table[new])


def test_the_latest_finished_step_is_taken(step):
    root = step.parent
    shutil.copytree(step, root / "10")
    shutil.copytree(step, root / "11.orbax-checkpoint-tmp")
    unfinished = shutil.copytree(step, root / "12")
    (unfinished / "commit_success.txt").unlink()
    (unfinished / "_CHECKPOINT_METADATA").write_text('{"commit_timestamp_nsecs": null}')
    (root / "10/vocab.txt").write_text("old")
    report = warmstart.run({"source": root, "output": root.with_name("out")})
    assert [path.name for path in root.with_name("out").iterdir() if path.is_dir()] == ["10"]
    assert "'vocab.txt'" in " ".join(report.warnings)
    assert not root.with_name("out").joinpath("10/vocab.txt").exists()
    for name in ("11.orbax-checkpoint-tmp", "12"):
        with pytest.raises(CorruptCheckpointError, match="not finished"):
            opened(root / name)
    shutil.copytree(step, root / "best_3")
    for folder in (root, root.parent):
        with pytest.raises(UnsupportedError, match="Name the folder"):
            opened(folder)


def test_overwrite_replaces_a_step_but_no_run(saved, step):
    with pytest.raises(warmstart.OutputExistsError):
        warmstart.run({"source": saved, "output": step.parent, "overwrite": True})
    warmstart.run({"source": saved, "output": step, "overwrite": True})
    assert not (step / "manifest.ocdbt").exists()


def needed_files(step):
    values = max((step / "ocdbt.process_0/d").iterdir(), key=lambda path: path.stat().st_size)
    return [step / "_METADATA", step / "manifest.ocdbt", *(step / "d").iterdir(), values]


def test_a_cut_missing_changed_or_escaping_file_is_refused(step, tmp_path):
    job = {"source": step, "output": step.with_name("out.npy")}
    for file in needed_files(step):
        sound, outside = file.read_bytes(), file.rename(tmp_path / "outside")
        with pytest.raises(WarmstartError, match="damaged|unfinished"):
            warmstart.run(job)
        file.symlink_to(outside)
        with pytest.raises(warmstart.OutsideRootsError):
            warmstart.run(job, roots=[str(step.parent)])
        outside.replace(file)
        file.write_bytes(sound[: len(sound) // 2])
        with pytest.raises(CorruptCheckpointError):
            warmstart.run(job)
        file.write_bytes(sound)
    tensor = opened(step).tensors["t"]
    file.write_bytes(sound + b"\0")
    with pytest.raises(warmstart.InputChangedError):
        tensor.read()


def test_a_missing_shard_is_not_read_as_zeros(jx, tmp_path):
    source = jx.save(tmp_path / "in", {"t": jx.sharded(TABLE, "devices")}, use_ocdbt=False)
    (source / "t/1.0").write_bytes((source / "t/1.0").read_bytes()[:-9])
    with pytest.raises(CorruptCheckpointError, match="t/1.0"):
        read_all(source)
    (source / "t/1.0").unlink()
    with pytest.raises(CorruptCheckpointError, match="lacks 1 of its 4 chunks"):
        opened(source)
    older = json.loads((source / "_METADATA").read_text())
    del older["store_array_data_equal_to_fill_value"]
    (source / "_METADATA").write_text(json.dumps(older))
    with pytest.raises(warmstart.AbsentChunksError):
        remap(source, tmp_path / "out", 400, NEW, rows("t"))


@pytest.mark.parametrize("package", ["tensorstore", "zstandard"])
def test_a_missing_package_names_the_extra(saved, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(warmstart.MissingExtraError, match=r"\[orbax\]"):
        opened(saved)


def test_fuzz(step):
    def read():
        return comparable(read_all(step))

    tree, manifest, *_, values = needed_files(step)
    fuzz_file(manifest, read, checksummed=True)
    for file in (tree, step / "_sharding", values):
        fuzz_file(file, read)
