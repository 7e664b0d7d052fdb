"""Turn raw data into TFRecord shards with a counted manifest. docs/python.md describes this interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardwright.pipelines.api import build_vocab, to_tfrecord
    from shardwright.pipelines.core.progress import Progress
    from shardwright.pipelines.core.results import DatasetResult, VocabularyResult
    from shardwright.pipelines.sink.write_dataset import WriteDataset
    from shardwright.schemas.errors import ShardwrightError

__all__ = [
    "DatasetResult",
    "Progress",
    "ShardwrightError",
    "VocabularyResult",
    "WriteDataset",
    "build_vocab",
    "to_tfrecord",
]

_MODULES = {
    "DatasetResult": ".core.results",
    "Progress": ".core.progress",
    "ShardwrightError": "shardwright.schemas.errors",
    "VocabularyResult": ".core.results",
    "WriteDataset": ".sink.write_dataset",
    "build_vocab": ".api",
    "to_tfrecord": ".api",
}


def __getattr__(name: str) -> Any:
    """Import a name when it is first used, so that `prep --help` does not wait for Arrow or Beam to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
