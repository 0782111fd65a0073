"""The token of each row of a job's output."""

import numpy as np
import pytest
import sqlalchemy as sa

import warmstart
from tests.api.checks import assert_problem
from tests.huggingface.models import read_json, write_toy
from tests.support.service import LONG, Table, until
from warmstart_api._database import tables
from warmstart_api._database.connect import open_database

pytestmark = pytest.mark.heavy


LINES = "application/jsonl"
ODD = ["", "a\nb", 'q"\\', "\0", "\udcff", "雪\u2028", "null"]
KINDS = {
    "replace": (list("abc"), list("cxa"), {}, list("cxa")),
    "append": (list("abc"), list("cxa"), {"mode": "append"}, list("abcx")),
    "stable": (
        list("abcde"),
        list("nxd"),
        {"mode": "stable", "aliases": {"b": "x"}},
        ["n", "x", None, "d", None],
    ),
    "reserved": (
        {"tokens": list("ab"), "before": ["<pad>"], "after": ["<end>"], "oov_buckets": 2},
        {"tokens": list("bx"), "pad_to_multiple": 8},
        {},
        ["<pad>", "b", "x", "<end>", None, None, None, None],
    ),
    "buckets first": (
        {"tokens": list("ab"), "before": [""], "oov_buckets": 1, "oov_position": "before"},
        list("xb"),
        {"mode": "append"},
        ["", None, "a", "b", "x"],
    ),
    "odd/../name \0": (["a"], ["a", *ODD], {"spelling": "exact"}, ["a", *ODD]),
}


def stored_blocks(server, job):
    database = open_database(server.database, durable=False)
    rows = database.rows(sa.select(tables.tokens.c.attempt).filter_by(job_id=job.id))
    database.engine.dispose()
    return len(rows)


def test_every_kind_of_vocabulary_gives_a_line_a_row(server, folder):
    (folder / "ids.json").write_text('{"b": 3, "a": 1}')
    kinds = KINDS | {"gaps": (["a"], str(folder / "ids.json"), {}, [None, "a", None, "b"])}
    stated = {name: {"old": old, "new": new} | keys for name, (old, new, keys, _) in kinds.items()}
    job = server.client.submit({"vocabularies": stated})
    job.wait()
    assert {name: job.tokens(name) for name in kinds} == {n: kind[3] for n, kind in kinds.items()}
    reply = server.http.get(f"/v1/jobs/{job.id}/vocabularies/reserved?start=2&stop=5")
    assert (reply.headers["content-type"], reply.text) == (LINES, '"x"\n"<end>"\nnull\n')


def test_fetched_rows_belong_to_their_tokens_after_the_inputs_are_gone(server, table):
    keys = table.job()
    keys["vocabularies"]["items"] |= {"mode": "append", "save_vocab": str(table.folder / "v.txt")}
    first, reused = server.client.submit(keys), server.client.submit(keys)
    assert reused.wait().reused
    old = np.load(table.folder / "old.npy")
    expected = {f"t{row}": old[row].tolist() for row in range(6)} | {"fresh": [0] * 4}
    (table.folder / "new.txt").write_text("another\nvocabulary\n")
    for name in ("old.txt", "old.npy", "v.txt"):
        (table.folder / name).unlink()
    for job in (first, reused):
        assert dict(zip(job.tokens("items"), job.rows("array").tolist(), strict=True)) == expected
    assert table.written() == ["new.npy", "new.npy.warmstart.json"]


def test_a_tokenizer_gives_its_tokens_and_null_for_spare_rows(server, folder):
    embedding = {"model.embed_tokens.weight": np.ones((20, 4), np.float32)}
    source = write_toy(folder / "toy", embedding, vocab_size=20)
    keys = {"source": source, "output": folder / "out", "tokenizer": {"add": ["hag"]}}
    job = server.client.submit(keys)
    job.wait()
    saved = read_json(folder / "out" / "tokenizer.json")
    ids = saved["model"]["vocab"] | {each["content"]: each["id"] for each in saved["added_tokens"]}
    assert job.tokens("tokenizer") == sorted(ids, key=ids.get) + [None] * (20 - len(ids))
    assert "hag" in ids
    assert "1 listed in the job" in server.http.get(f"/jobs/{job.id}").text


def test_any_range_of_a_long_vocabulary_is_exact(server, folder):
    tokens = [f"商品-{number * 7919 % 100_003}" for number in range(100_000)]
    (folder / "new.txt").write_text("\n".join(tokens), "utf-8")
    new = {"path": str(folder / "new.txt"), "num_rows": 300_000}
    job = server.client.submit({"vocabularies": {"v": {"old": tokens[:1], "new": new}}})
    job.wait()
    expected = tokens + [None] * 200_000
    assert stored_blocks(server, job) > 4
    edges = [row + step for row in range(8192, 50_000, 8192) for step in (-1, 0)]
    for start, stop in [(None, None), (300_000, None), *((0, x) for x in edges[4:8])]:
        assert job.tokens("v", start, stop) == expected[start:stop]
    for start in edges:
        assert job.tokens("v", start, start + 2) == expected[start : start + 2]


def test_tokens_that_do_not_exist_are_refused(server, table, folder):
    job, dry = (server.client.submit(table.job(dry_run=flag)) for flag in (False, True))
    job.wait(), dry.wait()
    path = f"/v1/jobs/{job.id}/vocabularies"
    for query in ("stop=7", "start=7", "start=3&stop=2"):
        assert_problem(server.http.get(f"{path}/items?{query}"), 422, "id_out_of_range", "6 rows")
    assert_problem(server.http.get(f"{path}/items?strat=1"), 422, "bad_argument", "'start'")
    assert_problem(server.http.get(f"{path}/item"), 404, "unknown_vocabulary", "'items'")
    with pytest.raises(warmstart.JobStateError, match="dry run"):
        dry.tokens("items")

    running = server.client.submit(Table(folder / "long", LONG).slow_job())
    server.wait_until_moving(running.id)
    with pytest.raises(warmstart.JobStateError, match="running"):
        running.tokens("items")
    assert stored_blocks(server, running)
    running.cancel()
    until(lambda: not stored_blocks(server, running), "a cancelled job's tokens to go")


def test_a_replaced_outputs_tokens_are_refused_and_forgotten(server, table):
    first = server.client.submit(table.job())
    first.wait()
    table.rewrite(rows=9)
    second = server.client.submit(table.job(overwrite=True))
    second.wait()
    assert second.tokens("items") == (table.folder / "new.txt").read_text().split()
    with pytest.raises(warmstart.OutputReplacedError, match=first.id):
        first.tokens("items")
    until(lambda: not stored_blocks(server, first), "the replaced tokens to go")

    np.save(table.folder / "new.npy", np.ones((9, 4), np.float32))
    reply = server.http.get(f"/v1/jobs/{second.id}/vocabularies/items")
    assert_problem(reply, 410, "output_replaced")
