"""Each format, as its own tools write it and as people save it."""

import gzip
import pickle

import pandas as pd
import pyarrow as pa
import pytest

from tests.support.fuzz import fuzz_file
from tests.vocab.files import indexed_parquet, npy, parquet, sentencepiece, tokenizer
from tests.vocab.results import old_ids_of
from warmstart import WarmstartError

ABC = ["a", "b", "c"]
ITEM = {"column": "item"}
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
NINE = [f"{n}x" for n in range(9)]
SOUND = [
    ("v.txt", b"\xef\xbb\xbfa\r\nb\r\nc\r\n\r\n\n", {}, ABC),
    ("v.txt", "a\x85b\n \n\u2028\n#", {}, ["a\x85b", " ", "\u2028", "#"]),
    ("v.txt", "é\r\nb\r\n".encode("utf-16"), {"encoding": "utf-16"}, ["é", "b"]),
    ("v.txt", "é\nb\n".encode("cp1252"), {"encoding": "cp1252"}, ["é", "b"]),
    ("v.txt", "Title\n\na\nb\nc\n", {"skip": 2}, ABC),
    (
        "v.txt",
        "-1 <r>\n12 new york\n1.5e-3 7\n\n",
        {"format": "count_first"},
        ["<r>", "new york", "7"],
    ),
    ("v.txt", "new york 12\r\n7 3\r\n", {"format": "fairseq"}, [*SPECIALS, "new york", "7"]),
    ("v.txt", "Title\n3 a\n2 b\n1 c\n  \n", {"format": "count_first", "skip": 1}, ABC),
    ("v.txt", "Title\na 3\nEnd\n", {"format": "fairseq", "skip": 1, "limit": 1}, [*SPECIALS, "a"]),
    ("v.csv", "Title\n\na,9\nb,2\nc,2\n", {"column": 0, "skip": 2}, ABC),
    ("v.csv", "Title\nitem,n\nx,0\na,1\nb,2\nc,3\n", {"column": 0, "skip": 3}, ABC),
    ("v.csv", "item,id\nb,1\na,0\nc,2\n", {"column": 0, "id_column": 1, "skip": 1}, ABC),
    ("v.csv", "Export\nCount;Word\n3;a\n2;b\n1;c\n", {}, ABC),
    ("v.csv", "Export\n\nmovieId\na\nb\nc\n", {}, ABC),
    ("v.csv", "id,token\n0,a\n1,b\n2,c\n", {}, ABC),
    ("v.tsv", 'item\tn\n"\t1\na\t2\n##"\t3\n', ITEM, ['"', "a", '##"']),
    ("v.npy", npy([b"\xe9"]), {"encoding": "latin-1"}, ["é"]),
    ("v.csv", "n,item\n1,007\n2,7\n3,null\n4,NaN\n", ITEM, ["007", "7", "null", "NaN"]),
    ("v.csv", 'item,n\n"a,""b""\nc",1\n"",2\n5",3\n', ITEM, ['a,"b"\nc', "", '5"']),
    ("v.csv", "\ufeffn;Item\r\n1,5;a\r\n2;b\r\n;\r\n\r\n3;c\r\n;\r\n", ITEM, ABC),
    ("v.csv", "Items, by day\nitem\n\n n , ITEM \n1,a\n2,b\n3,c", ITEM, ABC),
    ("v.csv", "Export;\n;\nitem;n\na;1\nb;2\nc;3\n", ITEM, ABC),
    ("v.csv", "Export\nitem\na\nb\nc\n\n", ITEM, ABC),
    ("v.csv", "sep=;\nitem;n\na;1\nb;2\nc;3\n", ITEM, ABC),
    ("v.csv", "sep=;\nitem;name\na;x\nb;y\nc;z\n", {"column": 0, "skip": 2}, ABC),
    ("v.csv", "sep=;\nitem;name\na;x\nb;y\nc;z\n", {"column": 0, "skip": 1}, ABC),
    ("v.csv", "sep=;\n\nArtikel;n\na;7\nb;7\nc;7\n", {"column": 0, "skip": 2}, ABC),
    ("v.csv", "\n\nitem\na\nb\nc\n", {"column": 0, "skip": 3}, ABC),
    ("v.csv", "item|n\ra|1\rb|2\rc|3\r", ITEM, ABC),
    ("v.csv", 'token\n"a\ntoken,b"\n', {}, ["a\ntoken,b"]),
    ("v.csv", 'Item Id,n\n"a\n \nb",1\n  \nc,2\n ', {"column": "item_id"}, ["a\n \nb", "c"]),
    ("v.csv", "item_id\n3\n1\n", {}, ["3", "1"]),
    ("v.csv", "a,1\nb,0\nc,2\n", {"column": 0, "id_column": False}, ABC),
    ("v.csv", "a,1\nb,0\n", {"column": "0", "id_column": "1"}, ["b", "a"]),
    ("v.csv", pd.Series(ABC).to_csv(index=False), {"column": "0", "skip": 1}, ABC),
    ("v.csv", "item,category_idx\na,1\nb,0\nc,1\n", ITEM, ABC),
    ("v.txt", "PAD_TOKEN\n7\n5\n", {}, ["PAD_TOKEN", "7", "5"]),
    ("v.csv", pd.Series([7, 0]).to_csv(), {"column": "0"}, ["7", "0"]),
    ("v.csv", "0\n5\n", {"column": 0}, ["0", "5"]),
    ("v.csv", "id,item\n1,a\n2,b\n3,c\n", {**ITEM, "before": ["p"]}, ["p", *ABC]),
    ("v.csv", "item,rank\n" + "".join(f"{n}x,{n + 1}\n" for n in range(9)), ITEM, NINE),
    ("v.txt", "ab\ncd\n".encode("utf-16-be"), {"encoding": "utf-16-be"}, ["ab", "cd"]),
    ("v.csv", "item,price\na,2\nb,0\nc,1\n", ITEM, ABC),
    ("v.csv", "token,id\na,2\nb,0\nc,1\n", {"id_column": False}, ABC),
    ("v.csv", "token,id\na,1\nb,3\n", {"column": "token"}, [None, "a", None, "b"]),
    ("v.csv", ",item\n2,c\n0,a\n1,b\n", {**ITEM, "id_column": "index"}, ABC),
    ("v.csv", "id,item\n2,c\n0,a\n1,b\n", {**ITEM, "id_column": 0}, ABC),
    ("v.csv", "item,id\nb,1\na,0\nc,2\nTotal,\n", {"id_column": "id", "skip_last": 1}, ABC),
    ("v.csv", "item\na\n\nb\nc\n", ITEM, ABC),
    ("v.txt", "a\nb\nc\n\nEnd\n", {"skip_last": 2}, ABC),
    ("v.txt", "a\nb\nc\n", {"id_column": False}, ABC),
    ("v.txt", "3 a\n2 b\n1 c\n6 all\nEnd\n", {"format": "count_first", "skip_last": 2}, ABC),
    ("v.txt", "3\nc\t2\n\na\t0\nb\t1\n", {"format": "symbols"}, ABC),
    ("v.txt", "Ids\nc 2\na   0\nb 1\nEnd\n", {"format": "symbols", "skip": 1, "skip_last": 1}, ABC),
    ("v.txt", "  0\nnew york 2 \n7 1\n", {"format": "symbols"}, [" ", "7", "new york"]),
    ("v.txt", b"\xef\xbb\xbf\xff\nb\n", {"encoding": "bytes"}, ["\udcff", "b"]),
    ("v.json", '{"a": 2, "b": 1, "c": 0}', {"id_column": False}, ABC),
    ("v.json", '{"d": 3, "a": 0, "b": 1, "c": 2}', {"skip_last": 1}, ABC),
    ("v.json", '{"1": 0, "2": 1}', {}, ["1", "2"]),
    ("v.json", '{"2": 0, "0": 1, "1": 2}', {}, ["2", "0", "1"]),
    ("v.json", '{"0": 1, "1": 0}', {}, ["1", "0"]),
    ("v.json", '{"1": "5", "0": "7"}', {"id_column": "index"}, ["7", "5"]),
    ("v.csv", "id,item\n907,a\n15,b\n380,c\n", ITEM, ABC),
    ("v.txt", "unk\n7\n5\n", {}, ["unk", "7", "5"]),
    ("v.parquet", parquet(id=[0, 1, 2], token=ABC), {}, ABC),
    ("v.csv", "row,item\n3,a\n1,b\n", {"id_column": "row"}, [None, "b", None, "a"]),
    ("v.txt", "item,n\na,1\nb,2\nc,3\n", ITEM, ABC),
    ("v.tsv", 'item\tn\n"\t1\na,b\t2\n"c\t3\n', ITEM, ['"', "a,b", '"c']),
    ("v.tsv", 'item\tn\n""""\t1\n"a\tb"\t2\n', ITEM, ['"', "a\tb"]),
    ("v.parquet", parquet(item=["null", "", "007"]), {}, ["null", "", "007"]),
    (
        "v.parquet",
        parquet(n=[1, 2], Item=pa.array([2**64 - 1, 0], pa.uint64())),
        ITEM,
        [str(2**64 - 1), "0"],
    ),
    ("v.parquet", parquet(item=pa.array(ABC).dictionary_encode()), {}, ABC),
    ("v.parquet", parquet(item=["a", "b"], row=[2, 0]), {"id_column": "row"}, ["b", None, "a"]),
    (
        "v.parquet",
        indexed_parquet(range(3, 5), x=[9, 8], x_size=[5, 1]),
        {},
        [None] * 3 + ["9", "8"],
    ),
    (
        "v.parquet",
        indexed_parquet([3, 0, 1], item=ABC),
        {"id_column": "index"},
        ["b", "c", None, "a"],
    ),
    ("v.parquet", indexed_parquet(pd.Index([7, 2, 4], name="item"), n=ABC), ITEM, ["7", "2", "4"]),
    ("v.npy", npy([2**53 + 1, -1], ">i8"), {}, [str(2**53 + 1), "-1"]),
    ("v.npy", npy(["naïve", ""]), {}, ["naïve", ""]),
    ("v.npy", npy([[b"a"], [b"b"], [b"c"]]), {}, ABC),
    ("v.json", '\ufeff{"c": 3, "model": 0, "": 1}', {}, ["model", "", None, "c"]),
    ("v.json", '["a", 7, "\\n"]', {}, ["a", "7", "\n"]),
    ("v.json", '{"b": "1", "a": 0.0}', {}, ["a", "b"]),
    ("v.json", '{"1": "b", "0": "a"}', {}, ["a", "b"]),
    ("v.json", tokenizer({"b": 1, "a": 0}, {"a": 0, "c": 2}), {}, ABC),
    ("v.json", tokenizer([["a", 0], ["b", -1.5]], {"c": 2}), {}, ABC),
    ("v.model", sentencepiece(b"A", b"<0x41>", b"\n"), {}, ["A", "<0x41>", "\n"]),
    ("v.vocab", "a\t0\n\tb\t-1.5\n", {"format": "sentencepiece"}, ["a", "\tb"]),
    ("v.tiktoken", "YQ== 0\n\n/w== 2\r\n= 3\n", {}, ["a", None, "\udcff", ""]),
    ("v.vec", "2 2\na 0.1 0.2\nb 0.3 0.4\n", {}, ["a", "b"]),
    ("v.txt", "a 0.3 0.4\nnew york 0.1 0.2\n", {"format": "word2vec"}, ["a", "new york"]),
]


