"""The optimizer and the learning rate of a run's settings."""

import math

import keras

from shardwright.trainer.run.settings import Settings

_COSINE_FLOOR = 0.01
"""The share of the rate at which the cosine ends, and at which a run that is extended goes on."""


def learning_rate(settings: Settings, step: int, steps_per_epoch: int, planned_steps: int) -> float:
    """The rate of the update after `step` steps. It has no state, so a checkpoint needs none for it."""
    rate = settings.learning_rate * min((step + 1) / (settings.warmup_steps + 1), 1)
    if settings.schedule == "exponential":
        return rate * settings.decay_rate ** (step // steps_per_epoch)
    if settings.schedule == "cosine":
        left = (1 + math.cos(math.pi * min(step / planned_steps, 1))) / 2
        return rate * (_COSINE_FLOOR + (1 - _COSINE_FLOOR) * left)
    return rate


def build_optimizer(settings: Settings, network: keras.Model, replicas: int) -> keras.Optimizer:
    """An optimizer with all its variables made.

    Keras clips before it sums over the replicas. So where there is a limit, each replica must pass it an
    equal part of the whole gradient, which is then clipped at that part of the limit.
    """
    options = {
        "learning_rate": settings.learning_rate,
        "weight_decay": settings.weight_decay or None,
        "global_clipnorm": settings.clip_norm / replicas or None,
    }
    if settings.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(momentum=settings.momentum, **options)
    else:
        optimizer = keras.optimizers.get({"class_name": settings.optimizer, "config": options})
    optimizer.exclude_from_weight_decay(
        [v for v in network.trainable_variables if len(v.shape) < 2 or v.name == "bias"]
    )
    if settings.precision == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(network.trainable_variables)
    return optimizer
