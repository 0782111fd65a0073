"""Published vocabularies read with the ids that their own libraries give."""

import base64
import itertools

import pytest

import warmstart
from tests.support.requirements import model_file
from warmstart._job.inline_tokens import token_bytes

pytestmark = pytest.mark.heavy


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


@pytest.fixture(scope="module")
def published():
    models = ["base-uncased", "base-cased", "base-multilingual-cased"]
    files = [model_file(f"google-bert/bert-{model}", "vocab.txt") for model in models]
    models = [GPT2, T5, XLM_R, "openai/whisper-tiny"]
    return [*files, *(model_file(model, "tokenizer.json") for model in models)]


@pytest.mark.filterwarnings("ignore:Vocabulary .* drops")
def test_none_is_in_doubt_beside_another(published):
    for old, new in itertools.pairwise([*published, published[0]]):
        assert warmstart.align(old, new).num_present > 1000


@pytest.mark.filterwarnings("ignore:Vocabulary .* drops")
@pytest.mark.parametrize("start", [0, 7])
def test_a_trim_to_a_tenth_is_in_no_doubt(published, rows_of, saved, start):
    tokens = rows_of(published[2])
    tenth = saved("tenth.txt", "\n".join(tokens[start::10]))
    old_ids = warmstart.align(published[2], tenth).old_ids
    assert old_ids.tolist() == list(range(start, len(tokens), 10))


def test_one_respelled_token_is_found_in_a_real_vocabulary(published, saved):
    new = saved("new.txt", published[0].read_bytes().replace(b"\nkettle\n", b"\nkettle \n"))
    with pytest.raises(warmstart.WarmstartError, match="'kettle' where .* 'kettle '"):
        warmstart.align(published[0], new)


def test_tiktoken_ranks(rows_of, saved, monkeypatch):
    from tiktoken.load import load_tiktoken_bpe

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    lines = [b"%s %d\n" % (base64.b64encode(bytes([n])), 7 * n % 300) for n in range(256)]
    path = saved("bytes.tiktoken", b"".join(lines))
    found = {token_bytes(token): row for token, row in ids(rows_of(path)).items()}
    assert found == load_tiktoken_bpe(str(path))
