"""`init: features`, on catalogues whose true rows are known."""

import datetime
import decimal
import re
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import warmstart
from tests.support.fuzz import fuzz_file
from tests.support.jobs import MIB, assert_same_bits, run_command, table_job, verify
from tests.support.recipes import run_example, run_recipe
from warmstart import InitError, JobError, VocabularyError

COLUMNS = {"text": "title", "categories": "brand", "numbers": "price", "vectors": "image"}


def catalogue(count=400, width=6, words=30, brands=7):
    """Each column of `items` decides one of `parts`. The last fifth of the tokens is new."""
    rng = np.random.default_rng(0)
    titles, brand = rng.integers(words, size=(count, 3)), rng.integers(brands, size=count)
    price, image = rng.lognormal(size=count).round(2), rng.normal(size=(count, 5)).round(3)
    items = {
        "sku": [f"t{i}" for i in range(count)],
        "title": [f"W{a}, w{b} w{c}!" for a, b, c in titles],
        "brand": [f"brand {n}" for n in brand],
        "price": price,
        "image": image.tolist(),
    }
    parts = {
        "text": rng.normal(size=(words, width))[titles].sum(axis=1) / 2,
        "categories": rng.normal(size=(brands, width))[brand],
        "numbers": np.log(price)[:, None] * rng.normal(size=width),
        "vectors": image @ rng.normal(size=(5, width)) / 2,
    }
    kept = count * 4 // 5
    return SimpleNamespace(
        items=pd.DataFrame(items),
        parts=parts,
        rows=(sum(parts.values()) + 3).astype(np.float32),
        kept=kept,
        old=items["sku"][:kept],
        new=items["sku"],
    )


def features(path, items=None, **keys):
    if items is not None and path.suffix == ".parquet":
        items.to_parquet(path)
    elif items is not None:
        items.to_csv(path, index=False, sep="\t" if path.suffix == ".tsv" else ",")
    columns = {} if keys.keys() & COLUMNS.keys() else COLUMNS
    return {"kind": "features", "path": str(path), "column": "sku", **columns, **keys}


def job_for(folder, shop, init, rows=None, **keys):
    table = (shop.rows if rows is None else rows)[: shop.kept]
    return table_job(folder, table, shop.old, shop.new, rule={"rows": "v", "init": init}, **keys)


def filled(folder, shop, init, rows=None):
    """The new rows, and the report."""
    arrays = warmstart.load(job_for(folder, shop, init, rows))
    return arrays["array"][shop.kept :], arrays.report


def explained(predicted, truth):
    return 1 - np.mean((predicted - truth) ** 2) / truth.var(axis=0).mean()


@pytest.fixture(scope="module")
def shop():
    return catalogue()


@pytest.mark.parametrize("kind", COLUMNS)
def test_each_kind_of_column_predicts_what_it_decides(tmp_path, shop, kind):
    init = features(tmp_path / "items.parquet", shop.items, **{kind: [COLUMNS[kind]]})
    rows, report = filled(tmp_path, shop, init, shop.parts[kind])
    assert explained(rows, shop.parts[kind][shop.kept :]) > 0.9
    assert report.tensors[0].explained_variance > 0.9
    assert report.warnings == []


def test_the_report_tells_the_share_that_new_rows_get(tmp_path):
    shop = catalogue(3000)
    noisy = shop.rows + np.random.default_rng(1).normal(0, 2, shop.rows.shape).astype(np.float32)
    job = job_for(tmp_path, shop, features(tmp_path / "items.parquet", shop.items), noisy)
    (planned,) = warmstart.run({**job, "dry_run": True}).tensors
    assert warmstart.run(job).tensors == [planned]
    rows = np.load(job["output"])
    assert_same_bits(rows[: shop.kept], noisy[: shop.kept])
    share = explained(rows[shop.kept :], noisy[shop.kept :])
    assert 0.3 < share < 0.6
    assert planned.explained_variance == pytest.approx(share, abs=0.05)
    assert (
        f"600 new rows from features, which explain {planned.explained_variance:.0%}"
        in planned.note
    )


@pytest.mark.parametrize("shape", [(), (16,)])
def test_features_that_say_nothing_give_about_the_mean(tmp_path, shop, shape):
    init = features(tmp_path / "items.parquet", shop.items)
    for seed in range(4):
        noise = np.random.default_rng(seed).normal(5, 1, (len(shop.new), *shape))
        rows, report = filled(tmp_path, shop, init, noise)
        assert np.mean((rows - noise[: shop.kept].mean(axis=0)) ** 2) < 0.01
        assert report.tensors[0].explained_variance < 0.02


