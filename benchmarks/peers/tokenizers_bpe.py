"""A byte-level BPE from the trainer of Hugging Face's tokenizers, which reads the file itself, on all cores.

tokenizers_bpe.py TRAIN.txt SIZE OUTPUT.json
"""

import sys

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

path, size, output = sys.argv[1:]
tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
alphabet = pre_tokenizers.ByteLevel.alphabet()
tokenizer.train([path], trainers.BpeTrainer(vocab_size=int(size), initial_alphabet=alphabet, show_progress=False))
tokenizer.save(output)
