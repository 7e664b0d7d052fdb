"""Computes the gradients of a global batch: on each replica, in one part or several, and then over all replicas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from shardwright.trainer.data.batches import Batch
from shardwright.trainer.data.tensors import with_shape
from shardwright.trainer.models.base import ContrastiveModel, ExampleLosses, ModelWithLoss
from shardwright.trainer.run.settings import Settings
from shardwright.trainer.training.optimizer import Gradient, Optimizer, updates_by_row


class BatchTotals(NamedTuple):
    """The sums of `ExampleLosses` over a batch, and the number of examples in it. In a graph they are one vector."""

    loss: Any
    correct: Any
    weight: Any
    examples: Any


def replica_totals(losses: ExampleLosses, batch: Batch) -> tf.Tensor:
    """Return one replica's contribution to the `BatchTotals`, as a vector."""
    return tf.reduce_sum(example_totals(losses, batch), axis=1)


def example_totals(losses: ExampleLosses, batch: Batch) -> tf.Tensor:
    """Return a matrix with a row for each field of `BatchTotals`, and a column for each example."""
    return tf.stack([losses.loss, losses.correct, losses.weight, tf.cast(batch.real, tf.float32)])


class BatchGradients:
    """A function that each replica calls with its slice of a batch."""

    def __init__(
        self, model: ModelWithLoss, optimizer: Optimizer, settings: Settings, replicas: int, compile_part: Callable
    ) -> None:
        """`compile_part` wraps the function for one part of the batch, which XLA may compile."""
        self._model, self._optimizer, self._settings = model, optimizer, settings
        self._replicas = replicas
        self._compile_part = compile_part
        self.is_one_part = replicas * settings.accumulate == 1

    def __call__(self, batch: Batch, step: tf.Tensor) -> tuple[list[Gradient], tf.Tensor | None, tf.Tensor]:
        """Return the global batch's gradients, a factor that they still need or None, and its totals."""
        num_parts = self._settings.accumulate
        of_part = self._compile_part(self._of_part)
        if num_parts == 1:
            *gradients, totals = of_part(batch, step)
        elif isinstance(self._model, ContrastiveModel):
            *gradients, totals = self._accumulate_contrastive(self._model, batch)
        else:
            *gradients, totals = _sum_over(num_parts, lambda index: of_part(_part(batch, index, num_parts), step))
        if self.is_one_part:
            return gradients, None, totals
        if self._replicas > 1:
            *gradients, totals = _all_reduce([*gradients, totals])
        return gradients, self._settings.batch_size / tf.maximum(totals[2], 1), totals

    def _of_part(self, batch: Batch, step: tf.Tensor) -> list[Gradient]:
        with tf.GradientTape() as tape:
            totals = replica_totals(losses := self._model.compute_loss(batch, step, training=True), batch)
            objective = self._objective(tf.reduce_sum(losses.loss), totals[2])
        return [*self._differentiate(tape, objective), totals]

    def _accumulate_contrastive(self, model: ContrastiveModel, batch: Batch) -> list[Gradient]:
        """The loss needs every example's output at once, so the network runs twice on each part.

        The first pass keeps only the outputs, which give the loss and its gradient for each output. The second repeats
        it with the same dropout, and carries those gradients back to the weights.
        """
        num_parts = self._settings.accumulate

        def forward(index: tf.Tensor) -> tf.Tensor:
            return model.forward(_part(batch, index, num_parts).features, training=True)

        seeds = [(seed.value, seed.value.read_value()) for seed in model.dropout_seeds]
        outputs = tf.map_fn(forward, tf.range(num_parts), parallel_iterations=1, fn_output_signature=tf.float32)
        for seed, before in seeds:
            seed.assign(before)
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            totals = replica_totals(model.compare(tf.concat(tf.unstack(outputs, num_parts), axis=0), batch), batch)
            loss = totals[0]
        upstream = tape.gradient(loss, outputs)

        def backward(index: tf.Tensor) -> list[Gradient]:
            with tf.GradientTape() as tape:
                objective = self._objective(tf.reduce_sum(forward(index) * upstream[index]), totals[2] / num_parts)
            return self._differentiate(tape, objective)

        return [*_sum_over(num_parts, backward), totals]

    def _objective(self, loss: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        """Turn the summed loss of one part into that part's share of the mean loss and of the penalties."""
        network, settings, weight = self._model.network, self._settings, tf.stop_gradient(weight)
        penalties = [tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in network.losses]
        if settings.l2:
            dense = (v for v in network.trainable_variables if v.name == "kernel" and len(v.shape) == 2)
            penalties += [settings.l2 * tf.nn.l2_loss(kernel.value) for kernel in dense]
        if penalties:
            loss += weight * tf.add_n(penalties)
        # With several parts, the global batch's weight is not known yet. The factor from `__call__` corrects for it.
        loss /= tf.maximum(weight, 1) if self.is_one_part else settings.batch_size
        return loss * self._optimizer.loss_scale.scale if self._optimizer.loss_scale else loss

    def _differentiate(self, tape: tf.GradientTape, objective: tf.Tensor) -> list[Gradient]:
        weights = self._optimizer.weights
        gradients = tape.gradient(objective, [weight.value for weight in weights], unconnected_gradients="zero")
        return [
            tf.IndexedSlices(gradient.values, gradient.indices)
            if isinstance(gradient, tf.IndexedSlices) and updates_by_row(weight, self._settings)
            else with_shape(tf.convert_to_tensor(gradient), weight.shape)  # Sequences of any length may hide it.
            for gradient, weight in zip(gradients, weights, strict=True)
        ]


def _part(batch: Batch, index: tf.Tensor, num_parts: int) -> Batch:
    """Return one of a batch's equal parts. `Share` pads a replica's rows, so that they divide evenly."""
    size = tf.size(batch.rows) // num_parts
    return tf.nest.map_structure(lambda values: values[index * size : (index + 1) * size], batch)


def _sum_over(count: int, compute: Callable[[tf.Tensor], list[Gradient]]) -> list[Gradient]:
    """Sum the results for each index, one index at a time, so that only one part's activations are held."""

    def add(total: Gradient, more: Gradient) -> Gradient:
        if isinstance(total, tf.IndexedSlices):
            return tf.IndexedSlices(
                tf.concat([total.values, more.values], axis=0), tf.concat([total.indices, more.indices], axis=0)
            )
        return tf.ensure_shape(total + more, total.shape)

    def add_next(index: tf.Tensor, totals: list[Gradient]) -> tuple[tf.Tensor, list[Gradient]]:
        return index + 1, list(map(add, totals, compute(index)))

    first = compute(tf.constant(0))
    with tf.control_dependencies(tf.nest.flatten(first, expand_composites=True)):
        second = tf.identity(1)
    return tf.while_loop(lambda index, _: index < count, add_next, (second, first), parallel_iterations=1)[1]


def _all_reduce(values: list[Gradient]) -> list[Gradient]:
    """Sum over all replicas. Everything dense travels as one vector, and of a sparse gradient only its rows do."""
    replica = tf.distribute.get_replica_context()
    dense = [value for value in values if not isinstance(value, tf.IndexedSlices)]
    packed = tf.concat([tf.cast(tf.reshape(value, [-1]), tf.float32) for value in dense], axis=0)
    sums = iter(tf.split(replica.all_reduce("SUM", packed), [value.shape.num_elements() for value in dense]))
    return [
        tf.IndexedSlices(replica.all_gather(value.values, axis=0), replica.all_gather(value.indices, axis=0))
        if isinstance(value, tf.IndexedSlices)
        else tf.cast(tf.reshape(next(sums), value.shape), value.dtype)
        for value in values
    ]
