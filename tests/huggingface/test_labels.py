"""A classifier with new labels loads, and predicts what it did."""

import numpy as np
import pytest

import warmstart
from tests.cli.running import warmstart as command
from tests.huggingface.models import (
    TOY_MERGES,
    TOY_ROWS,
    edit_json,
    read_json,
    tensors_of,
    transplant,
    write_json,
    write_tokenizer,
    write_toy,
)
from tests.support.recipes import run_example
from warmstart._job.settings import Settings
from warmstart._run.verify import verify

OLD = ["cat", "dog", "eel"]
NEW = ["eel", "fox", "cat", "dog", "gnu"]
KEPT, FROM, FRESH = [0, 2, 3], [2, 0, 1], [1, 4]

TEXT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT |= {"intermediate_size": 24, "vocab_size": TOY_ROWS, "pad_token_id": 0}
VISION = {k: v for k, v in TEXT.items() if k not in ("vocab_size", "pad_token_id")}
VISION |= {"image_size": 32, "patch_size": 16}
AUDIO = TEXT | {"conv_dim": [8, 8], "conv_kernel": [3, 2], "conv_stride": [2, 2]}
AUDIO |= {"num_conv_pos_embeddings": 3, "num_conv_pos_embedding_groups": 2}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1]}
BACKBONE = {"model_type": "resnet", **RESNET, "out_indices": [2, 3, 4]}
DETECTOR = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 4}
DETECTOR |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "backbone_config": BACKBONE}
MASKS = {"feature_size": 32, "mask_feature_size": 32, "hidden_dim": 32, "encoder_layers": 1}
MASKS |= {"decoder_layers": 2, "dim_feedforward": 8, "encoder_feedforward_dim": 8}
MASKS |= {"num_queries": 4, "backbone_config": BACKBONE | {"out_indices": [1, 2, 3, 4]}}
MODELS = {
    "BertForSequenceClassification": TEXT,
    "RobertaForSequenceClassification": TEXT,
    "BertForTokenClassification": TEXT,
    "LlamaForSequenceClassification": TEXT,
    "ViTForImageClassification": VISION,
    "ResNetForImageClassification": RESNET,
    "Wav2Vec2ForSequenceClassification": AUDIO,
    "UperNetForSemanticSegmentation": {"hidden_size": 8, "auxiliary_in_channels": 8}
    | {"backbone_config": MASKS["backbone_config"]},
    "DetrForObjectDetection": DETECTOR,
    "YolosForObjectDetection": VISION | {"image_size": [32, 32], "num_detection_tokens": 2},
    "RTDetrForObjectDetection": DETECTOR
    | {"encoder_hidden_dim": 32, "encoder_in_channels": [8] * 3, "decoder_in_channels": [32] * 3},
    "Mask2FormerForUniversalSegmentation": MASKS,
}


def relabel(source, out, new, job=None, **keys):
    return warmstart.run(
        {"source": source, "output": out, "labels": {"new": new, **keys}} | (job or {})
    )


def refusal(source, out, new, job=None, **keys):
    with pytest.raises(warmstart.WarmstartError) as caught:
        relabel(source, out, new, job, **keys)
    assert not out.exists()
    return str(caught.value)


def saved_model(architecture, folder, labels=OLD, **settings):
    import torch
    import transformers

    kind = getattr(transformers, architecture)
    names = {"id2label": dict(enumerate(labels)), "label2id": {x: i for i, x in enumerate(labels)}}
    torch.manual_seed(0)
    model = kind(kind.config_class(**MODELS[architecture], **names, **settings))
    with torch.no_grad():
        for tensor in model.parameters():
            if tensor.shape[:1] in ((len(labels),), (len(labels) + 1,)):
                tensor.normal_()
    model.save_pretrained(folder)
    return model.eval()


def loaded(model, folder):
    new, loading = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    return new.eval()


def inputs_of(model):
    import torch

    torch.manual_seed(1)
    return {
        "input_ids": torch.randint(1, TOY_ROWS, (64, 6)),
        "pixel_values": torch.randn(4, 3, 32, 32),
        "input_values": torch.randn(8, 64),
    }[model.main_input_name]