@pytest.mark.parametrize(("name", "content", "keys", "expected"), SOUND, ids=range(len(SOUND)))
def test_reads_plain_and_gzipped(aligned, saved, name, content, keys, expected):
    path = saved(name, content)
    for file in (path, saved(f"{name}.gz", gzip.compress(path.read_bytes()))):
        source = {"path": file, **keys}
        result = aligned(source, source)
        assert (result.tokens(), result.warnings) == (expected, [])


FAULTY = [
    ("v.txt", "a\nb\n".encode("utf-16"), {}, "UTF-16.*`encoding: utf-16`"),
    ("v.txt", "ab\ncd\n".encode("utf-16-be"), {}, "UTF-16.*`encoding: utf-16-be`"),
    ("v.txt", "ab\ncd\n".encode("utf-16-le"), {}, "`encoding: utf-16-le`"),
    ("v.txt", "a\n".encode("utf-32"), {}, "`encoding: utf-32`"),
    *(("v.dat", pickle.dumps(x, n), {}, "a pickle") for x in (ABC, {"a": 0}) for n in range(6)),
    ("v.csv", "item,n\na,4\nb,6\n,10\n", ITEM, r"has a row\. If it starts a footer"),
    ("v.txt", b"\xff\n", {"encoding": "ascii"}, "is not ascii text"),
    ("v.txt", "a\n", {"encoding": "base64"}, "unknown `encoding`"),
    ("v.txt", "\n\n", {}, "has no tokens"),
    ("v.txt", "a\n" + "\n" * 300 + "b\n", {}, "line 2 is empty"),
    ("v.txt", gzip.compress(b"a\nb\n")[:-6], {}, "cut-off gzip"),
    ("v.txt", npy([1, 2]), {}, "`format: npy`"),
    ("v.txt", '{"a": 0, "b": 1}', {}, "`format: json`"),
    ("v.txt", '["a", "b"]', {}, "a JSON list. Set `format: json`"),
    ("v.txt", '[\n  "a"\n]\n', {}, "a JSON list"),
    ("v.txt", "1 a\nb\n", {"format": "count_first"}, "'b' on line 2"),
    ("v.txt", "a 1\nb\n", {"format": "fairseq"}, "'b' on line 2"),
    ("v.txt", "a 1\n<unk> 1\n", {"format": "fairseq"}, "`before` and line 2"),
    ("v.txt", "a 1\nb\nc 2\n", {"format": "fairseq", "skip_last": 1}, "'b' on line 2"),
    ("v.txt", "3\na 0\nb 1\n", {"format": "symbols"}, "the count 3, but has 2 tokens"),
    ("v.txt", "a 0\nb 0.5\n", {"format": "symbols"}, "'b 0.5' on line 2"),
    ("v.txt", "a\nb\n", {"skip_last": 2}, "too few tokens for `skip_last: 2`"),
    ("v.txt", "My items\n\na\n", {}, "ends a title, set `skip: 2`"),
    ("v.txt", b"\1\0\0\0\2\0\0\0\3\0\0\0", {}, "a binary file"),
    ("v.json", '{"a": 0}', {"id_column": "id"}, "its keys or its values"),
    ("v.parquet", parquet(item=ABC), {"id_column": "index"}, "no column 'index'"),
    ("v.parquet", indexed_parquet([0, 1, 0], item=ABC), {}, "twice.*`id_column: false`"),
    ("v.csv", "ash\nelm\n", {}, "header or data.*`column: 0`"),
    ("v.csv", pd.Series(ABC).to_csv(), {}, "starts with '', '0', which could be a header"),
    ("v.csv", ",0\na,1\nb,2\n", {"column": "0"}, "line 1 is empty"),
    ("v.csv", "age\nuser_id\nelm\n", {}, "header or data"),
    ("v.csv", "ash\nword\nelm\n", {}, "header or data"),
    ("v.csv", "Title\n\nitem,n\na,1\n", {"column": 0, "skip": 2}, "a header.*`skip: 3`"),
    ("v.csv", "items,n\na,1\n", ITEM, "no column 'item'.*Did you mean 'items'"),
    ("v.csv", "word\na\nb\nc\nd\nitem\ne\n", ITEM, "no column 'item'"),
    ("v.csv", "item,item\na,b\n", ITEM, "2 columns named"),
    ("v.csv", "item,n\na,1\nb,2\n", {"column": 0}, "looks like a header"),
    ("v.csv", "item,n\na,1\n,2\n", ITEM, "line 3 is empty"),
    ("v.csv", "item,n\na,1\n\nb,c,2\n", ITEM, r"3 fields on line 4 \('b,c,2'\)"),
    ("v.csv", 'item\na\n"\nb\nc\n', ITEM, "quote on line 3"),
    ("v.csv", 'Title\nitem,n\na,"x\ny"\n\na,2\n', ITEM, "line 3 and line 6"),
    ("v.csv", "item,id\na,0\nb,x\n", {"id_column": "id"}, "'b' the id 'x'"),
    ("v.csv", "item,id\na,1\nb,1\n", {"id_column": "id"}, "id 1 twice.*line 2 and line 3"),
    ("v.parquet", parquet(a=[1], b=[2]), {}, "'a', 'b'.*`column`"),
    ("v.parquet", parquet(item=[1.0]), {}, "type double"),
    ("v.parquet", parquet(item=["a", None]), {}, "row 2 is empty"),
    ("v.parquet", parquet(item=ABC)[:-9], {}, "damaged"),
    ("v.npy", npy([1.5]), {}, "float64"),
    ("v.npy", npy(["a"], object), {}, "pickled"),
    ("v.npy", npy([[1, 2]]), {}, r"shape \(1, 2\)"),
    ("v.npy", npy([1, 2])[:-1], {}, "cut off after 1 of its 2"),
    ("v.npy", npy([1, 2]), ITEM, "has no columns"),
    ("v.json", '{"a": 0, "a": 1}', {}, "duplicate token 'a', at entry 1 and entry 2"),
    ("v.json", '{"1": "0", "0": "1"}', {}, "either could be the ids"),
    ("v.json", '{"a": -1}', {}, "'a' the id -1"),
    ("v.json", '{"a": true}', {}, "'a' the id True"),
    ("v.json", '["a", null]', {}, "null as entry 2"),
    ("v.json", '{"items": ["a"]}', {}, "`column`: it has 'items'"),
    ("v.json", '{"a": 0', {}, "not valid JSON"),
    ("v.json", "[" * 100_000, {}, "not valid JSON"),
    ("v.model", sentencepiece(b"abc")[:4], {}, "cut off"),
    ("v.model", "YQ== 0\n", {}, "`format: tiktoken`"),
    ("v.tiktoken", "YQ== 0\n!! 1\n", {}, "line 2"),
]


