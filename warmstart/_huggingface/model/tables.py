"""Find the tensors that have a row for each token: by their names, confirmed by their shapes."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from warmstart._core.arrays import bytes_of
from warmstart._core.boxes import contiguous_shape, grid, whole
from warmstart._core.errors import AmbiguousTensorError, UnsupportedError, VocabSizeError
from warmstart._core.phrases import first_few
from warmstart._core.tensor import WINDOW_BYTES, Tensor
from warmstart._huggingface.fills.fitted import FLOAT_TYPES
from warmstart._huggingface.folder import Document
from warmstart._huggingface.known import Use, model_type
from warmstart._huggingface.model.architecture import Architecture, value_at

_EMBEDDINGS = "embed_tokens|word_embeddings?|wte|embed_in|tok_embeddings|token_embedding|shared"
_HEADS = r"lm_head|embed_out|generator_lm_head|vocab_projector|(?:lm_head|predictions)\.decoder"
# These names mean a vocabulary wherever they stand.
_SURE: dict[Use, re.Pattern[str]] = {
    "embedding": re.compile(rf"(.*\.)?({_EMBEDDINGS})\.weight"),
    "head": re.compile(rf"(.*\.)?({_HEADS})\.weight"),
    "bias": re.compile(rf"(.*\.)?(({_HEADS}|predictions)\.bias|final_logits_bias)"),
}
# These mean one outside the numbered layers, if the size agrees.
_OTHER_HEADS = "decoder|head|output|output_layer|output_projection|proj_out|lm_loss|out_proj"
_LIKELY: dict[Use, re.Pattern[str]] = {
    "embedding": re.compile(r"(\D*\.)?(embeddings?|tokens_embed)\.weight"),
    "head": re.compile(rf"(\D*\.)?({_OTHER_HEADS})\.weight"),
    "bias": re.compile(rf"(\D*\.)?({_OTHER_HEADS})\.bias"),
}
# These never do, though a width or a number of positions may equal the number of tokens.
_UNRELATED = re.compile(
    r"\.\d+\..*(attn|attention|mlp|ffn|fc\d|feed_?forward|mixer|moe|lin\d|dense)"
    r"|(^|[._])(wpe|pos|positions?|positional|token_type|pooler|dense|ln|rotary|transform)[._]"
    r"|norm|pre_classifier",
    re.IGNORECASE,
)
_EMBEDDING_LIKE = re.compile(r"(.*\.)?\w*(emb|wte|vocab|token|lm_head)\w*(\.\d+)?(\.weight)?")
_TASK_HEAD = re.compile(r"(.*\.)?(score|classifier|qa_outputs|seq_relationship)(\.\w+)?\.weight")
_SIZE_KEYS = ("vocab_size", "padded_vocab_size", "n_vocab")


@dataclass(frozen=True)
class TokenTable:
    use: Use
    axis: int
    num_rows: int
    """A few models have tables with more or fewer rows than `vocab_size`."""


@dataclass(frozen=True)
class TokenTables:
    num_rows: int
    found: Mapping[str, TokenTable]
    unrelated: frozenset[str]
    """Tensors with an axis of the vocabulary's size that are known to follow something else."""


def may_be_table(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (*_SURE.values(), *_LIKELY.values()))


def may_be_embedding(name: str) -> bool:
    is_other = _UNRELATED.search(name) or "proj" in name.rsplit(".", 2)[-2:][0]
    return bool(_EMBEDDING_LIKE.fullmatch(name)) and not is_other


