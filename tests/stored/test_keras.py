"""Whole `.keras` archives, opened by `load_model` as they are."""

import re
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import warmstart
from tests.stored.jobs import FRESH, NEW, NEW_IDS, OLD, OLD_IDS, inspect, verify
from tests.support.advice import offered
from tests.support.jobs import run_command, write_tokens

pytestmark = pytest.mark.heavy

KEPT, UNKNOWN = ["ash", "cedar", "oak"], ["fir", "yew", "larch"]
TABLE = {"name": "table", "rows": "items", "init": {"kind": "constant", "value": FRESH}}


def adapted(layer, tokens=OLD):
    layer.adapt(tf.constant(tokens))
    return layer


def embedded(lookup, rows=None, dtype="string"):
    table = layers.Embedding(rows or lookup.vocabulary_size(), 3, name="table")
    return keras.Sequential(
        [keras.Input((1,), dtype=dtype), lookup, table, layers.Flatten(), layers.Dense(1)]
    )


def column(tokens):
    return tf.constant(tokens, None if isinstance(tokens[0], str) else tf.int64)[:, None]


def job(folder, tensors=(TABLE,), output="out.keras", job=None, **vocabulary):
    items = {"stored_in": "lookup", "new": NEW, **vocabulary}
    keys = {"vocabularies": {"items": items}, "tensors": list(tensors), **(job or {})}
    return {"source": folder / "in.keras", "output": folder / output, **keys}


def remapped(folder, model, *tensors, **keys):
    model.save(folder / "in.keras")
    warmstart.run(job(folder, tensors or [TABLE], **keys))
    verify(folder / "out.keras")
    assert zipfile.ZipFile(folder / "out.keras").testzip() is None
    return keras.saving.load_model(folder / "out.keras")


def assert_same(old, new, tokens=KEPT + UNKNOWN):
    np.testing.assert_allclose(new(column(tokens)), old(column(tokens)), atol=1e-6)


LOOKUPS = {
    "given": lambda: layers.StringLookup(vocabulary=OLD, name="lookup"),
    "adapted": lambda: adapted(layers.StringLookup(name="lookup")),
    "buckets": lambda: layers.StringLookup(
        vocabulary=OLD, num_oov_indices=3, mask_token="", name="lookup"
    ),
    "adapted buckets": lambda: adapted(layers.StringLookup(num_oov_indices=2, name="lookup")),
    "full": lambda: adapted(layers.StringLookup(max_tokens=5, name="lookup")),
    "text": lambda: adapted(layers.TextVectorization(output_sequence_length=1, name="lookup")),
}


@pytest.mark.parametrize("lists_reserved", [False, True])
@pytest.mark.parametrize("kind", LOOKUPS)
def test_the_model_loads_with_its_new_tokens(tmp_path, kind, lists_reserved):
    old = embedded(LOOKUPS[kind]())
    ahead = old.get_layer("lookup").get_vocabulary()[: -len(OLD)]
    new = remapped(tmp_path, old, new=ahead * lists_reserved + NEW)
    assert new.get_layer("lookup").get_vocabulary() == ahead + NEW
    assert (new.get_layer("table")(new.get_layer("lookup")(column(["elm"]))).numpy() == FRESH).all()
    assert_same(old, new)


def test_training_goes_on_with_the_optimizer_s_state(tmp_path):
    old = embedded(layers.IntegerLookup(vocabulary=OLD_IDS, name="lookup"), dtype="int64")
    old.compile("adam", "mse", run_eagerly=True)
    old.train_on_batch(column(OLD_IDS), np.ones((4, 1)))
    new = remapped(tmp_path, old, new=NEW_IDS)
    assert new.get_layer("lookup").get_config()["vocabulary"] == NEW_IDS
    for model in (old, new):
        model.train_on_batch(column([11, 300]), np.zeros((2, 1)))
    assert_same(old, new, [11, 300, 2**40, 999])


@pytest.mark.parametrize("max_tokens", [20, None])
def test_a_table_with_spare_rows_keeps_its_size(tmp_path, max_tokens):
    old = embedded(adapted(layers.StringLookup(max_tokens=max_tokens, name="lookup")), 20)
    new = remapped(tmp_path, old)
    assert new.get_layer("table").input_dim == 20
    assert_same(old, new)