@pytest.mark.parametrize(("name", "content", "keys", "message"), FAULTY, ids=range(len(FAULTY)))
def test_a_faulty_file_is_named_with_its_cause(rows_of, saved, name, content, keys, message):
    with pytest.raises(WarmstartError, match=message) as refusal:
        rows_of(saved(name, content), **keys)
    assert name in str(refusal.value)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_csv_rows_survive_any_cut_into_pieces(aligned, saved, ending):
    tokens = [f'{n}"{ending},' if n % 7 == 0 else f"\ufeff{n}" for n in range(40_000)]
    path = saved("v.csv", pd.DataFrame({"item": tokens}).to_csv(lineterminator=ending))
    result = aligned({"path": path, **ITEM}, tokens, memory=70 << 20)
    assert old_ids_of(result) == list(range(len(tokens)))


def test_fairseq_overwrite_gives_a_new_row(aligned, saved):
    old = {"path": saved("dict.txt", "a 5\n<unk> 1 #fairseq:overwrite\n"), "format": "fairseq"}
    assert old_ids_of(aligned(old, {"tokens": ["<unk>", "a"], "before": []})) == [5, 4]


def test_nvtabular_folders_keep_the_rows_ahead_of_their_ids(aligned, tmp_path, saved):
    folder = tmp_path / "unique.item.parquet"
    folder.mkdir()
    for part in range(11):
        rows = indexed_parquet(range(3 + part, 4 + part), item=[part], item_size=[1])
        (folder / f"part.{part}.parquet").write_bytes(rows)
    new = saved("new.parquet", indexed_parquet(range(3, 6), item=[10, 99, 2], item_size=[3, 2, 1]))
    assert old_ids_of(aligned(folder, new, rows=14)) == [0, 1, 2, 13, -1, 5]


