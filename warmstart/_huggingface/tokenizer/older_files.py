"""Tokenizers saved before tokenizer.json: vocab.txt, or vocab.json with merges.txt."""

from warmstart._core.errors import ModelError, UnsupportedError
from warmstart._huggingface.folder import Document, Folder
from warmstart._huggingface.known import tokenizer_class
from warmstart._huggingface.tokenizer.classes import GENERIC_CLASS
from warmstart._huggingface.tokenizer.model import content_of

SENTENCEPIECE_FILES = ("spiece.model", "tokenizer.model", "sentencepiece.bpe.model", "spm.model")


def build_document(folder: Folder, config: Document, class_name: str | None) -> Document:
    """What tokenizer.json would hold. The files do not say how text is split; the class does."""
    is_plain = class_name in (None, GENERIC_CLASS)

    def is_like(other: str) -> bool:
        return tokenizer_class(class_name) == tokenizer_class(other)

    has_merges = folder.has("vocab.json") and folder.has("merges.txt")
    if has_merges and (is_plain or is_like("GPT2Tokenizer") or is_like("RobertaTokenizer")):
        return _byte_level(folder, config, is_roberta=is_like("RobertaTokenizer"))
    if folder.has("vocab.txt") and (is_plain or is_like("BertTokenizer")):
        return _wordpiece(folder, config)
    found = [name for name in ("vocab.json", "vocab.txt", *SENTENCEPIECE_FILES) if folder.has(name)]
    if not found:
        raise ModelError(
            f"{folder.label} holds no tokenizer: it has no tokenizer.json, vocab.json or "
            "vocab.txt. Save the tokenizer into it with `save_pretrained`."
        )
    if folder.has("source.spm"):
        raise UnsupportedError(
            f"{folder.label} has Marian's two SentencePiece models (source.spm), which no "
            "tokenizer.json can stand for. Move its rows with a job of `vocabularies` and "
            "`tensors`, in which vocab.json is `old`."
        )
    raise UnsupportedError(
        f"{folder.label} has {found[0]} but no tokenizer.json, and only its class knows "
        "which row each token has and how text is split. Write tokenizer.json once, with "
        "`AutoTokenizer.from_pretrained(folder).save_pretrained(folder)`. If that writes none, "
        "the class is Python code alone: move the rows with a job of `vocabularies` and `tensors`."
    )


def _lines(folder: Folder, name: str) -> list[str]:
    try:
        text = (folder.read(name) or b"").decode()
    except UnicodeDecodeError as error:
        raise folder.damaged(name, f"byte {error.start:,} is not UTF-8") from None
    return [line.removesuffix("\r") for line in text.rstrip("\r\n").split("\n")]


def _mark(
    folder: Folder, name: str, vocab: Document, config: Document, role: str, usual: str
) -> list[object]:
    token = content_of(config.get(f"{role}_token")) or usual
    if token not in vocab:
        raise folder.damaged(name, f"it lacks the {role} token {token!r}")
    return [token, vocab[token]]


def _byte_level(folder: Folder, config: Document, *, is_roberta: bool) -> Document:
    vocab = folder.read_document("vocab.json") or {}
    if "Ġ" not in vocab:
        raise folder.damaged("vocab.json", "it has no token Ġ, so it is not byte-level BPE")
    lines = _lines(folder, "merges.txt")
    merges = [line for line in lines[lines[0].startswith("#version") :] if line]
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": bool(config.get("add_prefix_space")),
        "trim_offsets": is_roberta,
    }
    processor: Document = byte_level
    if is_roberta:
        processor = byte_level | {
            "type": "RobertaProcessing",
            "sep": _mark(folder, "vocab.json", vocab, config, "sep", "</s>"),
            "cls": _mark(folder, "vocab.json", vocab, config, "cls", "<s>"),
        }
    return {
        "version": "1.0",
        "pre_tokenizer": byte_level,
        "post_processor": processor,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    }


def _wordpiece(folder: Folder, config: Document) -> Document:
    # A repeated line keeps its last row, as it does in transformers.
    vocab = {token: row for row, token in enumerate(_lines(folder, "vocab.txt"))}
    return {
        "version": "1.0",
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
            "strip_accents": config.get("strip_accents"),
            "lowercase": config.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "sep": _mark(folder, "vocab.txt", vocab, config, "sep", "[SEP]"),
            "cls": _mark(folder, "vocab.txt", vocab, config, "cls", "[CLS]"),
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": _mark(folder, "vocab.txt", vocab, config, "unk", "[UNK]")[0],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocab,
        },
    }
