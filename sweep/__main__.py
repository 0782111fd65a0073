"""Survey every model type of the installed transformers, and write what warmstart knows of them.

    python -m sweep [TYPE...] [--again]

Each type runs in a process of its own, one at a time. Results are kept in build/sweep, so a run
that is stopped goes on where it was. Named types, or all with --again, are surveyed afresh.
"""

import argparse
import json
import os
import resource
import shutil
import signal
import sys
import traceback
import warnings
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
os.environ |= {"TRANSFORMERS_VERBOSITY": "critical", "TOKENIZERS_PARALLELISM": "false"}
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import transformers
import transformers.models.llama.modeling_llama  # Once, and not in every process.
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from sweep.counts import counts_table
from sweep.survey import all_static_facts, static_facts, survey
from sweep.tokenizer_classes import class_facts
from warmstart._huggingface import known

MAX_BYTES, MAX_CPU_SECONDS, MAX_SECONDS = 5 << 30, 180, 1200
KNOWN = Path(known.__file__).with_suffix(".json")


def survey_apart(model_type, file):
    """A process that runs out of memory or time leaves the type without a model."""
    file.unlink(missing_ok=True)
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
            resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
            signal.alarm(MAX_SECONDS)
            save(file, survey(model_type))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    if not file.exists():
        save(file, (static_facts(model_type) | {"verdicts": []}, {"no model": "it was stopped"}))


def save(file, result):
    file.with_suffix(".part").write_text(json.dumps(result))
    file.with_suffix(".part").replace(file)


def write_known(document):
    """One line for each type and class, so that a new transformers gives a short diff."""

    def lines(entries):
        pairs = sorted(entries.items())
        return ",\n".join(
            f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in pairs
        )

    parts = [f'"transformers":"{document["transformers"]}"']
    parts += [
        f'"{key}":{{\n{lines(document[key])}\n}}' for key in ("tokenizer_classes", "model_types")
    ]
    KNOWN.write_text("{\n" + ",\n".join(parts) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("types", nargs="*")
    parser.add_argument("--again", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if unknown := set(options.types) - set(CONFIG_MAPPING):
        parser.error(f"transformers has no model type {min(unknown)}")
    folder = Path("build/sweep", transformers.__version__)
    if options.again:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    document = known.knowledge()
    document |= {"transformers": transformers.__version__, "tokenizer_classes": class_facts()}
    if not options.types:
        document["model_types"] = all_static_facts()
    types = document["model_types"]

    def depth(name):
        return max(
            (1 + depth(part) for part in types.get(name, {}).get("parts", {}).values()), default=0
        )

    # A model inherits the traits of its parts, so those come first.
    for name in options.types or sorted(types, key=lambda name: (depth(name), name)):
        file = folder / f"{name}.json"
        if options.types or not file.exists():
            survey_apart(name, file)
        types[name], notes = json.loads(file.read_text())
        if "verdicts" in types[name]:
            print(name, *types[name]["verdicts"], *types[name].get("traits", ()), flush=True)
        for note, case in {note: case for case, note in notes.items()}.items():
            print(f"    {case}: {note:.300}", flush=True)
    write_known(document)
    print(counts_table(types))
    wrong = [name for name, facts in types.items() if "wrong" in facts.get("verdicts", ())]
    sys.exit(f"Wrong: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
