"""Applies the gradients of a global batch to one replica's weights.

Keras's optimizers are not used. They sum over replicas only after they clip, so exact clipping needs a second
all-reduce. They also update all of an embedding table at each step, and wait for the device to skip a float16 overflow.
This one has the same variables in the same order, so a checkpoint suits either.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf

from shardwright.trainer.run.settings import Settings

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices

_INITIAL_LOSS_SCALE = 2.0**15
_LOSS_SCALE_GROWTH_STEPS = 2_000
_BETA_1, _BETA_2 = 0.9, 0.999
_RHO = 0.9
_EPSILON = 1e-7


def updates_by_row(weight: keras.Variable, settings: Settings) -> bool:
    """Whether a sparse gradient of this weight stays sparse, so that only the rows of the batch are updated."""
    return len(weight.shape) > 1 and weight.name != "kernel" and 0 < settings.sparse_rows <= weight.shape[0]


class LossScale:
    """Keeps float16 gradients in range. The scale halves at an overflow, and doubles after many steps without one."""

    def __init__(self) -> None:
        self.scale = tf.Variable(_INITIAL_LOSS_SCALE)
        self._good_steps = tf.Variable(0, dtype=tf.int64)
        unused = [tf.Variable(0, dtype=tf.int64), tf.Variable(0.0)]  # The checkpoint format has them.
        self.variables = [*unused, self._good_steps, self.scale]

    def update(self, is_finite: tf.Tensor) -> None:
        grows = tf.equal(self._good_steps + 1, _LOSS_SCALE_GROWTH_STEPS)
        self.scale.assign(self.scale * tf.where(is_finite, tf.where(grows, 2.0, 1.0), 0.5))
        self._good_steps.assign((self._good_steps + 1) * tf.cast(is_finite & ~grows, tf.int64))


class Optimizer:
    """Create it inside the strategy's scope. Each replica applies the same gradients to its own copy of everything."""

    def __init__(self, settings: Settings, weights: list[keras.Variable]) -> None:
        self.weights = weights
        self.loss_scale = LossScale() if settings.precision == "float16" else None
        self._settings = settings
        self._rule = update_rule(settings)
        self._iterations = tf.Variable(0, dtype=tf.int64)
        self._rate = tf.Variable(settings.learning_rate)
        self._slots = [
            [
                tf.Variable(tf.fill(weight.shape, tf.constant(value, _update_dtype(weight))))
                for value in (() if weight.overwrite_with_gradient else self._rule.slots)
            ]
            for weight in weights
        ]

    @property
    def variables(self) -> list[tf.Variable]:
        scaling = self.loss_scale.variables if self.loss_scale else []
        return [*scaling, self._iterations, self._rate, *(slot for slots in self._slots for slot in slots)]

    def apply(self, gradients: list[Gradient], rate: tf.Tensor, factor: tf.Tensor | None = None) -> None:
        """Make one update. The gradients are first multiplied by `factor`, divided by the loss scale, and clipped."""
        gradients = [_without_repeats(g) if isinstance(g, tf.IndexedSlices) else g for g in gradients]
        pairs = zip(gradients, self.weights, strict=True)
        values = [
            tf.cast(_values(gradient), _update_dtype(weight))
            for gradient, weight in pairs
            if not weight.overwrite_with_gradient
        ]
        is_finite = None
        if self.loss_scale:
            is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(part)) for part in values])
            factor = (1.0 if factor is None else factor) / self.loss_scale.scale
            self.loss_scale.update(is_finite)
        if limit := self._settings.clip_norm:
            factor = 1.0 if factor is None else factor
            if self.loss_scale:  # The squares of the scaled gradients could overflow.
                norm = _norm([part * tf.cast(factor, part.dtype) for part in values])
            else:
                norm = factor * _norm(values)
            factor *= limit / tf.maximum(norm, limit)

        step = self._iterations + 1
        for weight, slots, gradient in zip(self.weights, self._slots, gradients, strict=True):
            if weight.overwrite_with_gradient:  # Keras's float8 layers pass their next scale as a gradient.
                _write(weight.value, None, gradient)
            else:
                self._update(weight, slots, gradient, factor, rate, step, is_finite)
        self._iterations.assign(step if is_finite is None else tf.where(is_finite, step, step - 1))
        self._rate.assign(rate)

    def _update(
        self,
        weight: keras.Variable,
        slots: list[tf.Variable],
        gradient: Gradient,
        factor: tf.Tensor | None,
        rate: tf.Tensor,
        step: tf.Tensor,
        is_finite: tf.Tensor | None,
    ) -> None:
        variables = [weight.value, *slots]
        rows = gradient.indices if isinstance(gradient, tf.IndexedSlices) else None
        dtype = _update_dtype(weight)
        rate, step, values = (tf.cast(value, dtype) for value in (rate, step, _values(gradient)))
        values = values if factor is None else values * tf.cast(factor, dtype)
        decay = self._settings.weight_decay if len(weight.shape) > 1 and weight.name != "bias" else 0
        if self._rule.update_in_place and rows is None and is_finite is None and dtype == weight.dtype:
            if decay:
                _write(weight.value, None, weight.value * (1 - decay * rate))
            self._rule.update_in_place(rate, step, values, *(variable.handle for variable in variables))
        else:
            applies = is_finite  # A branch on it would make the host wait for the device.
            if rows is not None:
                # Padding looks rows up too, and how much there is depends on the number of devices.
                is_used = tf.reduce_any(tf.not_equal(values, 0), list(range(1, len(weight.shape))), keepdims=True)
                applies = is_used if is_finite is None else is_used & is_finite
            with contextlib.nullcontext() if rows is None else _without_copying(weight, values):
                before = [tf.cast(_read(variable, rows), dtype) for variable in variables]
                decayed = before[0] * (1 - decay * rate) if decay else before[0]
                after = self._rule.update(rate, step, values, decayed, *before[1:])
                for variable, old, new in zip(variables, before, after, strict=True):
                    kept = new if applies is None else tf.where(applies, new, old)
                    _write(variable, rows, tf.cast(kept, variable.dtype))
        if weight.constraint:
            _write(weight.value, None, weight.constraint(weight))


