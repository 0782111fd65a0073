"""What a job would leave in the old order is refused, and each fix that is offered works."""

import json
import re
import subprocess

import numpy as np
import pytest
import yaml

import warmstart
from tests.support.jobs import COMMAND, read_all, reference, write_safetensors, write_tokens

OLD, NEW = list("abc"), list("cxab")


@pytest.fixture
def job_with(tmp_path):
    """A job on tensors of these shapes, which names `rows` as following the vocabulary."""

    def make(shapes, *rows, old=OLD, new=NEW, **keys):
        write_safetensors(tmp_path / "in.safetensors", {n: values(s) for n, s in shapes.items()})
        return {
            "source": str(tmp_path / "in.safetensors"),
            "output": str(tmp_path / "out.safetensors"),
            "vocabularies": {"tags": {"old": old, "new": new}},
            "tensors": [{"name": name, "rows": "tags", "init": "zeros"} for name in rows],
            "overwrite": True,
            **keys,
        }

    return make


def values(shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def refusal(job):
    with pytest.raises(warmstart.WarmstartError) as caught:
        warmstart.run(job)
    return caught.value


def pasted(error, start):
    """The snippets of a message that begin with `start`, as YAML."""
    return [yaml.safe_load(text) for text in re.findall(f"`({re.escape(start)}[^`]+)`", str(error))]


def output(job):
    assert warmstart.run(job).warnings == []
    return read_all(job["output"])


@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [
        ("bias", (3,), 0),
        ("proj.w", (8, 3), 1),
        ("emb.scale", (3, 1), 0),
        ("twin", (3, 8), 0),
        ("rel.weights", (3, 8, 8), 0),
        ("layers/rel/vars/1", (3, 8, 8), 0),
    ],
)
def test_an_axis_of_the_old_size_is_refused_until_the_job_says(job_with, name, shape, axis):
    job = job_with({"emb.weight": (3, 8), name: shape}, "emb.weight")
    error = refusal(job)
    assert error.problems == [{"code": "ambiguous_tensor", "detail": str(error)}]

    (rule,) = pasted(error, "{name")
    moved = output(job | {"tensors": [*job["tensors"], rule | {"init": "zeros"}]})
    assert np.array_equal(moved[name], reference(values(shape), OLD, NEW, axis, 0))
    (unchanged,) = pasted(error, "unchanged")
    assert np.array_equal(output(job | unchanged)[name], values(shape))


def test_a_matrix_of_tags_by_tags_needs_both_axes_stated(job_with):
    job = job_with({"transitions": (3, 3)}, "transitions")
    both, rows_only = pasted(refusal(job), "cols")
    rows = reference(values((3, 3)), OLD, NEW, 0, 0)
    (rule,) = job["tensors"]
    assert np.array_equal(output(job | {"tensors": [rule | rows_only]})["transitions"], rows)
    expected = reference(rows, OLD, NEW, 1, 0)
    assert np.array_equal(output(job | {"tensors": [rule | both]})["transitions"], expected)


@pytest.mark.parametrize(
    ("table", "others"),
    [
        ("layers/embedding/vars/0", {"layers/dense/vars/0": (3, 1)}),
        ("0.weight", {"1.weight": (1, 3)}),
        ("classifier.weight", {}),
    ],
)
def test_a_layer_as_wide_as_it_is_long_is_no_such_matrix(job_with, table, others):
    assert output(job_with({table: (3, 3), **others}, table))[table].shape == (4, 3)


def test_transitions_are_doubted_though_another_layer_is_as_wide(job_with):
    job = job_with({"crf.transitions": (3, 3), "fc.weight": (3, 3)}, "crf.*", "fc.*")
    assert "'crf.transitions' [3, 3]" in str(refusal(job))


@pytest.mark.parametrize(
    ("shapes", "named", "doubted"),
    [
        ({"decoder.scores": (3, 3)}, "decoder.*", "'decoder.scores'"),
        ({"emit.weight": (3, 3), "crf.start": (3,)}, "emit.*", "'crf.start'"),
        ({"h.cls.0.weight": (3, 8), "h.box.0.weight": (12, 8)}, "h.cls.*", "'h.box.0.weight'"),
        ({"emb": (3, 8), "heads.weight": (4, 8, 3)}, "emb", "'heads.weight'"),
    ],
)
def test_other_names_for_the_same_things_are_refused_too(job_with, shapes, named, doubted):
    assert doubted in str(refusal(job_with(shapes, named)))


