"""GRUs that skip padding give the outputs and gradients of Keras's own loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from shardwright.trainer.models.layers import gru_stack
from shardwright.trainer.models.packed_gru import with_packed_grus
from shardwright.trainer.run.settings import Settings
from tests.tiers import slow


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize(("layers", "bidirectional"), [(1, False), *slow((2, True))])
def test_outputs_and_gradients_equal_those_of_keras(layers, bidirectional):
    random = np.random.default_rng(0)
    inputs = [keras.Input((None, 3)), keras.Input((None,), dtype="bool")]
    settings = Settings.model_construct(layers=layers, bidirectional=bidirectional, units=4, dropout=0)
    network = keras.Model(inputs, gru_stack(*inputs, settings))
    network.set_weights([random.normal(scale=0.7, size=weight.shape) for weight in network.weights])

    def results(model, steps, mask):
        with tf.GradientTape() as tape:
            tape.watch(steps)
            outputs = model([steps, mask])
            loss = tf.reduce_sum(tf.sin(tf.cumsum(outputs)))
        gradients = tape.gradient(loss, [steps, *(variable.value for variable in network.trainable_variables)])
        return [outputs, *map(tf.convert_to_tensor, gradients)]

    def traced(model):
        signature = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
        return tf.function(lambda *batch: results(model, *batch), signature, autograph=False).get_concrete_function()

    packed, plain = traced(with_packed_grus(network)), traced(network)
    loops = packed.graph.as_graph_def().library.function
    assert not any(node.op == "UnsortedSegmentSum" for loop in loops for node in loop.node_def), "that is quadratic"
    assert [any(op.type == "Where" for op in way.graph.get_operations()) for way in (plain, packed)] == [False, True]
    for _ in range(30):
        rows, longest = random.integers(1, 8, 2)
        steps = tf.constant(random.normal(size=(rows, longest, 3)), tf.float32)
        mask = tf.constant(np.arange(longest) < random.integers(1, longest + 1, (rows, 1)))
        for ours, theirs in zip(packed(steps, mask), plain(steps, mask), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-5)
