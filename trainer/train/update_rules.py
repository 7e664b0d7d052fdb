"""The arithmetic of each optimizer, with Keras's formulas and constants. A test holds each equal to Keras's own."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from shardwright.trainer.run.settings import Settings

_BETA_1, _BETA_2 = 0.9, 0.999
_RHO = 0.9
_EPSILON = 1e-7


class UpdateRule(NamedTuple):
    slots: tuple[float, ...]
    """The initial value of each slot: an array of state that has the shape of its weight."""
    update: Callable[..., tuple[tf.Tensor, ...]]
    """From (rate, step from 1, gradient, weight, *slots) to the new (weight, *slots), element by element."""
    update_in_place: Callable[..., None] | None = None
    """The same in one kernel, on the variables' handles."""


def update_rule(settings: Settings) -> UpdateRule:
    def momentum(rate: tf.Tensor, _: tf.Tensor, gradient: tf.Tensor, weight: tf.Tensor, velocity: tf.Tensor) -> tuple:
        velocity = velocity * settings.momentum - gradient * rate
        return weight + velocity, velocity

    return {
        "adam": UpdateRule((0, 0), _adam, _adam_in_place),
        "sgd": UpdateRule((0,), momentum) if settings.momentum else UpdateRule((), _sgd),
        "rmsprop": UpdateRule((0,), _rmsprop),
        "adagrad": UpdateRule((0.1,), _adagrad),
    }[settings.optimizer]


def _sgd(rate: tf.Tensor, _: tf.Tensor, gradient: tf.Tensor, weight: tf.Tensor) -> tuple:
    return (weight - gradient * rate,)


def _rmsprop(rate: tf.Tensor, _: tf.Tensor, gradient: tf.Tensor, weight: tf.Tensor, squares: tf.Tensor) -> tuple:
    squares = _RHO * squares + (1 - _RHO) * tf.square(gradient)
    return weight - rate * gradient * tf.math.rsqrt(squares + _EPSILON), squares


def _adagrad(rate: tf.Tensor, _: tf.Tensor, gradient: tf.Tensor, weight: tf.Tensor, squares: tf.Tensor) -> tuple:
    squares += tf.square(gradient)
    return weight - rate * gradient * tf.math.rsqrt(squares + _EPSILON), squares


def _adam(
    rate: tf.Tensor, step: tf.Tensor, gradient: tf.Tensor, weight: tf.Tensor, mean: tf.Tensor, squares: tf.Tensor
) -> tuple:
    corrected_rate = rate * tf.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step)
    mean += (gradient - mean) * (1 - _BETA_1)
    squares += (tf.square(gradient) - squares) * (1 - _BETA_2)
    return weight - mean * corrected_rate / (tf.sqrt(squares) + _EPSILON), mean, squares


def _adam_in_place(
    rate: tf.Tensor, step: tf.Tensor, gradient: tf.Tensor, weight: tf.Tensor, mean: tf.Tensor, squares: tf.Tensor
) -> None:
    tf.raw_ops.ResourceApplyAdam(
        var=weight,
        m=mean,
        v=squares,
        beta1_power=_BETA_1**step,
        beta2_power=_BETA_2**step,
        lr=rate,
        beta1=_BETA_1,
        beta2=_BETA_2,
        epsilon=_EPSILON,
        grad=gradient,
    )
