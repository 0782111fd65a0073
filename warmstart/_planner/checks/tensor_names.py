"""What a tensor's name and shape suggest about its place in the model."""

import re

from warmstart._core.boxes import Shape

_FILE = re.compile(r"^[^/:]+\.\w+:(?!\d+$)")
_STORAGE_PARTS = re.compile(r"/\.ATTRIBUTES/VARIABLE_VALUE$|/vars(?=/\d+$)")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_COMMON_WORDS = frozenset({
    "weight", "bias", "kernel", "model", "module", "state", "dict", "layer", "param", "variable",
    "emb", "embed", "embedding", "table", "dense", "linear", "encoder", "transformer", "net",
})  # fmt: skip
_OUTPUT_WORDS = frozenset({"head", "logit", "classifier", "cls", "class", "score", "vocab"})
_LAYER_WORDS = frozenset({"fc", "out", "output", "pred", "linear", "dense", "decoder"})
_EMBEDDING_WORDS = frozenset({"emb", "embed", "embedding", "wte"})
_NO_HEAD_WORDS = _EMBEDDING_WORDS | {"lstm", "gru", "rnn", "cell", "qkv", "attn", "attention"}
_PAIR_WORDS = frozenset({"tran", "transition", "chain", "crf", "pair", "bigram", "confusion"})
_LARGEST_KERNEL = 31
_COLOUR_CHANNELS = 3


def name_parts(name: str) -> list[str]:
    return re.split(r"[./]", _STORAGE_PARTS.sub("", _FILE.sub("", name)))


def module_of(name: str) -> tuple[str, ...]:
    """`model.head` for `model.head.bias`, in any framework's spelling."""
    return tuple(name_parts(name)[:-1])


def _singular(word: str) -> str:
    return re.sub(r"ies$", "y", word) if word.endswith("ies") else re.sub(r"(?<!s)s$", "", word)


def words_of(name: str) -> set[str]:
    return {_singular(word.lower()) for part in name_parts(name) for word in _WORD.findall(part)}


def telling_words(name: str) -> set[str]:
    """`item` for `model.item_embedding.weight`."""
    return words_of(name) - {*map(_singular, _COMMON_WORDS)}


def is_named_output(name: str) -> bool:
    words = words_of(name)
    is_inner = any(part.isdigit() for part in module_of(name))
    return not is_inner and bool(words & {*map(_singular, _OUTPUT_WORDS), "output", "decoder"})


def may_be_head(name: str) -> bool:
    return bool(words_of(name) & {*map(_singular, _OUTPUT_WORDS), *_LAYER_WORDS})


def is_named_layer(name: str) -> bool:
    last = name_parts(name)[-1]
    is_matrix = last in ("weight", "kernel", "head") or last.isdigit()
    return (is_matrix and may_be_head(name)) or bool(words_of(name) & _EMBEDDING_WORDS)


def is_named_pairwise(name: str) -> bool:
    return bool(words_of(name) & _PAIR_WORDS)


def input_axis(name: str) -> int:
    """Of a dense layer's matrix: Keras and Flax store the transpose of PyTorch's."""
    return int(name_parts(name)[-1] == "weight")


def may_be_sibling_head(name: str, head: str) -> bool:
    """Whether both are like parameters of layers in one module, Sequential's numbers aside."""
    ours, theirs = ([p for p in name_parts(n)[:-1] if not p.isdigit()] for n in (name, head))
    is_alike = not ours or name_parts(name)[-1] == name_parts(head)[-1]
    return ours[:-1] == theirs[:-1] and is_alike and not words_of(name) & _NO_HEAD_WORDS


def is_random_state(name: str) -> bool:
    return bool(words_of(name) & {"rng", "random"})


def image_axes(name: str, shape: Shape) -> set[int]:
    """A convolution kernel's spatial axes, and the one for an image's colours."""
    rank, last = len(shape), name_parts(name)[-1]
    if rank < 3:
        return set()
    torch, keras = (range(2, rank), 1), (range(rank - 2), rank - 2)
    spatial, channels = min(torch, keras, key=lambda kind: max(shape[a] for a in kind[0]))
    if last in ("weight", "kernel"):
        spatial, channels = torch if last == "weight" else keras
    sizes = {shape[axis] for axis in spatial}
    # Three axes are as often a matrix for each token, so there only the name can tell.
    is_in_sequence = last == "weight" and "".join(module_of(name)[-1:]).isdigit()
    is_kernel = "conv" in name.lower() or is_in_sequence or (rank > 3 and len(sizes - {1}) <= 1)
    if not is_kernel or max(sizes) > _LARGEST_KERNEL:
        return set()
    sees_image = rank > 3 and shape[channels] == _COLOUR_CHANNELS and max(sizes) > 1
    return {*spatial, channels} if sees_image else {*spatial}