def test_categories_past_those_that_the_ridge_holds_count_too(tmp_path, monkeypatch):
    monkeypatch.setattr("warmstart._fills.features.encoder.MAX_COMMON", 20)
    shop = catalogue(4000, brands=200)
    init = features(tmp_path / "items.parquet", shop.items, categories="brand")
    rows, _ = filled(tmp_path, shop, init, shop.parts["categories"])
    assert explained(rows, shop.parts["categories"][shop.kept :]) > 0.95


@pytest.mark.parametrize("count", [1, 2, 6])
def test_a_handful_of_old_rows_is_enough_to_run(tmp_path, count):
    old = [f"t{i}" for i in range(count)]
    items = pd.DataFrame({"sku": [*old, "x"], "brand": [*"ababab"[:count], "a"]})
    table = np.array([[1.0, 2], [-1, 0]] * 3)[:count]
    init = features(tmp_path / "items.csv", items, categories="brand")
    (row,) = warmstart.remap(table, old, [*old, "x"], init=init)[count:]
    assert row == pytest.approx(table[0] if count == 6 else table.mean(axis=0), abs=0.2)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_missing_values_are_ordinary_and_a_token_with_none_gets_the_fallback(
    tmp_path, shop, suffix
):
    items, rng = shop.items.copy(), np.random.default_rng(1)
    for column in COLUMNS.values():
        items.loc[rng.random(len(items)) < 0.1, column] = None
    items.loc[398, list(COLUMNS.values())] = None
    init = features(tmp_path / f"items.{suffix}", items[:399])
    rows, report = filled(tmp_path, shop, init)
    assert explained(rows[:-2], shop.rows[shop.kept : -2]) > 0.75
    assert rows[-2:] == pytest.approx(np.tile(shop.rows[: shop.kept].mean(axis=0), (2, 1)), 1e-5)
    assert "no attributes for 2 of the new tokens" in report.warnings[0]
    chosen, report = filled(tmp_path, shop, {**init, "fallback": "zeros"})
    assert_same_bits(chosen[:-2], rows[:-2])
    assert not chosen[-2:].any() and not report.warnings


def test_the_table_s_format_order_and_other_rows_change_nothing(tmp_path, shop):
    expected, _ = filled(tmp_path, shop, features(tmp_path / "items.parquet", shop.items))
    others = shop.items[:9].assign(sku=[None, *(f"other{i}" for i in range(8))])
    items = pd.concat([shop.items, others]).sample(frac=1, random_state=0)
    for name in ("shuffled.parquet", "items.csv", "items.tsv"):
        assert_same_bits(filled(tmp_path, shop, features(tmp_path / name, items))[0], expected)
    text = items.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "excel.csv").write_text(f"Our catalogue\r\n\r\n{text}", "utf-16", newline="")
    init = features(tmp_path / "excel.csv", encoding="utf-16")
    assert_same_bits(filled(tmp_path, shop, init)[0], expected)
    repeated = pd.concat([shop.items, shop.items[:3].assign(price=99)])
    rows, report = filled(tmp_path, shop, features(tmp_path / "repeats.csv", repeated))
    assert_same_bits(rows, expected)
    assert "3 rows that repeat a token" in report.warnings[0]


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("text", pa.array(["红色茶杯", "蓝色地毯"])),
        ("text", pa.array(["THÉIÈRE—Bleue", "tapis"], pa.large_string())),
        ("text", pa.array([["red", "mug"], None, ["rug"]]).take([0, 2])),
        ("categories", pa.array([["a", "b"], ["b", None, "c"]])),
        ("categories", pa.array(["a", "b"]).dictionary_encode()),
        ("categories", pa.array([7, 8])),
        ("categories", pa.array([True, False])),
        ("numbers", pa.array([True, False])),
        ("numbers", pa.array([decimal.Decimal("1.5"), None])),
        ("numbers", pa.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)])),
        ("numbers", pa.array([datetime.datetime(2020, 1, 1), datetime.datetime(2021, 1, 1)])),
        ("numbers", pa.array(["$1,234.50", " 12 % "])),
        ("vectors", pa.array([[1, 0], [0, 1]], pa.list_(pa.float32(), 2))),
        ("vectors", pa.array(["[1. 0.]", "0;1e0"])),
    ],
)
def test_columns_are_read_in_their_usual_types(tmp_path, kind, column):
    tokens, which = list(range(42)), np.arange(42) % 2
    table = pa.table({"sku": tokens, "x": column.take(which), "none": pa.nulls(42)})
    pq.write_table(table, tmp_path / "items.parquet", row_group_size=10)
    init = features(tmp_path / "items.parquet", **{kind: ["x", "none"]}, fallback="zeros")
    rows = warmstart.remap(which[:40] * 2.0 + 1, tokens[:40], tokens, init=init)
    assert rows[40:] == pytest.approx([1, 0 if column.null_count else 3], abs=0.05)


