"""`rows` as a list and `rows_per_token`, against each lane remapped as a table of its own."""

import re

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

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

VOCABULARIES = {
    "users": {"old": ["ann", "bob"], "new": ["bob", "eve", "ann"]},
    "items": {"old": ["mug", "pan", "rug"], "new": ["rug", "jar", "mug", "cup"]},
}


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def job_for(folder, table, vocabularies=("items",), others=None, **rule):
    if not isinstance(vocabularies, dict):
        vocabularies = {name: VOCABULARIES[name] for name in vocabularies}
    source = write_safetensors(folder / "old.safetensors", {"table": table, **(others or {})})
    tensors = [{"name": "table", **rule}]
    return {"source": str(source), "vocabularies": vocabularies, "tensors": tensors}


def by_hand(table, alignments, times, axis=0, **keys):
    rows, parts = np.moveaxis(table, axis, 0), []
    for alignment, count in alignments:
        own, rows = rows[: count * times], rows[count * times :]
        lanes = [warmstart.remap(own[at::times], alignment, **keys) for at in range(times)]
        parts.append(np.stack(lanes, 1).reshape(-1, *rows.shape[1:]))
    return np.ascontiguousarray(np.moveaxis(np.concatenate(parts), 0, axis))


def test_the_example_runs(tmp_path):
    assert run_example("jobs.md", tmp_path, "Fused tables and several rows a token")["job"]


@st.composite
def vocabularies(draw):
    old = [f"t{n}" for n in range(draw(st.integers(1, 6)))]
    new = draw(st.lists(st.sampled_from([*old, "t7", "t8"]), max_size=7))
    extras = {"oov_buckets": draw(st.integers(0, 1)), "padding": draw(st.integers(0, 1))}
    new = {"tokens": [*new, "t0"], "duplicates": "first"}
    keys = {"old": {"tokens": old, **extras}, "new": new, "max_dropped": 1}
    return keys, len(old) + sum(extras.values())


@pytest.mark.filterwarnings("ignore:Vocabulary")
@settings(max_examples=40)
@given(
    parts=st.fixed_dictionaries({"a": vocabularies(), "b": vocabularies()}),
    names=st.lists(st.sampled_from("ab"), min_size=1, max_size=3),
    times=st.integers(1, 3),
    axis=st.integers(0, 1),
    max_rows=st.sampled_from([1, 5, None]),
)
def test_each_lane_is_remapped_as_a_table_of_its_own(
    tmp_path_factory, parts, names, times, axis, max_rows
):
    folder, size = tmp_path_factory.mktemp("lanes"), times * sum(parts[n][1] for n in names)
    table = numbered(*((size, 2), (2, size))[axis]) ** 2
    rule = {"rows": False, "cols": False, ("rows", "cols")[axis]: names, "rows_per_token": times}
    job = job_for(folder, table, {name: parts[name][0] for name in names}, **rule)
    warmstart.run({**job, "output": folder / "new.npy", "max_rows_in_memory": max_rows})
    aligned = [
        (warmstart.align(parts[n][0]["old"], parts[n][0]["new"]), parts[n][1]) for n in names
    ]
    assert_same_bits(np.load(folder / "new.npy"), by_hand(table, aligned, times, axis))


def test_both_axes_may_be_stacks(tmp_path):
    rule = {"rows": ["users", "items"], "cols": "users", "rows_per_token": 2, "init": "zeros"}
    new = warmstart.load(job_for(tmp_path, numbered(10, 4), VOCABULARIES, **rule))["table"]
    assert new.shape == (14, 6)
    assert new[[0, 2, 7]].tolist() == [[10, 11, 0, 0, 8, 9], [0] * 6, [38, 39, 0, 0, 36, 37]]


def test_values_are_given_in_the_order_of_the_new_rows(tmp_path):
    np.save(tmp_path / "added.npy", -1 - numbered(6))
    init = {"kind": "values", "path": tmp_path / "added.npy"}
    rule = {"rows": ["users", "items"], "rows_per_token": 2, "init": init}
    job = job_for(tmp_path, numbered(10), VOCABULARIES, **rule)
    assert warmstart.load(job)["table"].tolist() == [2, 3, -1, -2, 0, 1, 8, 9, -3, -4, 4, 5, -5, -6]
    init |= {"vocabulary": ["cup", "hat", "jar"], "fallback": "zeros"}
    assert warmstart.load(job)["table"].tolist() == [2, 3, 0, 0, 0, 1, 8, 9, -5, -6, 4, 5, -1, -2]
    init["vocabulary"] = ["cup", "jar"]
    with pytest.raises(warmstart.InitError, match="2 tokens of 2 rows each"):
        warmstart.load(job)


