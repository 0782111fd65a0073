"""New rows are what the recipe says, at any budget, and a real model still speaks with them."""

import itertools
import json
import pickle
import re
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import tokenizers

import warmstart
from benchmarks import quality
from tests.huggingface.models import (
    EMBEDDING,
    SMOL,
    TEXT,
    TOY_ROWS,
    XLM_ROBERTA,
    read_json,
    real_model,
    tensors_of,
    transplant,
    write_tokenizer,
    write_toy,
)
from tests.support.jobs import Unmonitored
from warmstart._core.fill import FitContext
from warmstart._core.tensor import ArrayTensor
from warmstart._huggingface.fills.estimate import SWAP, FitSamples
from warmstart._huggingface.fills.fitted import TokenInitializer
from warmstart._huggingface.fills.pieces import Pieces

LETTERS = "abcdefgh"
UNTRAINED = 40


def random_model(folder, seed, width, dtype=np.float32):
    """About 2,500 tokens, so that both the shared and the new ones fill more than a tile."""
    rng = np.random.default_rng(seed)
    pairs = ["".join(pair) for pair in itertools.product(LETTERS, repeat=2)]
    merges = [" ".join(pair) for pair in pairs]
    longer = [f"{a} {b}" for a, b in itertools.product(pairs, repeat=2)]
    merges += rng.permutation(longer)[:2400].tolist()
    table = rng.normal(1, 1, (10 + len(merges), width))
    table[UNTRAINED] *= 20
    write_toy(folder, {EMBEDDING: table.astype(dtype)}, vocab_size=len(table))
    return write_tokenizer(folder, merges, letters="Ġ" + LETTERS)


def ridge(inputs, targets):
    centred = inputs - inputs.mean(axis=0)
    gram = centred.T @ centred
    gram += 0.1 * np.trace(gram) / len(gram) * np.eye(len(gram))
    weights = np.linalg.solve(gram, centred.T @ (targets - targets.mean(axis=0)))
    return lambda rows: (rows - inputs.mean(axis=0)) @ weights + targets.mean(axis=0)


def plain_recipe(old_folder, new_folder, use_donor):
    """The recipe on whole float64 matrices: each new token's id and row."""
    old, new = (read_json(f / "tokenizer.json")["model"]["vocab"] for f in (old_folder, new_folder))
    model = tokenizers.Tokenizer.from_file(str(old_folder / "tokenizer.json")).model
    table, donor = (tensors_of(f)[EMBEDDING].astype(float) for f in (old_folder, new_folder))
    distances = abs(table @ table.mean(axis=0) - np.median(table @ table.mean(axis=0)))
    trained = distances <= 10 * np.median(distances)
    assert np.flatnonzero(~trained).tolist() == [UNTRAINED]
    centre = table[trained].mean(axis=0)
    rows = table - centre
    cuts = []
    for token, id_ in old.items():
        halves = [(old.get(token[:at]), old.get(token[at:])) for at in range(1, len(token))]
        if halves := [pair for pair in halves if None not in pair]:
            cuts.append((*min(halves, key=max), id_))
    left, right, joined = np.array([cut for cut in cuts if trained[list(cut)].all()]).T
    compose = ridge(np.hstack([rows[left], rows[right]]), rows[joined])
    shared = [token for token in new if token in old and token != "<eos>" and trained[old[token]]]
    ours, theirs = [old[token] for token in shared], [new[token] for token in shared]
    donor -= donor[theirs].mean(axis=0)
    donor /= np.linalg.norm(donor, axis=1, keepdims=True)
    predicted = ridge(donor[theirs], rows[ours])(donor)
    known, errors = donor[theirs], rows[ours] - predicted[theirs]
    for token in new.keys() - old.keys():
        id_, pieces = new[token], [piece.id for piece in model.tokenize(token)]
        first, last = rows[pieces[0]], rows[pieces[-1]]
        composed = compose(np.hstack([rows[pieces[:-1]].mean(axis=0), last]))
        shift = 0.3 * first + 0.25 * last + 0.6 * composed
        if use_donor:
            cosines = known @ donor[id_]
            nearest = np.argsort(cosines)[-32:]
            error = np.average(errors[nearest], axis=0, weights=np.exp(cosines[nearest] / 0.1))
            shift = 0.1 * first + 0.15 * last + 0.3 * composed + 0.8 * predicted[id_] + 0.5 * error
        yield id_, centre + shift if trained[pieces].all() else table[pieces].mean(axis=0)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return random_model(folder / "old", 0, 150), random_model(folder / "new", 1, 20)


