"""Members that are no tensors: arrays of text or of pickled objects, and Marian's config."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from warmstart._checkpoints.entries.model import Content, Entry, listed, text_entry
from warmstart._checkpoints.entries.token_maps import NewItems, Replacement, TokenMap, column_of
from warmstart._checkpoints.npy import Header, header_bytes
from warmstart._checkpoints.npz.members import Member
from warmstart._checkpoints.pickles.contents import all_contents
from warmstart._checkpoints.pickles.cost import SMALL_PICKLE
from warmstart._checkpoints.pickles.nodes import Node, mapping
from warmstart._checkpoints.pickles.reader import Pickle, read_pickle
from warmstart._checkpoints.pickles.token_maps import holder_of_tokens
from warmstart._checkpoints.pickles.token_maps import token_map as pickled_token_map
from warmstart._checkpoints.pickles.writer import write_pickle
from warmstart._checkpoints.refusals import damaged
from warmstart._checkpoints.torch.entries import Member as Value
from warmstart._checkpoints.torch.entries import entries_in, named_values, replaced_values
from warmstart._checkpoints.torch.tree import Tree
from warmstart._core.arrays import Array
from warmstart._core.boxes import Shape
from warmstart._core.errors import UnsupportedError
from warmstart._core.memory import require_memory

MARIAN_CONFIG = "special:model.yml"
"""YAML as an int8 array. Marian builds the model from its sizes."""
_MARIAN_SIZES = re.compile(rb"^dim-vocabs:[-\s\[\],0-9]*", re.MULTILINE)
_TEXT_GROWTH = 4


def entries_of_member(name: str, member: Member, header: Header | None) -> dict[str, Entry]:
    if header is None:
        return {name: Entry(partial(_text, member))}
    if name == MARIAN_CONFIG:
        sizes = _marian_sizes(_read(member)[header.offset :])
        return {name: Entry()} | {
            f"{name}.dim-vocabs.{at}": Entry(
                number=partial(int, found[0]), resized=Replacement, is_removable=False
            )
            for at, found in enumerate(sizes)
        }
    opener = _pickled_map if header.dtype.hasobject else _text_map
    is_map = header.dtype.hasobject or (header.dtype.kind in "US" and _is_list(header.shape))
    token_map = partial(opener, member, header) if is_map else None
    return {name: Entry(partial(_contents, member, header), token_map=token_map)} | {
        own: Entry(number=entry.number, resized=Replacement, is_removable=False)
        for own, entry in entries_in(_settings(name, member, header)[1]).items()
        if entry.resized
    }


def rewritten(
    name: str, member: Member, header: Header, replacements: Mapping[str, Replacement]
) -> bytes | None:
    """The member, if the job changes it."""
    if name == MARIAN_CONFIG:
        return _marian_config(member, header, replacements)
    if isinstance(new := getattr(replacements.get(name), "value", None), bytes):
        return new
    pickle, values = _settings(name, member, header)
    sizes = {
        own: entry.resized(number)
        for own, entry in entries_in(values).items()
        if entry.resized
        and isinstance(number := getattr(replacements.get(own), "value", None), int)
    }
    return (
        _written(member, header, pickle, replaced_values(values, sizes))
        if pickle and sizes
        else None
    )


def _marian_config(
    member: Member, header: Header, replacements: Mapping[str, Replacement]
) -> bytes:
    text = _read(member)[header.offset :]
    for at, found in reversed([*enumerate(_marian_sizes(text))]):
        if new := replacements.get(f"{MARIAN_CONFIG}.dim-vocabs.{at}"):
            text = text[: found.start()] + str(new.value).encode() + text[found.end() :]
    return header_bytes((len(text),), header.dtype) + text


def _marian_sizes(text: bytes) -> Sequence[re.Match[bytes]]:
    sizes = _MARIAN_SIZES.search(text)
    return [*re.compile(rb"[0-9]{1,18}").finditer(text, *sizes.span())] if sizes else []


def _read(member: Member) -> bytes:
    require_memory(_TEXT_GROWTH * member.size, f"to read {member.url}")
    return b"".join(member.pieces())


def _text(member: Member) -> Iterator[Content]:
    if entry := text_entry(memoryview(_read(member))):
        yield from entry.contents()


def _contents(member: Member, header: Header) -> Iterator[Content]:
    if header.dtype.hasobject:
        yield from all_contents(_unwrapped(_pickle(member, header)))
    elif header.dtype.kind not in "US" or sum(size > 1 for size in header.shape) > 1:
        yield Content("array", 0, lambda _: [], header.shape)
    elif header.shape:
        yield listed("array", _tokens(member, header), header.shape)
    elif isinstance(text := _tokens(member, header)[0], str) and (entry := text_entry(text)):
        yield from entry.contents()


def _pickle(member: Member, header: Header) -> Pickle:
    pickled = member.opened()[0].part(header.offset, member.size - header.offset)
    return read_pickle(pickled.read, pickled.size, member.url)


def _is_list(shape: Shape) -> bool:
    return bool(shape) and sum(size > 1 for size in shape) <= 1


def _resized(shape: Shape, length: int) -> Shape:
    axis = shape.index(max(shape)) if shape else 0
    return tuple(length if at == axis else size for at, size in enumerate(shape))


def _tokens(member: Member, header: Header) -> list[object]:
    count = int(np.prod(header.shape))
    require_memory(80 * count, f"to read {member.url}")
    array = np.ndarray(count, header.dtype, _read(member), header.offset)
    # numpy does not check that its characters exist.
    if array.dtype.kind == "U" and array.view(array.dtype.str[0] + "u4").max(initial=0) > 0x10FFFF:
        raise damaged(member.url, "it holds no valid text")
    return list(array.tolist())


def _text_map(member: Member, header: Header) -> TokenMap:
    def rebuild(items: NewItems) -> Replacement:
        tokens = items.column(0)
        width = max(map(len, tokens), default=1) * (4 if header.dtype.kind == "U" else 1)
        require_memory(3 * width * len(tokens), "to rewrite a stored vocabulary")
        array: Array = np.array(tokens, f"<{header.dtype.kind}")
        return Replacement(
            header_bytes(_resized(header.shape, len(array)), array.dtype) + array.tobytes()
        )

    return TokenMap("array", max(header.shape), [column_of(_tokens(member, header))], rebuild)


def _pickled_map(member: Member, header: Header) -> TokenMap:
    pickle = _pickle(member, header)
    value = _unwrapped(pickle)
    old = pickled_token_map(value)

    def rebuild(items: NewItems) -> Replacement:
        new = old.rebuild(items)
        require_memory(2 * new.memory, "to rewrite a stored vocabulary")
        resized = header._replace(shape=_resized(header.shape, items.length))
        return Replacement(
            _written(member, resized, pickle, {id(holder_of_tokens(value)): new.value})
        )

    return replace(old, rebuild=rebuild)


def _settings(name: str, member: Member, header: Header) -> tuple[Pickle | None, dict[str, Value]]:
    """The values inside a small pickled dict, such as a config, by their names."""
    if header.dtype.hasobject and not header.shape and member.size <= SMALL_PICKLE:
        with suppress(UnsupportedError):
            pickle = _pickle(member, header)
            values = named_values(Tree(mapping([(name, _unwrapped(pickle))]), ""))
            return pickle, {own: v for own, v in values.items() if own.startswith(f"{name}.")}
    return None, {}


def _unwrapped(pickle: Pickle) -> object:
    """numpy puts a dict into an array without axes."""
    match pickle.root:
        case Node(states=[(_, (), _, _, [value])]):
            return value
    return pickle.root


def _written(member: Member, header: Header, pickle: Pickle, new: Mapping[int, object]) -> bytes:
    deque(member.pieces(), 0)  # It gets a fresh checksum, so the old one must hold.
    pickled = write_pickle(pickle.root, pickle.protocol, replaced=new)
    return header_bytes(header.shape, header.dtype) + pickled
