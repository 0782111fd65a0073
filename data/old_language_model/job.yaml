# A language model with the variable names of TensorFlow 0.12 becomes a PyTorch state dict
# with a new vocabulary:  warmstart run data/old_language_model/job.yaml
source: model
output: out/model.pt
vocabularies:
  words: {old: vocab-old.txt, new: vocab-new.txt}
exclude: ["*/Adagrad"]
tensors:
  - {name: lm/embedding, rows: words}
  - {name: lm/softmax_w, cols: words}
  - {name: lm/softmax_b, rows: words}
rename:
  - {preset: tf-rnn-1.15}
  - {pattern: lm/embedding, to: embedding.weight}
  - {pattern: 'lm/(softmax_[wb])', to: '\1'}
rnn:
  - name: lm/
    from: tf_cell
    to: torch
    prefix: lstm.
    forget_bias: 1
    rnn_mode: lstm
    num_layers: 2
    num_units: 8
    input_size: 6
