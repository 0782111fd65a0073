"""Reading, aligning, cutting, extending and trimming tokenizers, judged by `tokenizers`."""

import json
import random
import shutil

import numpy as np
import pytest
import tokenizers

import warmstart
from tests.huggingface.models import (
    BERT,
    EMBEDDING,
    GPT2,
    PYTHIA,
    SMOL,
    T5,
    TEXT,
    TOY_ROWS,
    edit_json,
    read_json,
    real_model,
    tensors_of,
    transplant,
    write_json,
    write_toy,
)
from tests.support.fuzz import ROUNDS, fuzz_file
from warmstart._core.memory import Budget
from warmstart._huggingface.fills.pieces import cut
from warmstart._huggingface.folder import Folder
from warmstart._huggingface.tokenizer.alignment import align
from warmstart._huggingface.tokenizer.files import read_tokenizer
from warmstart._storage.router import Router


def read(folder):
    return read_tokenizer(Folder(Router(), Budget(1 << 32, whole_process=False), str(folder)))


@pytest.fixture
def with_fallback(tmp_path):
    """BPE as Llama has it: a mark for spaces, and a token for each byte."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += ["▁", "A", "t", "h", "e", "th", "he", "the", "▁the"]
    merges = [("h", "e"), ("t", "h"), ("th", "e"), ("t", "he"), ("▁", "the")]
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, byte_fallback=True))
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens(tokens[:3])
    table = np.ones((len(tokens), 4), np.float32)
    folder = write_toy(tmp_path / "llama", {EMBEDDING: table}, vocab_size=len(tokens))
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", {})
    return folder


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "start"), [(GPT2, "Ġ"), (SMOL, "Ġ"), (T5, "▁"), (BERT, "")])
def test_pieces_are_those_of_the_tokenizers_own_model(name, start):
    oracle = tokenizers.Tokenizer.from_file(str(real_model(name) / "tokenizer.json")).model
    rng = random.Random(0)
    words = [word for word in TEXT.lower().split() if word.isalpha()]
    words = ["".join(rng.sample(words, 3))[rng.randrange(3) :] for _ in range(300)]

    pieces = cut(read(real_model(name)), [f" {word}".encode() for word in words])

    assert list(pieces) == [[t.id for t in oracle.tokenize(start + word)] for word in words]


@pytest.mark.heavy
def test_tokens_match_by_bytes_whatever_their_spelling(with_fallback):
    gpt2, llama, bert = read(real_model(GPT2)), read(with_fallback), read(real_model(BERT))

    def sources(old, new, *tokens):
        old_ids = align(old, new).old_ids
        return [old.tokens[old_ids[new.id_of(token)]] for token in tokens]

    found = sources(gpt2, llama, "▁the", "<0x0A>", "<0xE9>", "</s>", "<s>")
    assert found == ["Ġthe", "Ċ", "é", "<|endoftext|>", "<|endoftext|>"]
    assert sources(llama, gpt2, "A", "B", "<|endoftext|>") == ["A", "<0x42>", "</s>"]
    assert sources(gpt2, bert, "the", "##ing", "[SEP]") == ["Ġthe", "ing", "<|endoftext|>"]
    assert (align(llama, llama).old_ids == np.arange(len(llama))).all()
    whole, stray = cut(llama, ["hé".encode(), b"h\xc3"])
    assert whole == [*stray, llama.id_of("<0xA9>")] and stray == [
        *map(llama.id_of, ["h", "<0xC3>"])
    ]
    assert list(cut(bert, [b"ingly"])) == [[bert.id_of("##ingly")]]


@pytest.mark.heavy
def test_added_tokens_are_literal_text_and_some_bytes_have_no_piece():
    smol, pythia = read(real_model(SMOL)), read(real_model(PYTHIA))

    assert smol.tokens[align(smol, pythia).old_ids[pythia.id_of("    ")]] == "ĠĠĠĠ"
    assert list(cut(smol, [bytes([byte]) for byte in range(256)])).count([]) == 21


def test_trimming_keeps_every_merge_that_a_text_may_take(with_fallback, out):
    transplant(with_fallback, out, retain=[" the"])

    trimmed = tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))
    assert trimmed.encode(" the\n").tokens == ["▁the", "<0x0A>"]


def test_a_token_that_exists_is_not_added_again(toy, out):
    report = transplant(toy, out, add=["cd", " ab", "hag", "hag", "bc"])

    assert report.vocabularies["tokenizer"].missing_sample == ["hag", "bc"]
    assert "2 of the tokens to add are in the tokenizer already" in report.warnings[0]
    assert "inside words" in report.warnings[1] and "'bc'" in report.warnings[1]


@pytest.mark.parametrize("content", [b"hag\nbad", b"\xef\xbb\xbfhag\r\nbad\r\n"])
def test_a_list_of_tokens_may_be_saved_on_windows(toy, tmp_path, out, content):
    (tmp_path / "tokens.txt").write_bytes(content)

    transplant(toy, out, add=tmp_path / "tokens.txt")

    tokenizer = tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))
    assert tokenizer.encode("hagbad").ids == [TOY_ROWS, TOY_ROWS + 1]


@pytest.mark.parametrize(
    ("change", "mention"),
    [
        ({"add": [""]}, "empty string"),
        ({"add": [b"\xff"]}, "not UTF-8"),
        ({"retain": ["x", "y", "a"]}, "2 of the 3 tokens to retain"),
        ({"retain": ["a"], "donor": "/nowhere"}, "Remove `donor`"),
        ({"add": [{"token": "x", "like": "abc"}]}, "not one token"),
        ({"add": [{"token": "x", "rol": "eos"}]}, r"tokenizer.add\[0\]: unknown key 'rol'"),
        ({"add": [{"token": t, "role": "pad"} for t in "xy"]}, "Both 'x' and 'y'"),
        ({"add": [{"token": "", "special": True}]}, "empty string"),
        ({"retain": {"num_tokens": 5}}, "tokenizer.retain.corpus: this key is required"),
        ({"extend": {"corpus": "text"}}, "needs `num_tokens`"),
        ({"chat_template": "{% for m in messages %}"}, "error on line 1"),
        ({"chat_template": "absent.jinja"}, "does not exist"),
    ],
)
def test_a_list_that_cannot_be_meant_is_refused(toy, out, change, mention):
    with pytest.raises(warmstart.WarmstartError, match=mention):
        transplant(toy, out, **change)


def test_a_few_unknown_tokens_to_retain_draw_a_warning(toy, out):
    report = transplant(toy, out, retain=["abcd", "a", "zebra"])

    assert "'zebra'" in report.warnings[0]
    assert len(tensors_of(out)[EMBEDDING]) == TOY_ROWS - 1


def plan_each_change(model, other):
    for change in ({"new": other}, {"add": ["hag"]}, {"retain": ["a", "b"]}):
        warmstart.load({"source": model, "tokenizer": change})


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "config.json"])
def test_fuzz_damaged_files(toy, other_tokenizer, name):
    job = {"source": toy, "tokenizer": {"new": other_tokenizer}}

    fuzz_file(toy / name, lambda: warmstart.load(job))


@pytest.mark.parametrize("name", ["vocab.json", "merges.txt", "vocab.txt"])
def test_fuzz_older_files(toy, name):
    model = read_json(toy / "tokenizer.json")["model"]
    (toy / "tokenizer.json").unlink()
    if name == "vocab.txt":
        (toy / name).write_text("[UNK]\n[CLS]\n[SEP]\n<eos>\na\n##b\n")
    else:
        write_json(toy / "vocab.json", model["vocab"])
        (toy / "merges.txt").write_text("\n".join(["#version: 0.2", *model["merges"]]))

    fuzz_file(toy / name, lambda: read(toy))


def test_fuzz_values_of_the_wrong_kind(toy, tmp_path):
    marks = {"type": "TemplateProcessing", "special_tokens": {"<eos>": {"ids": [0]}}}
    edit_json(toy / "tokenizer.json", post_processor=marks, padding={"pad_id": 0})
    edit_json(toy / "config.json", model_type="roberta", suppress_tokens=[2], text_config={})
    edit_json(
        toy / "config.json", sequence_bias=[[[2], 1.5]], tokenizer_class="X", pad_token_id=None
    )
    decoder = {"0": {"content": "<eos>"}}
    edit_json(toy / "tokenizer_config.json", added_tokens_decoder=decoder, extra_special_tokens=[])
    edit_json(toy / "special_tokens_map.json", additional_special_tokens=["<eos>"])
    edit_json(toy / "added_tokens.json", **{"<eos>": 0})
    sound = {file: file.read_text() for file in sorted(toy.glob("*.json"))}
    other = shutil.copytree(toy, tmp_path / "same")
    values = [None, True, -1, 3, 10**30, 1.5, "", "a", "²", [], [[]], ["a", 1], {}, {"a": []}]
    rng, refused = random.Random(0), 0
    for _ in range(ROUNDS):
        file = rng.choice(list(sound))
        holder = document = json.loads(sound[file])
        while True:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or rng.random() < 0.3:
                break
            holder = holder[key]
        holder[key] = rng.choice(values)
        write_json(file, document)
        try:
            plan_each_change(toy, other)
        except warmstart.WarmstartError:
            refused += 1
        file.write_text(sound[file])
    assert 0 < refused < ROUNDS


@pytest.mark.heavy
def test_added_text_that_is_also_a_spelling_of_bytes_draws_a_warning(tiny, out):
    report = transplant(tiny(GPT2), out, add=["Größenwahn", " naïvely", "ą", "日本語"], init="mean")
    skipped, garbled = report.warnings
    assert "spells other bytes as 'ą'," in skipped
    assert "letters of 'Größenwahn' for single bytes" in garbled
    tokenizer = tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))
    decoded = [tokenizer.decode([id_]) for id_ in range(50257, 50260)]
    assert decoded == ["Gr\ufffd\ufffdenwahn", " naïvely", "日本語"]


@pytest.mark.heavy
def test_a_letter_among_plain_text_to_retain_is_not_only_taken_for_a_byte(tiny, out):
    transplant(tiny(GPT2), out, retain=[" the", "é"])
    tokenizer = tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))
    assert tokenizer.encode("é the").tokens == ["Ã©", "Ġthe"]
