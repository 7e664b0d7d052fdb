"""A bare tokenizer on all cores, which only counts and sums the ids. It parses no JSON, and packs and writes nothing.

    bare_tokenizer.py gigatoken|tokie|tokenizers TOKENIZER.json DOCUMENTS.txt [check]

The file has `SEPARATOR` between its documents. It is taken in parts, so that the results reuse their memory, which is
faster than one call for all of it. No special token is added. Only with `check` are the ids summed.
"""

import json
import mmap
import os
import sys

import numpy as np

SEPARATOR = b"<|endoftext|>"
_PART_BYTES = 16 << 20


def with_gigatoken(path):
    import gigatoken

    tokenizer = gigatoken.Tokenizer(path)
    return lambda part: [tokenizer.encode_batch(gigatoken.BytesSource(part, separator=SEPARATOR)).layout.content.data]


def with_tokie(path):
    """Only its method for files makes no Python object for a document, so each part is given as a file in memory."""
    import tokie

    tokenizer, file = tokie.Tokenizer.from_json(path), os.memfd_create("part")

    def encode(part):
        os.ftruncate(file, os.pwrite(file, part, 0))
        return tokenizer.encode_files([f"/proc/self/fd/{file}"], SEPARATOR)[:1]

    return encode


def with_tokenizers(path):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(path).compile()

    def encode(part):
        texts = part.decode().split(SEPARATOR.decode())
        encodings = tokenizer.encode_batch(texts, add_special_tokens=False, padding=None, truncation=None)
        return (np.from_dlpack(each.ids_dlpack) for each in encodings)

    return encode


def main(library, tokenizer, documents, check=None):
    encode, start, count, total = globals()[f"with_{library}"](tokenizer), 0, 0, 0
    with open(documents, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
        while start < len(text):
            stop = text.find(SEPARATOR, start + _PART_BYTES) % (len(text) + 1)
            arrays, start = encode(text[start:stop]), stop + len(SEPARATOR)
            for ids in arrays if check else ():
                count, total = count + len(ids), total + int(ids.sum(dtype=np.int64))
    print(json.dumps([count, total]))


if __name__ == "__main__":
    main(*sys.argv[1:])
