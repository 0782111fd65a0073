import json

import numpy as np
import pytest

import warmstart
from tests.support.jobs import (
    assert_same_bits,
    read_all,
    reference,
    snapshot,
    write_safetensors,
    write_tokens,
)


def actions(report):
    return {tensor.name: tensor.action for tensor in report.tensors}


def test_named_tensors_move_and_the_others_pass_through(job, model):
    report = warmstart.run(job)

    result = read_all("new.safetensors")
    assert_same_bits(result["head.bias"], reference(model["head.bias"], "abcde", "exacyb", 0, 0))
    mean = model["emb"].mean(0, np.float64)
    assert_same_bits(result["emb"], reference(model["emb"], "abcde", "exacyb", 0, mean))
    assert_same_bits(result["hidden"], model["hidden"])
    assert_same_bits(result["step"], model["step"])
    counts = report.vocabularies["v"]
    assert (counts.num_present, counts.num_missing, counts.num_dropped, counts.num_rows) == (
        4,
        2,
        1,
        6,
    )
    assert list(actions(report).values()) == ["remapped"] * 3 + ["copied"] * 2
    assert report.warnings == []


def test_the_first_rule_that_matches_wins(job):
    job["tensors"].insert(
        0, {"name": "head.bias", "rows": "v", "init": {"kind": "constant", "value": 7}}
    )
    arrays = warmstart.load(job)
    assert (arrays["head.bias"][1], arrays["head.weight"][1, 0]) == (7, 0)


def test_an_exact_name_is_not_read_as_a_glob(tmp_path, job):
    write_safetensors(tmp_path / "old.safetensors", {"w[0]": np.arange(5.0), "w0": np.arange(3)})
    job["tensors"] = [{"name": "w[0]", "rows": "v"}]
    assert actions(warmstart.run(job)) == {"w[0]": "remapped", "w0": "copied"}


def test_the_report_accounts_for_excluded_tensors(job):
    report = warmstart.run({**job, "include": ["emb", "h*"], "exclude": ["hidden"]})
    assert set(read_all("new.safetensors")) == {"emb", "head.weight", "head.bias"}
    assert (actions(report)["hidden"], actions(report)["step"]) == ("excluded", "excluded")


def test_a_name_in_unchanged_is_an_exception_to_a_glob(job):
    assert actions(warmstart.run({**job, "unchanged": ["head.bias"]}))["head.bias"] == "copied"


def test_equal_shapes_are_still_permuted():
    assert warmstart.remap([10, 20, 30], list("abc"), list("cab")).tolist() == [30, 10, 20]


def test_a_decoder_of_rank_three_grows_with_its_bias(tmp_path, job):
    tensors = {"w": np.ones((4, 8, 1), np.float32), "b": np.ones(4, np.float32)}
    write_safetensors(tmp_path / "old.safetensors", tensors)
    job["vocabularies"]["v"] = {"old": list("abcd"), "new": list("abcde")}
    arrays = warmstart.load({**job, "tensors": [{"name": "*", "rows": "v"}]})
    assert (arrays["w"].shape, arrays["b"].shape) == ((5, 8, 1), (5,))


def test_new_padding_is_zero_and_takes_no_part_in_the_next_mean():
    old, new = list(range(8)), {"tokens": list(range(9)), "pad_to_multiple": 4}
    padded = warmstart.remap(np.full(8, 5.0), old, new)
    assert padded.tolist() == [5] * 9 + [0] * 3
    grown = warmstart.remap(padded, {"tokens": list(range(9)), "padding": 3}, list(range(10)))
    assert grown.tolist() == [5] * 10 + [0] * 2


def test_appending_for_three_days_keeps_a_token_that_was_away(tmp_path):
    np.save(tmp_path / "day0.npy", [1.0, 2.0])
    write_tokens(tmp_path / "day0.txt", "ab")
    for day, tokens in ((1, "bc"), (2, "ac")):
        vocabulary = {"old": tmp_path / f"day{day - 1}.txt", "new": list(tokens), "mode": "append"}
        job = {
            "source": tmp_path / f"day{day - 1}.npy",
            "output": tmp_path / f"day{day}.npy",
            "vocabularies": {"v": vocabulary},
            "tensors": [{"name": "array", "rows": "v"}],
        }
        with pytest.raises(warmstart.WarmstartError, match="save_vocab"):
            warmstart.run(job)
        vocabulary["save_vocab"] = tmp_path / f"day{day}.txt"
        warmstart.run(job)
    assert (tmp_path / "day2.txt").read_text() == "a\nb\nc\n"
    assert np.load(tmp_path / "day2.npy").tolist() == [1, 2, 1.5]


def test_a_dry_run_reports_the_plan_and_writes_nothing(tmp_path, job):
    job["vocabularies"]["v"]["save_map"] = "maps/map.npy"
    before = snapshot(tmp_path)
    planned = warmstart.run({**job, "dry_run": True})
    assert snapshot(tmp_path) == before
    assert (planned.dry_run, planned.bytes_written) == (True, 0)
    assert planned.tensors == warmstart.run(job).tensors


def test_a_job_with_only_vocabularies_just_aligns(job):
    vocabularies = {"v": {**job["vocabularies"]["v"], "save_map": "map.npy"}}
    report = warmstart.run({"vocabularies": vocabularies})
    assert (report.tensors, report.vocabularies["v"].num_present) == ([], 4)
    assert np.load("map.npy").tolist() == [4, -1, 0, 2, -1, 1]


def test_relative_paths_start_at_the_job_files_folder(tmp_path, job, monkeypatch):
    (tmp_path / "job.json").write_text(json.dumps(job))
    monkeypatch.chdir(tmp_path.parent)
    assert warmstart.run(tmp_path / "job.json").output == str(tmp_path / "new.safetensors")


def test_load_gives_arrays_and_tokens_and_writes_no_output(tmp_path, job):
    before = snapshot(tmp_path)
    arrays = warmstart.load(warmstart.Job(**job))
    assert (arrays.tokens("v"), arrays["emb"].shape) == (list("exacyb"), (6, 4))
    assert arrays.report.vocabularies["v"].num_missing == 2
    assert snapshot(tmp_path) == before


def test_load_without_an_output_saves_the_vocabulary(tmp_path, job):
    job["vocabularies"]["v"]["save_vocab"] = "saved.txt"
    warmstart.load({**job, "output": None})
    assert (tmp_path / "saved.txt").read_text().split() == list("exacyb")


def test_companions_share_the_plan_and_clashing_names_stay_apart(tmp_path, job):
    moments = {"emb": np.arange(20.0).reshape(5, 4), "step": np.array(3)}
    write_safetensors(tmp_path / "ema.safetensors", moments)
    job["companions"] = [{"source": "ema.safetensors", "output": "new-ema.safetensors"}]
    with pytest.raises(warmstart.WarmstartError, match="'ema.safetensors:emb'"):
        warmstart.run(job)

    job["tensors"].append({"name": "ema.safetensors:emb", "rows": "v", "init": "zeros"})
    warmstart.run(job)
    result = read_all("new-ema.safetensors")
    assert_same_bits(result["emb"], reference(moments["emb"], "abcde", "exacyb", 0, 0))
    assert result["step"] == 3


def test_the_public_names_are_the_documented_ones():
    assert all(callable(getattr(warmstart, name)) for name in warmstart.__all__)
    assert len([name for name in warmstart.__all__ if not name.endswith("Error")]) == 11