def logits_of(model):
    """With the classes last."""
    import torch

    with torch.no_grad():
        outputs = model(inputs_of(model))
    logits = outputs.get("logits", outputs.get("class_queries_logits"))
    return logits.movedim(1, -1) if logits.ndim == 4 else logits


@pytest.mark.heavy
@pytest.mark.parametrize("architecture", MODELS)
def test_old_classes_keep_their_logits_and_new_ones_never_win(architecture, tmp_path, out):
    import torch

    model = saved_model(architecture, tmp_path / "model")
    report = relabel(tmp_path / "model", out, NEW)

    new = loaded(model, out)
    assert new.config.id2label == dict(enumerate(NEW))
    assert new.config.label2id == {label: id_ for id_, label in enumerate(NEW)}
    before, after = logits_of(model), logits_of(new)
    torch.testing.assert_close(after[..., KEPT], before[..., FROM])
    torch.testing.assert_close(after[..., len(NEW) :], before[..., len(OLD) :])  # No object.
    assert (after[..., FRESH].amax(-1) < after[..., KEPT].amax(-1)).all()
    if "Llama" not in architecture:  # It has no bias.
        assert after.softmax(-1)[..., FRESH].sum(-1).max() < 0.01
    if "Mask2Former" in architecture:
        assert new.criterion.empty_weight.tolist() == pytest.approx([1] * 5 + [0.1])
    labels = report.vocabularies["labels"]
    assert (labels.num_present, labels.missing_sample, report.warnings) == (3, ["fox", "gnu"], [])
    assert verify(str(out), Settings()).compared_with_source


@pytest.mark.heavy
@pytest.mark.parametrize("family", ["Bert", "Llama"])
def test_a_new_label_of_a_multi_label_model_is_never_on(family, tmp_path, out):
    import torch

    model = saved_model(
        f"{family}ForSequenceClassification",
        tmp_path / "model",
        problem_type="multi_label_classification",
    )
    report = relabel(tmp_path / "model", out, NEW)

    scores = logits_of(loaded(model, out)).sigmoid()
    torch.testing.assert_close(scores[:, KEPT], logits_of(model).sigmoid()[:, FROM])
    assert scores[:, FRESH].unique().tolist() == [pytest.approx(0.001 if family == "Bert" else 0.5)]
    assert len(report.warnings) == (family == "Llama")


@pytest.mark.heavy
def test_labels_and_tokens_change_in_one_job_and_a_trainer_resumes(tmp_path, out):
    import torch
    import transformers

    def train(model, folder, steps, **resume):
        settings = transformers.TrainingArguments(
            folder, max_steps=steps, save_steps=steps, use_cpu=True, disable_tqdm=True
        )
        data = [{"input_ids": [2, 3, 4], "labels": 0}, {"input_ids": [5, 6, 7], "labels": 1}]
        transformers.Trainer(model, settings, train_dataset=data).train(**resume)
        return folder / f"checkpoint-{steps}"

    # With two classes, the head has the shape of BERT's table of segments.
    model = saved_model("BertForSequenceClassification", tmp_path / "model", OLD[:2])
    source = write_tokenizer(train(model, tmp_path / "run", 1), TOY_MERGES)
    report = relabel(source, out, ["fox", "dog", "cat"], {"tokenizer": {"add": ["hag"]}})

    assert report.warnings == []
    before, after = (torch.load(folder / "optimizer.pt")["state"] for folder in (source, out))
    changed = [n for n in before if before[n]["exp_avg"].shape != after[n]["exp_avg"].shape]
    assert len(changed) == 3 and changed[0] == 0
    for number in changed[1:]:
        assert torch.equal(after[number]["exp_avg"][1:], before[number]["exp_avg"].flip(0))
        assert not after[number]["exp_avg"][0].any()
    assert torch.equal(after[2]["exp_avg"], before[2]["exp_avg"])
    new = loaded(model, out)
    torch.testing.assert_close(logits_of(new)[:, 1:], logits_of(model.eval()).flip(1))
    assert transformers.AutoTokenizer.from_pretrained(out).convert_tokens_to_ids("hag") == TOY_ROWS
    assert train(new, tmp_path / "more", 2, resume_from_checkpoint=str(out)).is_dir()


