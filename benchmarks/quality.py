"""Score transplanted models, untrained, against the best other method on each task.

    python -m benchmarks.quality [FOLDER] [--text NAME] [--tasks A C] [--init KIND] [--no-donor]

FOLDER holds the text to score (eval.txt) and task C's merges (extend_merges.txt, one pair a
line). The targets belong to the eval.txt that docs/tokenizers.md describes. Task `code` extends a
model from Python's standard library, and needs no FOLDER.
"""

import argparse
import json
import math
import os
import resource
import shutil
import sys
import sysconfig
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
NUM_LEARNED = 2000
OTHER_PACKAGES = ("asyncio", "concurrent", "http", "logging", "multiprocessing", "unittest", "xml")
NUM_CODE_PASSAGES = 20
MIN_TOKENS_SAVED, MAX_LOSS = 0.45, 0.025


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
    return run(model, output, change)


def run(model, output, change):
    job = {"source": str(model), "output": str(output), "tokenizer": change}
    command = measuring.warmstart(job | {"max_memory": f"{MAX_MEMORY_MIB}MiB"})
    before = children_cpu_seconds()
    peak = measuring.run_once(command, flush=False).peak
    return Usage(children_cpu_seconds() - before, peak / 2**20)


def passages(text, separator):
    """Cut the text, not the tokens, so that every tokenizer predicts the same bytes."""
    current = ""
    for part in text.split() if separator == " " else text.split(separator):
        longer = f"{current}{separator}{part}" if current else part
        if current and len(longer.encode()) > WINDOW_BYTES:
            yield current.strip()
            longer = part
        current = longer
    yield current.strip()


def bits_per_byte(folder, text, separator=" ", step=1):
    """What the model pays for each passage after its first word or line, which is only context."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if loading["missing_keys"]:
        sys.exit(f"{folder} lacks {loading['missing_keys']}")
    bits = size = 0
    for passage in list(passages(text, separator))[::step]:
        context, space, rest = passage.partition(separator)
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


def score_code(scratch, options):
    """Learn from the library's top-level modules, and score on some of its packages."""
    from tokenizers import Tokenizer

    library, output = Path(sysconfig.get_path("stdlib")), scratch / "code"
    files = (file for name in OTHER_PACKAGES for file in sorted((library / name).glob("*.py")))
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    extend = {"corpus": library / "*.py", "num_tokens": NUM_LEARNED}
    models = download(DISTILGPT2), output
    run(models[0], output, {"extend": extend, "init": options.init})
    step = len(text) // WINDOW_BYTES // NUM_CODE_PASSAGES
    counts = [len(Tokenizer.from_file(f"{m}/tokenizer.json").encode(text)) for m in models]
    scores = [bits_per_byte(model, text, "\n", step) for model in models]
    saved, loss = 1 - counts[1] / counts[0], scores[1] / scores[0] - 1
    is_met = saved >= MIN_TOKENS_SAVED and loss <= MAX_LOSS
    print(
        f"code: {counts[0]:,} -> {counts[1]:,} tokens ({-saved:+.1%}), {scores[0]:.4f} -> "
        f"{scores[1]:.4f} bits/byte ({loss:+.1%})  {'met' if is_met else 'MISSED'}"
    )
    return [] if is_met or options.init != "fitted" else ["code"]


def score_swaps(names, scratch, options):
    text = (options.folder / options.text).read_text(encoding="utf-8")
    is_judged = (options.text, options.init, options.no_donor) == ("eval.txt", "fitted", False)
    usages = {name: transplant(TASKS[name], scratch / name, options) for name in names}
    print("task  bits/byte  CPU s  peak MiB" + ("  best other  target" if is_judged else ""))
    missed = []
    for name, usage in usages.items():
        task, score = TASKS[name], bits_per_byte(scratch / name, text)
        row = f"{name:4}  {score:9.4f}  {usage.cpu_seconds:5.1f}  {usage.peak_mib:8.0f}"
        is_slow = name == "A" and usage.cpu_seconds > MAX_CPU_SECONDS
        if is_judged:
            is_met = score <= task.target and usage.peak_mib <= MAX_MEMORY_MIB and not is_slow
            row += f"  {task.best_other:10.4f}  {task.target:6.3f}  "
            row += "met" if is_met else "MISSED"
            missed += [] if is_met else [name]
        print(row, flush=True)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--text", default="eval.txt", help="the file in FOLDER to score")
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, "code"])
    parser.add_argument("--init", default="fitted")
    parser.add_argument("--no-donor", action="store_true")
    options = parser.parse_args()
    tasks = options.tasks or [*(TASKS if options.folder else ()), "code"]
    swaps = [name for name in tasks if name in TASKS]
    for name in (options.text, *(["extend_merges.txt"] if "C" in swaps else [])) if swaps else ():
        if not (options.folder and (options.folder / name).is_file()):
            parser.error(f"tasks {', '.join(swaps)} need a FOLDER with {name}")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    with tempfile.TemporaryDirectory() as scratch:
        missed = score_swaps(swaps, Path(scratch), options) if swaps else []
        missed += score_code(Path(scratch), options) if "code" in tasks else []
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
