"""A job may name a layer as `inspect` labels it, in place of the paths of its tensors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from warmstart._core.errors import JobError
from warmstart._core.phrases import first_few
from warmstart._job.model import Job
from warmstart._job.tensor_keys import InitOptions, TensorRule
from warmstart._planner.sources import Sources


def with_tensor_names(job: Job, sources: Sources) -> Job:
    layers: dict[str, list[str]] = defaultdict(list)
    for name, (source, own) in sources.homes.items():
        if (label := source.checkpoint.labels.get(own)) and label not in sources.tensors:
            layers[label].append(name)
    if not layers:
        return job

    def tensors_of(label: str) -> Sequence[str]:
        names = layers.get(label, [label])
        holders = [name.rpartition("/vars/")[0] for name in names]
        if not all(holder.startswith(min(holders, key=len)) for holder in holders):
            raise JobError(f"Several layers are called {label!r}. Name one of {first_few(names)}.")
        return names

    lists = {
        key: [name for label in patterns for name in tensors_of(label)]
        for key in ("include", "exclude", "unchanged")
        if (patterns := getattr(job, key))
    }
    rules = [own for rule in job.tensors for own in _rules(rule, tensors_of(rule.name), sources)]
    return job.model_copy(update={**lists, "tensors": rules})


def _rules(rule: TensorRule, names: Sequence[str], sources: Sources) -> Iterator[TensorRule]:
    """The rule is for the layer's kernel, whose columns its bias follows."""
    if names == [rule.name]:
        yield rule
        return
    shapes = {name: sources.tensors[name].shape for name in names}
    kernel = max(shapes.values(), key=len)
    has_values = isinstance(rule.init, InitOptions) and rule.init.kind == "values"
    for name, shape in shapes.items():
        if shape == kernel:
            yield rule.model_copy(update={"name": name})
        elif rule.cols and shape == kernel[1:]:
            init = None if has_values else rule.init
            yield rule.model_copy(
                update={"name": name, "rows": rule.cols, "cols": None, "init": init}
            )
