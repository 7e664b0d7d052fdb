"""Builds the model that a run's settings name."""

import pkgutil

import keras

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.data.tensors import JoinedColumns
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.registry import is_custom, spec_of
from shardwright.trainer.models.supervised import SupervisedModel
from shardwright.trainer.models.target import Target
from shardwright.trainer.run.settings import Settings


def build(dataset: Dataset, settings: Settings) -> ModelWithLoss:
    """Build the model without opening a shard.

    This seeds the global generators of Python, NumPy and TensorFlow, so that the initial weights and the dropout
    masks depend only on `settings.seed`.
    """
    spec = spec_of(settings.model)
    builder = pkgutil.resolve_name(f"{__package__}.{spec.builder}")
    keras.utils.set_random_seed(settings.seed)
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32" if settings.precision == "float32" else f"mixed_{settings.precision}")
    try:
        if not spec.supervised:
            return builder(dataset, settings)
        joined: JoinedColumns = {}
        # A user's model is promised an input for each feature.
        network = builder(Blueprint(dataset.manifest, settings, None if is_custom(settings.model) else joined))
        return SupervisedModel(network, dataset.manifest, Target.of(dataset.manifest, settings), joined)
    finally:
        keras.config.set_dtype_policy(previous_policy)
