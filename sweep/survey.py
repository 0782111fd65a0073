"""All the facts of one model type. Its traits are the fewest with which no case is wrong."""

import tempfile
from pathlib import Path
from unittest import mock

from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from sweep import models
from sweep.cases import Subject, takes_ids_past_size
from sweep.configs import SIZE
from sweep.counts import CASES, EXACT, REFUSED, WRONG
from sweep.facts import config_facts, table_facts
from sweep.tokenizer_classes import registered_classes
from warmstart._huggingface.known import knowledge, name_end

_REMEDIES = ("positions_follow_padding", "pools_at_highest_id_if_end_is_2", "pools_at_highest_id")
"""One of these counts only if it makes the wrong cases exact."""
_BARS = ("fixed_padding", "fixed_ids", "fixed_size")
"""Each refuses more than the one before it."""


def static_facts(model_type):
    facts = registered_classes().get(model_type, {}) | config_facts(model_type)
    return {key: value for key, value in facts.items() if value}


def all_static_facts():
    names = {*CONFIG_MAPPING, *registered_classes()}
    return {name: facts for name in names if (facts := static_facts(name))}


def survey(model_type):
    """The facts, and a note on each case that is not exact or on why there is no model."""
    facts = static_facts(model_type)
    if not facts.keys() & {"sizes", "text"}:
        return facts, {}
    # Some types are only a part of a config, or another name of a type.
    classes = models.model_classes(model_type)
    if not classes or CONFIG_MAPPING[model_type].model_type != model_type:
        return facts, {}
    try:
        with models.without_timm(), tempfile.TemporaryDirectory() as scratch:
            config, model, run = models.build(model_type, classes)
            facts |= table_facts(classes, config, model)
            traits, verdicts, wrong = _try_traits(model_type, facts, model, run, Path(scratch))
    except Exception as error:
        first = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        return static_facts(model_type) | {"verdicts": []}, {"no model": repr(first)}
    facts |= {"traits": traits, "verdicts": [verdict for verdict, _ in verdicts.values()]}
    notes = {case: note for case, (_, note) in verdicts.items() if note}
    notes |= {f"{case}, without traits": note for case, note in wrong.items()}
    return {key: value for key, value in facts.items() if value}, notes


def _try_traits(model_type, facts, model, run, scratch):
    has_more = takes_ids_past_size(model, run) or any(
        SIZE < len(tensor) < 2 * SIZE
        for name, tensor in model.state_dict().items()
        if name_end(name) in facts["tables"]
    )
    known = ["rows_past_size"] if has_more else []
    extra_rows = int(takes_ids_past_size(model, run))
    subject = Subject(model, run, scratch / "model", extra_rows=extra_rows)
    trials = [(case, subject) for case in CASES]
    if not model.can_generate() and "pool" in "".join(subject.before):
        older = Subject(model, run, scratch / "older", extra_rows=extra_rows, end_is_2=True)
        trials.append(("add", older))
    # A model that generates codes of its own keeps their ids where others keep the text's.
    speaks_otherwise = model.can_generate() and "head" not in facts["tables"].values()

    def verdicts_with(traits):
        tried = facts | {"traits": known + traits, "verdicts": [EXACT]}
        verdicts = {}
        with mock.patch.dict(knowledge()["model_types"], {model_type: tried}):
            for case, own in trials:
                found = own.verdict(case)
                if found[0] == WRONG or case not in verdicts:
                    verdicts[case] = found
        return verdicts

    plain = verdicts_with(["fixed_ids"] if speaks_otherwise else [])
    wrong = {case: note for case, (verdict, note) in plain.items() if verdict == WRONG}
    if not wrong:
        return known + ["fixed_ids"] * speaks_otherwise, plain, {}
    for trait in _REMEDIES + _BARS:
        verdicts = verdicts_with([trait])
        allowed = (EXACT,) if trait in _REMEDIES else (EXACT, REFUSED)
        if all(v in allowed or v == plain[case][0] == REFUSED for case, (v, _) in verdicts.items()):
            break
    return [*known, trait], verdicts, wrong
