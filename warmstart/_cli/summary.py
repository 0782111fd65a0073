"""A report, told in a few lines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from warmstart._cli.text import Line, Piece, Styled, counted, shape_text, table
from warmstart._core.phrases import printable, shortened
from warmstart._core.sizes import format_size
from warmstart._job.report import Report, TensorReport, VocabularyReport

_COLOURS = {"copied": None, "excluded": "red", "dropped": "red", "remapped": "green"}
_MAX_UNTOUCHED_ROWS = 4
_MAX_CHANGED_ROWS = 40
_MAX_SAMPLES = 5
_MAX_SAMPLE_CHARACTERS = 56


def summary(report: Report) -> Iterator[Line]:
    for name, vocabulary in report.vocabularies.items():
        yield from _vocabulary(name, vocabulary)
    if report.tensors:
        yield [Styled("Tensors", bold=True)]
        yield from _tensors(report.tensors, every_change=report.dry_run)
    yield from _outcome(report)


def _vocabulary(name: str, report: VocabularyReport) -> Iterator[Line]:
    rows = f", {report.num_rows:,} rows" if report.num_rows != report.num_new else ""
    noun = "labels" if name == "labels" else "tokens"
    sizes = f"  {report.num_old:,} -> {report.num_new:,} {noun}{rows}"
    yield [Styled(f"Vocabulary {name}", bold=True), sizes]
    matches = ", ".join(
        f"{count:,} {kind.replace('_', ' ')}" for kind, count in report.matches.items() if count
    )
    changes = {"renamed": report.num_aliased, "reset": report.num_reset}
    added = _sample(report.missing_sample, report.num_missing)
    dropped = _sample(report.dropped_sample, report.num_dropped)
    yield from table(
        [
            [Styled("kept", "green"), f"{report.num_present:,}", Styled(matches, dim=True)],
            *([f"  {what}", f"{count:,}", ""] for what, count in changes.items() if count),
            [Styled("added", "cyan"), f"{report.num_missing:,}", Styled(added, dim=True)],
            [Styled("dropped", "red"), f"{report.num_dropped:,}", Styled(dropped, dim=True)],
        ],
        right=[1],
    )
    if report.coverage is not None:
        # Rounded down, since 100% says that nothing is split differently.
        yield [f"  The kept tokens cover {int(report.coverage * 1e4) / 1e4:.2%} of the corpus."]
    if report.tokens_saved is not None:
        yield [f"  With the learned tokens, the corpus takes {report.tokens_saved:.1%} fewer."]
    rewritten = [*report.stored_in, *(f"{name} = {size}" for name, size in report.sizes.items())]
    if rewritten:
        yield ["  ", Styled("rewritten", "cyan"), "  ", ", ".join(rewritten)]
    if report.example:
        sides = {"before": report.example.old, "after": report.example.new}
        yield from table(
            [[Styled(side, dim=True), _sentence(tokens)] for side, tokens in sides.items()]
        )


def _sentence(tokens: Sequence[str]) -> str:
    return " ".join(printable(f'"{token}"' if " " in token else token) for token in tokens)


def _sample(tokens: Sequence[str], count: int) -> str:
    shown: list[str] = []
    for token in tokens[:_MAX_SAMPLES]:
        token = shortened(token, _MAX_SAMPLE_CHARACTERS - len('""'))
        token = token if token and not set(token) & set(" ,") else f'"{token}"'
        if len(", ".join([*shown, token])) > _MAX_SAMPLE_CHARACTERS:
            break
        shown.append(token)
    return ", ".join([*shown, "..."] if shown and count > len(shown) else shown)


def _tensors(tensors: Sequence[TensorReport], *, every_change: bool) -> Iterator[Line]:
    groups: dict[str, list[TensorReport]] = defaultdict(list)
    for tensor in tensors:
        groups[tensor.action].append(tensor)
    for action in sorted(groups, key=lambda action: (action == "copied", action == "excluded")):
        group = groups[action]
        label = Styled(f"{action:<9}", _COLOURS.get(action, "cyan"))
        if action in ("copied", "excluded"):
            # A note says something that the job did not, so it is never folded away unseen.
            noted = [tensor for tensor in group if tensor.note][:_MAX_CHANGED_ROWS]
            shown = group if len(group) <= _MAX_UNTOUCHED_ROWS else noted
        else:
            shown = group if every_change else group[:_MAX_CHANGED_ROWS]
        yield from _rows(label, shown)
        if rest := len(group) - len(shown):
            noun = "more tensor" if shown else "tensor"
            yield ["  ", label, "  ", counted(rest, noun), ", unchanged" * (action == "copied")]


def _rows(label: Styled, tensors: Sequence[TensorReport]) -> Iterator[Line]:
    """Old and new names side by side. Tensors made from the same sources list them once."""
    made_from: dict[tuple[str, ...], list[TensorReport]] = defaultdict(list)
    for tensor in tensors:
        made_from[tuple(tensor.sources or [tensor.name])].append(tensor)
    rows: list[Line] = []
    notes: dict[int, str] = {}
    for sources, results in made_from.items():
        # Several results share all their sources, so no two of them may look like a pair.
        gap = len(sources) - 1 if len(results) > 1 else 0
        for index, (old, result) in enumerate(zip_longest(sources, [*[None] * gap, *results])):
            cells: list[Piece] = ["" if index else label, old or "", "", "", ""]
            if result is not None:
                arrow = "->" if index == gap else "  "
                new = "" if sources == (result.name,) else f"{arrow} {result.name}"
                cells[2:] = new, _shapes(result), Styled(result.dtype, dim=True)
            rows.append(cells)
        if told := dict.fromkeys(tensor.note for tensor in results if tensor.note):
            notes[len(rows) - 1] = " ".join(told)
    for index, line in enumerate(table(rows)):
        yield line
        if index in notes:
            yield [" " * 15, Styled(notes[index], dim=True)]


def _shapes(tensor: TensorReport) -> str:
    shapes = [shape for shape in (tensor.old_shape, tensor.shape) if shape is not None]
    return " -> ".join(dict.fromkeys(map(shape_text, shapes)))


def _outcome(report: Report) -> Iterator[Line]:
    if report.dry_run:
        yield [Styled("Dry run", "yellow", bold=True), ": nothing was written"]
        needs = [f"{format_size(report.projected_memory)} of memory"]
        if report.scratch_bytes:
            needs.append(f"{format_size(report.scratch_bytes)} of scratch")
        if report.projected_memory:
            yield [Styled(f"  The job needs about {' and '.join(needs)}.", dim=True)]
    elif report.reused:
        yield [Styled("Up to date", "green", bold=True), f" {report.output or ''}"]
    elif report.output:
        yield [Styled("Wrote", "green", bold=True), f" {report.output}"]
        figures = (
            f"  {format_size(report.bytes_written)} in {report.seconds:.1f} s, "
            f"peak memory {format_size(report.peak_memory)}"
        )
        yield [Styled(figures, dim=True)]