def find_tables(
    label: str,
    tensors: Mapping[str, Tensor],
    architecture: Architecture,
    named: Mapping[str, int],
    settled: Collection[str],
) -> TokenTables:
    """`named` are the axes that the job binds; `settled` tensors it accounts for otherwise."""
    open_ = {name: t for name, t in tensors.items() if name not in settled and name not in named}
    _refuse_quantised(label, open_)
    num_rows = _count_rows(label, tensors, architecture, named, open_)
    found = {n: TokenTable(_use(n, tensors[n]), axis, num_rows) for n, axis in named.items()}
    unrelated, candidates = set(), []
    is_clash = is_another_size(architecture.config, num_rows)
    is_square = any(
        tensor.shape == (num_rows, num_rows) and _SURE["embedding"].fullmatch(name)
        for name, tensor in tensors.items()
    )
    for name, tensor in open_.items():
        if table := _recognise(name, tensor, num_rows) or _known(
            name, tensor, architecture, num_rows
        ):
            found[name] = table
        elif any(pattern.fullmatch(name) for pattern in _SURE.values()):
            if num_rows in tensor.shape or not architecture.is_other_table(name):
                candidates.append(name)
        elif num_rows in tensor.shape:
            reads_width = is_square and _TASK_HEAD.fullmatch(name) and tensor.shape[0] != num_rows
            if reads_width or (is_clash and _UNRELATED.search(name)):
                unrelated.add(name)
            else:
                candidates.append(name)
    if candidates or not (named or any(table.use == "embedding" for table in found.values())):
        shown = (
            candidates or sorted(unrelated) or [n for n, t in open_.items() if len(t.shape) == 2]
        )
        listing = ", ".join(f"{name!r} {list(tensors[name].shape)}" for name in shown[:20])
        raise AmbiguousTensorError(
            f"Cannot tell which tensors of {label} ({architecture.name}) "
            f"have a row for each of its {num_rows:,} tokens. The candidates are "
            f"{listing or 'none'}{f' and {len(shown) - 20:,} more' if len(shown) > 20 else ''}. In "
            "a job, name those that do under `tensors`, with `rows: tokenizer` or `cols: "
            "tokenizer`, and list the others under `unchanged`."
        )
    return TokenTables(num_rows, found, frozenset(unrelated))


def recognised_tables(tensors: Mapping[str, Tensor], num_rows: int) -> dict[str, TokenTable]:
    found = {name: _recognise(name, tensor, num_rows) for name, tensor in tensors.items()}
    return {name: table for name, table in found.items() if table}


def stated_sizes(config: Document) -> list[int]:
    """The vocabulary sizes in a config, those of its text model first."""
    text = model_type(config.get("model_type")).text
    holders = [value_at(config, text.rstrip("."))] if text else []
    holders += [config.get(key) for key in ("text_config", "llm_config", "language_config")]
    holders += [config, config.get("decoder")]
    sizes = (h.get(key) for h in holders if isinstance(h, dict) for key in _SIZE_KEYS)
    return [size for size in sizes if type(size) is int and size > 0]


def mark_duplicates(tensors: Mapping[str, Tensor], names: Collection[str]) -> None:
    """Tie the copies of a tensor that a file stores twice, so that they are filled once."""
    distinct: list[str] = []
    for name in (name for name in tensors if name in names and not tensors[name].alias_of):
        twin = next((other for other in distinct if _equal(tensors[other], tensors[name])), None)
        tensors[name].alias_of = twin
        if twin is None:
            distinct.append(name)
    for tensor in tensors.values():
        if tensor.alias_of and tensor.alias_of in tensors:
            tensor.alias_of = tensors[tensor.alias_of].alias_of or tensor.alias_of