def test_labels_and_numbers_are_read_however_they_are_typed(tmp_path):
    tokens, lines = list(range(42)), ["Müller,12", "acme,3"] * 20 + [" MU\u0308LLER,", ",１２"]
    text = "sku,brand,price\n" + "".join(f"{n},{line}\n" for n, line in enumerate(lines))
    (tmp_path / "items.csv").write_text(text, encoding="utf-8")
    for place, keys in ((40, {"categories": "brand"}), (41, {"numbers": "price"})):
        init = features(tmp_path / "items.csv", **keys, fallback="zeros")
        rows = warmstart.remap(np.array([5.0, 1.0] * 20), tokens[:40], tokens, init=init)
        assert rows[place] == pytest.approx(5, abs=0.1)


def test_a_table_that_spills_gives_the_same_bytes(tmp_path, monkeypatch):
    shop = catalogue(9000)
    init = features(tmp_path / "items.csv", shop.items.sample(frac=1, random_state=0))
    expected, _ = filled(tmp_path, shop, init)
    monkeypatch.setattr("warmstart._planner.features._MOST_WORKING_BYTES", MIB // 2)
    assert_same_bits(filled(tmp_path, shop, init)[0], expected)


def test_biases_columns_and_narrow_types_get_the_same_rows(tmp_path):
    shop = catalogue(6000)
    init, table = features(tmp_path / "items.parquet", shop.items), shop.rows[: shop.kept]
    new = shop.new[::-1]
    rows = warmstart.remap(table, shop.old, new, init=init)
    assert explained(rows[:1200], shop.rows[::-1][:1200]) > 0.95
    cube = np.moveaxis(table.reshape(-1, 2, 3), 0, 1)
    columns = warmstart.remap(cube, shop.old, new, axis=1, init=init)
    assert_same_bits(np.moveaxis(columns, 1, 0).reshape(rows.shape), rows)
    bias = warmstart.remap(table[:, 0].astype(ml_dtypes.bfloat16), shop.old, new, init=init)
    assert bias.dtype == ml_dtypes.bfloat16
    assert bias.astype(np.float32) == pytest.approx(rows[:, 0], abs=0.3)


def test_renamed_tokens_teach_and_reset_ones_are_predicted(tmp_path, shop):
    job = job_for(tmp_path, shop, features(tmp_path / "items.parquet", shop.items))
    expected = warmstart.load(job)["array"]
    job["vocabularies"]["v"] |= {
        "old": ["was t0", *shop.old[1:]],
        "new": {"tokens": shop.new, "oov_buckets": 1},
        "aliases": {"was t0": "t0"},
    }
    arrays = warmstart.load(job)
    assert_same_bits(arrays["array"][:-1], expected)
    assert arrays["array"][-1] == pytest.approx(expected[: shop.kept].mean(axis=0), 1e-5)
    job["vocabularies"]["v"]["reset"] = ["t1"]
    assert 0 < np.abs(warmstart.load(job)["array"][1] - expected[1]).max() < 1


def test_a_fused_table_s_other_vocabulary_gets_the_fallback(tmp_path, shop):
    init = features(tmp_path / "items.parquet", shop.items, fallback="zeros")
    expected, _ = filled(tmp_path, shop, init)
    job = job_for(tmp_path, shop, init)
    np.save(job["source"], np.vstack([np.ones((2, 6), np.float32), shop.rows[: shop.kept]]))
    job["vocabularies"]["users"] = {"old": ["ann", "bob"], "new": ["ann", "bob", "eve"]}
    job["tensors"][0]["rows"] = ["users", "v"]
    arrays = warmstart.load(job)
    assert_same_bits(arrays["array"][3 + shop.kept :], expected)
    assert not arrays["array"][2].any()
    assert arrays.report.tensors[0].explained_variance > 0.9


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_masked_rows_are_left_out_and_nan_is_refused(tmp_path, shop, mask):
    init, bias = features(tmp_path / "items.parquet", shop.items), shop.rows[:, 0].copy()
    bias[:20] = mask
    assert explained(filled(tmp_path, shop, init, bias)[0], bias[shop.kept :]) > 0.9
    bias[30] = np.nan
    with pytest.raises(InitError, match="hold NaN"):
        filled(tmp_path, shop, init, bias)


@pytest.mark.parametrize(
    ("change", "keys", "error", "message"),
    [
        ({}, {"text": "titel"}, VocabularyError, "no column 'titel'.*Did you mean 'title'"),
        ({}, {"text": []}, JobError, "needs columns"),
        ({}, {"numbers": "brand"}, VocabularyError, r"'brand \d' in column 'brand' of line 2"),
        ({}, {"column": "brand"}, InitError, "none of the tokens"),
        ({"price": ["1,234"] * 400}, {}, VocabularyError, "one decimal mark"),
        ({"price": ["1.234", "2,5"] * 200}, {}, VocabularyError, "line 3.*one decimal mark"),
        ({"image": ["1 2", "1 2 3"] * 200}, {}, VocabularyError, "3 numbers.*line 3, where 2"),
        (
            {"sku": [*(f"t{i}" for i in range(399)), "t399 "]},
            {},
            VocabularyError,
            "spell them alike",
        ),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, shop, change, keys, error, message):
    init = features(tmp_path / "items.csv", shop.items.assign(**change), **keys)
    with pytest.raises(error, match=message):
        filled(tmp_path, shop, init)


def test_text_in_another_encoding_and_integer_tensors_are_refused(tmp_path, shop):
    init = features(tmp_path / "items.csv")
    shop.items.assign(title="café").to_csv(init["path"], index=False, encoding="cp1252")
    with pytest.raises(VocabularyError, match="not UTF-8 in column 'title' of line 2"):
        filled(tmp_path, shop, init)
    assert filled(tmp_path, shop, {**init, "encoding": "cp1252"})[1].tensors[0].explained_variance
    with pytest.raises(InitError, match="only real floating-point"):
        filled(tmp_path, shop, init, shop.rows.astype(np.int32))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_damaged_table_is_refused_or_read(tmp_path, suffix):
    shop, path = catalogue(10), tmp_path / f"items.{suffix}"
    job = job_for(tmp_path, shop, features(path, shop.items[: shop.kept]))  # Nothing to fit.
    fuzz_file(path, lambda: warmstart.load(job))


def test_the_table_is_an_input_like_any_other(tmp_path, shop):
    job = job_for(tmp_path, shop, features(tmp_path / "items.csv", shop.items))
    assert not warmstart.run(job).reused
    assert verify(job["output"]).compared_with_source
    again = warmstart.run(job)
    assert again.reused and again.tensors[0].explained_variance > 0.9
    features(tmp_path / "items.csv", shop.items[1:])
    with pytest.raises(warmstart.OutputExistsError):
        warmstart.run(job)
    job["tensors"][0]["init"]["path"] = str(tmp_path.parent / "items.csv")
    with pytest.raises(warmstart.OutsideRootsError):
        warmstart.run({**job, "overwrite": True}, roots=[tmp_path])


@pytest.mark.heavy
def test_the_budget_that_a_refusal_names_holds_and_changes_no_byte(tmp_path):
    shop = catalogue(120_000, width=16, words=20_000, brands=3000)
    shop.new = np.random.default_rng(0).permutation(shop.new).tolist()
    job = job_for(tmp_path, shop, features(tmp_path / "items.parquet", shop.items))
    _, refusal = run_command(tmp_path, {**job, "max_memory": "100MiB"})
    budget = int(re.search(r"at least (\d+)MiB", refusal["detail"])[1]) * MIB
    status, report = run_command(tmp_path, {**job, "max_memory": budget}, "--threads", "1")
    assert status == 0 and report["peak_memory"] <= budget < 400 * MIB
    assert_same_bits(np.load(job["output"]), warmstart.load(job)["array"])


def test_the_page_s_example(tmp_path):
    run_example("features.md", tmp_path)
    rows = np.load(tmp_path / "new.npy")
    assert rows[-2:] == pytest.approx(np.array([[1, 0, 1, 0], [0, 1, 0, -1]]), abs=0.3)


@pytest.mark.heavy
def test_a_week_of_nightly_retraining(tmp_path):
    assert len(run_recipe("nightly-retraining.md", tmp_path)["ids"]) == 31