def test_a_token_that_no_asset_can_hold_goes_into_the_config(tmp_path):
    tokens = [*NEW, "a\u2028b", "c\nd"]
    new = remapped(tmp_path, embedded(LOOKUPS["adapted"]()), new=tokens)
    assert new.get_layer("lookup").get_vocabulary() == ["[UNK]", *tokens]


def test_the_budget_that_a_refusal_names_holds_a_large_lookup(tmp_path):
    lookup = layers.IntegerLookup(name="lookup")
    lookup.set_vocabulary(np.arange(1, 600_000))
    embedded(lookup, dtype="int64").save(tmp_path / "in.keras")
    new = str(write_tokens(tmp_path / "new.txt", [str(n) for n in range(600_005, 3, -1)]))
    keys = job(tmp_path, new=new) | {"source": "in.keras", "output": "out.keras"}
    _, refusal = run_command(tmp_path, keys | {"max_memory": "72MiB"})
    enough = int(re.search(r"at least (\d+)MiB", refusal["detail"])[1]) << 20
    status, report = run_command(tmp_path, keys | {"max_memory": enough})
    assert status == 0 and report["peak_memory"] <= enough


def with_head():
    tower = keras.Sequential(
        [
            keras.Input((1,), dtype="string"),
            LOOKUPS["adapted"](),
            layers.Embedding(5, 3, name="table"),
        ]
    )
    item = keras.Input((1,), dtype="string")
    vector = layers.Flatten()(tower(item) * 2)
    scores = layers.Dense(5, name="head", bias_initializer="random_normal")(vector)
    return keras.Model(item, layers.Reshape((1, 5))(layers.BatchNormalization(name="norm")(scores)))


def test_a_head_and_the_layers_behind_it_get_their_new_width(tmp_path):
    old = with_head()
    new = remapped(
        tmp_path, old, TABLE, {"name": "head", "cols": "items"}, {"name": "norm", "rows": "items"}
    )
    was = old.layers[1].layers[0].get_vocabulary()
    scores = [model(column(KEPT)).numpy()[:, 0] for model in (old, new)]
    for token in KEPT:
        np.testing.assert_allclose(
            scores[1][:, 1 + NEW.index(token)], scores[0][:, was.index(token)], atol=1e-6
        )


@pytest.mark.parametrize("mode", ["multi_hot", "one_hot", "count"])
def test_a_lookup_s_vector_feeds_a_wider_kernel(tmp_path, mode):
    lookup = layers.StringLookup(vocabulary=OLD, output_mode=mode, name="lookup")
    steps = [lookup, layers.Flatten(), layers.Dropout(0.1), layers.Dense(2, name="table")]
    old = keras.Sequential([keras.Input((1,), dtype="string"), *steps])
    assert_same(old, remapped(tmp_path, old))


def test_idf_weights_follow_their_tokens(tmp_path):
    lookup = layers.TextVectorization(
        vocabulary=OLD, idf_weights=[1.0, 2.0, 3.0, 4.0], output_mode="tf_idf", name="lookup"
    )
    old = keras.Sequential([keras.Input((), dtype="string"), lookup, layers.Dense(2, name="table")])
    new = remapped(tmp_path, old, TABLE, {"name": "lookup", "rows": "items"})
    np.testing.assert_allclose(new(tf.constant(KEPT)), old(tf.constant(KEPT)), atol=1e-6)


def test_an_input_as_wide_as_the_vocabulary_grows(tmp_path):
    encoder = keras.Sequential(
        [keras.Input((4,)), layers.Dropout(0.5), layers.Dense(4, name="table")]
    )
    items = keras.Input((4,))
    old = keras.Model(items, layers.Softmax()(layers.Dense(4, name="head")(encoder(items))))
    rules = {**TABLE, "cols": False}, {"name": "head", "rows": False, "cols": "items"}
    new = remapped(
        tmp_path, old, *rules, stored_in=[], old=OLD, job={"unchanged": ["*sequential*/vars/1"]}
    )
    assert (new.input_shape, new.output_shape) == ((None, 5), (None, 5))


def test_a_kernel_that_its_new_input_does_not_fit_is_refused(tmp_path):
    item = keras.Input((1,), dtype="string")
    lookup = layers.StringLookup(vocabulary=OLD, output_mode="multi_hot", name="lookup")(item)
    joined = layers.Concatenate()([lookup, layers.Dense(2, name="table")(lookup)])
    with pytest.raises(warmstart.OutputFormatError, match=r"'last' would be 8 wide"):
        remapped(tmp_path, keras.Model(item, layers.Dense(1, name="last")(joined)))


