"""rensa's MinHash signatures of word 5-grams, with nothing done with them.

rensa_signatures.py FILE.jsonl WORKERS
"""

import multiprocessing
import os
import sys

import orjson
from rensa import RMinHash

_BATCH_BYTES = 1 << 17
"""The shingles of a larger batch fall out of the CPU's cache."""


def shingles(text):
    words = text.lower().split()
    return list(map(" ".join, zip(words, words[1:], words[2:], words[3:], words[4:], strict=False)))


def sign(path, start, stop):
    count = 0
    with open(path, "rb") as file:
        file.seek(start)
        start += len(file.readline()) if start else 0
        while start <= stop and (lines := file.readlines(min(_BATCH_BYTES, stop - start + 1))):
            RMinHash.digest_matrix_from_token_sets([shingles(orjson.loads(line)["text"]) for line in lines], 128, 1)
            start, count = start + sum(map(len, lines)), count + len(lines)
    return count


if __name__ == "__main__":
    os.environ["RAYON_NUM_THREADS"] = "1"  # Each core has a process already.
    path, workers = sys.argv[1], int(sys.argv[2])
    edges = [os.path.getsize(path) * worker // workers for worker in range(workers + 1)]
    with multiprocessing.Pool(workers) as pool:
        print(sum(pool.starmap(sign, [(path, edges[n], edges[n + 1]) for n in range(workers)])))
