"""The rate of the `tokenizers` library alone: `encode_batch` on all cores, with the texts already in memory.

    bare_tokenizer.py TOKENIZER.json DOCUMENTS.jsonl

Only the calls are timed. The ids are counted, and nothing is packed or written.
"""

import itertools
import json
import sys
import time

import tokenizers

_BATCH_DOCUMENTS = 1_000

tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1]).compile()
seconds = count = 0
with open(sys.argv[2], "rb") as lines:
    while texts := [json.loads(line)["text"] for line in itertools.islice(lines, _BATCH_DOCUMENTS)]:
        began = time.perf_counter()
        encodings = tokenizer.encode_batch(texts)
        seconds += time.perf_counter() - began
        count += sum(map(len, encodings))
print(json.dumps({"seconds": seconds, "tokens": count}))