def test_weights_find_their_vocabulary_unless_two_share_tokens(tmp_path):
    weights = {"eve": {"bob": 1}, "cup": {"mug": 1}}
    init = {"kind": "weighted", "weights": weights}
    job = job_for(tmp_path, numbered(5), VOCABULARIES, rows=["users", "items"], init=init)
    assert warmstart.load(job)["table"].tolist() == [1, 1, 0, 4, 3, 2, 2]
    users = {"old": ["ann", "bob"], "new": ["bob", "eve", "jar"]}
    with pytest.raises(warmstart.InitError, match="both have 'jar'"):
        warmstart.load({**job, "vocabularies": {**VOCABULARIES, "users": users}})
    weights["hat"] = {"mug": 1}
    with pytest.raises(warmstart.InitError, match="lacks"):
        warmstart.load(job)


def test_features_fill_the_vocabulary_that_they_describe(tmp_path):
    rows = [f"i{n},{n % 2}" for n in range(42)]
    (tmp_path / "items.csv").write_text("\n".join(["sku,kind", *rows]))
    items = {"old": [f"i{n}" for n in range(40)], "new": [f"i{n}" for n in range(42)]}
    table = np.array([1, 2, 3, 4, *[10, 20, 30, 40] * 20], np.float32)
    init = {"kind": "features", "path": tmp_path / "items.csv", "column": "sku"}
    init |= {"categories": ["kind"], "fallback": "mean"}
    rule = {"rows": ["users", "items"], "rows_per_token": 2, "init": init}
    new = warmstart.load(job_for(tmp_path, table, {**VOCABULARIES, "items": items}, **rule))[
        "table"
    ]
    assert new[2:4].tolist() == [2, 3]
    np.testing.assert_allclose(new[-4:], [10, 20, 30, 40], atol=1)


def test_no_two_lanes_get_the_same_noise(tmp_path):
    table = np.tile(numbered(3, 8), (2, 1))
    job = job_for(tmp_path, table, rows=["items", "items"], init="column_normal")
    new = warmstart.load(job)["table"]
    assert (new[1] != new[5]).all()


def test_a_stack_may_hold_ids(tmp_path):
    rule = {"rows": "items", "rows_per_token": 2, "ids_of": "users", "init": "zeros"}
    job = job_for(tmp_path, np.array([0, 1, 1, 1, 1, 0]), VOCABULARIES, **rule)
    assert warmstart.load(job)["table"].tolist() == [0, 2, 0, 0, 2, 0, 0, 0]


def offers(job):
    with pytest.raises(warmstart.VocabSizeError) as caught:
        warmstart.load(job)
    assert "padding" not in str(caught.value)
    return [*map(yaml.safe_load, re.findall(r"`((?:rows|cols)\w*: .*?)`", str(caught.value)))]


def test_a_size_refusal_offers_what_fits(tmp_path):
    twice = [{"rows_per_token": 2}, {"rows": ["items", "items"]}]
    assert offers(job_for(tmp_path, numbered(6, 7), rows="items")) == twice
    assert offers(job_for(tmp_path, numbered(6, 7), rows="items", rows_per_token=3)) == twice
    assert {"cols": ["items"] * 3} in offers(job_for(tmp_path, numbered(7, 9), cols="items"))
    for name in VOCABULARIES:
        fused = job_for(tmp_path, numbered(5, 7), VOCABULARIES, rows=name)
        assert offers(fused) == [{"rows": ["users", "items"]}]
    job = job_for(tmp_path, numbered(6, 7), others={"bias": numbered(3)}, rows="items")
    job["tensors"].append({"name": "bias", "rows": "items"})
    assert offers(job) == twice


def test_a_size_refusal_thinks_of_a_vocabulary_that_the_job_lacks(tmp_path):
    with pytest.raises(warmstart.VocabSizeError, match="4 rows are those of another.*overwrite"):
        warmstart.load(job_for(tmp_path, numbered(7, 4), rows="items"))


