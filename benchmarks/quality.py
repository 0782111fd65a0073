"""Score transplanted models, untrained, against the best other method on each task.

    python -m benchmarks.quality FOLDER [--text NAME] [--tasks A C] [--init KIND] [--no-donor]

FOLDER holds the text to score (eval.txt) and task C's merges (extend_merges.txt, one pair a
line). The targets belong to the eval.txt that docs/tokenizers.md describes.
"""

import argparse
import json
import math
import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import measuring

DISTILGPT2, GPT2 = "distilbert/distilgpt2", "openai-community/gpt2"
SMOL, T5, PYTHIA = "HuggingFaceTB/SmolLM2-135M", "google-t5/t5-small", "EleutherAI/pythia-70m"
WINDOW_BYTES = 1000
MAX_CPU_SECONDS = 86.7
"""A tenth of what mergekit-tokensurgeon's default takes on task A."""
MAX_MEMORY_MIB = 512


class Task(NamedTuple):
    model: str
    tokenizer: str | None
    """It is the donor too. None is the model's own tokenizer with more merges."""
    best_other: float
    target: float


TASKS = {
    "A": Task(DISTILGPT2, SMOL, 1.2488, 1.225),
    "B": Task(DISTILGPT2, T5, 1.5477, 1.515),
    "C": Task(DISTILGPT2, None, 1.2114, 1.206),
    "D": Task(SMOL, GPT2, 0.9902, 0.988),
    "E": Task(PYTHIA, SMOL, 1.2244, 1.216),
}


class Usage(NamedTuple):
    cpu_seconds: float
    peak_mib: float


def download(model):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "model.safetensors"]
    return Path(snapshot_download(model, allow_patterns=wanted, ignore_patterns="*/*"))


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def extend_tokenizer(model, merges_file, folder):
    folder.mkdir()
    for name in ("config.json", "tokenizer_config.json"):
        shutil.copyfile(model / name, folder / name)
    document = json.loads((model / "tokenizer.json").read_bytes())
    vocab = document["model"]["vocab"]
    for merge in merges_file.read_text(encoding="utf-8").splitlines():
        document["model"]["merges"].append(merge)
        vocab.setdefault(merge.replace(" ", ""), len(vocab))
    (folder / "tokenizer.json").write_text(json.dumps(document), encoding="utf-8")
    return folder


def transplant(task, output, options):
    model = download(task.model)
    change = {"init": options.init}
    if task.tokenizer:
        change["new"] = str(download(task.tokenizer))
        if options.init == "fitted" and not options.no_donor:
            change["donor"] = change["new"]
    else:
        merges = options.folder / "extend_merges.txt"
        change["new"] = str(extend_tokenizer(model, merges, output.with_suffix(".tokenizer")))
    job = {"source": str(model), "output": str(output), "tokenizer": change}
    command = measuring.warmstart(job | {"max_memory": f"{MAX_MEMORY_MIB}MiB"})
    before = children_cpu_seconds()
    run = measuring.run_once(command, flush=False)
    return Usage(children_cpu_seconds() - before, run.peak / 2**20)


def passages(text):
    """Cut the text, not the tokens, so that every tokenizer predicts the same bytes."""
    current = ""
    for word in text.split():
        longer = f"{current} {word}" if current else word
        if current and len(longer.encode()) > WINDOW_BYTES:
            yield current
            longer = word
        current = longer
    yield current


def bits_per_byte(folder, text):
    """What the model pays for each passage after its first word, which is only context."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if loading["missing_keys"]:
        sys.exit(f"{folder} lacks {loading['missing_keys']}")
    bits = size = 0
    for passage in passages(text):
        context, space, rest = passage.partition(" ")
        if not rest:
            continue
        encoded = tokenizer(passage, add_special_tokens=False, return_offsets_mapping=True)
        ids = encoded["input_ids"]
        if tokenizer.decode(ids, clean_up_tokenization_spaces=False).strip() != passage:
            sys.exit(f"The tokenizer of {folder} loses text in {passage[:40]!r}")
        given = sum(end <= len(context) for _, end in encoded["offset_mapping"])
        with torch.inference_mode():
            predicted = model(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1)
        bits -= predicted[range(given - 1, len(ids) - 1), ids[given:]].sum().item() / math.log(2)
        size += len((space + rest).encode())
    return bits / size


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", default="eval.txt", help="the file in FOLDER to score")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--init", default="fitted")
    parser.add_argument("--no-donor", action="store_true")
    options = parser.parse_args()
    for name in (options.text, *(["extend_merges.txt"] if "C" in options.tasks else [])):
        if not (options.folder / name).is_file():
            parser.error(f"{options.folder} has no {name}")
    text = (options.folder / options.text).read_text(encoding="utf-8")
    is_judged = (options.text, options.init, options.no_donor) == ("eval.txt", "fitted", False)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    missed = []
    with tempfile.TemporaryDirectory() as scratch:
        usages = {n: transplant(TASKS[n], Path(scratch, n), options) for n in options.tasks}
        print("task  bits/byte  CPU s  peak MiB" + ("  best other  target" if is_judged else ""))
        for name, usage in usages.items():
            task, score = TASKS[name], bits_per_byte(Path(scratch, name), text)
            row = f"{name:4}  {score:9.4f}  {usage.cpu_seconds:5.1f}  {usage.peak_mib:8.0f}"
            is_slow = name == "A" and usage.cpu_seconds > MAX_CPU_SECONDS
            if is_judged:
                is_met = score <= task.target and usage.peak_mib <= MAX_MEMORY_MIB and not is_slow
                row += f"  {task.best_other:10.4f}  {task.target:6.3f}  "
                row += "met" if is_met else "MISSED"
                missed += [] if is_met else [name]
            print(row, flush=True)
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
