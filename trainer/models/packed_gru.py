"""On a CPU, runs the built-in models' GRUs over real steps alone, as cuDNN does on a GPU.

Keras's own loop is the plain definition. It computes every padded step, and then throws the result away. Here rows
are sorted by length, so those that go on at any step are the first few, and all real steps lie packed end to end.
"""

import functools
from typing import Any

import keras
import tensorflow as tf


def use_packed_grus(network: keras.Model) -> None:
    """For GRUs with Keras's defaults, in float32, on rows with at least one step and padding at the end.

    No weight or setting changes, so checkpoints and exports are those of the plain layers.
    """
    for layer in network.layers:
        is_pair = isinstance(layer, keras.layers.Bidirectional)
        for gru in (layer.forward_layer, layer.backward_layer) if is_pair else (layer,):
            if isinstance(gru, keras.layers.GRU):
                gru.inner_loop = functools.partial(_inner_loop, gru)


def _inner_loop(gru: keras.layers.GRU, sequences: tf.Tensor, mask: Any, **_: Any) -> tuple[Any, ...]:
    """As Keras's: the last states, every step's state in the order of reading, and a list of the last states."""
    lengths = tf.math.count_nonzero(tf.nest.flatten(mask)[0], axis=1, dtype=tf.int32)
    order = tf.argsort(lengths, direction="DESCENDING", stable=True)
    is_real = tf.range(tf.reduce_max(lengths))[:, None] < tf.gather(lengths, order)
    counts = tf.math.count_nonzero(is_real, axis=1, dtype=tf.int32)
    times, ranks = tf.unstack(tf.cast(tf.where(is_real), tf.int32), axis=1)
    rows, shape = tf.gather(order, ranks), tf.shape(sequences)
    places = tf.gather(lengths, rows) - 1 - times if gru.go_backwards else times

    cell = gru.cell
    input_bias, recurrent_bias = tf.unstack(cell.bias)
    packed = tf.gather_nd(sequences, tf.stack([rows, places], axis=1))
    inputs = tf.nn.bias_add(packed @ cell.kernel, input_bias)
    states = _recur(inputs, tf.convert_to_tensor(cell.recurrent_kernel), recurrent_bias, counts)

    ends = tf.gather(tf.cumsum(counts, exclusive=True), lengths - 1) + tf.math.invert_permutation(order)
    last = steps = tf.gather_nd(states, ends[:, None])
    if gru.return_sequences:
        read_at = shape[1] - 1 - places if gru.go_backwards else places
        steps = tf.scatter_nd(tf.stack([rows, read_at], axis=1), states, [shape[0], shape[1], gru.units])
    return last, steps, [last]


@tf.custom_gradient
def _recur(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, counts: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """The state after each packed step. `inputs` are through their own kernel, and `counts` are rows by time.

    The gradient is by hand, so that the kernel's is one product over all steps, and not one at each.
    """
    units, steps, starts = kernel.shape[0], tf.size(counts), tf.cumsum(counts, exclusive=True)

    def at(packed: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        return tf.slice(packed, [starts[time], 0], [counts[time], -1])

    def record(width: int) -> tf.TensorArray:
        return tf.TensorArray(tf.float32, steps, infer_shape=False, element_shape=[None, width])

    def forwards(time: tf.Tensor, state: tf.Tensor, records: list[tf.TensorArray]) -> tuple[Any, ...]:
        before = state[: counts[time]]
        given_keep, given_reset, given_new = tf.split(at(inputs, time), 3, axis=1)
        own_keep, own_reset, own_new = tf.split(tf.nn.bias_add(before @ kernel, bias), 3, axis=1)
        keep, reset = tf.sigmoid(given_keep + own_keep), tf.sigmoid(given_reset + own_reset)
        new = tf.tanh(given_new + reset * own_new)
        state = new + keep * (before - new)
        values = state, before, keep, reset, new, own_new
        return time + 1, state, [record.write(time, value) for record, value in zip(records, values, strict=True)]

    shapes = tf.TensorShape([]), tf.TensorShape([None, units])
    first = 0, tf.zeros([counts[0], units]), [record(units) for _ in range(6)]
    records = tf.while_loop(lambda time, *_: time < steps, forwards, first, (*shapes, [tf.TensorShape(None)] * 6))[2]

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        transposed = tf.transpose(kernel)

        def backwards(time: tf.Tensor, later: tf.Tensor, given: tf.TensorArray, own: tf.TensorArray) -> tuple[Any, ...]:
            before, keep, reset, new, own_new = (record.read(time) for record in records[1:])
            state = at(upstream, time) + tf.pad(later, [[0, counts[time] - tf.shape(later)[0]], [0, 0]])
            kept = state * keep
            to_new = tf.raw_ops.TanhGrad(y=new, dy=state - kept)
            to_keep = tf.raw_ops.SigmoidGrad(y=keep, dy=state * (before - new))
            to_reset = tf.raw_ops.SigmoidGrad(y=reset, dy=to_new * own_new)
            to_own = tf.concat([to_keep, to_reset, to_new * reset], axis=1)
            return time - 1, kept + to_own @ transposed, given.write(time, to_new), own.write(time, to_own)

        last = steps - 1, tf.zeros([0, units]), record(units), record(3 * units)
        done = tf.while_loop(lambda time, *_: time >= 0, backwards, last, (*shapes, *[tf.TensorShape(None)] * 2))
        to_new, to_own = done[2].concat(), done[3].concat()
        to_inputs = tf.concat([to_own[:, : 2 * units], to_new], axis=1)
        return to_inputs, tf.matmul(records[1].concat(), to_own, transpose_a=True), tf.reduce_sum(to_own, axis=0), None

    return records[0].concat(), gradient
