"""Runs the built-in models' GRUs on packed sequences, which skips the padding on a CPU as cuDNN does on a GPU.

Keras's own loop, which is the reference for this one, computes every padded step and then discards the result. Here
the rows are sorted by decreasing length, so the rows still active at any time step are a prefix of the batch. Their
steps are stored one time step after another without padding, as in PyTorch's PackedSequence.
"""

from typing import Any

import keras
import tensorflow as tf


def with_packed_grus(network: keras.Model) -> keras.Model:
    """Return a model that shares the network's layers, but runs its GRUs packed. The network itself is unchanged.

    The GRUs must use Keras's defaults and float32. Every row must have at least one step, and be padded at its end.
    """

    def is_gru(layer: Any) -> bool:
        return isinstance(getattr(layer, "forward_layer", layer), keras.layers.GRU)

    if not any(map(is_gru, network.layers)):
        return network
    return keras.models.clone_model(network, clone_function=lambda layer: PackedGRU(layer) if is_gru(layer) else layer)


class PackedGRU(keras.Layer):
    """Computes what a `GRU` or a `Bidirectional` GRU does, with that layer's weights. Padded steps give zeros."""

    def __init__(self, layer: keras.Layer) -> None:
        super().__init__()
        self.layer = layer
        self.supports_masking = self.built = True

    def compute_output_shape(self, sequences_shape: tuple) -> tuple:
        return self.layer.compute_output_shape(sequences_shape)

    def compute_mask(self, sequences: Any, mask: Any) -> None:
        return None

    def call(self, sequences: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        if isinstance(self.layer, keras.layers.GRU):
            return _run(self.layer, sequences, mask)
        directions = self.layer.forward_layer, self.layer.backward_layer
        return tf.concat([_run(gru, sequences, mask) for gru in directions], axis=-1)


def _run(gru: keras.layers.GRU, sequences: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Return the last state, or the state at each position if the layer returns sequences."""
    lengths = tf.math.count_nonzero(mask, axis=1, dtype=tf.int32)
    order = tf.argsort(lengths, direction="DESCENDING", stable=True)
    is_valid = tf.range(tf.reduce_max(lengths))[:, None] < tf.gather(lengths, order)
    batch_sizes = tf.math.count_nonzero(is_valid, axis=1, dtype=tf.int32)
    times, ranks = tf.unstack(tf.cast(tf.where(is_valid), tf.int32), axis=1)
    rows, shape = tf.gather(order, ranks), tf.shape(sequences)
    positions = tf.gather(lengths, rows) - 1 - times if gru.go_backwards else times

    cell = gru.cell
    input_bias, recurrent_bias = tf.unstack(cell.bias)
    places = tf.stack([rows, positions], axis=1)
    packed = tf.gather_nd(sequences, places)
    inputs = tf.nn.bias_add(packed @ cell.kernel, input_bias)
    states = _recurrence(inputs, tf.convert_to_tensor(cell.recurrent_kernel), recurrent_bias, batch_sizes)

    if gru.return_sequences:
        return tf.scatter_nd(places, states, [shape[0], shape[1], gru.units])
    ends = tf.gather(tf.cumsum(batch_sizes, exclusive=True), lengths - 1) + tf.math.invert_permutation(order)
    return tf.gather_nd(states, ends[:, None])


@tf.custom_gradient
def _recurrence(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, batch_sizes: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Return the state after each packed step.

    `inputs` have already been multiplied by the input kernel. `batch_sizes[t]` is the number of rows active at time t.
    The gradient is written out, so that the recurrent kernel needs one matrix product, not one per time step.
    """
    units, steps, starts = kernel.shape[0], tf.size(batch_sizes), tf.cumsum(batch_sizes, exclusive=True)

    def rows_at(packed: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        return tf.slice(packed, [starts[time], 0], [batch_sizes[time], -1])

    def new_array(width: int) -> tf.TensorArray:
        return tf.TensorArray(tf.float32, steps, infer_shape=False, element_shape=[None, width])

    def forward_step(time: tf.Tensor, state: tf.Tensor, saved: list[tf.TensorArray]) -> tuple[Any, ...]:
        previous = state[: batch_sizes[time]]
        x_update, x_reset, x_candidate = tf.split(rows_at(inputs, time), 3, axis=1)
        h_update, h_reset, h_candidate = tf.split(tf.nn.bias_add(previous @ kernel, bias), 3, axis=1)
        update, reset = tf.sigmoid(x_update + h_update), tf.sigmoid(x_reset + h_reset)
        candidate = tf.tanh(x_candidate + reset * h_candidate)
        state = candidate + update * (previous - candidate)
        values = state, previous, update, reset, candidate, h_candidate
        return time + 1, state, [array.write(time, value) for array, value in zip(saved, values, strict=True)]

    shapes = tf.TensorShape([]), tf.TensorShape([None, units])
    first = 0, tf.zeros([batch_sizes[0], units]), [new_array(units) for _ in range(6)]
    saved = tf.while_loop(lambda time, *_: time < steps, forward_step, first, (*shapes, [tf.TensorShape(None)] * 6))[2]

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        # The gradient of the last states is sparse. Left so, it would be made dense again at every time step.
        upstream, transposed = tf.convert_to_tensor(upstream), tf.transpose(kernel)

        def backward_step(
            time: tf.Tensor, d_next: tf.Tensor, d_candidates: tf.TensorArray, d_recurrents: tf.TensorArray
        ) -> tuple[Any, ...]:
            previous, update, reset, candidate, h_candidate = (array.read(time) for array in saved[1:])
            d_state = rows_at(upstream, time) + tf.pad(d_next, [[0, batch_sizes[time] - tf.shape(d_next)[0]], [0, 0]])
            d_carried = d_state * update
            d_candidate = tf.raw_ops.TanhGrad(y=candidate, dy=d_state - d_carried)
            d_update = tf.raw_ops.SigmoidGrad(y=update, dy=d_state * (previous - candidate))
            d_reset = tf.raw_ops.SigmoidGrad(y=reset, dy=d_candidate * h_candidate)
            d_recurrent = tf.concat([d_update, d_reset, d_candidate * reset], axis=1)
            d_previous = d_carried + d_recurrent @ transposed
            return time - 1, d_previous, d_candidates.write(time, d_candidate), d_recurrents.write(time, d_recurrent)

        last = steps - 1, tf.zeros([0, units]), new_array(units), new_array(3 * units)
        done = tf.while_loop(lambda time, *_: time >= 0, backward_step, last, (*shapes, *[tf.TensorShape(None)] * 2))
        d_candidate, d_recurrent = done[2].concat(), done[3].concat()
        d_inputs = tf.concat([d_recurrent[:, : 2 * units], d_candidate], axis=1)
        d_kernel = tf.matmul(saved[1].concat(), d_recurrent, transpose_a=True)
        return d_inputs, d_kernel, tf.reduce_sum(d_recurrent, axis=0), None

    return saved[0].concat(), gradient
