"""A vocabulary with two readings is refused, and each answer that the refusal offers is right."""

import json
import random
import re
import string
import subprocess

import numpy as np
import pandas as pd
import pytest

import warmstart
from tests.support.jobs import COMMAND
from tests.vocab.advice import answers
from tests.vocab.files import indexed_parquet, npy, parquet, sentencepiece, tokenizer
from warmstart._job.model import checked_again, job_keys, parse_job

pytestmark = pytest.mark.filterwarnings("ignore:Vocabulary .* drops", "ignore:.* unnamed rows")

ABC, ANIMALS = ["a", "b", "c"], ["ant", "bee", "cod", "doe"]
CODES = ["A-17", "A-4", "B-9"]
ITEM = {"column": "item"}
HEADER, FOOTER, TOKEN = "it is a header", "it is a footer", "it is a token"
IDS, POSITION = "those are the ids", "position is the row"
SYMBOLS, COUNTS = "an id follows each token", "a count or other data follows each token"
COUNT_FIRST = "a count or other data comes first"
WHOLE, FAIRSEQ = "whole lines are the tokens", "it is a fairseq dictionary"


def refusal_of(old, new, **keys):
    with pytest.raises(warmstart.WarmstartError) as refusal:
        warmstart.align(old, new, **keys)
    return refusal.value


def offered(refusal):
    """The answers to the one doubt that has any."""
    (found,) = filter(None, (answers(problem["detail"]) for problem in refusal.problems))
    return found