@pytest.mark.heavy
def test_the_opening_example_runs(tmp_path):
    model = saved_model("BertForSequenceClassification", tmp_path / "m", ["NEGATIVE", "POSITIVE"])
    real = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    run_example("labels.md", tmp_path, replace={real: "m"})
    assert loaded(model, tmp_path / "build" / "renamed").config.id2label[2] == "good"


def classifier(folder, labels=OLD, tensors=None, **config):
    """Row `i` of the head holds `i`."""
    rows = np.arange(len(labels), dtype=np.float32)
    head = {"classifier.weight": np.outer(rows, np.ones(4, np.float32)), "classifier.bias": rows}
    return write_toy(folder, head | (tensors or {}), id2label=dict(enumerate(labels)), **config)


def sources_in(out):
    """The old row of each label, or None."""
    tensors = tensors_of(out)
    rows = zip(tensors["classifier.weight"][:, 0], tensors["classifier.bias"], strict=True)
    return [int(bias) if weight == bias else None for weight, bias in rows]


@pytest.mark.parametrize(
    ("new", "aliases", "expected", "num_idle"),
    [
        (["hound", "cat"], {"dog": "hound"}, [1, 0], 0),
        (["pet", "eel"], {"dog": "pet", "cat": "pet"}, [1, 2], 1),
        (["cat", "eel"], {"dog": "cat"}, [0, 2], 1),
        (["dog", "hound"], {"dog": "hound"}, [1, None], 1),
        (["cat", "c"], {"b": "c", "a": "b", "dog": "a"}, [0, 1], 0),
        (["fox", "gnu"], {}, [None, None], 0),
        (["Dog", "cat"], {"dog": "dog"}, [None, 0], 0),
        (["Dog", "fox"], {"dog": "dog"}, [None, None], 0),
    ],
)
def test_aliases(tmp_path, out, new, aliases, expected, num_idle):
    report = relabel(classifier(tmp_path / "model"), out, new, aliases=aliases)
    assert sources_in(out) == expected
    assert [int(warning.split()[0]) for warning in report.warnings] == [num_idle] * bool(num_idle)
    renamed = [x for x, row in zip(new, expected, strict=True) if row is not None and x != OLD[row]]
    assert report.vocabularies["labels"].num_aliased == len(renamed)


