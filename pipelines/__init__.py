"""Turn raw data into TFRecord shards with a counted manifest. docs/guide/python.md describes this interface."""

import importlib
from typing import Any

_MODULES = {
    "DatasetResult": ".core.results",
    "Progress": ".core.results",
    "ShardwrightError": "shardwright.schemas.errors",
    "VocabularyResult": ".core.results",
    "WriteDataset": ".sink.write_dataset",
    "build_vocab": ".api",
    "to_tfrecord": ".api",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """Import a name when it is first used, so that `prep --help` does not wait for Arrow or Beam to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
