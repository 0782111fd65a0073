"""Published vocabularies read with the ids that their own libraries give."""

import base64

import pytest

from tests.support.requirements import model_file
from warmstart._job import token_bytes

GPT2, T5, XLM_R = "openai-community/gpt2", "google-t5/t5-small", "FacebookAI/xlm-roberta-base"


def ids(tokens):
    return {token: row for row, token in enumerate(tokens) if token is not None}


def library_ids(model):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(model_file(model, "tokenizer.json"))).get_vocab()


@pytest.mark.parametrize(
    ("model", "file"),
    [
        (GPT2, "tokenizer.json"),
        (GPT2, "vocab.json"),
        (T5, "tokenizer.json"),
        (XLM_R, "tokenizer.json"),
        ("google-bert/bert-base-uncased", "vocab.txt"),
    ],
)
def test_hugging_face_files(rows_of, model, file):
    assert ids(rows_of(model_file(model, file))) == library_ids(model)


@pytest.mark.parametrize(
    ("model", "file"), [(T5, "spiece.model"), (XLM_R, "sentencepiece.bpe.model")]
)
def test_sentencepiece_models(rows_of, model, file):
    from sentencepiece import SentencePieceProcessor

    path = model_file(model, file)
    processor = SentencePieceProcessor(model_file=str(path))
    assert rows_of(path) == processor.id_to_piece(list(range(len(processor))))


def test_xlm_r_pieces_reach_the_model_rows_with_reserved_names(rows_of):
    reserved = {"skip": 3, "before": ["<s>", "<pad>", "</s>", "<unk>"], "after": ["<mask>"]}
    path = model_file(XLM_R, "sentencepiece.bpe.model")
    assert ids(rows_of(path, **reserved)) == library_ids(XLM_R)


def test_tiktoken_ranks(rows_of, saved, monkeypatch):
    from tiktoken.load import load_tiktoken_bpe

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    lines = [b"%s %d\n" % (base64.b64encode(bytes([n])), 7 * n % 300) for n in range(256)]
    path = saved("bytes.tiktoken", b"".join(lines))
    found = {token_bytes(token): row for token, row in ids(rows_of(path)).items()}
    assert found == load_tiktoken_bpe(str(path))
