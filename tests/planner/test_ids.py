"""`ids_of`: each value names the same token afterwards."""

import ml_dtypes
import numpy as np
import pytest

import warmstart
from tests.support.jobs import (
    MIB,
    assert_same_bits,
    churned,
    read_all,
    run_command,
    verify,
    write_safetensors,
    write_tokens,
)
from tests.support.recipes import run_example

ITEMS = {"old": ["mug", "soap", "rug", "pan", "hat"], "new": ["rug", "jar", "pan", "mug", "hat"]}
KINDS = {"old": ["bath", "floor", "kitchen"], "new": ["kitchen", "garden", "hall", "floor"]}


def job_for(folder, ids, kinds=KINDS, others=None, **rule):
    tensors = {"ids": np.asarray(ids), "emb": np.ones((5, 8), np.float32), **(others or {})}
    return {
        "source": str(write_safetensors(folder / "old.safetensors", tensors)),
        "vocabularies": {"items": ITEMS, "kinds": kinds},
        "tensors": [{"name": "emb", "rows": "items"}, {"name": "ids", "ids_of": "kinds", **rule}],
    }


def test_the_example_runs(tmp_path):
    assert run_example("jobs.md", tmp_path, "Tensors of ids")["job"]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("old", "new"), [([2, 1, 1, 2], [0, 3, 3, 0]), ([[1, 2]], [[3, 0]]), (1, 3), ([], [])]
)
def test_values_are_translated_in_their_own_type(tmp_path, dtype, old, new):
    arrays = warmstart.load(job_for(tmp_path, np.array(old, dtype)))
    assert_same_bits(arrays["ids"], np.array(new, dtype))


@pytest.mark.parametrize("output", ["new.safetensors", "new.pt", "new.zarr"])
def test_rows_move_and_the_fill_is_not_translated(tmp_path, output):
    np.save(tmp_path / "added.npy", [1])
    init = {"kind": "values", "path": str(tmp_path / "added.npy")}
    # Only `soap` is in `bath`, and both go.
    job = job_for(tmp_path, [2, 0, 1, 2, -1], rows="items", init=init)
    report = warmstart.run({**job, "output": str(tmp_path / output)})
    assert read_all(tmp_path / output)["ids"].tolist() == [3, 1, 0, 0, -1]
    assert (report.tensors[0].action, report.tensors[0].note) == ("remapped", "ids of kinds")


def test_a_gone_token_is_refused_even_in_a_dry_run(tmp_path):
    job = job_for(tmp_path, [0, 1, 0, 2])
    with pytest.raises(
        warmstart.IdRangeError, match=r"2 of the values.*0 \(.bath.\).*`dropped_id`"
    ):
        warmstart.run({**job, "dry_run": True})


@pytest.mark.parametrize(("dtype", "dropped"), [(np.int32, 0), (np.int32, -100), (np.uint8, 255)])
def test_dropped_id_replaces_it_and_is_accepted_the_next_night(tmp_path, dtype, dropped):
    ids = warmstart.load(job_for(tmp_path, np.array([0, 1], dtype), dropped_id=dropped))["ids"]
    assert ids.tolist() == [dropped, 3]
    later = {"old": KINDS["new"], "new": ["kitchen", "floor"]}
    assert warmstart.load(job_for(tmp_path, ids, later))["ids"].tolist() == [dropped, 1]


def test_reserved_rows_and_buckets_are_ids_too(tmp_path):
    kinds = {**KINDS, "old": {"tokens": KINDS["old"], "before": ["<pad>"], "oov_buckets": 2}}
    assert warmstart.load(job_for(tmp_path, [3, 5], kinds))["ids"].tolist() == [1, 6]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"aliases": {"bath": "hall"}}, [2, 3]),
        ({"aliases": {"bath": "floor"}}, [3, 3]),
        ({"aliases": {"bath": "spa", "spa": "garden"}, "reset": ["floor", "garden"]}, [1, 3]),
        ({"aliases": {"bath": "floor"}, "mode": "stable"}, [1, 1]),
        ({"reset": ["floor"], "mode": "append"}, [0, 1]),
        ({"mode": "stable"}, [-1, 1]),  # A new token has taken row 0.
    ],
)
def test_ids_follow_their_tokens_through_renames_mergers_and_resets(tmp_path, keys, expected):
    job = job_for(tmp_path, [0, 1], {**KINDS, **keys}, dropped_id=-1)
    assert warmstart.load(job)["ids"].tolist() == expected


