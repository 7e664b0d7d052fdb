"""Read a Shardwright dataset into TensorFlow, and train on it.

The public names are `load_dataset`, `train`, `Predictor`, and `Blueprint`, from which a custom model is built.
They are imported on first use, so that `trainer --help` does not have to import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardwright.trainer.api import TrainResult, train
    from shardwright.trainer.data.loading import load_dataset
    from shardwright.trainer.infer.predictor import Predictor
    from shardwright.trainer.models.blueprint import Blueprint

__all__ = ["Blueprint", "Predictor", "TrainResult", "load_dataset", "train"]

_MODULE_OF = {"Blueprint": "models.blueprint", "Predictor": "infer.predictor", "load_dataset": "data.loading"}
_MODULE_OF |= {"TrainResult": "api", "train": "api"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