# The old tokens; the new file with its keys; and for each answer, the old row of each new one.
TWO_READINGS = [
    (ABC, "v.txt", "sku\nc\na\n", {}, {HEADER: [2, 0], TOKEN: [-1, 2, 0]}),
    (ABC, "v.txt", "sku\nc\na\n", {"format": "text"}, {HEADER: [2, 0], TOKEN: [-1, 2, 0]}),
    (ABC, "v.txt", "Export\nitem\nc\n", {}, {HEADER: [2], TOKEN: [-1, -1, 2]}),
    (ABC, "v.txt", "Export\nitem\nc\n", {"skip": 1}, {HEADER: [2]}),
    (ABC, "v.txt", "2\nc\na\n", {}, {HEADER: [2, 0], TOKEN: [-1, 2, 0]}),
    ([7, 5], "v.txt", "Items of May\n5\n7\n", {}, {HEADER: [1, 0], TOKEN: [-1, 1, 0]}),
    (CODES, "v.txt", "Artikel\nB-9\nA-4\nC-1", {}, {HEADER: [2, 1, -1], TOKEN: [-1, 2, 1, -1]}),
    (ABC, "v.csv", "movieId\nc\n", {"column": 0}, {HEADER: [2], TOKEN: [-1, 2]}),
    (ABC, "v.csv", "sep=;\nx\nc\n", {"column": 0, "skip": 1}, {HEADER: [2], TOKEN: [-1, 2]}),
    (ABC, "v.csv", "0\nc\na\n", {"column": 0}, {HEADER: [2, 0], TOKEN: [-1, 2, 0]}),
    (["0", "a"], "v.csv", "0\na\n", {"column": "0"}, {HEADER: [1], TOKEN: [0, 1]}),
    (["id", "a"], "v.csv", "id\na\n", {}, {HEADER: [1], TOKEN: [0, 1]}),
    (ABC, "v.txt", "c\na\nTotal\n", {}, {FOOTER: [2, 0], TOKEN: [2, 0, -1]}),
    (ABC, "v.txt", "c\na\n(2 rows)\n", {}, {FOOTER: [2, 0], TOKEN: [2, 0, -1]}),
    (ABC, "v.txt", "c\n   \n", {}, {FOOTER: [2], TOKEN: [2, -1]}),
    (ABC, "v.csv", "item,n\nc,5\nTotal,5\n", ITEM, {FOOTER: [2], TOKEN: [2, -1]}),
    ([7, 5], "v.txt", "5\n7\nSumme\n", {}, {FOOTER: [1, 0], TOKEN: [1, 0, -1]}),
    (ABC, "v.txt", "c\nsku\na\n", {}, {TOKEN: [2, -1, 0]}),
    (ABC, "v.txt", "c\nTotal\na\n", {}, {TOKEN: [2, -1, 0]}),
    (ABC, "v.txt", "c\nTotal,1\na\n", {}, {TOKEN: [2, -1, 0]}),
    (ABC, "v.txt", "c\nTotal\n1 row\n", {"skip_last": 1}, {FOOTER: [2]}),
    (ABC, "v.csv", "item,n\nc,4\na,6\n,10\n", ITEM, {"it starts a footer": [2, 0]}),
    (ABC, "v.txt", "     19 c\n      8 a\n", {}, {COUNT_FIRST: [2, 0]}),
    (ABC, "v.csv", "token,id\na,2\nb,0\nc,0\n", {"column": "token"}, {POSITION: [0, 1, 2]}),
    (ABC, "v.parquet", parquet(item=["a", "b"], id=["1", "0"]), ITEM, {IDS: [1, 0]}),
    (
        ANIMALS,
        "v.txt",
        "ant 3\nbee 1\ncod 5\ndoe 2\n",
        {"format": "fairseq", "before": []},
        {IDS: [-1, 1, 3, 0, -1, 2], POSITION: [0, 1, 2, 3]},
    ),
    (ABC, "v.txt", "a\nb\nc\nitem_id\nd\n", {}, {TOKEN: [0, 1, 2, -1, -1]}),
    (ABC, "v.csv", "item\nc\nitem\na\n", ITEM, {TOKEN: [2, -1, 0]}),
    (CODES, "v.txt", "A-4\nB-9\nTotal\nA-17\n", {}, {TOKEN: [1, 2, -1, 0]}),
    (
        ABC,
        "v.csv",
        "Title\nitem\nc\na\n",
        {**ITEM, "skip": 1},
        {"it is meant for the title": [2, 0]},
    ),
    (
        [*ANIMALS, "bee\t0"],
        "v.txt",
        "ant\t2\nbee\t0\ncod\t3\ndoe\t1\n",
        {"format": "tsv", "column": 0},
        {IDS: [1, 3, 0, 2], POSITION: [0, 1, 2, 3]},
    ),
    (ABC, "v.txt", "c 9\na 9\n", {}, {COUNTS: [2, 0], FAIRSEQ: [-1, -1, -1, -1, 2, 0]}),
    (ABC, "v.txt", "9 c\n2 a\n", {}, {COUNT_FIRST: [2, 0]}),
    (ABC, "v.txt", "c,1\na,0\n", {}, {SYMBOLS: [0, 2]}),
    (ABC, "v.txt", "1\tc\n0\ta\n", {}, {"an id comes first": [0, 2]}),
    ([7, 5, 9], "v.txt", "90\t5\n9\t7\n", {}, {COUNT_FIRST: [1, 0], COUNTS: [-1, 2]}),
    (ABC, "v.txt", "c 0.5 0.1\na 0.2 0.3\n", {}, {"a vector follows each token": [2, 0]}),
    (
        ABC,
        "v.txt",
        "a 2\nb 0\nc 1\n",
        {"format": "fairseq", "before": []},
        {IDS: [1, 2, 0], POSITION: [0, 1, 2]},
    ),
    (ABC, "v.txt", "a 0\nb 1\n", {"format": "fairseq"}, {IDS: [0, 1], POSITION: [-1] * 4 + [0, 1]}),
    (ABC, "v.txt", "1 a\n0 b\n", {"format": "count_first"}, {POSITION: [0, 1]}),
    (ABC, "v.csv", "token,id\na,1\nb,0\n", {"column": "token"}, {IDS: [1, 0], POSITION: [0, 1]}),
    (ABC, "v.csv", "item,index\nc,1\na,2\n", ITEM, {IDS: [-1, 2, 0], POSITION: [2, 0]}),
    (ABC, "v.csv", "item,id\nc,0\na,2\n", ITEM, {IDS: [2, -1, 0], POSITION: [2, 0]}),
    (ABC, "v.csv", "item,My Slot\nc,1\na,0\n", ITEM, {IDS: [0, 2], POSITION: [2, 0]}),
    (ABC, "v.csv", ",item\n1,c\n0,a\n", ITEM, {IDS: [0, 2], POSITION: [2, 0]}),
    (ABC, "v.parquet", parquet(id=[1, 0], token=["a", "b"]), {}, {IDS: [1, 0], POSITION: [0, 1]}),
    (ABC, "v.parquet", parquet(item=["a", "b"], idx=[1.0, 0.0]), ITEM, {IDS: [1, 0]}),
    (
        ABC,
        "v.parquet",
        indexed_parquet([2, 0, 1], item=ABC),
        {},
        {IDS: [1, 2, 0], POSITION: [0, 1, 2]},
    ),
    (
        ABC,
        "v.parquet",
        pd.DataFrame({"item": list("ccca")}).drop_duplicates().to_parquet(),
        {},
        {IDS: [2, -1, -1, 0], POSITION: [2, 0]},
    ),
    (
        ABC,
        "v.parquet",
        pd.DataFrame({"item": ABC})[1:].to_parquet(),
        {},
        {IDS: [-1, 1, 2], POSITION: [1, 2]},
    ),
    (
        [0, 1, 2],
        "v.json",
        '{"0": 2, "1": 0, "2": 1}',
        {},
        {"the keys are the ids": [2, 0, 1], "the values are the ids": [1, 2, 0]},
    ),
    (["[UNK]", "a"], "v.json", '{"a": 1}', {}, {"those rows stay": [0, 1], "they go": [-1, 1]}),
    (["a", "é"], "v.txt", "é\na\n".encode(), {"encoding": "latin-1"}, {"it is UTF-8": [1, 0]}),
    (
        {"tokens": ["a"], "before": ["p", "u"]},
        "v.txt",
        "u\na\n",
        {},
        {"the others are ahead of its tokens": [0, 1, 2], "it lists every row": [1, 2]},
    ),
]