@contextlib.contextmanager
def _without_copying(table: keras.Variable, gradient: tf.Tensor) -> Iterator[None]:
    """Surround an access to some rows of a table, for which TensorFlow would otherwise copy all of it."""
    # It would copy the table if the forward pass still held it, so this waits for that pass.
    with tf.control_dependencies([gradient]):
        tf.raw_ops.DisableCopyOnRead(resource=table.value.handle)
    yield
    # After the access, it would copy the table whenever the embedding layer reads it.
    tf.raw_ops.DisableCopyOnRead(resource=table.value.handle)


def _update_dtype(weight: keras.Variable) -> str:
    """A user's layer may have 16-bit weights. In float16, a gradient's square would overflow or become zero."""
    return "float32" if weight.dtype in ("float16", "bfloat16") else weight.dtype


def _norm(parts: list[tf.Tensor]) -> tf.Tensor:
    return tf.sqrt(2 * tf.add_n([tf.cast(tf.nn.l2_loss(part), tf.float32) for part in parts]))


def _values(gradient: Gradient) -> tf.Tensor:
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


def _without_repeats(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    rows, places = tf.unique(tf.cast(gradient.indices, tf.int64))
    return tf.IndexedSlices(tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows)), rows)


def _read(variable: Any, rows: tf.Tensor | None) -> tf.Tensor:
    if rows is None:
        return variable.read_value()
    return tf.raw_ops.ResourceGather(resource=variable.handle, indices=rows, dtype=variable.dtype)


def _write(variable: Any, rows: tf.Tensor | None, values: tf.Tensor) -> None:
    """Write through the handle, which is this replica's alone, whatever aggregation the variable asks for."""
    if rows is None:
        tf.raw_ops.AssignVariableOp(resource=variable.handle, value=values)
    else:
        tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=values)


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
