"""The names of a dataset's files. No other module constructs one."""

import re

TRAIN = "train"
"""The default split."""

MANIFEST = "manifest.json"
TFDS_INFO = "dataset_info.json"
TFDS_FEATURES = "features.json"
SPLIT_PATTERN = "[A-Za-z0-9_]+"
FINGERPRINT_LENGTH = 12
"""In hex digits. An overwrite gets the same name as the fingerprint before it with a probability of 2^-48."""
FINGERPRINT_PATTERN = f"[0-9a-f]{{{FINGERPRINT_LENGTH}}}"


def is_split_name(name: str) -> bool:
    # TensorFlow Datasets reserves `all` for the union of the splits.
    return re.fullmatch(SPLIT_PATTERN, name) is not None and name.lower() != "all"


def shard(split: str, fingerprint: str, number: int, compression: str | None = None) -> str:
    return f"{split}-{fingerprint}-{number:05d}.tfrecord" + (".gz" if compression else "")


def index(split: str, fingerprint: str, number: int) -> str:
    return f"{split}-{fingerprint}-{number:05d}.index"


def rejects(fingerprint: str, number: int) -> str:
    return f"rejects-{fingerprint}-{number:05d}.jsonl"


def input_list(fingerprint: str, num_inputs: int) -> str:
    """An append makes a longer list, which then has another name."""
    return f"inputs-{fingerprint}-{num_inputs}.jsonl"


def job_file(kind: str, fingerprint: str, number: int, extension: str) -> str:
    """A file that only later jobs on the dataset read."""
    return f"{kind}-{fingerprint}-{number:05d}.{extension}"


def vocabulary(fingerprint: str) -> str:
    return f"vocab-{fingerprint}.txt"


def sidecar(vocabulary_path: str) -> str:
    return f"{vocabulary_path}.meta.json"


def tokenizer_json(fingerprint: str) -> str:
    return f"tokenizer-{fingerprint}.json"


def embeddings(fingerprint: str) -> str:
    return f"embeddings-{fingerprint}.npy"


def categories(fingerprint: str) -> str:
    return f"categories-{fingerprint}.json"
