"""Turn raw data into TFRecord shards with a counted manifest. docs/python.md describes this interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardwright.pipelines.api import DatasetResult, VocabularyResult, build_vocab, to_tfrecord
    from shardwright.pipelines.core.progress import Progress

__all__ = ["DatasetResult", "Progress", "VocabularyResult", "build_vocab", "to_tfrecord"]

_MODULES = {"Progress": "core.progress"}


def __getattr__(name: str) -> Any:
    """Import a name when it is first used, so that `prep --help` does not wait for Arrow to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