def test_a_generators_state_is_no_evidence(job_with, tmp_path):
    job = job_with({}, "emb")
    write_safetensors(
        tmp_path / "in.safetensors", {"emb": values((3, 8)), "rng_state": np.uint8([1, 2, 3])}
    )
    assert output(job)["rng_state"].tolist() == [1, 2, 3]


def test_the_command_can_state_one_axis_or_both(job_with, tmp_path):
    job = job_with({"t": (3, 3)})
    command = [*COMMAND, "remap", job["source"], job["output"], "--overwrite"]
    command += ["--old-vocab", write_tokens(tmp_path / "old.txt", OLD)]
    command += ["--new-vocab", write_tokens(tmp_path / "new.txt", NEW)]
    assert b"--one-axis" in subprocess.run(command, capture_output=True, check=False).stderr
    for flags, shape in ((["--one-axis"], (4, 3)), (["--axis", "both"], (4, 4))):
        subprocess.run([*command, *flags], check=True)
        assert read_all(job["output"])["t"].shape == shape


def test_false_is_read_from_a_yaml_file(job_with, tmp_path):
    job = job_with({"t": (3, 3)}, tensors=[{"name": "t", "rows": "tags", "cols": False}])
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    assert warmstart.run(tmp_path / "job.yaml").tensors[0].shape == [4, 3]


def test_a_box_head_beside_a_class_head(job_with):
    shapes = {"roi.cls_score.weight": (3, 8), "roi.cls_score.bias": (3,)}
    shapes |= {"roi.bbox_pred.weight": (12, 8), "roi.bbox_pred.bias": (12,)}
    job = job_with(shapes, "roi.cls_score.*")
    error = refusal(job)
    assert "4 rows for each token" in str(error)

    assert "roi.bbox_pred.bias" not in output(job | pasted(error, "exclude")[0])
    assert output(job | pasted(error, "unchanged")[0])["roi.bbox_pred.bias"].shape == (12,)
    rules = map(yaml.safe_load, re.findall("`({name.*?})`", str(error)))
    job["tensors"] += [{**rule, "init": "zeros"} for rule in rules]
    boxes = output(job)["roi.bbox_pred.bias"]
    assert boxes.tolist() == [9, 10, 11, 12, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    "others",
    [
        {"conv.weight": (8, 4, 3, 3), "text.conv.weight": (8, 4, 3)},
        {"conv/kernel": (3, 3, 4, 8), "layers/conv1d/vars/0": (3, 4, 8)},
        {"stem.weight": (8, 3, 7, 7)},
        {"hidden.weight": (12, 8), "next.weight": (8, 12)},
        {"backbone.block.fc.weight": (12, 8)},
        {"wide.weight": (51, 8)},
        {"gru.weight_hh_l0": (24, 8), "core.weight_ih_l0": (24, 8), "emb.weight": (30, 8)},
        {"features.0.weight": (8, 4, 3), "layers/a/vars/0": (3, 3, 4, 8)},
    ],
)
def test_kernels_and_other_multiples_are_no_evidence(job_with, others):
    assert output(job_with({"head.weight": (3, 8), **others}, "head.weight")).keys() > others.keys()


def test_a_table_of_a_multiple_of_an_embeddings_rows_is_no_evidence(job_with):
    assert output(job_with({"items.weight": (3, 8), "users.weight": (6, 8)}, "items.weight"))


def test_a_map_that_moves_nothing_leaves_nothing_behind(job_with):
    assert output(job_with({"emb": (3, 3), "bias": (3,)}, "emb", new=OLD))