def test_labels_and_aliases_in_files_are_inputs(tmp_path, out):
    source = classifier(tmp_path / "model")
    (tmp_path / "labels.txt").write_text("cat\r\npuppy\r\nhound\r\n", "utf-8-sig")
    (tmp_path / "aliases.csv").write_text("new;old\nhound;dog\npuppy;dog\n")
    job = {
        "source": "model",
        "output": "out",
        "labels": {"new": "labels.txt", "aliases": "aliases.csv"},
    }
    write_json(tmp_path / "job.json", job)

    warmstart.run(tmp_path / "job.json")

    assert sources_in(out) == [0, 1, 1]
    assert (out / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()
    assert warmstart.run(tmp_path / "job.json").reused
    with pytest.raises(warmstart.OutsideRootsError, match="aliases.csv"):
        keys = {"new": NEW, "aliases": tmp_path / "aliases.csv"}
        warmstart.run({"source": source, "labels": keys, "dry_run": True}, roots=[source])
    (tmp_path / "aliases.csv").write_text("old,new\neel,hound\n")
    with pytest.raises(warmstart.OutputExistsError):
        warmstart.run(tmp_path / "job.json")


def test_classes_of_one_name_match_in_order_or_by_their_ids(tmp_path, out):
    source = classifier(tmp_path / "model", ["crane", "cat", "crane"])
    assert '{"LABEL_0": "crane"}' in refusal(source, out, ["cat", "crane"])
    relabel(source, out, ["cat", "crane"], aliases={"LABEL_2": "crane"})
    assert sources_in(out) == [1, 2]
    relabel(source, out, ["fox", "crane", "crane"], {"overwrite": True})
    assert sources_in(out) == [None, 0, 2]


@pytest.mark.parametrize(
    ("new", "keys", "message"),
    [
        (["cat", "DOG "], {}, 'aliases: {"dog": "DOG "}'),
        (["fox", "gnu"], {}, "aliases: {}"),
        (["fox", "gnu"], {"aliases": {"yak": "gnu"}}, "none of the model's"),
        (["cat", "hound"], {"aliases": {"dogs": "hound"}}, "Did you mean 'dog'"),
        (["cat", "hound"], {"aliases": {"dog": " hound"}}, "Did you mean 'hound'"),
        (["cat", "fox"], {"aliases": {"dog": "a", "a": "dog"}}, "a cycle"),
        (["cat", "fox", "fox"], {}, "'fox' more than once"),
        (["cat"], {}, "Keep at least two labels"),
        ("label\ncat\ndog\n", {}, "skip: 1"),
        ('{"cat": 1, "dog": 2}', {}, "leaves some rows without a name"),
    ],
)
def test_labels_in_doubt_are_refused(tmp_path, out, new, keys, message):
    if isinstance(new, str):
        file = tmp_path / ("labels.json" if "{" in new else "labels.txt")
        file.write_text(new)
        new = file
    assert message in refusal(classifier(tmp_path / "model"), out, new, **keys)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"id2label": {"0": "cat", "1": "dog"}}, "states 2 labels"),
        ({"id2label": {"1": "cat", "2": "dog", "3": "eel"}}, "each id from 0"),
        ({"label2id": {"cat": 1, "dog": 0, "eel": 2}}, "`label2id` 1"),
        ({"class_thresholds": [0.5, 0.4, 0.5]}, "`class_thresholds`"),
    ],
)
def test_a_config_that_disagrees_is_refused(tmp_path, out, config, message):
    source = classifier(tmp_path / "model")
    edit_json(source / "config.json", **config)
    assert message in refusal(source, out, NEW)


def test_a_model_without_a_head_is_refused(toy, out):
    assert "no tensor with the name of a classifier's head" in refusal(toy, out, NEW)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"classifier.weight": np.ones((3, 4), np.int8)}, "is quantised"),
        ({"classifier.scale": np.ones(3, np.float32)}, "would stay in the old order"),
    ],
)
def test_a_head_of_another_kind_is_refused(tmp_path, out, tensors, message):
    assert message in refusal(classifier(tmp_path / "model", tensors=tensors), out, NEW)


def test_a_tensor_of_classes_beside_the_head_must_be_named(tmp_path, out):
    moves = np.arange(9, dtype=np.float32).reshape(3, 3)
    source = classifier(tmp_path / "model", tensors={"crf.transitions": moves}, _num_labels=3)
    assert '{name: "crf.transitions", rows: labels, cols: labels}' in refusal(source, out, NEW)

    rule = {"name": "crf.transitions", "rows": "labels", "cols": "labels"}
    relabel(source, out, NEW, {"tensors": [rule]})

    new = tensors_of(out)["crf.transitions"]
    assert np.array_equal(new[np.ix_(KEPT, KEPT)], moves[np.ix_(FROM, FROM)])
    assert read_json(out / "config.json")["_num_labels"] == 5


def test_a_timm_config_keeps_its_own_form(tmp_path, out):
    source = classifier(tmp_path / "model")
    settings = {"num_classes": 3, "classifier": "classifier"}
    config = {"architecture": "efficientnet_b0", "num_classes": 3, "pretrained_cfg": settings}
    described = {"label_names": OLD, "label_descriptions": {x: f"a {x}" for x in OLD}}
    write_json(source / "config.json", config | described)

    relabel(source, out, ["hound", "fox"], aliases={"dog": "hound"})

    assert sources_in(out) == [1, None]
    assert read_json(out / "config.json") == config | {
        "num_classes": 2,
        "pretrained_cfg": settings | {"num_classes": 2},
        "label_names": ["hound", "fox"],
        "label_descriptions": {"hound": "a dog", "fox": "fox"},
    }


LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "C", "D"]


