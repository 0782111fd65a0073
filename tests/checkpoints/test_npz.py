import io
import pickle
import struct
import zipfile

import ml_dtypes
import numpy as np
import pytest

from tests.checkpoints.jobs import remap, rows, taken, tokens
from tests.support.fuzz import fuzz_file
from tests.support.jobs import verify
from tests.support.recipes import run_example
from tests.support.tensors import assert_same_bits, comparable, opened, random_bits, read_all
from warmstart import StaleEntryError, UnsupportedError

TABLE = random_bits((40, 6), "float32")
NEW = np.random.default_rng(0).permutation(120)[:100].tolist()
WORDS = np.random.default_rng(0).permutation(50)[:44].tolist()
both = pytest.mark.parametrize("save", [np.savez, np.savez_compressed])


@both
@pytest.mark.parametrize("limits", [{}, {"max_rows_in_memory": 30}])
def test_numpy_loads_what_is_made_of_its_archive(tmp_path, save, limits):
    table = np.random.default_rng(0).integers(0, 9, (100, 7000)).astype("f4")
    arrays = {"a/t": table, "f": np.asfortranarray(table), "big": table.astype(">f4")}
    save(tmp_path / "in.npz", **arrays, step=3, nothing=np.zeros((0, 2)), note="hi", more={"a": 1})
    tables = [rule for name in arrays for rule in rows(name)]
    remap(tmp_path / "in.npz", tmp_path / "out.npz", 100, NEW, tables, **limits)
    verify(tmp_path / "out.npz")
    new = np.load(tmp_path / "out.npz", allow_pickle=True)
    for name in arrays:
        assert_same_bits(new[name], taken(table, NEW))
    assert (new["step"], new["note"], new["more"].item()) == (3, "hi", {"a": 1})
    assert new["nothing"].shape == (0, 2)
    tensor = pickle.loads(pickle.dumps(opened(tmp_path / "in.npz").tensors["a/t"]))
    for start in (90, 3):
        assert_same_bits(tensor.read(slice(start, start + 5)), table[start : start + 5])


def test_moved_runs_do_not_inflate_an_array_again_each(tmp_path):
    table = np.random.default_rng(0).integers(0, 2, (640, 1 << 16), np.uint8)
    np.savez_compressed(tmp_path / "in.npz", t=table)
    new = np.arange(640).reshape(8, 80)[::-1].ravel()
    report = remap(tmp_path / "in.npz", tmp_path / "out.npz", 640, new, rows("t"))
    assert [tensor.strategy for tensor in report.tensors] == ["gather"]
    assert_same_bits(np.load(tmp_path / "out.npz")["t"], table[new])


def walk(path):
    """Each member in turn, by the local headers alone."""
    stream = io.BytesIO(path.read_bytes())
    while (header := stream.read(30)).startswith(b"PK\x03\x04"):
        crc, _, size, name_size, extra_size = struct.unpack("<3I2H", header[14:])
        name = stream.read(name_size + extra_size)[:name_size].decode()
        yield name, crc, stream.read(size)


def test_a_marian_model_gets_its_sizes_and_can_be_walked(tmp_path):
    config = b"dim-emb: 6\ndim-vocabs:\n  - 40\n  - 40\ntype: transformer\n\0"
    np.savez(tmp_path / "in.npz", Wemb=TABLE, **{"special:model.yml": np.frombuffer(config, "i1")})
    job = (tmp_path / "in.npz", tmp_path / "out.npz", 40, WORDS, rows("Wemb"))
    with pytest.raises(StaleEntryError, match="dim-vocabs.1"):
        remap(*job)
    remap(*job, {"size_in": [f"special:model.yml.dim-vocabs.{n}" for n in (0, 1)]})
    assert np.load(job[1])["special:model.yml"].tobytes() == config.replace(b"40", b"44")
    with zipfile.ZipFile(job[1]) as archive:
        assert [*walk(job[1])] == [(i.filename, i.CRC, archive.read(i)) for i in archive.infolist()]


@both
def test_a_stored_vocabulary_is_refused_or_rewritten(tmp_path, save):
    old = tokens(range(40))
    ids = {token: row for row, token in enumerate(old)}
    save(tmp_path / "in.npz", t=TABLE, words=old, ids=ids, nested={"t": TABLE})
    job = (tmp_path / "in.npz", tmp_path / "out.npz", 40, [*WORDS, 79], rows("t"))
    with pytest.raises(StaleEntryError) as raised:
        remap(*job)
    assert all(repr(name) in str(raised.value) for name in ("words", "ids", "nested"))
    remap(*job, {"stored_in": "words"}, exclude=["ids", "nested"])
    assert np.load(job[1]).files == ["t", "words"]
    assert np.load(job[1])["words"].tolist() == tokens(job[3])