@pytest.mark.parametrize("use_donor", [False, True])
def test_tiles_give_what_whole_matrices_do(pair, out, use_donor):
    old, new = pair

    transplant(old, out, new=new, donor=new if use_donor else None)

    ids, expected = zip(*plain_recipe(old, new, use_donor), strict=True)
    assert len(ids) > 900
    np.testing.assert_allclose(tensors_of(out)[EMBEDDING][list(ids)], expected, atol=2e-4)


def test_a_learned_token_starts_as_likely_as_its_corpus_says(pair, tmp_path, out):
    old, corpus = pair[0], tmp_path / "text.txt"
    corpus.write_text(" h" * 30 + " g" * 3)

    transplant(old, out, extend={"corpus": corpus, "num_tokens": 2})

    transplant(old, tmp_path / "uncounted", new=out)
    table, counted, uncounted = (
        tensors_of(f)[EMBEDDING] for f in (old, out, tmp_path / "uncounted")
    )
    ids = np.delete(np.arange(len(table)), UNTRAINED)
    slope = np.polyfit(-np.log1p(ids), table[ids], 1)[0]
    space = table[1] - table[ids].mean(axis=0)
    for id_, count in zip((-2, -1), (31, 4), strict=True):
        gain = 0.06 * np.log(count / 34) * space + 0.15 * (14 + np.log(count / 33)) * slope
        np.testing.assert_allclose(counted[id_] - uncounted[id_], gain, atol=2e-4)


def test_bytes_do_not_depend_on_budget_threads_or_row_cap(pair):
    old, new = pair
    job = {"source": old, "tokenizer": {"new": new, "donor": new}}

    usual = warmstart.load(job, threads=1)
    tight = warmstart.load(job | {"max_memory": "100MiB", "max_rows_in_memory": 7}, threads=3)

    assert tight[EMBEDDING].tobytes() == usual[EMBEDDING].tobytes()
    assert any("tiles of 1,024 old rows" in warning for warning in tight.report.warnings)


def test_a_fill_is_the_same_in_any_order_and_after_pickling():
    rng = np.random.default_rng(0)
    ids = np.arange(50)
    samples = FitSamples(ids, ids, rng.integers(50, size=(40, 3)))
    pieces = Pieces.of([rng.integers(50, size=rng.integers(4)) for _ in range(11_000)])
    old = ArrayTensor(rng.normal(size=(50, 6)).astype(np.float32))
    context = FitContext("table", 0, {}, 1000, 1, Unmonitored())
    fill = TokenInitializer(0, pieces, samples, SWAP).fit(old, {}, context)

    everything = fill.read(0, (slice(0, 11_000), slice(0, 6)))

    for other in (fill, pickle.loads(pickle.dumps(fill))):
        for box in [(slice(10_990, 11_000), slice(2, 3)), (slice(1000, 1100), slice(0, 6))]:
            assert other.read(0, box).tobytes() == everything[box].tobytes()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_pieces_is_their_mean_in_the_tables_dtype(tmp_path, other_tokenizer, out, dtype):
    table = np.arange(TOY_ROWS * 4).reshape(-1, 4).astype(dtype)
    tensors = {EMBEDDING: table, "final_logits_bias": table[:, :1].T.copy()}
    source = write_toy(tmp_path / "typed", tensors | {"lm_head.bias": table[:, 0].copy()})

    transplant(source, out, new=other_tokenizer, init="pieces")

    found = tensors_of(out)
    wide = table.astype(np.float32)
    # <pad> has no pieces; ef is e and f; cdef is cd, e and f.
    expected = [wide.mean(axis=0), wide[[6, 7]].mean(axis=0), wide[[11, 6, 7]].mean(axis=0)]
    assert found[EMBEDDING].dtype == dtype
    np.testing.assert_allclose(found[EMBEDDING][[0, 12, 13]].astype(float), expected, rtol=1e-6)
    assert (found["lm_head.bias"] == found[EMBEDDING][:, 0]).all()
    assert (found["final_logits_bias"][0] == found["lm_head.bias"]).all()


