"""Arguments as they come from numpy, pathlib and TensorFlow."""

import json
import os
import re

import ml_dtypes
import numpy as np
import pytest

import warmstart
from tests.support.jobs import assert_same_bits, table_job
from warmstart import rnn

TABLE = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
OLD, NEW = list("abc"), list("cxa")
REMAPPED = np.array([[5, 6], [3, 4], [1, 2]], np.float32)


def new_cell(value, dtype):
    init = {"kind": "constant", "value": value}
    return warmstart.remap(TABLE.astype(dtype), OLD, NEW, init=init)[1, 0]


@pytest.mark.parametrize(
    "table",
    [TABLE.astype(">f4"), np.asfortranarray(TABLE), np.repeat(TABLE, 2, axis=0)[::2]],
    ids=["big-endian", "column-major", "strided"],
)
def test_remap_takes_any_array_and_any_sequence_of_tokens(table):
    assert_same_bits(warmstart.remap(table, iter(OLD), np.array(NEW, "S")), REMAPPED)
    turned = warmstart.remap(table.T, tuple(OLD), np.array(NEW), axis=np.int64(-1))
    assert_same_bits(turned, REMAPPED.T)


@pytest.mark.parametrize(
    "arguments",
    [{"array": [[1, 2], [3], [4]]}, {"array": np.zeros(3, "V4")}, {"array": OLD}, {"axis": None}],
)
def test_remap_refuses_what_is_no_table(arguments):
    with pytest.raises(warmstart.WarmstartError) as caught:
        warmstart.remap(**{"array": TABLE, "old": OLD, "new": NEW, **arguments})
    assert caught.value.code == "bad_argument"


@pytest.mark.parametrize(
    ("value", "dtype", "stored"),
    [
        (np.int64(2**62 + 1), np.int64, 2**62 + 1),
        (np.uint64(2**64 - 1), np.uint64, 2**64 - 1),
        (-3.4028235e38, np.float32, np.finfo(np.float32).min),
        (3.39e38, ml_dtypes.bfloat16, ml_dtypes.finfo(ml_dtypes.bfloat16).max),
    ],
)
def test_a_constant_may_be_at_the_edge_of_its_dtype(value, dtype, stored):
    assert new_cell(value, dtype) == stored


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (65520, np.float16),
        (3.4028236e38, np.float32),
        (10**400, np.float64),
        (465, ml_dtypes.float8_e4m3fn),
        (0, ml_dtypes.float8_e8m0fnu),
    ],
    ids=lambda part: getattr(part, "__name__", "value"),
)
def test_a_constant_that_would_become_infinity_or_nan_is_refused(value, dtype):
    with pytest.raises(warmstart.WarmstartError, match="hold"):
        new_cell(value, dtype)


def test_a_job_and_its_settings_may_hold_numpy_integers(tmp_path):
    job = table_job(tmp_path, TABLE, OLD, NEW, max_memory=np.int64(1 << 28), seed=np.uint64(5))
    assert_same_bits(warmstart.load(job, threads=np.int64(2))["array"], REMAPPED)
    with pytest.raises(warmstart.WarmstartError, match="threads is '2'"):
        warmstart.run(job, threads="2")


def test_an_updated_copy_of_a_job_is_checked_like_a_new_one(tmp_path):
    job = warmstart.Job(**table_job(tmp_path, TABLE, OLD, NEW))
    warmstart.run(job.model_copy(update={"output": tmp_path / "2.npy", "max_memory": "200MiB"}))
    assert_same_bits(np.load(tmp_path / "2.npy"), REMAPPED)
    with pytest.raises(warmstart.WarmstartError, match="Did you mean 'overwrite'"):
        warmstart.run(job.model_copy(update={"overwrit": True}))


def test_a_job_that_only_aligns_cannot_pick_tensors():
    with pytest.raises(warmstart.WarmstartError, match="`include` needs `source`"):
        warmstart.run({"vocabularies": {"v": {"old": OLD, "new": NEW}}, "include": "emb"})


def test_a_matrix_may_be_named_in_bytes_and_need_no_values(tmp_path):
    np.save(tmp_path / "old.npy", TABLE)
    path = os.fsencode(tmp_path / "old.npy")
    matrix = warmstart.load_and_remap_matrix(
        path, b"array", (2, 0), None, None, np.int64(2), np.int32(2), np.int64(1)
    )
    assert_same_bits(matrix, TABLE[[2, 0]])
    assert list(warmstart.open_checkpoint(path)) == ["array"]


def test_align_takes_the_budget_that_its_refusal_names(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps({f"t{row}": row for row in range(200_000)}))
    with pytest.raises(warmstart.WarmstartError, match="max_memory") as caught:
        warmstart.align(tmp_path / "old.json", ["new"], "append", max_memory="16MiB")
    enough = re.search(r"at least (\d+MiB)", str(caught.value))[1]
    alignment = warmstart.align(tmp_path / "old.json", ["new"], "append", max_memory=enough)
    assert alignment.num_rows == 200_001


@pytest.mark.heavy
def test_a_torch_tensor_that_numpy_cannot_take_is_refused_with_the_fix():
    import torch

    shape = {"rnn_mode": "rnn_tanh", "num_layers": 1, "num_units": 1, "input_size": 1}
    for tensor in (torch.ones(4, requires_grad=True), torch.ones(4, dtype=torch.bfloat16)):
        with pytest.raises(warmstart.WarmstartError, match="tensor.detach"):
            rnn.params_to_canonical(tensor, **shape)