def test_remap_says_what_to_do_without_a_rule():
    old, new = VOCABULARIES["items"].values()
    with pytest.raises(warmstart.VocabSizeError, match="`rows_per_token: 2`.*Only a job.*reshaped"):
        warmstart.remap(numbered(6), old, new)
    assert warmstart.remap(numbered(3, 2), old, new).ravel().tolist() == [4, 5, 2, 3, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"rows": ["users", "items"]}, "has 7 rows.*stands for 5, with 2 of 'users' and 3"),
        ({"rows": "items", "cols": "users", "rows_per_token": 2}, "has 7 rows.*stands for 6"),
        ({"rows": ["users", "item"]}, "Did you mean 'items'"),
        ({"rows": []}, "a list of names"),
        ({"rows": 0}, "a list of names"),
        ({"rows": "items", "rows_per_token": 0}, "rows_per_token"),
        ({"ids_of": "items", "rows_per_token": 2}, "needs `rows` or `cols`"),
    ],
)
def test_what_is_refused(tmp_path, rule, message):
    with pytest.raises(warmstart.WarmstartError, match=message):
        warmstart.load(job_for(tmp_path, numbered(7, 4), VOCABULARIES, **rule))


def test_a_tensor_of_the_stack_s_size_is_not_left_behind(tmp_path):
    others = {"bias": numbered(5)}
    job = job_for(tmp_path, numbered(5, 7), VOCABULARIES, others, rows=["users", "items"])
    with pytest.raises(warmstart.AmbiguousTensorError) as caught:
        warmstart.load(job)
    job["tensors"].append(yaml.safe_load(re.search("`({name.*?})`", str(caught.value))[1]))
    assert warmstart.load(job)["bias"].tolist() == [1, 0.5, 0, 4, 3, 2, 3]


@pytest.mark.heavy
def test_a_live_fused_table_keeps_its_padding_row_and_state():
    import torch

    model = torch.nn.Embedding(5, 7, padding_idx=2)
    optimizer = torch.optim.Adam(model.parameters())
    model.weight.square().sum().backward()
    optimizer.step()
    old = optimizer.state[model.weight]["exp_avg"].clone()
    job = {"vocabularies": VOCABULARIES, "tensors": [{"name": "weight", "rows": [*VOCABULARIES]}]}
    warmstart.remap_module(model, job, optimizer)
    new = optimizer.state[model.weight]["exp_avg"]
    assert (model.num_embeddings, model.padding_idx) == (7, 5)
    assert torch.equal(new[[0, 2, 3, 5]], old[[1, 0, 4, 2]])
    assert not new[[1, 4, 6]].any()


@pytest.mark.heavy
def test_stable_ids_do_not_take_a_stack_s_other_rows_for_free_ones():
    import torch

    model = torch.nn.Embedding(4, 7)
    torch.nn.init.ones_(model.weight)
    model.ids = {"mug": 0, "pan": 1}
    items = {"stored_in": "ids", "new": ["mug", "pan", "jar"], "mode": "stable"}
    job = {"vocabularies": {"items": items}, "tensors": [{"name": "weight", "rows": "items"}]}
    with pytest.raises(warmstart.VocabularyError, match=r"`rows_per_token: 2`.*`after: \[\]`"):
        warmstart.remap_module(model, job)
    items["old"] = {"after": []}
    assert warmstart.remap_module(model, job).vocabularies["items"].num_rows == 4


@pytest.mark.heavy
def test_a_table_past_the_budget_with_vocabularies_that_spill(tmp_path):
    sides = {"users": churned(1000), "items": churned(600_000, seed=1)}
    files = {
        name: {
            key: str(write_tokens(tmp_path / f"{name}-{key}.txt", tokens))
            for key, tokens in zip(("old", "new"), both, strict=True)
        }
        for name, both in sides.items()
    }
    table = np.random.default_rng(0).random((2 * 601_000, 16), np.float32)
    state = {"table.sum": table[:, 0].copy()}
    job = job_for(tmp_path, table, files, state, rows=["users", "items"], rows_per_token=2)
    job["tensors"][0]["slot_init"] = "zeros"
    status, report = run_command(
        tmp_path, {**job, "output": "new.safetensors", "max_memory": "80MiB"}
    )
    assert status == 0, report
    assert (report["tensors"][0]["strategy"], report["peak_memory"] <= 80 * MIB) == (
        "two_pass",
        True,
    )
    aligned = [(warmstart.align(**files[name]), len(sides[name][0])) for name in sides]
    new = read_all(tmp_path / "new.safetensors")
    assert_same_bits(new["table"], by_hand(table, aligned, 2))
    assert_same_bits(new["table.sum"], by_hand(table[:, 0], aligned, 2, init="zeros"))
    assert verify(tmp_path / "new.safetensors").compared_with_source
