"""The special tokens around a text. A model was trained with them, so they outlast a swap."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from warmstart._core.errors import ModelError
from warmstart._huggingface.folder import Document
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.spelling import steps

Template = tuple[tuple[int | str, int], ...]
"""Each piece is a token's id or a text (`A` or `B`), with its type id."""
_FRAMING_STEPS = ("TemplateProcessing", "BertProcessing", "RobertaProcessing")


@dataclass(frozen=True)
class Frame:
    single: Template = (("A", 0),)
    pair: Template = (("A", 0), ("B", 1))

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Frame":
        try:
            processors = steps(tokenizer.document.get("post_processor"))
            found = [_read(step) for step in processors if step.get("type") in _FRAMING_STEPS]
            frame = next((frame for frame in found if frame.ids), cls())
            if all(tokenizer.tokens[id_] is not None for id_ in frame.ids):
                return frame
        except (AttributeError, LookupError, TypeError, ValueError):
            pass
        raise ModelError(
            f"The `post_processor` in the tokenizer.json of {tokenizer.label} is damaged. Copy or "
            "save it again."
        )

    @property
    def ids(self) -> list[int]:
        return [*dict.fromkeys(p for p, _ in (*self.single, *self.pair) if isinstance(p, int))]

    def moved(self, new_id: Callable[[int], int]) -> "Frame":
        single, pair = (
            tuple((new_id(p) if isinstance(p, int) else p, type_id) for p, type_id in template)
            for template in (self.single, self.pair)
        )
        return Frame(single, pair)

    def around(self, tokens: list[str], tokenizer: Tokenizer) -> list[str]:
        parts = (tokens if isinstance(p, str) else [tokenizer.tokens[p]] for p, _ in self.single)
        return [token or "" for part in parts for token in part]


def with_frame(tokenizer: Tokenizer, frame: Frame) -> Tokenizer:
    def pieces(template: Template) -> list[Document]:
        return [
            {"Sequence": {"id": piece, "type_id": type_id}}
            if isinstance(piece, str)
            else {"SpecialToken": {"id": tokenizer.tokens[piece], "type_id": type_id}}
            for piece, type_id in template
        ]

    marks = {tokenizer.tokens[id_]: id_ for id_ in frame.ids}
    template = {
        "type": "TemplateProcessing",
        "single": pieces(frame.single),
        "pair": pieces(frame.pair),
        "special_tokens": {t: {"id": t, "ids": [id_], "tokens": [t]} for t, id_ in marks.items()},
    }
    # These two also correct the offsets of byte-level tokens, which is the tokenizer's business.
    offsets = [
        {key: step.get(key, True) for key in ("add_prefix_space", "trim_offsets")}
        | {"type": "ByteLevel"}
        for step in steps(tokenizer.document.get("post_processor"))
        if step.get("type") in ("ByteLevel", "RobertaProcessing")
    ]
    processor = {"type": "Sequence", "processors": [*offsets, template]} if offsets else template
    return replace(tokenizer, document=tokenizer.document | {"post_processor": processor})


def _read(step: Document) -> Frame:
    if step["type"] != "TemplateProcessing":
        start, end = int(step["cls"][1]), int(step["sep"][1])
        single: Template = ((start, 0), ("A", 0), (end, 0))
        if step["type"] == "BertProcessing":
            return Frame(single, (*single, ("B", 1), (end, 1)))
        return Frame(single, (*single, (end, 0), ("B", 0), (end, 0)))
    single, pair = (
        tuple(
            (part, int(piece["type_id"]))
            for entry in step.get(key, ())
            for kind, piece in entry.items()
            for part in (
                [str(piece["id"])]
                if kind == "Sequence"
                else step["special_tokens"][piece["id"]]["ids"]
            )
        )
        for key in ("single", "pair")
    )
    return Frame(single, pair)
