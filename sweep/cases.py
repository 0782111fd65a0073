"""Change a tiny model's tokenizer in several ways, and compare it with itself in transformers."""

import itertools
import json
import string
import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers

import warmstart
from sweep import configs
from sweep.configs import SIZE
from sweep.counts import EXACT, REFUSED, WRONG

_TWIN = "qq"
"""It is spelled `q`, `q`, so the mean of its pieces is the row of `q` in every table."""
_WORDS = [
    "".join(letters)
    for length in (1, 2, 3)
    for letters in itertools.product(string.ascii_lowercase, repeat=length)
    if length == 1 or "q" not in letters
]


class Subject:
    """A tiny model in a folder, with a tokenizer that suits its config."""

    def __init__(self, model, run, folder, *, extra_rows, end_is_2=False):
        self.run, self.folder = run, folder
        model.save_pretrained(folder)
        config = json.loads((folder / "config.json").read_text())
        default = configs.default_config(model.config.model_type)
        self.id_fields = configs.token_fields(default)[0]
        full = model.config.to_dict()
        text = configs.at(full, configs.text_path(default))
        named = {n for p, k in self.id_fields for n in configs.numbers(configs.at(full, p).get(k))}
        roles = {r: configs.numbers(text.get(f"{r}_token_id"))[:1] for r in ("pad", "bos", "eos")}
        roles = {role: ids[0] for role, ids in roles.items() if ids and 0 <= ids[0] < SIZE}
        roles.setdefault("pad", min({*range(SIZE)} - named))
        if not model.can_generate():
            # An encoder's text ends as CLIP's does, in the last token.
            roles["eos"] = SIZE - 1
            if "eos_token_id" in text:
                stated = configs.at(config, configs.text_path(default))
                stated["eos_token_id"] = 2 if end_is_2 else SIZE - 1
        _drop_defaults(config, type(model.config)().to_dict(), self.id_fields)
        (folder / "config.json").write_text(json.dumps(config))
        specials = {*range(4), *roles.values(), *(n for n in named if 0 <= n < SIZE)}
        specials |= {*range(SIZE, SIZE + extra_rows)}
        words = iter(_WORDS)
        self.tokens = [f"<{i}>" if i in specials else next(words) for i in range(SIZE + extra_rows)]
        self.roles = {f"{role}_token": self.tokens[id_] for role, id_ in roles.items()}
        _write_tokenizer(folder, self.tokens, self.roles)
        self.model, self.tokenizer, self.missing = _load(type(model), folder)
        words = [token for token in self.tokens if token[0] != "<"]
        low = [
            t for t in self.tokens[:4] if t not in self.roles.values() and int(t[1:-1]) not in named
        ]
        self.text = ["q", *words[30::150], words[-1], *low, *self.tokens[SIZE:]]
        self.before = self._outputs(self.model, self.tokenizer, self.text)

    def verdict(self, case):
        """One of the three, and the message of a refusal or what is wrong."""
        with tempfile.TemporaryDirectory() as scratch:
            output, change = Path(scratch, "out"), self._change(case, Path(scratch, "tokenizer"))
            try:
                warmstart.run({"source": self.folder, "output": output, "tokenizer": change})
            except warmstart.WarmstartError as error:
                return REFUSED, str(error)
            try:
                self._compare(output, case)
            except Exception as error:
                return WRONG, repr(error)
        return EXACT, ""

    def _change(self, case, folder):
        if case == "add":
            return {"add": [_TWIN], "init": "pieces"}
        if case == "trim":
            return {"retain": self.text}
        # The new tokenizer has the tokens backwards, less one in seven.
        kept = [
            t
            for i, t in enumerate(self.tokens)
            if i % 7 or i > 720 or t in self.text or len(t) != 3 or t[0] == "<"
        ]
        kept = [*reversed(kept)]
        pad = self.roles["pad_token"]
        kept.remove(pad)
        place = self.tokens.index(pad)
        kept.extend(f"<new{i}>" for i in range(place - len(kept)))
        kept.insert(place if case == "swap" else 9, pad)
        _write_tokenizer(folder, kept, self.roles)
        return {"new": folder, "init": "pieces"}

    def _outputs(self, model, tokenizer, text):
        frame = [
            [self.roles[key]] if key in self.roles else [] for key in ("bos_token", "eos_token")
        ]
        rows = [[*frame[0], *words, *frame[1]] for words in (text, text[:-3])]
        rows[1] += 3 * [self.roles["pad_token"]]
        ids = torch.tensor([tokenizer.convert_tokens_to_ids(row) for row in rows])
        mask = torch.ones_like(ids)
        mask[1, -3:] = 0
        return self.run(model, ids, mask)

    def _compare(self, output, case):
        model, tokenizer, missing = _load(type(self.model), output)
        assert missing == self.missing, f"it lacks {missing}"
        sentence = " ".join(self.text)
        # Each word is a token, unless AutoTokenizer forces another class on the source as well.
        split = self.text if case.startswith("swap") else _split(self.tokenizer, sentence)
        assert _split(tokenizer, sentence) == split, "it splits text otherwise"
        old, new = self.tokenizer.get_vocab(), tokenizer.get_vocab()
        for path, key in self.id_fields:
            before, after = (
                configs.at(m.config.to_dict(), path).get(key) for m in (self.model, model)
            )
            stated = [id_ for id_ in configs.numbers(before) if 0 <= id_ < len(self.tokens)]
            wanted = [new[self.tokens[id_]] for id_ in stated]
            is_free = key == "pad_token_id" or (key == "eos_token_id" and before == 2)
            assert is_free or not stated or configs.numbers(after) == wanted, f"{key} is stale"
        texts = [self.text, *([[_TWIN, *self.text[1:]]] if case == "add" else [])]
        for text in texts:
            after = self._outputs(model, tokenizer, text)
            assert after.keys() == self.before.keys()
            for name, wanted in self.before.items():
                found = after[name]
                if found.shape != wanted.shape or wanted.shape[-1:] == (SIZE,):  # Logits.
                    shared = [t for t in old if t in new and old[t] < wanted.shape[-1]]
                    wanted = wanted[..., [old[token] for token in shared]]
                    found = found[..., [new[token] for token in shared]]
                torch.testing.assert_close(
                    found, wanted, rtol=1e-4, atol=1e-5, msg=lambda m, n=name: f"{n}: {m}"
                )


def takes_ids_past_size(model, run):
    ids = torch.arange(120, 144).reshape(2, 12)
    outputs = []
    for id_ in (SIZE, 0):
        ids[:, 3] = id_
        try:
            outputs.append(run(model, ids, torch.ones_like(ids)))
        except (IndexError, RuntimeError, ValueError):
            return False
    first, second = outputs
    return not all(first[name].equal(second[name]) for name in first)


def _drop_defaults(config, default, fields):
    """Older releases leave out the ids that have their default."""
    for path, key in fields:
        part = configs.at(config, path)
        if not path and key in part and part[key] == default.get(key):
            del part[key]


def _split(tokenizer, text):
    try:
        return tokenizer.tokenize(text)
    except Exception as error:  # A forced class may need tokens that these tokenizers lack.
        return type(error)


def _load(cls, folder):
    model, loading = cls.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    lacking = {*loading["missing_keys"], *loading["mismatched_keys"]}
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder), lacking


def _write_tokenizer(folder, tokens, roles):
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    merges = [(t[:-1], t[-1]) for t in sorted(vocab, key=len) if len(t) > 1 and t[0] != "<"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, ignore_merges=True))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([token for token in tokens if token[0] == "<"])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **roles}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