def test_parquet_parts_without_ids_follow_their_numbers(rows_of, tmp_path):
    for part in range(11):
        (tmp_path / f"part-{part}.parquet").write_bytes(indexed_parquet(range(1), item=[part]))
    assert rows_of(tmp_path) == [str(part) for part in range(11)]


def test_parquet_files_in_subfolders_are_not_passed_over(rows_of, tmp_path):
    for name in ("0", "_temporary/1", "day=1/2"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.parquet").write_bytes(parquet(item=[name]))
    with pytest.raises(WarmstartError, match="subfolders, such as day=1/2.parquet"):
        rows_of(tmp_path)
    (tmp_path / "day=1/2.parquet").unlink()
    assert rows_of(tmp_path) == ["0"]


FUZZED = {f"{name} {keys.get('format', '')}": (name, data, keys) for name, data, keys, _ in SOUND}
FUZZED["quoted csv"] = ("v.csv", 'Title\nitem;id\n"a;""\n";2\nb;0\n', {**ITEM, "id_column": "id"})
FUZZED["gzip"] = ("v.txt.gz", gzip.compress(b"ash\nelm\nfir\n"), {})
FUZZED["text"] = ("v.txt", "ash\nelm\nfir\n", {})
FUZZED["index"] = ("v.parquet", indexed_parquet(range(3, 6), item=ABC), {"id_column": "index"})
FUZZED["strings"] = ("v.npy", npy(["naïve", *ABC]), {})


@pytest.mark.parametrize(("name", "content", "keys"), FUZZED.values(), ids=FUZZED)
def test_fuzz(aligned, saved, name, content, keys):
    path = saved(name, content)
    old, new = {"path": path, **keys}, {"tokens": ["a"], "before": []}
    fuzz_file(path, lambda: aligned(old, new, min_overlap=0, memory=128 << 20))