@keras.saving.register_keras_serializable("tests")
class Tower(layers.Layer):
    def __init__(self, vocab_size, spare=0, **settings):
        super().__init__(**settings)
        self.table = layers.Embedding(vocab_size + spare, 3, name="table")

    def build(self, shape):
        self.table.build(shape)

    def call(self, ids):
        return self.table(ids)


def with_tower(*sizes):
    return keras.Sequential(
        [keras.Input((1,), dtype="string"), LOOKUPS["given"](), Tower(*sizes, name="tower")]
    )


def test_a_custom_layer_s_size_follows_its_table(tmp_path):
    old = with_tower(5)
    assert_same(old, remapped(tmp_path, old))


def test_a_size_that_only_resembles_the_table_s_needs_size_in(tmp_path):
    old = with_tower(4, 1)
    with pytest.raises(warmstart.StaleEntryError, match=r"size_in: .*tower.vocab_size"):
        remapped(tmp_path, old)
    assert_same(old, remapped(tmp_path, old, size_in="tower.vocab_size"))


def test_a_second_layer_with_the_old_tokens_is_doubted_and_then_rewritten(tmp_path):
    item = keras.Input((1,), dtype="string")
    ids = LOOKUPS["given"]()(item)
    back = layers.StringLookup(vocabulary=OLD, invert=True, name="back")(ids)
    old = keras.Model(item, [layers.Embedding(5, 3, name="table")(ids), back])
    with pytest.raises(warmstart.StaleEntryError, match=r"stored_in: .*lookup.*back"):
        remapped(tmp_path, old)
    new = remapped(tmp_path, old, stored_in=["lookup", "back"])
    assert new(column(["elm"]))[1].numpy().item() == b"elm"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"new": [*NEW, "[UNK]"]}, "ahead of all tokens"),
        ({"new": {"tokens": NEW, "before": []}, "old": {"before": ["x", "y"]}}, "rows"),
        ({"job": {"exclude": ["layers/dense/*"]}}, "would lack"),
    ],
)
def test_an_archive_that_would_not_work_is_refused(tmp_path, keys, message):
    with pytest.raises(warmstart.WarmstartError, match=message):
        remapped(tmp_path, embedded(LOOKUPS["given"]()), **keys)


def test_weights_alone_make_no_archive(tmp_path):
    embedded(LOOKUPS["given"]()).save_weights(tmp_path / "in.weights.h5")
    with pytest.raises(warmstart.OutputFormatError, match=r"if the source is a \.keras file"):
        warmstart.run({"source": tmp_path / "in.weights.h5", "output": tmp_path / "out.keras"})


@pytest.mark.parametrize("counts", [(3, 3), (2, 1), (1, 2)])
@pytest.mark.parametrize(
    ("layer", "mask", "old", "new"),
    [(layers.StringLookup, "", OLD, NEW), (layers.IntegerLookup, None, OLD_IDS, NEW_IDS)],
)
def test_get_vocabulary_is_a_token_list(layer, mask, old, new, counts):
    was, now = (
        layer(vocabulary=x, mask_token=mask, num_oov_indices=n)
        for x, n in zip((old, new), counts, strict=True)
    )
    table = np.arange(float(was.vocabulary_size()))[:, None]
    made = warmstart.remap(table, was.get_vocabulary(), now.get_vocabulary())
    assert len(made) == now.vocabulary_size()
    unknown = UNKNOWN if old is OLD else [1, 2, 3]
    probes = column([token for token in new if token in old] + unknown * (counts[0] == counts[1]))
    assert (made[now(probes).numpy()] == table[was(probes).numpy()]).all()


