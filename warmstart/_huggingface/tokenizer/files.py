"""Read a tokenizer as transformers would see it, and write one so that nothing is implied."""

import re
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any

from warmstart._huggingface.folder import MAX_FILE_BYTES, Document, Folder, document_bytes
from warmstart._huggingface.tokenizer.classes import (
    GENERIC_CLASS,
    implied_roles,
    loaded_class,
    pin_class,
    pin_files,
    stated_class,
    without_code,
)
from warmstart._huggingface.tokenizer.model import (
    ROLES,
    Tokenizer,
    added_token,
    content_of,
    named_specials,
)
from warmstart._huggingface.tokenizer.older_files import build_document
from warmstart._huggingface.tokenizer.spelling import steps
from warmstart._storage.reading import read_pieces

MAIN_FILE = "tokenizer.json"
TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
TOKENIZER_FILES = (
    MAIN_FILE, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    *TEMPLATE_FILES,
)  # fmt: skip
TEMPLATE_FOLDER = "additional_chat_templates/"
MAX_UNUSED_IDS = 100_000
_OTHER_VOCABULARY = re.compile(r"vocab\.\w+|merges\.txt|[^/]*\.(model|spm|tiktoken|vocab)")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
SPECIAL_LISTS = ("additional_special_tokens", "extra_special_tokens")


def has_tokenizer(folder: Folder) -> bool:
    return any(map(folder.has, (MAIN_FILE, "vocab.json", "vocab.txt")))


def reading_memory(folder: Folder, name: str = MAIN_FILE) -> int:
    """About what a tokenizer takes once it is read, aligned and cut into pieces."""
    for file_name, mark, each in (
        (name, b",", 240),
        ("vocab.json", b",", 480),
        ("vocab.txt", b"\n", 400),
    ):
        if file := folder.find(file_name):
            pieces = read_pieces(folder.storage, file, 0, min(file.size, MAX_FILE_BYTES))
            return 2 * file.size + each * sum(piece.count(mark) for piece in pieces)
    return 0


def read_tokenizer(
    folder: Folder, name: str = MAIN_FILE, like: Tokenizer | None = None
) -> Tokenizer:
    """Read the tokenizer of a folder, or the file `name` in it, which then stands alone.

    Where the files name no class, a special token holds the roles that it has in `like`.
    """
    is_alone = name != MAIN_FILE
    config = {} if is_alone else _read_config(folder)
    home = {} if is_alone else folder.read_document("config.json") or {}
    class_name = stated_class(config, home)
    document = folder.read_document(name)
    if document is None:
        document = build_document(folder, config, class_name)
        name = "merges.txt" if "merges" in document["model"] else "vocab.txt"
    if class_name:
        class_name = loaded_class(class_name, config, document, home)
    try:
        kind, vocabulary, tokens = _read_model(document)
        # transformers reads this older file only if the config lists no added tokens.
        is_superseded = is_alone or "added_tokens_decoder" in config
        listed = {} if is_superseded else folder.read_document("added_tokens.json") or {}
        added = _gather_added(document, config, listed)

        def is_special(token: str) -> bool:
            if token in added:
                return bool(added[token]["special"])
            return token in vocabulary and name != MAIN_FILE

        implied = dict(implied_roles(class_name, is_special))
        if class_name is None and like is not None:
            held = {role: like.tokens[id_] or "" for role, id_ in like.roles.items()}
            implied |= {role: token for role, token in held.items() if is_special(token)}
        for role, token in implied.items():
            # An explicit null keeps the class from adding its token past the table's end.
            is_known = token in added or token in vocabulary
            config.setdefault(f"{role}_token", token if is_known else None)
        _place_added(added, named_specials(config), vocabulary, tokens)
        document["added_tokens"] = sorted(added.values(), key=lambda entry: entry["id"])
        _check_ids(document, len(tokens))
    except _Fault as fault:
        raise folder.damaged(name, str(fault)) from None
    config["tokenizer_class"] = class_name or GENERIC_CLASS
    templates = {} if is_alone else _read_templates(folder)
    label = f"{folder.label}/{name}" if is_alone else folder.label
    tokenizer = Tokenizer(label, document, config, kind, vocabulary, tokens, templates)
    # Code in the folder may read any of these, and none is written again.
    if config.get("auto_map") and any(map(_OTHER_VOCABULARY.fullmatch, folder.names())):
        return pin_class(without_code(tokenizer), home)
    return tokenizer