@pytest.mark.parametrize(
    ("old", "name", "content", "keys", "maps"), TWO_READINGS, ids=range(len(TWO_READINGS))
)
def test_each_answer_gives_its_own_map(saved, old, name, content, keys, maps):
    new = {"path": saved(name, content), **keys}
    choices = offered(refusal_of(old, new))
    for answer, expected in maps.items():
        assert warmstart.align(old, new | choices[answer]).old_ids.tolist() == expected


def test_a_count_line_above_ids_is_not_advised_into_counts(saved):
    new = {"path": saved("entity2id.txt", "4\nant\t2\nbee\t0\ncod\t3\ndoe\t1\n")}
    choices = answers(str(refusal_of(ANIMALS, new)))
    assert warmstart.align(ANIMALS, new | choices[SYMBOLS]).old_ids.tolist() == [1, 3, 0, 2]
    assert choices[COUNTS] == {"format": "tsv", "column": 0, "skip": 1}
    assert "look like ids" in str(refusal_of(ANIMALS, new | choices[COUNTS]))
    assert SYMBOLS in answers(str(refusal_of(ANIMALS, new | choices[HEADER])))


@pytest.mark.parametrize("tokens", [ANIMALS, [f"A{n:04}" for n in range(30)]])
@pytest.mark.parametrize(
    ("line", "answer"),
    [(line, HEADER) for line in ("0", "_c0", "col1", "brand", "City", "url", "artist_name")]
    + [(x, FOOTER) for x in ("Total,4", "Total\t4", "Total (4 items)", "TOTAL RECORDS: 4")],
)
def test_usual_headers_and_totals(saved, tokens, line, answer):
    lines = [line, *tokens] if answer == HEADER else [*tokens, line]
    new = {"path": saved("new.txt", "\n".join(lines))}
    keys = offered(refusal_of(tokens, new))[answer]
    assert warmstart.align(tokens, new | keys).tokens == tokens


@pytest.mark.parametrize("line", ["{} 9 7", "9 7 {}", "{}:9", "{}=9"])
def test_numbers_that_no_format_takes_off_are_not_advised_into_tokens(saved, line):
    path = saved("v.txt", "\n".join(map(line.format, ANIMALS)))
    assert list(answers(str(refusal_of(path, path)))) == [WHOLE]
    tabbed = saved("v.tsv", re.sub("[ :=]", "\t", path.read_text()))
    column = line.split().index("{}") if " " in line else 0
    assert warmstart.align(ANIMALS, {"path": tabbed, "column": column}).tokens == ANIMALS


