"""How a tokenizer spells the bytes that its tokens stand for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from warmstart._huggingface.folder import Document

# Byte-level BPE shows printable Latin-1 as itself, and the other bytes from U+0100 upward.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_LETTER_OF_BYTE = {byte: 256 + rank for rank, byte in enumerate(_UNPRINTABLE)}
_BYTE_OF_LETTER = {letter: byte for byte, letter in _LETTER_OF_BYTE.items()}
# These are outside the alphabet, and must not pass for Latin-1.
_BYTE_OF_LETTER |= dict.fromkeys(_UNPRINTABLE, 0xFFFD)
_FALLBACK = re.compile(r"<0x[0-9A-F]{2}>")
_PARTS = ("normalizers", "pretokenizers", "decoders", "processors")


def steps(component: object) -> Iterator[Document]:
    """The steps of a normalizer, pre-tokenizer, decoder or post-processor, sequences flattened."""
    if isinstance(component, dict):
        yield component
        for key in _PARTS:
            if isinstance(component.get(key), list):
                for part in component[key]:
                    yield from steps(part)


def fallback_token(byte: int) -> str:
    return f"<0x{byte:02X}>"


@dataclass(frozen=True)
class Spelling:
    """The convention of a vocabulary's own tokens. Added tokens are literal text instead."""

    byte_level: bool = False
    space: str = " "
    """What stands for a space: `▁` in SentencePiece."""
    continuation: str | None = None
    """Marks a token inside a word, as `##` does. Then a token without it starts a word."""
    word_end: str = ""
    byte_fallback: bool = False

    @classmethod
    def of(cls, document: Document, kind: str) -> "Spelling":
        model = document["model"]
        pipeline = [
            step
            for key in ("normalizer", "pre_tokenizer", "decoder")
            for step in steps(document.get(key))
        ]
        spaces = [step.get("replacement") for step in pipeline if step.get("type") == "Metaspace"]
        spaces += [
            "▁"
            for step in pipeline
            if step.get("type") == "Replace"
            and "▁" in f"{step.get('content')}{step.get('pattern')}"
        ]
        prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
        continuation = {"WordPiece": "##", "WordLevel": "\0"}.get(kind)
        return cls(
            byte_level=any(step.get("type") == "ByteLevel" for step in pipeline),
            space=next((space for space in spaces if space and isinstance(space, str)), " "),
            continuation=str(prefix) if prefix else continuation,
            word_end=str(suffix) if suffix else "",
            byte_fallback=bool(model.get("byte_fallback")),
        )

    def is_fallback(self, token: str) -> bool:
        return self.byte_fallback and _FALLBACK.fullmatch(token) is not None

    def to_bytes(self, token: str) -> bytes:
        if self.is_fallback(token):
            return bytes([int(token[3:5], 16)])
        start = end = b""
        if self.word_end and token.endswith(self.word_end):
            token, end = token.removesuffix(self.word_end), b" "
        if self.continuation:
            if token.startswith(self.continuation) and token != self.continuation:
                token = token.removeprefix(self.continuation)
            else:
                start = b" "
        if self.byte_level:
            try:
                return start + token.translate(_BYTE_OF_LETTER).encode("latin-1") + end
            except UnicodeEncodeError:
                pass  # Its decoder also takes a token outside the alphabet as plain text.
        return start + token.replace(self.space, " ").encode() + end

    def unmarked(self, token: str) -> str:
        return token.removeprefix(self.continuation or "").removesuffix(self.word_end) or token

    def letters_of(self, token: str) -> list[str]:
        """The tokens of one letter that would spell `token`, each with its marks."""
        text, mark = self.unmarked(token), self.continuation or ""
        letters = [mark + letter for letter in text]
        if letters and not token.startswith(letters[0]):
            letters[0] = text[0]
        if letters and token.endswith(text[-1] + self.word_end):
            letters[-1] += self.word_end
        return letters

    def to_letters(self, data: bytes) -> str:
        """`data` in the vocabulary's alphabet, unmarked. A stray byte becomes a lone surrogate."""
        if self.byte_level:
            return data.decode("latin-1").translate(_LETTER_OF_BYTE)
        return data.decode("utf-8", "surrogateescape").replace(" ", self.space)
