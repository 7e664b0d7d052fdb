"""Builds the model that a run's settings name."""

import contextlib
import pkgutil
import random
from collections.abc import Iterator

import keras
from keras.src.random import seed_generator

from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from shardwright.trainer.data.tensors import JoinedColumns
from shardwright.trainer.models import custom
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.custom_source import OwnModel, check_same_source, name_of
from shardwright.trainer.models.registry import FROM_PYTHON, is_custom, spec_of
from shardwright.trainer.models.supervised import SupervisedModel
from shardwright.trainer.run.folder import ARCHITECTURE_FILE, Run, mismatch_error
from shardwright.trainer.run.settings import Settings


def build(dataset: Dataset, settings: Settings, given: OwnModel | None = None) -> ModelWithLoss:
    """Build the model without opening a shard. `given` is the user's own, if the settings do not name its file.

    This seeds the global generators of Python, NumPy and TensorFlow, so that the initial weights and the dropout
    masks depend only on `settings.seed`.
    """
    spec = spec_of(settings.model)
    builder = pkgutil.resolve_name(f"{__package__}.{spec.builder}")
    with _seeded(settings.seed), _dtype_policy(settings.precision):
        if is_custom(settings.model):
            return builder(dataset, settings, given)
        if not spec.takes_blueprint:
            return builder(dataset, settings)
        joined: JoinedColumns = {}
        network = builder(Blueprint(dataset.manifest, settings, joined))
        return SupervisedModel(network, dataset.manifest, settings, joined)


def rebuild(run: Run, settings: Settings, given: OwnModel | None) -> ModelWithLoss:
    """Build a stored run's model. The user's code runs only if it is `given`, and must be what the run started with."""
    if is_custom(settings.model) and given is None and storage.exists(path := run.path(ARCHITECTURE_FILE)):
        network = custom.deserialize_architecture(storage.read(path), path)
        return SupervisedModel(network, run.dataset.manifest, settings)
    if is_custom(settings.model) or given not in (None, settings.model):
        check_same_source(run, name_of(given))
    model = build(run.dataset_copy, settings, given)
    if settings.model == FROM_PYTHON and (digest := custom.network_digest(model.network)) != run.metadata.model_digest:
        raise mismatch_error(run.folder, "the network", run.metadata.model_digest, digest)
    return model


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
