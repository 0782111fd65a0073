"""Whisper reads languages and timestamps off the order of its ids."""

import shutil

import pytest
import torch

from tests.huggingface.models import WHISPER, load, real_model, transplant

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def whisper(tiny):
    name = "generation_config.json"
    shutil.copyfile(real_model(WHISPER, name) / name, tiny(WHISPER) / name)
    return tiny(WHISPER)


def transcribe(folder, language, text):
    """The prompt, the timestamps and the decoding are Whisper's; only the words are forced."""
    model, tokenizer = load(folder)
    words = tokenizer.encode(f"<|0.00|>{text}<|1.50|><|endoftext|>", add_special_tokens=False)
    prompts = []

    def next_word(batch, ids):
        prompts.append(tokenizer.convert_ids_to_tokens(ids[:3]))
        return [words[len(ids) - 3]]

    ids = model.generate(
        torch.zeros(1, 80, 3000),
        language=language,
        return_timestamps=True,
        prefix_allowed_tokens_fn=next_word,
        max_new_tokens=len(words),
    )
    (segment,) = tokenizer.decode(ids[0], output_offsets=True)["offsets"]
    return prompts[0][1], segment["text"], segment["timestamp"]


def test_added_words_and_languages_are_no_timestamps(whisper, out):
    transplant(whisper, out, add=[" zorblax", {"token": "<|gsw|>", "special": True}], init="mean")

    tokenizer = load(out)[1]
    assert tokenizer.tokenize("a zorblax") == ["a", " zorblax"]
    assert transcribe(out, "<|gsw|>", " a zorblax") == ("<|gsw|>", " a zorblax", (0, 1.5))
    tokenizer.set_prefix_tokens(language="german", task="transcribe")
    prefix = tokenizer.convert_ids_to_tokens(tokenizer.prefix_tokens)
    assert prefix == ["<|startoftranscript|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]


@pytest.mark.parametrize("key", ["extend", "retain"])
def test_a_corpus_keeps_the_timestamps_last(whisper, tmp_path, out, key):
    (tmp_path / "corpus.txt").write_text(" a zorblax" * 9)
    change = {"corpus": tmp_path / "corpus.txt"} | ({"num_tokens": 2} if key == "extend" else {})

    transplant(whisper, out, **{key: change}, init="mean")

    assert transcribe(out, "de", " a zorblax") == ("<|de|>", " a zorblax", (0, 1.5))