def tokenizer_files(tokenizer: Tokenizer) -> dict[str, bytes]:
    config = {
        key: value
        for key, value in tokenizer.config.items()
        if not key.endswith("_file") and key not in ("name_or_path", "fast_tokenizer_files")
    }
    config["added_tokens_decoder"] = {
        str(entry["id"]): {key: entry[key] for key in ("content", *_FLAGS)}
        for entry in tokenizer.document["added_tokens"]
    }
    if "vocab_size" in config:
        config["vocab_size"] = len(tokenizer)
    named = [*(f"{role}_token" for role in ROLES), SPECIAL_LISTS[0]]
    return {
        MAIN_FILE: document_bytes(tokenizer.document, compact=True),
        "tokenizer_config.json": document_bytes(config),
        "special_tokens_map.json": document_bytes({k: config[k] for k in named if config.get(k)}),
        **tokenizer.templates,
        **pin_files(config),
    }


def id_places(
    document: Document,
) -> Iterator[tuple[MutableSequence[Any] | MutableMapping[str, Any], Any]]:
    """(container, key) of each id that tokenizer.json holds outside its lists of tokens."""
    for holder, key in ((document["model"], "unk_id"), (document.get("padding"), "pad_id")):
        if isinstance(holder, dict) and holder.get(key) is not None:
            yield holder, key
    for step in steps(document.get("post_processor")):
        for pair in (step.get("sep"), step.get("cls")):
            if isinstance(pair, list) and len(pair) == 2:
                yield pair, 1
        marks = step.get("special_tokens")
        for mark in marks.values() if isinstance(marks, dict) else ():
            if isinstance(mark, dict) and isinstance(mark.get("ids"), list):
                yield from ((mark["ids"], index) for index in range(len(mark["ids"])))


class _Fault(Exception):
    """What is wrong with a tokenizer's content."""


def _read_config(folder: Folder) -> Document:
    config = folder.read_document("tokenizer_config.json") or {}
    for key, value in (folder.read_document("special_tokens_map.json") or {}).items():
        plain = [content_of(v) for v in value] if isinstance(value, list) else content_of(value)
        # transformers lets this older file win, unless the config lists the added tokens.
        if plain and not (key in config and "added_tokens_decoder" in config):
            config[key] = plain
    for role in ROLES:
        if isinstance(config.get(f"{role}_token"), dict):
            config[f"{role}_token"] = content_of(config[f"{role}_token"])
    return config


def _read_templates(folder: Folder) -> dict[str, bytes]:
    names = list(TEMPLATE_FILES)
    if folder.has(TEMPLATE_FILES[0]):
        names += [name for name in folder.names() if name.startswith(TEMPLATE_FOLDER)]
    return {name: text for name in names if (text := folder.read(name)) is not None}


def _read_model(document: Document) -> tuple[str, Mapping[str, int], list[str | None]]:
    model = document.get("model")
    vocab = model.get("vocab") if isinstance(model, dict) else None
    if not isinstance(model, dict) or not vocab or not isinstance(vocab, list | dict):
        raise _Fault("it has no `model` with a `vocab`, so it is not a tokenizer.json")
    if isinstance(vocab, list):
        try:
            pieces = [t for t, score in vocab if type(t) is str and type(score) in (float, int)]
        except (TypeError, ValueError):
            pieces = []
        if len(pieces) != len(vocab):
            raise _Fault("an entry of its `vocab` is not a token with a score")
        return "Unigram", dict(zip(pieces, range(len(pieces)), strict=True)), [*pieces]
    limit = len(vocab) + MAX_UNUSED_IDS
    for token, id_ in vocab.items():
        if type(id_) is not int or not 0 <= id_ < limit:
            raise _Fault(f"token {token!r:.60} has the id {id_!r:.60}, among {len(vocab):,} tokens")
    tokens: list[str | None] = [None] * (max(vocab.values()) + 1)
    for token, id_ in vocab.items():
        if tokens[id_] is not None:
            raise _Fault(f"tokens {tokens[id_]!r:.60} and {token!r:.60} share the id {id_}")
        tokens[id_] = token
    # Older files do not state the type.
    if model.get("type") == "BPE" or "merges" in model:
        _check_merges(model, vocab)
        return "BPE", vocab, tokens
    is_wordpiece = model.get("type") == "WordPiece" or "continuing_subword_prefix" in model
    return "WordPiece" if is_wordpiece else "WordLevel", vocab, tokens


