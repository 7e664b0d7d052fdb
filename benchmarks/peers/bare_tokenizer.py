"""A bare tokenizer on all cores, which reads the documents and keeps or counts their ids. It packs and writes nothing.

    bare_tokenizer.py gigatoken|tokie|tokenizers TOKENIZER.json DOCUMENTS.jsonl DOCUMENTS.txt

The second file has the same documents with a separator between them, which is what tokie reads by itself, and what
gigatoken reads fastest. No special token is added. It prints the number of ids and their sum.
"""

import itertools
import json
import sys
import time

SEPARATOR = b"<|endoftext|>"
_BATCH_DOCUMENTS = 1_000


def with_gigatoken(tokenizer, _, text):
    import awkward
    import gigatoken

    ids = gigatoken.Tokenizer(tokenizer).encode_files(gigatoken.TextFileSource([text], separator=SEPARATOR))
    return [awkward.to_numpy(awkward.flatten(ids))]


def with_tokie(tokenizer, _, text):
    import tokie

    return [tokie.Tokenizer.from_json(tokenizer).encode_files([text], SEPARATOR)[0]]


def with_tokenizers(tokenizer, _, text):
    import numpy as np
    import tokenizers

    library, arrays = tokenizers.Tokenizer.from_file(tokenizer).compile(), []
    with open(text, encoding="utf-8", newline="") as file:
        documents = iter(file.read().split(SEPARATOR.decode()))
    while texts := list(itertools.islice(documents, _BATCH_DOCUMENTS)):
        encodings = library.encode_batch(texts, add_special_tokens=False, padding=None, truncation=None)
        arrays += [np.from_dlpack(each.ids_dlpack) for each in encodings]
    return arrays


if __name__ == "__main__":
    arrays = globals()[f"with_{sys.argv[1]}"](*sys.argv[2:])
    began = time.perf_counter()
    totals = {"tokens": sum(map(len, arrays)), "sum": sum(int(each.sum(dtype="int64")) for each in arrays)}
    print(json.dumps(totals | {"checking": time.perf_counter() - began}))
