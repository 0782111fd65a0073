"""TensorFlow's own ops, with no row limit, which is their fastest setting.

Arguments: the checkpoint's prefix, the old vocabulary, the new vocabulary, the output's prefix,
and the new table's rows and columns.
"""

import sys

import tensorflow as tf

source, old_vocab, new_vocab, output = sys.argv[1:5]
rows, columns = map(int, sys.argv[5:])

old_ids, present = tf.raw_ops.GenerateVocabRemapping(
    new_vocab_file=new_vocab, old_vocab_file=old_vocab, new_vocab_offset=0, num_new_vocab=rows
)
table = tf.raw_ops.LoadAndRemapMatrix(
    ckpt_path=source,
    old_tensor_name="array",
    row_remapping=old_ids,
    col_remapping=tf.constant([], tf.int64),
    initializing_values=tf.random.normal([(rows - int(present)) * columns], stddev=0.02),
    num_rows=rows,
    num_cols=columns,
)
tf.raw_ops.SaveV2(prefix=output, tensor_names=["array"], shape_and_slices=[""], tensors=[table])
