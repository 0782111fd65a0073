"""Train the tiny LSTM language model in old_language_model/. Needs TensorFlow.

It is saved under the names that TensorFlow 0.12 gave an LSTMCell with two shards, beside the
accumulators of Adagrad.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

FOLDER = Path(__file__).parent / "old_language_model"
SENTENCES = "the cat sat on the mat . a dog ran to the fax . the dog sat on a log ."
TEXT = SENTENCES.split()
OLD_TOKENS = ["<unk>", *sorted(set(TEXT))]
NEW_TOKENS = ["<unk>", "the", "a", ".", "on", "to", "cat", "dog", "sat", "ran", "mat", "log"]
NEW_TOKENS += ["phone", "sofa"]
WIDTH, UNITS, LAYERS, FORGET_BIAS = 6, 8, 2, 1.0
CELL = "lm/RNN/MultiRNNCell/Cell{}/LSTMCell/"


def initial_variables():
    shapes = {
        "lm/embedding": (len(OLD_TOKENS), WIDTH),
        "lm/softmax_w": (UNITS, len(OLD_TOKENS)),
        "lm/softmax_b": (len(OLD_TOKENS),),
    }
    for layer in range(LAYERS):
        shard = (((UNITS if layer else WIDTH) + UNITS) // 2, 4 * UNITS)
        cell = CELL.format(layer)
        shapes |= {f"{cell}W_0": shard, f"{cell}W_1": shard, f"{cell}B": (4 * UNITS,)}
    rng = np.random.default_rng(0)
    return {
        name: tf.Variable(rng.uniform(-0.3, 0.3, shape).astype(np.float32))
        for name, shape in shapes.items()
    }


def logits_of(variables, ids):
    sequence = tf.unstack(tf.gather(variables["lm/embedding"], ids)[:, None])
    for cell in map(CELL.format, range(LAYERS)):
        kernel = tf.concat([variables[f"{cell}W_0"], variables[f"{cell}W_1"]], 0)
        h = c = tf.zeros((1, UNITS))
        for time, x in enumerate(sequence):
            i, j, f, o = tf.split(tf.concat([x, h], 1) @ kernel + variables[f"{cell}B"], 4, 1)
            c = tf.sigmoid(f + FORGET_BIAS) * c + tf.sigmoid(i) * tf.tanh(j)
            h = sequence[time] = tf.sigmoid(o) * tf.tanh(c)
    return tf.concat(sequence, 0) @ variables["lm/softmax_w"] + variables["lm/softmax_b"]


def main():
    variables = initial_variables()
    sums = {name: tf.Variable(tf.fill(value.shape, 0.1)) for name, value in variables.items()}
    ids = [OLD_TOKENS.index(token) for token in TEXT]

    @tf.function(autograph=False)
    def train():
        with tf.GradientTape() as tape:
            logits = logits_of(variables, ids[:-1])
            loss = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(ids[1:], logits))
        for name, gradient in tape.gradient(loss, variables).items():
            gradient = tf.convert_to_tensor(gradient)
            variables[name].assign_sub(0.3 * gradient / sums[name].assign_add(gradient**2) ** 0.5)
        return loss

    losses = [float(train()) for _ in range(400)]
    print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f}.")
    saved = variables | {f"{name}/Adagrad": value for name, value in sums.items()}
    tf.raw_ops.SaveV2(
        prefix=str(FOLDER / "model"),
        tensor_names=list(saved),
        shape_and_slices=[""] * len(saved),
        tensors=list(saved.values()),
    )
    for name, tokens in (("old", OLD_TOKENS), ("new", NEW_TOKENS)):
        (FOLDER / f"vocab-{name}.txt").write_text("".join(f"{token}\n" for token in tokens))


if __name__ == "__main__":
    main()