def numbered(tokens):
    return {token: id_ for id_, token in enumerate(tokens)}


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("speech")
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(**AUDIO | {"vocab_size": len(LETTERS)})
    model = transformers.Wav2Vec2ForCTC(config).eval()
    model.save_pretrained(folder)
    write_json(folder / "vocab.json", numbered(LETTERS))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", do_lower_case=True)
    features = transformers.Wav2Vec2FeatureExtractor()
    transformers.Wav2Vec2Processor(features, tokenizer).save_pretrained(folder)
    return folder, model


@pytest.mark.heavy
@pytest.mark.parametrize("as_folder", [False, True])
def test_a_ctc_model_transcribes_as_before_with_another_alphabet(speech, tmp_path, out, as_folder):
    import torch
    import transformers

    source, model = speech
    tokens = ["d", "ä", "c", "b", "a", "|", "ch", "[UNK]", "[PAD]"]
    new = tmp_path / "letters.json"
    write_json(new, numbered(tokens))
    if as_folder:
        tokenizer = transformers.Wav2Vec2CTCTokenizer(new, unk_token="[UNK]", pad_token="[PAD]")
        tokenizer.save_pretrained(new := tmp_path / "tokenizer")
    transplant(source, out, new=new)

    changed, processor = loaded(model, out), transformers.AutoProcessor.from_pretrained(out)
    tokenizer = processor.tokenizer
    assert len(tokenizer) == changed.config.vocab_size == len(tokens) + 2 * as_folder
    assert changed.config.pad_token_id == tokenizer.pad_token_id == 8
    before, after = logits_of(model), logits_of(changed)
    torch.testing.assert_close(after[..., [8, 7, 5, 4, 3, 2, 0]], before[..., [0, *range(3, 9)]])
    assert after.softmax(-1)[..., [1, 6]].max() < 0.01
    if as_folder:
        old = transformers.AutoTokenizer.from_pretrained(source).batch_decode(before.argmax(-1))
        texts = processor.batch_decode(after.argmax(-1))
        assert [text.replace("[UNK]", "<unk>") for text in texts] == old
    labels = tokenizer("bä d", return_tensors="pt").input_ids
    assert labels.tolist() == [[3, 1, 5, 0]]
    assert changed(inputs_of(model)[:1], labels=labels).loss.isfinite()


@pytest.mark.heavy
def test_an_alphabet_may_have_no_word_delimiter(speech, tmp_path, out):
    import transformers

    write_json(tmp_path / "letters.json", numbered(["<pad>", "A", "中", "<unk>"]))
    transplant(speech[0], out, new=tmp_path / "letters.json")

    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    assert (len(tokenizer), tokenizer("A 中").input_ids) == (4, [1, 3, 2])
    assert tokenizer.decode([1, 0, 1, 2, 2]) == "aa中"


@pytest.mark.parametrize(
    ("change", "config", "message"),
    [
        ({"A": 0, "B": 1}, {}, "has no blank"),
        ({"<pad>": 0, "A": 2}, {}, "without gaps"),
        ({"eng": {"<pad>": 0}}, {}, "one for each language"),
        ({"<pad>": 0, "A": 1}, {"pad_token_id": 1}, "trains with the id 1 as its blank"),
        (["Ä"], {}, "`add` does not apply"),
    ],
)
def test_an_alphabet_in_doubt_is_refused(tmp_path, out, change, config, message):
    head = {"lm_head.weight": np.ones((len(LETTERS), 4), np.float32)}
    source = write_toy(tmp_path / "model", head, architectures=["Wav2Vec2ForCTC"], **config)
    (source / "tokenizer.json").unlink()
    write_json(source / "vocab.json", numbered(LETTERS))
    write_json(new := tmp_path / "letters.json", change)
    keys = {"add": change} if isinstance(change, list) else {"new": new}
    with pytest.raises(warmstart.WarmstartError, match=message):
        transplant(source, out, **keys)


def test_the_summary_counts_labels(tmp_path, out):
    head = {"score.weight": np.ones((3, 4), np.float32)}
    source = write_toy(tmp_path / "toy", head, id2label=dict(enumerate(OLD)))
    (tmp_path / "labels.txt").write_text("\n".join(NEW))

    result = command("transplant", source, out, "--labels", tmp_path / "labels.txt")

    assert "3 -> 5 labels" in result.out, result.err