def test_symbol_tables_on_both_sides(saved):
    old = {"path": saved("old.txt", "ka 1\nmi 2\nso 3\n")}
    new = {"path": saved("new.txt", "ka 1\nla 2\nmi 3\nso 4\n")}
    first, second = (answers(problem["detail"]) for problem in refusal_of(old, new).problems)
    assert first == second
    for answer, expected in ((SYMBOLS, [0, 1, -1, 2, 3]), (WHOLE, [0, -1, -1, -1])):
        keys = first[answer]
        assert warmstart.align(old | keys, new | keys).old_ids.tolist() == expected
    assert "look like ids" in str(refusal_of(old | first[FAIRSEQ], new | first[FAIRSEQ]))


@pytest.mark.parametrize("name", ["v.csv", "v.parquet"])
def test_an_unread_column_of_ids_is_followed_to_its_end(saved, name):
    frame = pd.DataFrame({"item": range(50_000), "id": [*range(49_999), 50_000]})
    content = frame.to_csv(index=False) if name == "v.csv" else frame.to_parquet()
    assert "`id_column: id`" in str(refusal_of([0], {"path": saved(name, content), **ITEM}))


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("v.txt", b"a\ncaf\xe9\n", {}),
        ("v.txt", b"a\ncaf\xe9\n", {"encoding": "utf-8"}),
        ("v.txt", b"5 a\n5 caf\xe9\n", {"format": "count_first"}),
        ("v.csv", b"item\na\ncaf\xe9\n", ITEM),
        ("v.vec", b"2 2\na 0.1 0.2\ncaf\xe9 0.3 0.4\n", {}),
        ("v.npy", npy([b"a", b"caf\xe9"]), {}),
    ],
)
def test_text_that_is_not_utf8(saved, name, content, keys):
    old, new = [b"caf\xe9", "café", "a"], {"path": saved(name, content), **keys}
    message = str(refusal_of(old, new))
    for encoding, expected in (("cp1252", [2, 1]), ("bytes", [2, 0])):
        assert f"`encoding: {encoding}`" in message
        assert warmstart.align(old, new | {"encoding": encoding}).old_ids.tolist() == expected


RESPELLED = [
    ("b", "b "), ("b", " b"), ("b", "b\r"), ("b", "b\xa0"), ("b", "\ufeffb"), ("b", '"b",'),
    ("b", "- b"), ("7", "7.0"), ("7", "007"), ("07", "007"), ("-7", "-7.00"), ("7", " 7.0"),
    ("a b", "a__SPACE__b"),
]  # fmt: skip


@pytest.mark.parametrize("mode", ["replace", "append"])
@pytest.mark.parametrize("pair", [*RESPELLED, *(pair[::-1] for pair in RESPELLED)])
def test_another_spelling(pair, mode):
    others = [f"t{n}" for n in range(60)]
    old, new = [*others[:40], pair[0]], [*others[20:], pair[1]]
    message = str(refusal_of(old, new, mode=mode))
    assert "(position 41)" in message and "`spelling: exact`" in message
    assert warmstart.align(old, new, mode, spelling="exact").old_ids[-1] == -1
    assert warmstart.align(old, [*others[20:], pair[0]], mode).num_missing == 20


@pytest.mark.parametrize("text", ['"x"\n"y"\n', "- x\n- y\n", "x \ny \n"])
def test_appended_lines_that_hold_more_than_the_token(saved, text):
    new = {"path": saved("new.txt", text)}
    keys = offered(refusal_of(ABC, new, mode="append"))[WHOLE]
    assert warmstart.align(ABC, new | keys, "append").tokens == [*ABC, *text.splitlines()]


def test_a_key_settles_only_its_own_doubt(saved):
    new = {"path": saved("new.txt", "sku\na\nb \nTotal\n"), "format": "text"}
    keys = {"old": ABC, "new": new, "min_overlap": 0}
    for place, key, value, left in [
        (new, "skip", 1, 3),
        (new, "skip_last", 1, 2),
        (keys, "spelling", "exact", 1),
    ]:
        with pytest.raises(warmstart.WarmstartError) as refusal:
            warmstart.run({"vocabularies": {"v": keys}})
        assert len(refusal.value.problems) == left
        place[key] = value
    assert warmstart.run({"vocabularies": {"v": keys}}).vocabularies["v"].num_rows == 2


