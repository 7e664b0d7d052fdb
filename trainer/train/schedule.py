"""The learning rate as a function of the step. It has no state, so checkpoints need not save it."""

import math

import tensorflow as tf

from shardwright.trainer.run.settings import Settings

_COSINE_FLOOR = 0.01
"""The fraction of the learning rate at which the cosine schedule ends. An extended run stays at this fraction."""


def learning_rates(settings: Settings, steps_done: tf.Tensor, steps_per_epoch: int, planned_steps: int) -> tf.Tensor:
    """Return, in float64, the rate of the update that follows each of `steps_done`."""
    steps = tf.cast(steps_done, tf.float64)
    rates = settings.learning_rate * tf.minimum((steps + 1) / (settings.warmup_steps + 1), 1)
    if settings.schedule == "exponential":
        return rates * settings.decay_rate ** tf.floor(steps / steps_per_epoch)
    if settings.schedule == "cosine":
        remaining = (1 + tf.cos(math.pi * tf.minimum(steps / planned_steps, 1))) / 2
        return rates * (_COSINE_FLOOR + (1 - _COSINE_FLOOR) * remaining)
    return rates