@both
@pytest.mark.parametrize(
    "holder",
    [
        lambda words: np.array(words, object),
        lambda words: np.array(words)[:, None],
        lambda words: {word: row for row, word in enumerate(words)},
    ],
    ids=["objects", "column", "dict"],
)
def test_any_stored_vocabulary_is_rewritten_in_its_own_type(tmp_path, save, holder):
    save(tmp_path / "in.npz", t=TABLE, words=holder(tokens(range(40))))
    remap(tmp_path / "in.npz", tmp_path / "out.npz", 40, WORDS, rows("t"), {"stored_in": "words"})
    verify(tmp_path / "out.npz")
    new, wanted = np.load(tmp_path / "out.npz", allow_pickle=True), np.array(holder(tokens(WORDS)))
    assert (new["words"].dtype, new["words"].tolist()) == (wanted.dtype, wanted.tolist())
    assert_same_bits(new["t"], taken(TABLE, WORDS))


def test_a_table_in_a_ragged_array_is_not_left_behind(tmp_path):
    np.savez(tmp_path / "in.npz", t=TABLE, moments=np.array([np.ones(3), TABLE], object))
    with pytest.raises(StaleEntryError, match=r"'moments' has an array of the shape \[40, 6\]"):
        remap(tmp_path / "in.npz", tmp_path / "out.npz", 40, WORDS, rows("t"))


@both
def test_a_size_in_a_pickled_config_is_refused_or_rewritten(tmp_path, save):
    save(tmp_path / "in.npz", t=TABLE, config={"lr": 0.1, "model": {"vocab_size": 40, "dim": 6}})
    job = (tmp_path / "in.npz", tmp_path / "out.npz", 40, WORDS, rows("t"))
    with pytest.raises(StaleEntryError, match=r'size_in: \["config.model.vocab_size"\]'):
        remap(*job)
    remap(*job, {"size_in": "config.model.vocab_size"})
    verify(job[1])
    config = np.load(job[1], allow_pickle=True)["config"].item()
    assert config == {"lr": 0.1, "model": {"vocab_size": 44, "dim": 6}}


def test_members_keep_their_order(tmp_path):
    np.savez(tmp_path / "in.npz", note="hi", t=TABLE, more={}, step=3)
    remap(
        tmp_path / "in.npz",
        tmp_path / "out.npz",
        40,
        WORDS,
        rows("t"),
        rename=[{"pattern": "t", "to": "table"}],
    )
    assert np.load(tmp_path / "out.npz").files == ["note", "table", "more", "step"]


def test_what_numpy_does_not_save_in_full_is_explained(tmp_path):
    np.savez(tmp_path / "a.npz", t=np.ones(2, ml_dtypes.bfloat16))
    with pytest.raises(UnsupportedError, match="'t.npy' in .*bfloat16"):
        opened(tmp_path / "a.npz")
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("t.npy", b"")
    with pytest.raises(UnsupportedError, match="numpy.savez"):
        opened(tmp_path / "a.npz")


def test_a_pickle_is_refused_with_a_conversion_that_works(tmp_path):
    names = {"emb.weight": "embedding_0.w_0"}
    state = {"emb.weight": TABLE, "StructuredToParameterName@@": names}
    (tmp_path / "old.pdparams").write_bytes(pickle.dumps(state, 4))
    with pytest.raises(UnsupportedError, match="bare pickle.*numpy.savez.*#pickles"):
        opened(tmp_path / "old.pdparams")
    shown = run_example("checkpoints.md", tmp_path, "Pickles")
    shown["to_npz"](tmp_path / "old.pdparams", tmp_path / "old.npz")
    remap(tmp_path / "old.npz", tmp_path / "new.npz", 40, WORDS, rows("emb.weight"))
    shown["to_pickle"](tmp_path / "new.npz", tmp_path / "new.pdparams")
    new = pickle.loads((tmp_path / "new.pdparams").read_bytes())
    assert_same_bits(new.pop("emb.weight"), taken(TABLE, WORDS))
    assert new == {"StructuredToParameterName@@": names}


@both
def test_fuzz(tmp_path, save):
    def read():
        entries = opened(path).entries().values()
        lengths = [content.length for entry in entries for content in entry.contents()]
        return comparable(read_all(path)), lengths

    path = tmp_path / "in.npz"
    save(path, t=TABLE[:4], u=np.arange(3), words=["a", "b"])
    fuzz_file(path, read, checksummed=True)