def test_inspect_drafts_the_job_of_lookup_layers(tmp_path):
    inputs = [keras.Input((1,), dtype="string") for _ in range(3)]
    vocabularies = {"user": ["u1", "u2", "u3", "u4"], "item": OLD, "tag": ["t1", "t2", "t3"]}
    parts = []
    for given, (name, tokens) in zip(inputs, vocabularies.items(), strict=True):
        mode = "multi_hot" if name == "tag" else "int"
        ids = layers.StringLookup(vocabulary=tokens, output_mode=mode, name=f"{name}_lookup")(given)
        if name == "tag":
            parts.append(layers.Dense(2)(ids))
        else:
            parts.append(layers.Flatten()(layers.Embedding(5, 3, name=f"{name}_table")(ids)))
    old = keras.Model(inputs, layers.Dense(1)(layers.Concatenate()(parts)))
    old.save(tmp_path / "in.keras")
    facts = inspect(tmp_path / "in.keras", "--json")
    assert not facts["decide"]
    for name, tokens in vocabularies.items():
        facts["job"]["vocabularies"][name]["new"] = [*tokens[::-1], "fresh"]
    warmstart.run(facts["job"] | {"output": tmp_path / "out.keras"})
    new = keras.saving.load_model(tmp_path / "out.keras")
    batch = [column(tokens[:3]) for tokens in vocabularies.values()]
    np.testing.assert_allclose(new(batch), old(batch), atol=1e-6)


@keras.saving.register_keras_serializable("tests")
class Ranker(keras.Model):
    """Keras saves no tokens for a lookup layer made here: the config's are all there is."""

    def __init__(self, features, sizes=None):
        super().__init__()
        self.arguments = lambda: {"features": features, "sizes": sizes}
        self.lookup = layers.StringLookup(vocabulary=features["item"])
        rows = sizes["item"] if sizes else len(features["item"]) + 1
        self.table = layers.Embedding(rows, 3, name="table")

    def call(self, items):
        return self.table(self.lookup(items))

    def get_config(self):
        return self.arguments()


@pytest.mark.parametrize(
    ("kind", "sizes", "new"), [(list, None, NEW), (tuple, {"item": 5}, NEW), (list, None, NEW[:4])]
)
def test_the_tokens_in_a_subclass_s_config_are_doubted_and_then_rewritten(
    tmp_path, kind, sizes, new
):
    old = Ranker({"item": kind(OLD), "day": ["mon", "tue"]}, sizes)
    old(column(OLD))
    keys = {"old": {"tokens": OLD, "before": ["[UNK]"]}, "new": new}
    with pytest.raises(warmstart.StaleEntryError) as refusal:
        remapped(tmp_path, old, stored_in=[], **keys)
    assert "exclude" not in str(refusal.value)
    keys |= offered(refusal.value, "stored_in")
    assert_same(old, remapped(tmp_path, old, **keys), ["ash", "oak", *UNKNOWN])


def test_a_constant_of_the_graph_is_not_left_in_the_old_order(tmp_path):
    item = keras.Input((1,), dtype="string")
    scores = layers.Dense(5, name="head")(embedded(LOOKUPS["given"]())(item))
    old = keras.Model(item, scores - np.arange(5, dtype="float32"))
    with pytest.raises(warmstart.StaleEntryError, match=r"array of the shape \[5\]"):
        remapped(tmp_path, old, TABLE, {"name": "head", "cols": "items"}, new=OLD[::-1])


def test_a_table_that_started_from_given_vectors_grows(tmp_path):
    start = keras.initializers.Constant(np.arange(15.0, dtype="float32").reshape(5, 3))
    table = layers.Embedding(5, 3, embeddings_initializer=start, name="table")
    old = keras.Sequential([keras.Input((1,), dtype="string"), LOOKUPS["given"](), table])
    assert_same(old, remapped(tmp_path, old))


def test_the_graph_pairs_lookups_and_tables_that_no_name_or_size_does(tmp_path):
    item = keras.Input((1,), dtype="string")
    tokens = [OLD, ["fir", "yew", "larch", "pine"]]
    lookups = [adapted(layers.StringLookup(max_tokens=40), own) for own in tokens]
    tables = [layers.Embedding(40, 3) for _ in tokens][::-1]
    old = keras.Model(item, tables[0](lookups[0](item)) - tables[1](lookups[1](item)))
    old.save(tmp_path / "in.keras")
    facts = inspect(tmp_path / "in.keras", "--json")
    assert not facts["decide"]
    for vocabulary in facts["job"]["vocabularies"].values():
        vocabulary["new"] = ["fresh", *old.get_layer(*vocabulary["stored_in"]).get_vocabulary()[1:]]
    warmstart.run(facts["job"] | {"output": tmp_path / "out.keras"})
    assert_same(old, keras.saving.load_model(tmp_path / "out.keras"))
