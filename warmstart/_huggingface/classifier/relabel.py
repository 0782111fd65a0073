"""What new labels change in a classifier: the rows of its heads, and its configs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import AmbiguousTensorError, UnsupportedError, VocabSizeError
from warmstart._core.fill import Initializer
from warmstart._core.findings import doubt, notice
from warmstart._core.layout import Segment
from warmstart._core.row_map import MISSING
from warmstart._core.tensor import Tensor
from warmstart._huggingface.classifier.heads import (
    bias_of,
    find_heads,
    gives_logits,
    may_end_in_no_class,
    unrelated_to_classes,
)
from warmstart._huggingface.classifier.label_names import (
    read_labels,
    unnamed,
    write_count,
    write_labels,
)
from warmstart._huggingface.classifier.matching import match_labels
from warmstart._huggingface.classifier.new_classes import competing, independent
from warmstart._huggingface.folder import Document, Folder, document_bytes
from warmstart._huggingface.token_rows import TokenRows
from warmstart._huggingface.tokenizer.listed import LISTED_BYTES_PER_BYTE
from warmstart._job.binding import Binding
from warmstart._job.huggingface_keys import LABELS_VOCABULARY, LabelChange
from warmstart._job.inline_tokens import token_text
from warmstart._planner.context import JobContext
from warmstart._planner.plan import Expansion
from warmstart._planner.selection import Selection, select
from warmstart._planner.sources import Sources
from warmstart._vocab.changes.lists import alias_columns
from warmstart._vocab.formats.registry import FORMATS, format_of
from warmstart._vocab.tokens import read_numbered

_WITH_LAST_ROW = "labels_and_no_object"
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")


def expand_labels(
    context: JobContext, folder: Folder, config: Document, sources: Sources
) -> Expansion:
    """`config` gets the new labels, so that a change of tokenizer can go on from it."""
    assert context.job.labels and sources.main
    selection, tensors = select(context.job, sources), sources.main.checkpoint.tensors
    axes = _head_axes(folder, tensors, config, selection)
    sizes = {name: tensors[name].shape[axis] for name, axis in axes.items()}
    old = read_labels(folder, config, max(sizes.values()))
    _check_sizes(folder, len(old), sizes)
    new = _read_request(context.job.labels, folder, old)
    old_ids, renamed = match_labels(old, new, context.job.labels.aliases, folder.storage)
    _check_single_output(config, len(old), len(new))

    # The planner wants one size for each vocabulary, and RT-DETR has heads of both.
    names = dict(zip(sorted({*sizes.values()}), (LABELS_VOCABULARY, _WITH_LAST_ROW), strict=False))
    vocabularies = {}
    for size, name in names.items():
        with_last = np.append(old_ids, np.arange(len(old), size))
        rows = TokenRows.of(folder.storage, with_last, np.arange(size) < len(old), old, new)
        report = rows.report
        report.num_aliased = len(renamed)
        report.matches = {"name": report.num_present - len(renamed), "alias": len(renamed)}
        vocabularies[name] = rows
    bindings = {}
    for name, axis in axes.items():
        found = Binding({axis: names[sizes[name]]}, note="head", free_axes=frozenset({1 - axis}))
        binding = selection.bindings.get(name, found)
        if binding.init is None and len(binding.vocabularies) == 1:
            binding = replace(binding, init=_fill(name, axis, tensors, config, old_ids, len(old)))
        bindings[name] = binding
    write_labels(config, old, new, renamed)
    files = {"config.json": document_bytes(config), **_processors(folder, len(old), len(new))}
    unrelated = unrelated_to_classes(tensors, len(old)) - bindings.keys()
    return Expansion(sources, vocabularies, bindings, unrelated, files)


def _head_axes(
    folder: Folder, tensors: Mapping[str, Tensor], config: Document, selection: Selection
) -> dict[str, int]:
    settled = {*selection.unchanged, *selection.bindings}
    found = find_heads(tensors, config)
    axes = {name: found[name] for name in found if name in selection.kept.keys() - settled} | {
        name: axis
        for name, binding in selection.bindings.items()
        for axis, vocabulary in binding.vocabularies.items()
        if vocabulary == LABELS_VOCABULARY and name in tensors and axis < len(tensors[name].shape)
    }
    if packed := [name for name in axes if name in found and tensors[name].dtype.itemsize == 1]:
        raise UnsupportedError(
            f"The head {packed[0]!r} of {folder.label} is quantised, so no new row can be made "
            "for it. Change the labels before the model is quantised."
        )
    if not axes:
        raise AmbiguousTensorError(
            f"{folder.label} ({config.get('architectures') or 'no architecture'}) has no tensor "
            "with the name of a classifier's head. If it is a classifier, name the tensors with a "
            "row for each label under `tensors`, with `rows: labels` or `cols: labels`."
        )
    return axes


def _check_sizes(folder: Folder, count: int, sizes: Mapping[str, int]) -> None:
    for name, size in sizes.items():
        if size != count and not (size == count + 1 and may_end_in_no_class(name)):
            raise VocabSizeError(
                f"config.json of {folder.label} states {count:,} labels, but tensor {name!r} has "
                f"{size:,} rows. Give `id2label` a name for each row, in a copy of the model. If "
                "that tensor is no head, list it in `unchanged`, with its bias."
            )


def _read_request(request: LabelChange, folder: Folder, old: Sequence[str]) -> list[str]:
    storage = folder.storage
    for source in (request.new, *alias_columns(request.aliases)[:1]):
        if source.path and (file := storage.find(source.path)):
            needed = LISTED_BYTES_PER_BYTE * file.size + FORMATS[format_of(source)].library_memory
            folder.budget.require(needed, f"to read {file.url}")
    # Among placeholders such as LABEL_0, any real name looks odd.
    known = [label for id_, label in enumerate(old) if label != unnamed(id_)]
    return [*map(token_text, read_numbered(request.new, storage, known))]


def _check_single_output(config: Document, old: int, new: int) -> None:
    """transformers reads a lone output through a sigmoid, and several through a softmax."""
    is_detector = any(word in str(config.get("architectures")) for word in ("Detect", "Instance"))
    is_apart = config.get("problem_type") in ("multi_label_classification", "regression")
    if (old == 1) != (new == 1) and not (is_detector or is_apart or "no_object_weight" in config):
        doubt(
            UnsupportedError(
                f"The labels would go from {old:,} to {new:,}, but one output is a score "
                "and several are a choice among classes. Keep at least two labels. If each output "
                "stands alone, set `problem_type` to multi_label_classification in config.json."
            )
        )


def _fill(
    name: str, axis: int, tensors: Mapping[str, Tensor], config: Document, old_ids: Ids, count: int
) -> Initializer | None:
    problem = config.get("problem_type")
    if problem == "regression" or not gives_logits(name):
        return None
    is_bias = name.endswith("bias")
    has_bias = is_bias or bias_of(name) in tensors
    if problem != "multi_label_classification":
        return competing(axis, old_ids, count, is_bias=is_bias, has_bias=has_bias)
    if not has_bias and MISSING in old_ids:
        notice(
            f"The head {name!r} has no bias to hold a new label down, so each starts with a score "
            "of exactly 0.5. The old labels' scores stay."
        )
    return independent(is_bias=is_bias)


def _processors(folder: Folder, old: int, new: int) -> dict[str, Segment]:
    """MaskFormer's image processor counts the labels too."""
    files: dict[str, Segment] = {}
    for name in filter(folder.has, _PROCESSORS):
        document = folder.read_document(name) or {}
        before = document_bytes(document)
        for part in (document, *(part for part in document.values() if isinstance(part, dict))):
            write_count(part, old, new)
            if part.get("class_info_file"):
                doubt(
                    UnsupportedError(
                        f"{name} of {folder.label} takes its classes from `class_info_file`, which "
                        "would keep the old ids. Remove that and `metadata` from a copy of the "
                        "model, and set them again in the output."
                    )
                )
        if (after := document_bytes(document)) != before:
            files[name] = after
    return files