@pytest.mark.parametrize(
    ("old", "name", "content", "keys", "evidence"),
    [
        (ABC, "v.txt", "a\n\ufeffd\nb\n", {}, "line 2, with a byte order mark"),
        (ABC, "v.txt", "a\n\ufeffb\n", {}, r"'b' where .* '\\ufeffb' \(line 2\)"),
        (
            ABC,
            "v.txt",
            "word\na\n\ufeffword\nb\n",
            {"skip": 1},
            "line 3, which looks like the head",
        ),
        (ABC, "v.txt", "item\na\nitem_id\nb\n", {"skip": 0}, "'item_id' at line 3.* as JSON"),
        (["7", "07", "8"], "v.txt", "7\n07\n8.0\n", {}, "'8' where .* '8.0'"),
        (["a", " a", "b"], "v.txt", "a\n a\nb \n", {}, "'b' where .* 'b '"),
        (ABC, "v.csv", 'item,n\n",1\nx,2\n5",3\nb,4\n', ITEM, "quote on line 2 that joins"),
        (ABC, "v.csv", 'item,n\nx,"1\na,2\ny,3"\nb,4\n', ITEM, "quote on line 2 that joins"),
        (ABC, "v.tsv", 'item\n"\na\n5"\nb\n', ITEM, "quote on line 2 that joins"),
        (["", "a"], "v.csv", "item\na\n\nb\n", ITEM, "empty line 3"),
        (["a", "web"], "v.vec", "a 0.1 0.2\nweb 2.0 0.3 0.4\nb 1 2\n", {}, "one number too many"),
        (ABC, "v.json", tokenizer({"a": 0, "b": 1}, {"<x>": 1}), {}, "id 1 to 'b' .* to '<x>'"),
        (ABC, "v.model", sentencepiece(b"a", b"b")[:-2], {}, "may be cut off.*`limit: 2`"),
    ],
)
def test_a_file_to_correct(saved, old, name, content, keys, evidence):
    with pytest.raises(warmstart.WarmstartError, match=evidence):
        warmstart.align(old, {"path": saved(name, content), **keys})


NUMBERS = [str(n) for n in range(200)]
SKUS = [f"SKU-{n}" for n in range(200)]
ORDINARY = {
    "begins with id": (["id", "name", "the"], ["id", "the", "price"]),
    "begins with [PAD]": (NUMBERS, ["[PAD]", *NUMBERS, "<unk>"]),
    "newest number first": (NUMBERS, ["200", *NUMBERS]),
    "newest code first and last": (SKUS, ["SKU-1000", *SKUS, "X9"]),
    "newest name first and last": (ANIMALS, ["air fryer", *ANIMALS, "Zebra"]),
    "a name behind codes": (SKUS, [*SKUS, "gift_card"]),
    "a new kind of code": (NUMBERS, [*NUMBERS, *SKUS[:5]]),
    "an OCR dictionary gains a space": (NUMBERS[:10], [*NUMBERS[:10], " "]),
    "an OCR dictionary loses it": ([" ", *ABC], [*ABC, "\u3000"]),
    "a language gains a word": (["the", "word", "item"], ["the", "sku", "word", "name", "item"]),
    "numbered names": (["Store 1", "Store 2", "Store 3"], ["Store 3", "Store 4", "Store 1"]),
    "other marks and cases": (["a", "b", "c", "d", "e"], ["a", "B", "##c", "Ġd", "▁e"]),
    "both spellings": (["b", "7"], ["b", "b ", "7", "7.0"]),
    "spaces that matter": (["the", " the", "cat"], ["the", " the", " cat"]),
    "padded numbers": (["001", "002", "010"], ["001", "020", "100"]),
    "a check letter first": (["0306406152", "0451524934"], ["080442957X", "0306406152"]),
    "a stock code goes": (["84711A", "22423", "47566"], ["22423", "47566"]),
    "a name without digits": (["bob7", "eve12", "al99"], ["carol", "bob7", "eve12", "al99"]),
    "a title that starts with Total": (ANIMALS, [*ANIMALS, "Total Recall (1990)"]),
    "names of fields": (["city_name", "user_id", "url"], ["city_name", "url", "user_id", "tag"]),
    "0 for padding": (["0", "7013", "7026"], ["0", "7026", "7013"]),
    "prefixed ids": (["user:1", "user:2", "item:1"], ["user:2", "item:1", "item:2"]),
    "a trim to a tenth": (SKUS, SKUS[3::10]),
}