def test_ordinary_fills_know_the_tokens(toy, tmp_path, out):
    np.save(tmp_path / "rows.npy", np.full((2, 4), [[1], [2]], np.float32))
    given = {"kind": "values", "path": tmp_path / "rows.npy", "vocabulary": ["x", "bad"]}
    init = {"kind": "weighted", "weights": {"hag": {"Ġab": 1}}, "fallback": given}

    transplant(toy, out, add=["hag", "bad"], init=init)

    table = tensors_of(out)[EMBEDDING]
    assert (table[-2] == table[12]).all() and (table[-1] == 2).all()


def test_a_donor_without_the_new_tokens_and_a_table_with_nan_are_refused(toy, tmp_path, out):
    with pytest.raises(warmstart.WarmstartError, match="has none of the 1 new tokens"):
        transplant(toy, out, add=["hag"], donor=toy)
    broken = write_toy(tmp_path / "nan", {EMBEDDING: np.full((TOY_ROWS, 4), np.nan, np.float32)})
    with pytest.raises(warmstart.WarmstartError, match="NaN"):
        transplant(broken, out, add=["hag"])
    assert not out.exists()


def command(*arguments):
    words = [sys.executable, "-m", "warmstart", "transplant", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(words, capture_output=True, check=False).stdout)


@pytest.mark.heavy
def test_xlm_roberta_takes_new_tokens_within_the_budget_that_a_refusal_names(tmp_path, out):
    (tmp_path / "tokens.txt").write_text("".join(f"zorblax{n}\n" for n in range(2000)))
    model = real_model(XLM_ROBERTA, "model.safetensors")
    arguments = (model, out, "--add-tokens", tmp_path / "tokens.txt", "--max-memory")

    refused = command(*arguments, "150MiB")
    needed = int(re.search(r"at least (\d+)MiB", refused["detail"])[1])
    report = command(*arguments, f"{needed}MiB")

    assert report["peak_memory"] <= report["projected_memory"] <= needed << 20 <= 512 << 20
    assert report["vocabularies"]["tokenizer"]["num_rows"] == 252_002
    shutil.rmtree(out)


@pytest.mark.heavy
def test_a_real_model_by_name_loses_less_with_the_recipe_than_with_the_mean(tmp_path, out):
    model = real_model(quality.DISTILGPT2, "model.safetensors")
    text = (
        f"{TEXT} Photosynthesis converts sunlight into chemical energy inside chloroplasts. "
        "Educators encourage preschoolers to practise mindfulness, and historians reconstruct "
        "Mesopotamian civilizations from cuneiform manuscripts and archaeological excavations."
    )
    real_model(SMOL, "model.safetensors")

    report = command(
        quality.DISTILGPT2, out, "--tokenizer", SMOL, "--donor", SMOL, "--max-memory", "512MiB"
    )

    assert report["peak_memory"] <= 512 << 20
    transplant(model, tmp_path / "mean", new=real_model(SMOL), init="mean")
    original, fitted, mean = (
        quality.bits_per_byte(f, text) for f in (model, out, tmp_path / "mean")
    )
    assert fitted - original < 0.6 * (mean - original)
    shutil.rmtree(tmp_path)
