"""A tokenizer's chat template: the one that a job names, and the tokens that it writes."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from warmstart._core.errors import ModelError
from warmstart._core.findings import notice
from warmstart._core.phrases import first_few
from warmstart._core.urls import name_of, parent
from warmstart._huggingface.folder import Folder
from warmstart._huggingface.tokenizer.files import TEMPLATE_FILES, TEMPLATE_FOLDER
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.splitting import split
from warmstart._job.huggingface_keys import ChatTemplate
from warmstart._storage.reading import stat

_MARK = re.compile(r"<\|[\w-]+\|>")
_SPEAKERS = ("system", "user", "assistant", "tool")
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation")


def with_template(tokenizer: Tokenizer, template: ChatTemplate | None, home: Folder) -> Tokenizer:
    """It replaces the default template wherever that is stored. Named ones stay."""
    if template is None:
        return tokenizer
    text = template.text or _read(template.path or "", home)
    _check(text, f"The chat template {template.path or 'of the job'}")
    files = {n: t for n, t in tokenizer.templates.items() if n.startswith(TEMPLATE_FOLDER)}
    config = dict(tokenizer.config)
    named = config.pop("chat_template", None)
    for entry in named if isinstance(named, list) else ():
        match entry:
            case {"name": str(name), "template": str(other)} if name.isidentifier():
                if name != "default":
                    files[f"{TEMPLATE_FOLDER}{name}.jinja"] = other.encode()
    return replace(tokenizer, config=config, templates=files | {TEMPLATE_FILES[0]: text.encode()})


def notice_split_marks(tokenizer: Tokenizer) -> None:
    marks = dict.fromkeys(_MARK.findall(tokenizer.templates[TEMPLATE_FILES[0]].decode()))
    if plain := [mark for mark in marks if mark not in tokenizer.added]:
        notice(
            f"The chat template writes {first_few(plain)}, which the tokenizer splits as plain "
            "text. To make each one token, add it as special (--add-special)."
        )


def template_ids(tokenizer: Tokenizer) -> list[int]:
    """The tokens around the messages of a chat, which the model was trained to see."""
    templates = [*_templates(tokenizer)]
    if not templates:
        return []
    texts = [f"{start}{speaker}" for speaker in _SPEAKERS for start in ("", " ", "\n")]
    texts += [text for template in templates for text in _literals(template)]
    tokens = {token for tokens in split(tokenizer, texts) for token in tokens}
    # Marks such as Qwen's `<think>` are not flagged special, and may also stand in its code.
    tokens |= {t for t in tokenizer.added if t.strip() and any(t in text for text in templates)}
    return [id_ for id_ in map(tokenizer.id_of, tokens) if id_ is not None]


def _templates(tokenizer: Tokenizer) -> Iterator[str]:
    stated = [tokenizer.config.get("chat_template")]
    for name, data in tokenizer.templates.items():
        stated.append(data.decode(errors="replace"))
        if name.endswith(".json"):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                stated[-1] = json.loads(data)["chat_template"]
    for each in stated:
        for entry in each if isinstance(each, list) else [each]:
            text = entry.get("template") if isinstance(entry, dict) else entry
            if isinstance(text, str):
                yield text


def _literals(template: str) -> list[str]:
    import jinja2

    try:
        nodes = [*_parse(template).find_all((jinja2.nodes.TemplateData, jinja2.nodes.Const))]
    except (jinja2.TemplateSyntaxError, RecursionError):
        return [template]
    values = (node.value if isinstance(node, jinja2.nodes.Const) else node.data for node in nodes)
    return [v.encode(errors="ignore").decode() for v in values if isinstance(v, str)]


def _parse(template: str) -> Any:
    """As transformers does. A template is never run."""
    import jinja2

    extensions = ["jinja2.ext.loopcontrols"]
    parser = jinja2.Environment(extensions=extensions, trim_blocks=True, lstrip_blocks=True)
    # `generation` is transformers' own block, which has the form of a `with`.
    return parser.parse(_GENERATION_TAG.sub(r"\1with", template))


def _read(url: str, home: Folder) -> str:
    stat(home.storage, url, "chat template")
    folder, name = Folder(home.storage, home.budget, parent(url)), name_of(url)
    if name.endswith(".json"):
        text = (folder.read_document(name) or {}).get("chat_template")
        if not isinstance(text, str):
            raise ModelError(f"{url} has no text under `chat_template`. Name a Jinja file.")
        return text
    try:
        return (folder.read(name) or b"").decode().replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ModelError(f"The chat template {url} is not UTF-8 text. Save it as UTF-8.") from None


def _check(text: str, label: str) -> None:
    import jinja2

    if not re.search(r"\{[{%]", text):
        raise ModelError(f"{label} is no Jinja template, so it cannot write a chat. Check it.")
    try:
        _parse(text)
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(f"{label} has an error on line {error.lineno}: {error.message}") from None
    except RecursionError:
        raise ModelError(f"{label} is nested too deeply. Simplify it.") from None
