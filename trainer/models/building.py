"""Builds the model that a run's settings name."""

import contextlib
import pkgutil
import random
from collections.abc import Iterator

import keras
from keras.src.random import seed_generator

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.data.tensors import JoinedColumns
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.registry import is_custom, spec_of
from shardwright.trainer.models.supervised import SupervisedModel
from shardwright.trainer.run.settings import Settings


def build(dataset: Dataset, settings: Settings) -> ModelWithLoss:
    """Build the model without opening a shard.

    This seeds the global generators of Python, NumPy and TensorFlow, so that the initial weights and the dropout
    masks depend only on `settings.seed`.
    """
    spec = spec_of(settings.model)
    builder = pkgutil.resolve_name(f"{__package__}.{spec.builder}")
    with _seeded(settings.seed), _dtype_policy(settings.precision):
        if is_custom(settings.model) or not spec.takes_blueprint:
            return builder(dataset, settings)
        joined: JoinedColumns = {}
        network = builder(Blueprint(dataset.manifest, settings, joined))
        return SupervisedModel(network, dataset.manifest, settings, joined)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Give Keras a generator of its own for the layers' seeds.

    It would draw them from Python's global one, and so do other threads: Google's client does for every upload, such
    as the renewal of a lease.
    """
    keras.utils.set_random_seed(seed)
    shared, seed_generator.python_random = seed_generator.python_random, random.Random(seed)
    try:
        yield
    finally:
        seed_generator.python_random = shared


@contextlib.contextmanager
def _dtype_policy(precision: str) -> Iterator[None]:
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32" if precision == "float32" else f"mixed_{precision}")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)
