"""`stored_in` and `size_in` in TensorFlow checkpoints: variables and mutable lookup tables."""

import pytest

import warmstart
from tests.checkpoints.tensorflow.cases import VALUE
from tests.stored.jobs import FRESH, NEW, NEW_IDS, OLD, OLD_IDS, inspect, job_on, verify
from tests.support.advice import offered

TOKENS = pytest.mark.parametrize(("old", "new"), [(OLD, NEW), (OLD_IDS, NEW_IDS)])
MOVED = [3, FRESH, 0, FRESH, 2]


def keys_of(tf, tokens):
    return tf.constant(tokens, tf.string if isinstance(tokens[0], str) else tf.int64)


@TOKENS
def test_tables_variables_and_sizes_are_restored_with_the_new_tokens(tf, tmp_path, old, new):
    def model(tokens):
        keys, table = keys_of(tf, tokens), tf.lookup.experimental.MutableHashTable
        return tf.train.Checkpoint(
            ids=table(keys.dtype, tf.int64, 0),
            names=table(tf.int64, keys.dtype, keys[0]),
            tokens=tf.Variable(keys[::-1]),
            n_items=tf.Variable(0),
            emb=tf.Variable([[row - 1.0] * 2 for row in range(len(tokens) + 1)]),
        )

    saved, rows = model(old), tf.range(1, 6, dtype=tf.int64)
    saved.ids.insert(keys_of(tf, old), rows[:4])
    saved.names.insert(rows[:4], keys_of(tf, old))
    saved.tokens.assign(keys_of(tf, old))
    saved.n_items.assign(4)
    paths = saved.write(str(tmp_path / "old")), tmp_path / "new"
    keys = {"tensor": "emb" + VALUE, "new": new, "stored_in": ["ids/.ATTRIBUTES/table"]}
    with pytest.raises(warmstart.StaleEntryError) as refusal:
        warmstart.run(job_on(*paths, **keys))
    keys |= offered(refusal.value, "stored_in") | offered(refusal.value, "size_in")
    job = job_on(*paths, **keys) | {"overwrite": False}
    (drafted,) = inspect(paths[0], "--json")["job"]["vocabularies"].values()
    assert (len(drafted["stored_in"]), drafted["size_in"]) == (3, keys["size_in"])
    assert [warmstart.run(job).reused for _ in range(2)] == [False, True]
    verify(paths[1])
    loaded = model(new)
    loaded.read(str(paths[1])).assert_consumed()
    assert (
        tf.gather(loaded.emb, loaded.ids.lookup(keys_of(tf, new)))[:, 0].numpy().tolist() == MOVED
    )
    expected = keys_of(tf, new).numpy().tolist()
    assert loaded.names.lookup(rows).numpy().tolist() == loaded.tokens.numpy().tolist() == expected
    assert (int(loaded.ids.size()), int(loaded.n_items)) == (5, 5)


@TOKENS
def test_the_vectors_of_a_table_follow_its_keys(tf, tmp_path, old, new):
    def model():
        table = tf.lookup.experimental.MutableHashTable(
            keys_of(tf, old).dtype, tf.float32, [9, 9.0]
        )
        return tf.train.Checkpoint(emb=table)

    saved, loaded = model(), model()
    saved.emb.insert(keys_of(tf, old), [[float(row)] * 2 for row in range(4)])
    vocabularies = {"items": {"stored_in": "emb/.ATTRIBUTES/table-keys", "new": new}}
    job = {"source": saved.write(str(tmp_path / "old")), "output": tmp_path / "new"}
    warmstart.run(job | {"vocabularies": vocabularies})
    loaded.read(str(tmp_path / "new")).assert_consumed()
    found = loaded.emb.lookup(keys_of(tf, [*new, old[1]]))[:, 0].numpy().tolist()
    assert found == [3, 1.5, 0, 1.5, 2, 9]


def test_a_dense_table_is_refused_with_its_conversion(tf, tmp_path):
    ids = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, -2, -3)
    ids.insert(keys_of(tf, OLD_IDS), tf.range(4, dtype=tf.int64))
    saved = tf.train.Checkpoint(ids=ids, emb=tf.Variable(tf.ones((4, 2))))
    keys = {"tensor": "emb" + VALUE, "new": NEW_IDS, "stored_in": "ids/.ATTRIBUTES/table"}
    with pytest.raises(warmstart.UnsupportedError, match="MutableHashTable"):
        warmstart.run(job_on(saved.write(str(tmp_path / "old")), tmp_path / "new", **keys))
