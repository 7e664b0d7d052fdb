"""SentencePiece's BPE, learned on all cores.

    sentencepiece_bpe.py learn PREFIX TRAIN.txt SIZE THREADS default|lossless
    sentencepiece_bpe.py count PREFIX DEV.txt

By default it normalizes text, and has an unknown token. `lossless` turns on the options that keep every byte.
"""

import json
import sys

import sentencepiece

_LOSSLESS = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
_LOSSLESS |= {"allow_whitespace_only_pieces": True}

command, prefix, path, *rest = sys.argv[1:]
if command == "learn":
    size, threads, mode = rest
    settings = {"vocab_size": int(size), "num_threads": int(threads)} | (_LOSSLESS if mode == "lossless" else {})
    sentencepiece.SentencePieceTrainer.train(
        input=path, model_prefix=prefix, model_type="bpe", minloglevel=2, **settings
    )
else:
    with open(path, encoding="utf-8") as lines:
        ids = sentencepiece.SentencePieceProcessor(f"{prefix}.model").encode([line.rstrip("\n") for line in lines])
    print(json.dumps({"tokens": sum(map(len, ids))}))
