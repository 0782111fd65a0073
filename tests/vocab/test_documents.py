"""`column` into JSON and YAML documents and pickles."""

import argparse
import collections
import gzip
import json
import os
import pickle
import re

import numpy as np
import pytest
import yaml

import warmstart
from tests.support.fuzz import fuzz_file
from tests.support.jobs import run_command

TOKENS = ["no", "010", "null", "a: b", "é", "7"]
STOI = {token: row for row, token in enumerate(TOKENS)}
DOCUMENT = {
    "size": 6,
    "model": {"depth": 2},
    "names": TOKENS,
    "data": {"stoi": dict(reversed(STOI.items())), "v1.2": [{"id2label": dict(enumerate(TOKENS))}]},
}
DUMPS = {
    "v.json": lambda value: json.dumps(value).encode(),
    "v.yml": lambda value: yaml.safe_dump(value).encode(),
    "v.pkl": pickle.dumps,
    "v.pickle.gz": lambda value: gzip.compress(pickle.dumps(value, 2)),
}


def tokens_of(path, **keys):
    source = {"path": path, **keys}
    return warmstart.align(source, source).tokens


def saved(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


@pytest.mark.parametrize("name", DUMPS)
def test_a_column_is_an_entry_and_a_refusal_lists_them(tmp_path, name):
    path = saved(tmp_path / name, DUMPS[name](DOCUMENT))
    for column in ("names", "data.stoi", "data.v1.2.0.id2label"):
        assert tokens_of(path, column=column) == TOKENS
    for column in (None, "data", "size", "data.stoy"):
        with pytest.raises(warmstart.VocabularyError, match="`column`.*'data.stoi'"):
            tokens_of(path, column=column)
    for value in (TOKENS, STOI, dict(enumerate(TOKENS))):
        assert tokens_of(saved(path, DUMPS[name](value))) == TOKENS


@pytest.mark.parametrize("name", DUMPS)
def test_numbers_on_both_sides_need_a_word(tmp_path, name):
    path = saved(tmp_path / name, DUMPS[name]({"map": {2: 0, 1: 2, 0: 1, 3: 4, 4: 3}}))
    with pytest.raises(warmstart.VocabularyError, match="id_column: values"):
        tokens_of(path, column="map")
    assert tokens_of(path, column="map", id_column="values") == [*"20143"]
    assert tokens_of(path, column="map", id_column="index") == [*"12043"]


def test_yaml_as_people_type_it(tmp_path):
    text = "\ufeff# Classes\r\nbase: &all [no, 010, null, 1.50, ~]\r\nnames: *all\r\n"
    text += "by_id:\r\n  1: on  # a lamp\r\n  0: off\r\n  2: 747\r\n---\r\n"
    path = saved(tmp_path / "data.yaml", text)
    assert tokens_of(path, column="names") == ["no", "010", "null", "1.50", "~"]
    assert tokens_of(path, column="by_id") == ["off", "on", "747"]


@pytest.mark.parametrize("as_ids", [False, True])
def test_saved_yaml_reads_back_here_and_in_pyyaml(tmp_path, as_ids):
    tokens = [*TOKENS, "\x7f\x85\u2028", "a\nb", "x" * 2000, "😀", ""]
    new = {token: 2 * row for row, token in enumerate(tokens)} if as_ids else tokens
    source = saved(tmp_path / "new.json", json.dumps(new))
    vocabulary = {"old": source, "new": source, "save_vocab": tmp_path / "v.yaml"}
    warmstart.run({"vocabularies": {"v": vocabulary}})
    assert yaml.safe_load((tmp_path / "v.yaml").read_bytes()) == new
    assert tokens_of(tmp_path / "v.yaml") == tokens_of(source)


class Remover:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.remove, (self.path,)


def test_a_pickle_is_never_run(tmp_path):
    path = tmp_path / "v.pkl"
    stoi = collections.defaultdict("".count, STOI)
    saved(
        path, pickle.dumps(argparse.Namespace(hook=Remover(path), stoi=stoi, ids=np.arange(3, 6)))
    )
    assert tokens_of(path, column="stoi") == TOKENS
    assert tokens_of(path, column="ids") == ["3", "4", "5"]
    assert path.exists()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("v.yaml", "a\nb\n", "`format: text`"),
        ("v.yaml", "- a\n- #b\n", "null as entry 2"),
        ("v.yaml", "- a\n- !b c\n", "null as entry 2"),
        ("v.yaml", "0: a\n1:\n2: c\n", "null as entry 2"),
        ("v.yaml", "[a]\n---\n[b]\n", "several YAML documents"),
        ("v.yaml", "a: 0\na: 1\n", "'a'"),
        ("v.yaml", "[a, b", "not valid YAML"),
        ("v.yaml", "[" * 200, "levels deep"),
        ("v.pkl", pickle.dumps(TOKENS, 0), "protocol 2"),
        ("v.pkl", pickle.dumps(TOKENS)[:-9], "cut off"),
        ("v.pkl", pickle.dumps(set(TOKENS)), "no order"),
        ("v.pkl", pickle.dumps([]), "no tokens"),
    ],
)
def test_a_fault_is_named(tmp_path, name, data, message):
    with pytest.raises(warmstart.WarmstartError, match=message):
        tokens_of(saved(tmp_path / name, data))


@pytest.mark.parametrize("name", ["v.yml", "v.pkl"])
def test_fuzz(tmp_path, name):
    path = saved(tmp_path / name, DUMPS[name](DOCUMENT))
    fuzz_file(path, lambda: tokens_of(path, column="data.stoi"))


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["v.yml", "v.pkl"])
def test_the_budget_that_a_refusal_names_is_enough(tmp_path, name):
    ids = {f"item {row}": row for row in range(200_000)}
    lines = "".join(f"  {token}: {row}\n" for token, row in ids.items())
    data = f"stoi:\n{lines}" if name == "v.yml" else pickle.dumps({"stoi": ids})
    source = {"path": str(saved(tmp_path / name, data)), "column": "stoi"}
    job = {"vocabularies": {"v": {"old": source, "new": source}}, "max_memory": "72MiB"}
    _, refusal = run_command(tmp_path, job)
    enough = int(re.search(r"at least (\d+)MiB", refusal["detail"])[1]) << 20
    status, report = run_command(tmp_path, job | {"max_memory": enough})
    assert status == 0 and report["peak_memory"] <= enough