def test_a_count_that_meets_the_width_doubts_only_what_is_named_alike(job_with):
    shapes = {"m.tag_emb.weight": (3, 3), "m.user_emb.weight": (5, 3), "m.mlp.0.weight": (3, 3)}
    shapes |= {"m.mlp.0.bias": (3,), "m.norm.weight": (3,)}
    related = {"m.tag_bias": (3,), "m.tag_emb.scale": (3,), "m.lm_head.weight": (3, 3)}
    for extra in ({}, related):
        job = job_with(shapes | extra, "m.tag_emb.weight")
        job["vocabularies"]["users"] = {"old": list("vwxyz"), "new": list("zyxwv")}
        job["tensors"].append({"name": "m.user_emb.weight", "rows": "users"})
        if not extra:
            assert output(job)["m.mlp.0.weight"].shape == (3, 3)
    listed = [name for keys in pasted(refusal(job), "unchanged") for name in keys["unchanged"]]
    assert listed == list(related)


def test_an_axis_that_another_vocabulary_has_is_no_evidence(job_with):
    job = job_with({"emb": (3, 8), "pairs": (3, 3)}, "emb")
    job["vocabularies"]["other"] = {"old": list("xyz"), "new": list("zyx")}
    job["tensors"].append({"name": "pairs", "rows": "tags", "cols": "other"})
    assert output(job)["pairs"][0].tolist() == [9, 8, 7]


@pytest.mark.parametrize("size", [3, 4, 5])
def test_the_old_size_counts_without_reserved_and_spare_rows_too(job_with, size):
    old = {"tokens": OLD, "before": ["<pad>"], "oov_buckets": 1, "padding": 1}
    error = refusal(job_with({"emb": (6, 2), "other": (size, 7)}, "emb", old=old))
    assert f"old size of 'tags' ({size})" in str(error)
    assert "second vocabulary" in str(error)


def test_a_later_axis_is_refused_though_no_job_can_move_it(job_with):
    job = job_with({"emb": (3, 8), "offsets": (1, 1, 3)}, "emb")
    assert list(output(job | pasted(refusal(job), "exclude")[0])) == ["emb"]


def test_a_vocabulary_that_no_tensor_follows_publishes_nothing(job_with, tmp_path):
    job = job_with({"emb": (3, 8), "users": (2, 8)}, "emb")
    job["vocabularies"]["users"] = {"old": ["u", "v"], "new": ["v", "u"]}
    job["vocabularies"]["users"]["save_vocab"] = str(tmp_path / "users.txt")
    (rule,) = pasted(refusal(job), "{name")
    assert not (tmp_path / "users.txt").exists()
    job["tensors"].append(rule | {"name": "users"})
    assert output(job)["users"][0, 0] == 9


def test_an_entry_that_an_earlier_glob_hides_is_refused_if_it_says_otherwise(job_with):
    job = job_with({"head.weight": (3, 8), "head.bias": (3,)}, "head.*", "head.weight")
    assert output(job)
    hidden = {"name": "head.bias", "rows": "tags", "init": "mean"}
    assert "has no effect" in str(refusal(job | {"tensors": [*job["tensors"], hidden]}))
    assert output(job | {"tensors": [hidden, *job["tensors"]]})["head.bias"][1] == 2


def test_one_refusal_lists_every_doubt_beside_what_stopped_the_job(job_with):
    job = job_with({"emb": (3, 8), "bias": (3,), "w": (8, 3)}, "emb", new=list("xyz"))
    error = refusal(job)
    codes = [problem["code"] for problem in error.problems]
    assert (error.code, codes) == ("low_overlap", ["low_overlap", *["ambiguous_tensor"] * 2])
    assert all(problem["detail"] in str(error) for problem in error.problems)


def test_the_command_lists_the_problems_and_takes_unchanged(job_with, tmp_path):
    job = job_with({"emb": (3, 8), "bias": (3,), "w": (8, 3)})
    command = [*COMMAND, "remap", job["source"], job["output"], "--tensor", "emb", "--json"]
    command += ["--old-vocab", write_tokens(tmp_path / "old.txt", OLD)]
    command += ["--new-vocab", write_tokens(tmp_path / "new.txt", NEW)]
    done = subprocess.run(command, capture_output=True, check=False)
    assert (done.returncode, len(json.loads(done.stdout)["problems"])) == (1, 2)
    subprocess.run([*command, "--unchanged", "w", "--tensor", "bias"], check=True)
    assert read_all(job["output"])["bias"].tolist() == [3, 2, 1, 2]