@pytest.mark.parametrize(("old", "new"), ORDINARY.values(), ids=ORDINARY)
def test_ordinary_files_are_in_no_doubt(saved, old, new):
    paths = saved("old.txt", "\n".join(old)), saved("new.txt", "\n".join(new))
    expected = [old.index(token) if token in old else -1 for token in new]
    assert warmstart.align(*paths).old_ids.tolist() == expected
    moved = warmstart.remap(np.arange(len(old)), *paths, init={"kind": "constant", "value": -1})
    assert moved.tolist() == expected


@pytest.mark.parametrize("size", [5, 20])
@pytest.mark.parametrize(
    ("alphabet", "length"),
    [(string.digits + string.ascii_lowercase, 8), (string.digits + string.ascii_letters, 11)],
)
def test_a_small_catalogue_of_random_ids_passes_every_night(saved, size, alphabet, length):
    rng = random.Random(size)
    items = ["".join(rng.choices(alphabet, k=length)) for _ in range(size + 60)]
    for night in range(60, 0, -1):
        old, new = (saved(f"{n}.txt", "\n".join(items[night - n :][:size])) for n in (0, 1))
        assert warmstart.align(old, new).old_ids.tolist() == [-1, *range(size - 1)]


def test_the_tensor_speaks_for_an_odd_first_token_that_is_dropped(saved):
    old = saved("old.txt", "POST\n22423\n47566\n")
    assert warmstart.remap(np.arange(3.0), old, ["47566", "22423"]).tolist() == [2, 1]


def test_a_column_name_on_both_sides_is_not_hidden_by_spare_rows(saved):
    old = {"path": saved("old.txt", "sku\nant\nbee\n"), "num_rows": 4}
    new = {"path": saved("new.txt", "sku\nbee\nant\n")}
    with pytest.raises(warmstart.WarmstartError, match="(?s)old.txt starts.*new.txt starts"):
        warmstart.remap(np.arange(4.0), old, new)
    moved = warmstart.remap(np.arange(4.0), old | {"skip": 1}, new | {"skip": 1})
    assert moved.tolist() == [1, 0, 2, 3]


def test_a_header_on_both_sides(saved):
    old = {"path": saved("old.txt", "sku\n" + "\n".join(CODES))}
    new = {"path": saved("new.txt", "sku\n" + "\n".join(CODES[::-1]))}
    assert len(refusal_of(old, new).problems) == 2
    # The fourth row is for unknown tokens, so the sizes agree by chance.
    with pytest.raises(warmstart.WarmstartError, match="looks like a header"):
        warmstart.remap(np.arange(4.0), old, new)
    moved = warmstart.remap(np.arange(4.0), old | {"skip": 1, "oov_buckets": 1}, new | {"skip": 1})
    assert moved.tolist() == [2, 1, 0, 3]
    assert warmstart.align(old, new | {"skip": 0}).old_ids.tolist() == [0, 3, 2, 1]


@pytest.mark.parametrize(("text", "key"), [("item\na\nb", "skip"), ("a\nb\nTotal", "skip_last")])
def test_a_misfit_offers_only_the_key_for_the_line_that_stands_out(saved, text, key):
    path = saved("v.txt", text)
    with pytest.raises(warmstart.WarmstartError) as refusal:
        warmstart.remap(np.arange(2.0), path, saved("new.txt", text))
    old, new = (problem["detail"] for problem in refusal.value.problems)
    assert re.search(f"give `old` `{key}: 1` if [^`]*$", old)
    assert re.search(f"new.txt .* set `{key}: 1`", new)