MANY = {"old": ["a", "b"], "new": [*(f"t{n}" for n in range(300)), "a", "b"]}


@pytest.mark.parametrize(
    ("ids", "rule", "message"),
    [
        ([1, 3], {}, "holds 3, which is none of the 3 old rows"),
        ([1.5], {}, "holds 1.5"),
        ([True], {}, "no ids"),
        (np.array([1], np.uint8), {"kinds": MANY}, "cannot hold the new id 301"),
        (np.array([255], np.uint8), {"kinds": MANY}, "holds 255"),
        ([1], {"dropped_id": 4}, "none of the 4 new rows"),
        (np.array([1], np.uint8), {"dropped_id": -1}, "255 for no token"),
        ([1.0] * 5, {"rows": "items"}, "has no `init`"),
        ([1] * 5, {"rows": "items", "init": "mean"}, "mean makes no ids"),
        ([1] * 5, {"rows": "items", "init": {"kind": "constant", "value": 4}}, "the value 4"),
        ([1] * 5, {}, "add `rows: items` to its rule.*`rows: false`"),
        ([[1] * 5], {"rows": False}, "add `cols: items` to its rule.*`cols: false`"),
        ([1], {"others": {"kind_bias": np.ones(3)}}, "kind_bias.*rows: kinds"),
        ([1], {"ids_of": "kind"}, "Did you mean 'kinds'"),
        ([1], {"ids_of": None, "rows": "items", "dropped_id": 0}, "needs `ids_of`"),
    ],
)
def test_what_is_refused(tmp_path, ids, rule, message):
    with pytest.raises(warmstart.WarmstartError, match=message):
        warmstart.load(job_for(tmp_path, ids, **rule))


def test_rows_false_settles_an_axis_of_the_old_size(tmp_path):
    assert warmstart.load(job_for(tmp_path, [1] * 5, rows=False))["ids"].tolist() == [3] * 5


@pytest.mark.heavy
def test_a_torch_output_is_translated_under_every_tied_name(tmp_path):
    import torch

    ids = torch.tensor([2, 1])
    torch.save({"ids": ids, "same": ids, "emb": torch.ones(5, 8)}, tmp_path / "old.pt")
    paths = {"source": str(tmp_path / "old.pt"), "output": str(tmp_path / "new.pt")}
    warmstart.run({**job_for(tmp_path, []), **paths})
    new = torch.load(paths["output"])
    assert new["ids"].tolist() == [0, 3]
    assert new["ids"].data_ptr() == new["same"].data_ptr()


@pytest.mark.heavy
def test_neighbours_keep_the_budget_with_a_vocabulary_that_spills(tmp_path):
    old, new = churned(700_000)
    neighbours = np.random.default_rng(0).integers(0, len(old), (len(old), 4))
    np.save(tmp_path / "old.npy", neighbours)
    files = {"old": write_tokens(tmp_path / "old.txt", old).name, "new": "new.txt"}
    write_tokens(tmp_path / "new.txt", new)
    init = {"kind": "constant", "value": -2}
    job = {
        "source": "old.npy",
        "output": "new.npy",
        "vocabularies": {"v": files},
        "tensors": [{"name": "array", "rows": "v", "ids_of": "v", "dropped_id": -1, "init": init}],
        "max_memory": "72MiB",
    }
    status, report = run_command(tmp_path, job)
    assert status == 0, report
    assert report["peak_memory"] <= 72 * MIB
    old_ids = np.array([int(token[1:]) for token in new])
    kept = old_ids < len(old)
    new_ids = np.full(len(old), -1)
    new_ids[old_ids[kept]] = np.flatnonzero(kept)
    expected = np.full((len(new), 4), -2)
    expected[kept] = new_ids[neighbours[old_ids[kept]]]
    assert_same_bits(np.load(tmp_path / "new.npy"), expected)
    assert verify(tmp_path / "new.npy").compared_with_source
