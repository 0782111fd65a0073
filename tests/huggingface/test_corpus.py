"""A corpus is read as people save it, and teaches the same merges whatever the limits."""

import gzip
import json
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import warmstart
from tests.cli.running import warmstart as command
from tests.huggingface.models import TOY_MERGES, TOY_ROWS, read_json, transplant, write_toy
from tests.support.fuzz import fuzz_file
from tests.support.jobs import Unmonitored, verify
from tests.support.s3 import shared_s3
from warmstart._huggingface.corpus import counting, merging

LINES = ["bad hag bed", "hag face bad", "bad fed cab"]
TEXT = "".join(f"{line}\n" for line in LINES)


def learned(model, corpus, num_tokens=12, job=None, **options):
    change = {"extend": {"corpus": corpus, "num_tokens": num_tokens}, "init": "zeros"}
    out = model.with_name("out")
    job = {"source": model, "output": out, "tokenizer": change, "overwrite": True} | (job or {})
    warmstart.run(job, **options)
    return read_json(out / "tokenizer.json")["model"]["merges"][len(TOY_MERGES) :]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def babble(count, length=9):
    letters = np.frombuffer(b"aaaaabbbbcccddeefgh", np.uint8)
    words = np.random.default_rng(0).choice(letters, (count, 1 + length))
    words[:, 0] = ord(" ")
    return words.tobytes()


def merged(word, pair):
    left, right = pair
    return re.sub(rf"(?<!\S){left} {right}(?!\S)", left + right, word)


@settings(max_examples=25)
@given(st.lists(st.text("abcd", min_size=2, max_size=9), min_size=1, max_size=12), st.booleans())
def test_each_merge_is_of_a_most_frequent_pair(tmp_path_factory, words, recounts):
    folder = tmp_path_factory.mktemp("merges")
    toy = write_toy(folder / "toy")
    text = " ".join([*words, "ee"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merging, "_CANDIDATES", 3 if recounts else 1000)
        merges = learned(toy, write(folder / "text.txt", text), 1000)

    old, new = (
        tokenizers.Tokenizer.from_file(f"{f}/tokenizer.json") for f in (toy, folder / "out")
    )
    split = old.pre_tokenizer.pre_tokenize_str(text)
    words = [" ".join(token.value for token in old.model.tokenize(word)) for word, _ in split]
    for left, right in merges:
        counts = Counter(pair for word in words for pair in pairwise(word.split()))
        assert counts[left, right] == max(counts.values())
        words = [merged(word, (left, right)) for word in words]
    assert new.encode(text).tokens == words == [word for word, _ in split]


RECORDS = [{"id": "ffff ffff ffff ffff", "text": LINES[0]}, {"messages": [{"content": LINES[1]}]}]
FORMS = {
    "windows.txt": b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode(),
    "zipped": gzip.compress(TEXT.encode()),
    "records.jsonl.gz": gzip.compress("\n\n".join(map(json.dumps, [*RECORDS, LINES[2]])).encode()),
    "notes [1].txt": TEXT,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_text_teaches_the_same(toy, tmp_path, name):
    plain = learned(toy, write(tmp_path / "plain.txt", TEXT))

    assert plain[:2] == [["b", "a"], ["ba", "d"]]
    assert learned(toy, write(tmp_path / name, FORMS[name])) == plain


@pytest.mark.parametrize(
    "corpus", ["text", "text/**/*.txt", ["text/a.txt", "text/*/*", "text/?.txt"]]
)
def test_folders_and_globs_skip_hidden_and_binary_files(toy, tmp_path, monkeypatch, corpus):
    monkeypatch.chdir(tmp_path)
    for name, line in zip(("a.txt", "b.txt", "more/c.txt"), LINES, strict=True):
        write(tmp_path / "text" / name, f"{line}\n")
    write(tmp_path / "text" / ".git" / "log.txt", "ffff " * 9)
    write(tmp_path / "text" / "more" / "c.pyc", b"\0\xff" + b"ffff " * 9)

    assert learned(toy, corpus) == learned(toy, write(tmp_path / "plain.txt", TEXT))


@pytest.mark.parametrize(
    ("name", "content", "mention"),
    [
        ("a.txt", b"", "is empty"),
        ("a.txt", b" \n\n", "is empty"),
        ("a.txt", b"ab\0\1\2", "is binary"),
        ("folder/a.bin", b"ab\0\1\2", "only binary files: 'a.bin'"),
        ("folder/a.parquet", b"PAR1", "is binary"),
        ("folder/.hidden", b"bad", "empty folder"),
        ("a.txt", "bad café ".encode("latin-1"), "not UTF-8 text, near b'bad caf"),
        ("a.txt", "bad".encode("utf-16"), "is UTF-16"),
        ("a.gz", gzip.compress(TEXT.encode())[:-9], "cut-off gzip"),
        ("a.jsonl", b'{"text": "bad"}\nbad', "Line 2 "),
        ("a.txt", b"a ab", "teaches no token"),
    ],
)
def test_what_is_no_text_is_refused(toy, tmp_path, name, content, mention):
    write(tmp_path / name, content)

    with pytest.raises(warmstart.CorpusError, match=mention):
        learned(toy, tmp_path / name.partition("/")[0])


@pytest.mark.parametrize("stray", ["é ffff".encode("latin-1"), "ffff".encode("utf-16")])
def test_only_learning_does_without_a_few_files_in_other_encodings(toy, tmp_path, out, stray):
    write(tmp_path / "text" / "a.txt", stray)
    write(tmp_path / "text" / "b.txt", TEXT * 50)
    corpus = {"corpus": tmp_path / "text", "num_tokens": 12}

    assert "passed over: 'a.txt'" in transplant(toy, tmp_path / "o", extend=corpus).warnings[0]
    with pytest.raises(warmstart.CorpusError, match=r"a\.txt is"):
        transplant(toy, out, retain=corpus)
    write(tmp_path / "text" / "b.txt", TEXT)
    write(tmp_path / "text" / "c.bin", bytes(9999))
    with pytest.raises(warmstart.CorpusError, match=r"a\.txt is"):
        transplant(toy, out, extend=corpus)


def test_a_json_document_is_said_to_count_as_plain_text(toy, tmp_path, out):
    corpus = write(tmp_path / "data.json", json.dumps(RECORDS))

    assert "named .jsonl" in transplant(toy, out, retain={"corpus": corpus}).warnings[0]


def test_fuzz_damaged_corpora(toy, tmp_path):
    file = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, RECORDS)))
    change = {"retain": {"corpus": file}, "extend": {"corpus": file, "num_tokens": 3}}

    fuzz_file(file, lambda: warmstart.run({"source": toy, "tokenizer": change, "dry_run": True}))


