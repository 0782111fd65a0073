"""Train byte-level BPE from nothing with the tokenizers library: CORPUS NUM_MERGES OUTPUT."""

import sys

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

corpus, num_merges, output = sys.argv[1:]
alphabet = pre_tokenizers.ByteLevel.alphabet()
tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
size = len(alphabet) + int(num_merges)
trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
tokenizer.train([corpus], trainer)
tokenizer.save(output)
