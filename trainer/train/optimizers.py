"""Builds the optimizer and computes the learning rate from a run's settings."""

import math

import keras

from shardwright.trainer.run.settings import Settings

_COSINE_FLOOR = 0.01
"""The fraction of the learning rate at which the cosine schedule ends. An extended run stays at this fraction."""


def learning_rate(settings: Settings, step: int, steps_per_epoch: int, planned_steps: int) -> float:
    """Return the rate for the update after `step` steps. The schedule is stateless, so checkpoints need not save it."""
    rate = settings.learning_rate * min((step + 1) / (settings.warmup_steps + 1), 1)
    if settings.schedule == "exponential":
        return rate * settings.decay_rate ** (step // steps_per_epoch)
    if settings.schedule == "cosine":
        remaining = (1 + math.cos(math.pi * min(step / planned_steps, 1))) / 2
        return rate * (_COSINE_FLOOR + (1 - _COSINE_FLOOR) * remaining)
    return rate


def build_optimizer(settings: Settings, network: keras.Model, replicas: int) -> keras.Optimizer:
    """Return an optimizer whose variables have all been created.

    Keras clips each replica's gradient before it sums them. To clip the total, each replica must therefore pass
    1/replicas of the total gradient, and the optimizer clips that at 1/replicas of `clip_norm`.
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
