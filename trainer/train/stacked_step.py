"""A faster loop for small models on a CPU: XLA compiles the loop itself, over a stack of batches of one shape.

Such a model's step takes a few hundred microseconds. Getting each batch from tf.data, and starting an XLA program
for it, would take twice as long again.
"""

from collections.abc import Iterator

import tensorflow as tf

from shardwright.trainer.data.batches import Batch
from shardwright.trainer.train.gradients import BatchTotals
from shardwright.trainer.train.step import StepResults, TrainStep


class StackedTrainStep(TrainStep):
    """Takes stacks from `Batches.stacks`. A call ends where its stack does."""

    takes_stacks = True

    def compile(self, iterator: Iterator[Batch]) -> None:
        update = self._update_function(lambda function: function, lambda function: function)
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