def test_a_vocabulary_that_fails_outright_hides_no_other_s_doubt(saved):
    vocabularies = {
        "blank": {"old": saved("blank.txt", "a\n\nb\n"), "new": ABC},
        "absent": {"old": ABC, "new": "/no/such/vocab.txt"},
        "headed": {"old": ABC, "new": saved("new.txt", "sku\na\n")},
    }
    with pytest.raises(warmstart.WarmstartError) as refusal:
        warmstart.run({"vocabularies": vocabularies})
    codes = [problem["code"] for problem in refusal.value.problems]
    assert codes == ["empty_line", "file_not_found", "invalid_vocabulary"]


def test_append_does_not_doubt_the_old_tokens_that_new_leaves_out(saved):
    keys = {"old": saved("old.txt", "id\na\ntotal\n"), "new": ["b"], "mode": "append"}
    np.save(source := saved("table.npy", ""), np.zeros(3))
    job = {"source": source, "vocabularies": {"v": keys}, "tensors": [{"name": "*", "rows": "v"}]}
    assert warmstart.run(job | {"dry_run": True}).vocabularies["v"].num_rows == 4
    keys["new"] = saved("new.txt", "sku\nb\n")
    with pytest.raises(warmstart.WarmstartError, match="new.txt starts with 'sku'"):
        warmstart.run(job | {"dry_run": True})


def test_the_tensor_confirms_an_index_only_if_position_would_not_fit(saved):
    old = saved("old.parquet", indexed_parquet(range(2, 5), item=ABC))
    new = saved("new.parquet", indexed_parquet(range(2, 4), item=["c", "a"]))
    assert warmstart.remap(np.arange(5.0), old, new).tolist() == [0, 1, 4, 2]
    with pytest.raises(warmstart.WarmstartError, match="`id_column: false` if position"):
        warmstart.remap(np.arange(3.0), old, ABC)
    shuffled = saved("sorted.parquet", indexed_parquet([2, 0, 1], item=ABC))
    for rows, source in ((3, shuffled), (6, {"path": old, "padding": 1})):
        with pytest.raises(warmstart.WarmstartError, match="sorted or filtered"):
            warmstart.remap(np.arange(float(rows)), source, ABC)


def test_rows_ahead_of_the_old_ids_beside_a_list(saved):
    old = {"path": saved("old.json", '{"a": 1, "b": 2}')}
    assert "name them all in `before` of `old`" in str(refusal_of(old, ["b", "a"]))
    assert warmstart.align(old | {"before": ["p"]}, ["b", "a"]).old_ids.tolist() == [0, 2, 1]
    assert warmstart.align(old, {"tokens": ["b", "a"], "before": []}).old_ids.tolist() == [2, 1]


def test_stated_zeros_and_false_survive_a_job_s_copies(saved):
    new = {"path": str(saved("new.csv", "sku,1\na,0\nTotal,2\n")), "column": 0}
    new |= {"skip": 0, "skip_last": 0, "id_column": False}
    job = checked_again(warmstart.Job(vocabularies={"v": {"old": ABC, "new": new}}))
    keys = json.loads(json.dumps(job_keys(job)))
    assert keys["vocabularies"]["v"]["new"]["id_column"] is False
    assert warmstart.run(parse_job(keys)).vocabularies["v"].num_rows == 3


def test_the_command_takes_the_answers_and_verifies_with_them(saved, tmp_path):
    np.save(tmp_path / "old.npy", np.arange(3.0))
    saved("old.txt", "a\nb\nc\n")
    saved("new.txt", "sku\nc\nb \n")
    command = [*COMMAND, "remap", "old.npy", "new.npy", "--old-vocab", "old.txt", "--new-vocab"]
    assert subprocess.run([*command, "new.txt"], cwd=tmp_path, check=False).returncode == 1
    flags = ["{path: new.txt, skip: 0, id_column: false}", "--spelling", "exact"]
    subprocess.run([*command, *flags], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "new.npy").tolist() == [1, 2, 1]
    verified = subprocess.check_output([*COMMAND, "verify", "new.npy", "--json"], cwd=tmp_path)
    assert b"looks like" not in verified and json.loads(verified)["compared_with_source"]


@pytest.mark.parametrize("top", ["sep=;", ""])
def test_a_skip_that_counts_the_separator_line_drops_no_token(saved, top):
    new = {"path": saved("new.csv", f"{top}\nc;9\na;9\n"), "column": 0, "skip": 1}
    assert warmstart.align(ABC, new).old_ids.tolist() == [2, 0]
