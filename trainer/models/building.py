"""Makes the learner that a run's settings name."""

import keras

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.models import cnn, custom, gru, linear, mlp
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.features import Target
from shardwright.trainer.models.quick_thoughts import QuickThoughts
from shardwright.trainer.models.registry import is_custom
from shardwright.trainer.models.skip_gram import SkipGram
from shardwright.trainer.models.supervised import SupervisedModel
from shardwright.trainer.run.settings import Settings

_SUPERVISED = {"linear": linear.build, "mlp": mlp.build, "cnn": cnn.build, "gru": gru.build}
_UNSUPERVISED = {"quick-thoughts": QuickThoughts, "skip-gram": SkipGram}


def build(dataset: Dataset, settings: Settings) -> ModelWithLoss:
    """A learner whose first weights and dropout follow from the seed. No shard is opened."""
    keras.utils.set_random_seed(settings.seed)
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32" if settings.precision == "float32" else f"mixed_{settings.precision}")
    try:
        if settings.model in _UNSUPERVISED:
            return _UNSUPERVISED[settings.model](dataset, settings)
        blueprint = Blueprint(dataset.manifest, settings)
        if is_custom(settings.model):
            network = custom.build(settings.model, blueprint)
        else:
            network = _SUPERVISED[settings.model](blueprint)
        return SupervisedModel(network, dataset.manifest, Target.of(dataset.manifest, settings))
    finally:
        keras.config.set_dtype_policy(before)