def is_another_size(config: Document, size: int) -> bool:
    """Whether a width or a count of positions that the config implies can also be `size`."""
    holders = [config, *(value for value in config.values() if isinstance(value, dict))]
    stated = {
        value
        for holder in holders
        for key, value in holder.items()
        if type(value) is int and value > 1 and "vocab" not in key and "token_id" not in key
    }
    # Layers are a few widths or several heads wide, and BART keeps two spare positions.
    factors = stated.union(range(1, 9))
    return size - 2 in stated or any(size % v == 0 and size // v in factors for v in stated)


def _equal(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    block = contiguous_shape(first.shape, WINDOW_BYTES // first.dtype.itemsize)
    return all(
        np.array_equal(bytes_of(first.read(box)), bytes_of(second.read(box)))
        for box in grid(whole(first.shape), block)
    )


def _use(name: str, tensor: Tensor) -> Use:
    if len(tensor.shape) == 1 or 1 in tensor.shape:
        return "bias"
    return (
        "head" if _SURE["head"].fullmatch(name) or _LIKELY["head"].fullmatch(name) else "embedding"
    )


def _recognise(name: str, tensor: Tensor, num_rows: int) -> TokenTable | None:
    if name.endswith("predictions.dense.weight") and tensor.shape[1:] == (num_rows,):
        return TokenTable("head", 1, num_rows)  # The second half of MobileBERT's.
    # A classifier may have as many labels as there are tokens.
    is_other = _UNRELATED.search(name) or "classifier" in name
    for use, pattern in (*_SURE.items(), *(() if is_other else _LIKELY.items())):
        if pattern.fullmatch(name):
            if use == "bias" and tensor.shape in ((num_rows,), (1, num_rows)):
                return TokenTable(use, len(tensor.shape) - 1, num_rows)
            if use != "bias" and len(tensor.shape) == 2 and tensor.shape[0] == num_rows:
                return TokenTable(use, 0, num_rows)
    return None


def _known(
    name: str, tensor: Tensor, architecture: Architecture, num_rows: int
) -> TokenTable | None:
    """A table that this type of model is known to have, if its size agrees."""
    use = architecture.use_of(name)
    if use is None or len(tensor.shape) != (1 if use == "bias" else 2) or "classifier" in name:
        return None
    rows = tensor.shape[0]
    is_longer = rows > num_rows and architecture.with_trait("rows_past_size")
    if rows == num_rows or rows in architecture.bounds().values() or is_longer:
        return TokenTable(use, 0, rows)
    return None


def _count_rows(
    label: str,
    tensors: Mapping[str, Tensor],
    architecture: Architecture,
    named: Mapping[str, int],
    open_: Mapping[str, Tensor],
) -> int:
    rows = {n: t.shape[0] for n, t in open_.items() if t.shape and _SURE["embedding"].fullmatch(n)}
    rows = rows or {
        name: tensors[name].shape[axis]
        for name, axis in named.items()
        if axis < len(tensors[name].shape)
    }
    stated = stated_sizes(architecture.config)
    if stated and any(_known(n, t, architecture, stated[0]) for n, t in open_.items()):
        return stated[0]
    agreed = [size for size in stated if size in rows.values() or not rows]
    if stated and not agreed:
        name, count = next(iter(rows.items()))
        raise VocabSizeError(
            f"config.json of {label} states a vocabulary of {stated[0]:,}, but tensor {name!r} has "
            f"{count:,} rows. Correct `vocab_size`, or use the weights that belong to this config."
        )
    if not agreed and not rows:
        raise AmbiguousTensorError(
            f"config.json of {label} has no `vocab_size`, and no tensor has the name of a token "
            f"embedding: it holds {first_few(list(tensors), 10)}. In a job, name the tensors with "
            "a row for each token under `tensors`, with `rows: tokenizer`."
        )
    return [*agreed, *rows.values()][0]


def _refuse_quantised(label: str, tensors: Mapping[str, Tensor]) -> None:
    packing = re.compile(
        r"(.*?)\.(weight[._])?(q?weight|scales?|scale_inv|q?zeros|absmax|SCB|packed)"
    )
    for name, tensor in tensors.items():
        found = packing.fullmatch(name)
        table = f"{found[1]}.weight" if found else ""
        is_table = _SURE["embedding"].fullmatch(table) or _SURE["head"].fullmatch(table)
        if is_table and (name != table or tensor.dtype.name not in FLOAT_TYPES):
            raise UnsupportedError(
                f"Tensor {name!r} ({tensor.dtype.name}) of {label} belongs to a quantised table, "
                "from which no row can be estimated. Transplant the model before it is quantised."
            )