def test_paths_must_exist_and_lie_inside_the_roots(toy, tmp_path):
    with pytest.raises(warmstart.MissingFileError, match="matches no file"):
        learned(toy, tmp_path / "*.txt")
    with pytest.raises(warmstart.OutsideRootsError):
        learned(toy, tmp_path.parent / "*.txt", roots=[tmp_path])


def test_an_output_is_reused_until_the_corpus_changes(toy, tmp_path):
    write(tmp_path / "text" / "a.txt", TEXT)
    out, extend = tmp_path / "text" / "out", {"corpus": tmp_path / "text", "num_tokens": 99}

    first, second = (transplant(toy, out, extend=extend) for _ in range(2))

    assert second.reused and verify(out).compared_with_source
    assert f"only {first.vocabularies['tokenizer'].num_missing} of the 99" in first.warnings[0]
    write(tmp_path / "text" / "b.txt", "egg")
    with pytest.raises(warmstart.OutputExistsError):
        transplant(toy, out, extend=extend)


def test_a_sampled_corpus_teaches_the_same_on_any_threads(toy, tmp_path, monkeypatch):
    corpus = write(tmp_path / "text.txt", babble(20_000))
    exact = learned(toy, corpus, 20)
    monkeypatch.setattr(counting, "sample_letters", lambda num_tokens: 100_000)
    progress = []

    class Monitor(Unmonitored):
        def advance(self, phase, done, total):
            progress.extend([(done, total)] * (phase == "read"))

    sampled = learned(toy, corpus, 20, {"seed": 1}, threads=1, monitor=Monitor())

    assert learned(toy, corpus, 20, {"seed": 2, "max_memory": "4GiB"}, threads=5) == sampled
    assert sum(merge in exact for merge in sampled) >= 18
    assert len(progress) > 5 and progress[-1] == (corpus.stat().st_size,) * 2


@pytest.mark.heavy
def test_a_corpus_of_distinct_words_fits_the_budget_that_a_refusal_names(toy, tmp_path, out):
    corpus = write(tmp_path / "text.txt", babble(60_000, length=90))
    flags = ("transplant", toy, out, "--extend-from", corpus, "--num-tokens", 50, "--json")

    refused = command(*flags, "--max-memory", "110MiB").json
    needed = int(re.search(r"at least (\d+)MiB", refused["detail"])[1])
    report = command(*flags, "--max-memory", f"{needed}MiB").json

    assert report["peak_memory"] <= needed << 20 <= 512 << 20
    assert report["vocabularies"]["tokenizer"]["num_rows"] == TOY_ROWS + 50


@pytest.mark.heavy
def test_a_glob_on_an_object_store(toy, tmp_path, tmp_path_factory, monkeypatch):
    s3 = shared_s3(tmp_path_factory)
    s3.use(monkeypatch)
    folder = s3.new_folder()
    for number, line in enumerate(LINES):
        s3.put(f"{folder}/part-{number}.gz", gzip.compress(f"{line}\n".encode()))
    s3.put(f"{folder}/README", b"ffff ffff ffff ffff")

    assert learned(toy, f"{folder}/part-?.gz") == learned(toy, write(tmp_path / "plain.txt", TEXT))
