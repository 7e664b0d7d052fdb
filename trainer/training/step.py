"""The compiled training loop, which makes many steps in one call, on any number of replicas."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from shardwright.trainer.data.batches import Batch
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.run.checkpoints import Variables
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.settings import Settings
from shardwright.trainer.training.devices import HOST, Devices
from shardwright.trainer.training.gradients import BatchGradients, BatchTotals
from shardwright.trainer.training.optimizer import Optimizer, updates_by_row
from shardwright.trainer.training.setup import training_order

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


class StepResults(NamedTuple):
    """The results of one call. Each array has an element for each step, up to the first whose loss is not finite."""

    totals: BatchTotals
    learning_rates: np.ndarray
    non_finite_loss: float | None


class TrainStep:
    """Applies optimizer updates to a model. Create it inside the scope of the devices' strategy.

    A call runs one graph whatever its number of steps, so that number changes no result. The loop's condition reads
    nothing that a device computes, so the host can queue the next step while the device works on this one.
    """

    takes_stacks = False

    def __init__(self, model: ModelWithLoss, run: Run, devices: Devices, xla: bool) -> None:
        self._model, self._run, self._devices = model, run, devices
        self.xla = xla
        # Several workers would not all end a late call at the same step.
        self.can_end_early = devices.share.count == devices.share.replicas and not self.takes_stacks
        # A collective must have one shape for all steps of a call, and the rows of a sparse gradient vary in number.
        self.needs_single_steps = devices.share.replicas > 1 and _updates_any_by_row(model, run.settings)
        self._optimizer = Optimizer(run.settings, model.network.trainable_variables)
        self.graph_function: Any = None

    @property
    def variables(self) -> Variables:
        """Everything that training changes. A network's variables include the states of its random generators."""
        return {"model": self._model.network.variables, "optimizer": self._optimizer.variables}

    def compile(self, iterator: Iterator[Batch]) -> None:
        """Trace the loop once, for every batch shape. Call it outside the strategy's scope."""
        strategy = self._devices.strategy
        # XLA compiles neither an all-reduce nor an update by row, so then it gets only the gradients of each part.
        is_whole = is_plain_step(self._model, self._run.settings, self._devices)
        update = _xla_if(self.xla and is_whole)(self._update_function(xla_for_parts=self.xla and not is_whole))
        with tf.device(HOST):
            self._is_late = tf.Variable(False)

        def train(steps_done: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, ...]:
            steps, rates = self._schedule(steps_done, count)
            narrow_rates = tf.cast(rates, tf.float32)

            def goes_on(index: tf.Tensor, _: tf.TensorArray) -> tf.Tensor:
                with tf.device(HOST):
                    return index < tf.where(self._is_late, 1, count)

            def step(index: tf.Tensor, totals: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
                on_replicas = strategy.run(update, (next(iterator), steps[index], narrow_rates[index]))
                return index + 1, totals.write(index, strategy.experimental_local_results(on_replicas)[0])

            unfilled = tf.TensorArray(tf.float32, count, element_shape=[len(BatchTotals._fields)])
            done, filled = tf.while_loop(goes_on, step, (0, unfilled), parallel_iterations=1)
            return self._outputs(filled.stack()[:done], rates)

        signature = [tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.int32)]
        self.graph_function = tf.function(train, signature, autograph=False).get_concrete_function()

    def __call__(self, steps_done: int, count: int, max_seconds: float) -> StepResults:
        """Make `count` steps. If it `can_end_early`, end with the step in progress after `max_seconds`."""
        with self._deadline(max_seconds) if self.can_end_early and count > 1 else contextlib.nullcontext():
            return self._results(self.graph_function(tf.constant(steps_done, tf.int64), tf.constant(count)))

    def _schedule(self, steps_done: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the numbers, from 0, and the learning rates of the next `count` steps."""
        run, steps = self._run, tf.range(steps_done, steps_done + tf.cast(count, tf.int64))
        steps_per_epoch = training_order(run).steps_per_epoch
        return steps, learning_rates(run.settings, steps, steps_per_epoch, run.metadata.planned_steps)

    @staticmethod
    def _outputs(totals: tf.Tensor, rates: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Add the number of steps before the first whose loss is not finite."""
        return totals, rates, tf.reduce_sum(tf.math.cumprod(tf.cast(tf.math.is_finite(totals[:, 0]), tf.float32)))

    @staticmethod
    def _results(outputs: tuple[tf.Tensor, ...]) -> StepResults:
        totals, rates, num_finite = (output.numpy() for output in outputs)
        good = int(num_finite)
        non_finite_loss = float(totals[good, 0]) if good < len(totals) else None
        return StepResults(BatchTotals(*totals[:good].T.astype(np.float64)), rates[:good], non_finite_loss)

    @contextlib.contextmanager
    def _deadline(self, seconds: float) -> Iterator[None]:
        """The graph cannot read a clock itself, because TensorFlow forbids that when it is deterministic."""
        timer = threading.Timer(seconds, self._is_late.assign, [True])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            self._is_late.assign(False)

    def _update_function(self, xla_for_parts: bool) -> Callable[..., tf.Tensor]:
        """Return one replica's step, which gives the global batch's totals."""
        optimizer, replicas = self._optimizer, self._devices.share.replicas
        batch_gradients = BatchGradients(self._model, optimizer, self._run.settings, replicas, _xla_if(xla_for_parts))

        def update(batch: Batch, step: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
            gradients, factor, totals = batch_gradients(batch, step)
            optimizer.apply(gradients, rate, factor)
            return totals

        return update


class StackedTrainStep(TrainStep):
    """Takes stacks from `Batches.stacks`. A call ends where its stack does.

    For small models on a CPU, XLA compiles the loop itself, over a stack of batches of one shape. Such a model's step
    takes a few hundred microseconds. Getting each batch from tf.data, and starting an XLA program for it, would take
    twice as long again.
    """

    takes_stacks = True

    def compile(self, iterator: Iterator[Batch]) -> None:
        update = self._update_function(xla_for_parts=False)
        self._iterator = iterator
        self._position = self._stack_size = self._capacity = 0

        @tf.function(jit_compile=True, autograph=False)
        def loop(stack: Batch, position: tf.Tensor, count: tf.Tensor, steps: tf.Tensor, rates: tf.Tensor) -> tf.Tensor:
            def step(index: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                batch = tf.nest.map_structure(lambda values: tf.gather(values, position + index), stack)
                new = update(batch, tf.gather(steps, index), tf.gather(rates, index))
                return index + 1, tf.tensor_scatter_nd_update(totals, [[index]], [new])

            unfilled = tf.zeros([tf.size(steps), len(BatchTotals._fields)])
            return tf.while_loop(lambda index, _: index < count, step, (0, unfilled))[1]

        def train(stack: Batch, numbers: tf.Tensor) -> tuple[tf.Tensor, ...]:
            position, count, capacity = tf.unstack(tf.cast(numbers[1:], tf.int32))
            steps, rates = self._schedule(numbers[0], capacity)
            padded = tf.nest.map_structure(lambda values: _padded(values, capacity), stack)
            return self._outputs(loop(padded, position, count, steps, tf.cast(rates, tf.float32))[:count], rates)

        signature = [iterator.element_spec, tf.TensorSpec([4], tf.int64)]  # type: ignore[attr-defined]
        self.graph_function = tf.function(train, signature, autograph=False).get_concrete_function()

    def __call__(self, steps_done: int, count: int, max_seconds: float) -> StepResults:
        if self._position == self._stack_size:
            self._stack, self._position = next(self._iterator), 0
            self._stack_size = len(self._stack.rows)
            # XLA compiles once for each shape, so stacks are padded to a size that seldom changes.
            self._capacity = max(self._capacity, 1 << self._stack_size.bit_length())
        count = min(count, self._stack_size - self._position)
        numbers = tf.constant([steps_done, self._position, count, self._capacity], tf.int64)
        self._position += count
        return self._results(self.graph_function(self._stack, numbers))


def _padded(values: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    padding = tf.zeros(tf.concat([[size - tf.shape(values)[0]], tf.shape(values)[1:]], axis=0), values.dtype)
    return tf.concat([values, padding], axis=0)


def is_plain_step(model: ModelWithLoss, settings: Settings, devices: Devices) -> bool:
    """Whether a step is one part on one replica, and updates whole weights. XLA can compile all of such a step."""
    return devices.share.replicas * settings.accumulate == 1 and not _updates_any_by_row(model, settings)


def _updates_any_by_row(model: ModelWithLoss, settings: Settings) -> bool:
    return any(updates_by_row(weight, settings) for weight in model.network.trainable_variables)


def _xla_if(wanted: bool) -> Callable[[Callable], Callable]:
    return tf.function(jit_compile=True, autograph=False) if wanted else lambda function: function
