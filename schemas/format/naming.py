"""The names of a dataset's files. Nothing else makes one up."""

import re

TRAIN = "train"
"""The split of every row that is given no other."""

MANIFEST = "manifest.json"
TFDS_INFO = "dataset_info.json"
TFDS_FEATURES = "features.json"
SPLIT_PATTERN = "[A-Za-z0-9_]+"
GENERATION_LENGTH = 12
"""Hex digits. Two of a folder's generations share a name by chance once in 2^48 overwrites."""
GENERATION_PATTERN = f"[0-9a-f]{{{GENERATION_LENGTH}}}"


def is_split_name(name: str) -> bool:
    # TensorFlow Datasets keeps `all` for the union of the splits.
    return re.fullmatch(SPLIT_PATTERN, name) is not None and name.lower() != "all"


def shard(split: str, generation: str, number: int, compression: str | None = None) -> str:
    return f"{split}-{generation}-{number:05d}.tfrecord" + (".gz" if compression else "")


def index(split: str, generation: str, number: int) -> str:
    return f"{split}-{generation}-{number:05d}.index"


def rejects(generation: str, number: int) -> str:
    return f"rejects-{generation}-{number:05d}.jsonl"


def vocabulary(generation: str) -> str:
    return f"vocab-{generation}.txt"


def sidecar(vocabulary_path: str) -> str:
    return f"{vocabulary_path}.meta.json"


def tokenizer_json(generation: str) -> str:
    return f"tokenizer-{generation}.json"


def embeddings(generation: str) -> str:
    return f"embeddings-{generation}.npy"
