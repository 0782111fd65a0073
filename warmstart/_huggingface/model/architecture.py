"""What is known of one model: the facts of its type, and of the types nested in its config."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from warmstart._huggingface.folder import Document
from warmstart._huggingface.known import ModelType, Trait, Use, model_type, name_end


@dataclass(frozen=True)
class Part:
    path: str
    """Of its config, such as `text_config.`."""
    name: str
    facts: ModelType

    @property
    def text_path(self) -> str:
        return self.path + self.facts.text


@dataclass(frozen=True)
class Architecture:
    config: Document
    """config.json, with the ids and sizes that it leaves to their defaults written out."""
    parts: list[Part]
    """Those that have the text's vocabulary, the whole model first."""
    other_parts: list[Part]
    defaults: Mapping[str, object]
    """The fields that were written out."""

    @classmethod
    def of(cls, stated: Document) -> "Architecture":
        config, defaults = copy.deepcopy(stated), {}
        found = list(_parts(config, "", None))
        for part in found:
            for name, value in (*part.facts.sizes.items(), *part.facts.ids.items()):
                section, key = field_at(config, part.path + name)
                if section is not None and value is not None and key not in section:
                    section[key] = defaults[part.path + name] = copy.copy(value)
        sizes = [value_at(config, f"{part.text_path}vocab_size") for part in found]
        own = [p for p, size in zip(found, sizes, strict=True) if size and sizes[0] in (size, None)]
        own = [found[0], *(part for part in own if part.path)]
        return cls(config, own, [part for part in found if part not in own], defaults)

    @property
    def name(self) -> str:
        return str(self.config.get("model_type", "no model_type"))

    @property
    def is_known(self) -> bool:
        """Whether the sweep has seen this type come out exact, and knows its text model."""
        facts, text = self.parts[0].facts, self.parts[0].text_path
        text_type = value_at(self.config, f"{text}model_type")
        return bool(
            "exact" in facts.verdicts and (text_type is None or model_type(text_type).sizes)
        )

    def with_trait(self, *traits: Trait) -> list[Part]:
        return [part for part in self.parts if any(t in part.facts.traits for t in traits)]

    def id_keys(self) -> set[str]:
        return {name.rpartition(".")[2] for part in self.parts for name in part.facts.ids}

    def bounds(self) -> dict[str, int]:
        """The fields that mark where some special range of ids starts or ends."""
        names = [part.path + name for part in self.parts for name in part.facts.bounds]
        found = {name: value_at(self.config, name) for name in names}
        return {name: value for name, value in found.items() if type(value) is int and value > 0}

    def use_of(self, tensor: str) -> Use | None:
        uses = (part.facts.tables.get(name_end(tensor)) for part in self.parts)
        return next(filter(None, uses), None)

    def is_other_table(self, tensor: str) -> bool:
        end = name_end(tensor)
        parts = (*self.parts, *self.other_parts)
        return any(end in part.facts.other_tables for part in parts) or any(
            end in part.facts.tables for part in self.other_parts
        )

    def without_defaults(self, config: Document) -> Document:
        """`config` less the fields that were written out and have not changed since."""
        for name, value in self.defaults.items():
            section, key = field_at(config, name)
            if section is not None and section[key] == value:
                del section[key]
        return config


def field_at(config: Document, name: str) -> tuple[Document | None, str]:
    """The nested config that has a field such as `text_config.vocab_size`, and its key there."""
    *path, key = name.split(".")
    for step in path:
        if not isinstance(inner := config.get(step), dict):
            return None, key
        config = inner
    return config, key


def value_at(config: Document, name: str) -> object:
    section, key = field_at(config, name)
    return section and section.get(key)


def _parts(config: Document, path: str, usual: str | None) -> Iterator[Part]:
    name = config.get("model_type", usual)
    facts = model_type(name)
    if name or not path:
        yield Part(path, str(name), facts)
    for key, value in config.items():
        if isinstance(value, dict) and key not in ("id2label", "label2id"):
            yield from _parts(value, f"{path}{key}.", facts.parts.get(key))