def _check_merges(model: Document, vocab: Document) -> None:
    if not isinstance(model.get("merges"), list):
        raise _Fault("its `merges` are not a list")
    prefix = str(model.get("continuing_subword_prefix") or "")
    for number, merge in enumerate(model["merges"], 1):
        match merge.split(" ") if isinstance(merge, str) else merge:
            case [str(left), str(right)]:
                for token in (left, right, left + right.removeprefix(prefix)):
                    if token not in vocab:
                        raise _Fault(f"merge {number:,} needs {token!r:.60}, which is no token")
            case _:
                raise _Fault(f"merge {number:,} is {merge!r:.60}, not two tokens")


def _gather_added(document: Document, config: Document, listed: Document) -> dict[str, Document]:
    """Added tokens by content. As in transformers, the last of three files gives the flags."""
    stated, decoder = document.get("added_tokens") or [], config.get("added_tokens_decoder") or {}
    if not (
        isinstance(stated, list)
        and isinstance(decoder, dict)
        and all(isinstance(entry, dict) for entry in (*stated, *decoder.values()))
    ):
        raise _Fault("its added tokens are not objects with an id and a content")
    entries = [{"id": id_, "content": content} for content, id_ in listed.items()] + stated
    entries += [
        e | {"id": int(k) if k.isdecimal() and len(k) < 10 else k} for k, e in decoder.items()
    ]
    added = {}
    for entry in entries:
        id_, content = entry.get("id"), entry.get("content")
        if type(id_) is not int or id_ < 0 or not isinstance(content, str):
            raise _Fault(f"the added token {content!r:.60} has the id {id_!r:.60}")
        flags = {flag: bool(entry[flag]) for flag in _FLAGS if flag in entry}
        added[content] = added_token(id_, content, special=bool(entry.get("special"))) | flags
    # Whoever grows the vocabulary in tokenizer.json renumbers them there, and that is what counts.
    for entry in stated:
        added[entry["content"]]["id"] = entry["id"]
    return added


def _place_added(
    added: dict[str, Document],
    specials: Iterator[str],
    vocabulary: Mapping[str, int],
    tokens: list[str | None],
) -> None:
    for content, entry in added.items():
        # The tokenizers library gives a token of the vocabulary its own id, whatever is stated.
        id_ = entry["id"] = vocabulary.get(content, entry["id"])
        if id_ > len(tokens) + MAX_UNUSED_IDS:
            raise _Fault(f"the added token {content!r:.60} has the id {id_:,}, far past the others")
        tokens.extend([None] * (id_ + 1 - len(tokens)))
        if tokens[id_] not in (None, content):
            raise _Fault(f"tokens {tokens[id_]!r:.60} and {content!r:.60} share the id {id_}")
        tokens[id_] = content
    for content in specials:
        if content not in added:
            # One that the vocabulary lacks is appended on loading, and so needs a row too.
            id_ = vocabulary.get(content, len(tokens))
            tokens[id_ : id_ + 1] = [content]
            added[content] = added_token(id_, content, special=True)


def _check_ids(document: Document, count: int) -> None:
    for holder, key in id_places(document):
        if type(holder[key]) is not int or not 0 <= holder[key] < count:
            raise _Fault(f"it refers to the id {holder[key]!r:.60}, but has {count:,} tokens")
