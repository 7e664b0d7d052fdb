"""What the trainer relies on that Keras and TensorFlow do not document. Each test names the code that depends on it.

If one fails after an upgrade, fix that code before raising the version cap in setup.cfg.
"""

import json
import re
import warnings
from random import Random

import keras
import numpy as np
import tensorflow as tf
from keras.src.random import seed_generator
from tensorflow.python.data.ops.map_op import _MapDataset

from shardwright.trainer.display.progress import IGNORED_WARNINGS
from shardwright.trainer.models import custom


def small_network(*layers):
    inputs = values = keras.Input((3,))
    for layer in layers:
        values = layer(values)
    return keras.Model(inputs, values)


def test_a_layer_draws_its_seed_from_the_generator_that_a_keras_module_names(monkeypatch):
    """models/building.py replaces that generator while it builds a model."""
    monkeypatch.setattr(seed_generator, "python_random", Random(3))
    assert keras.initializers.GlorotUniform().seed == Random(3).randint(1, 10**9)


def test_a_gru_cell_stores_its_gates_as_update_reset_candidate():
    """models/packed_gru.py computes with the cell's kernel, recurrent_kernel and two-row bias."""
    random = np.random.default_rng(0)
    gru = keras.layers.GRU(2)
    gru.build((None, None, 3))
    gru.set_weights([random.normal(size=weight.shape) for weight in gru.weights])
    step, state = (random.normal(size=(1, width)).astype("float32") for width in (3, 2))
    input_bias, recurrent_bias = gru.cell.bias.numpy()
    from_input = np.split(step @ gru.cell.kernel.numpy() + input_bias, 3, axis=1)
    from_state = np.split(state @ gru.cell.recurrent_kernel.numpy() + recurrent_bias, 3, axis=1)
    update, reset = (1 / (1 + np.exp(-from_input[gate] - from_state[gate])) for gate in (0, 1))
    candidate = np.tanh(from_input[2] + reset * from_state[2])
    found = gru(step[:, None], initial_state=[tf.constant(state)])
    np.testing.assert_allclose(found, update * state + (1 - update) * candidate, atol=1e-5)


def test_dropout_keeps_its_seed_and_a_counter_in_a_model_variable():
    """models/base.py finds the variable by name, and train/fit.py offsets its first element."""
    network = small_network(keras.layers.Dropout(0.5, seed=7))
    [state] = network.variables
    assert (state.name, state.numpy().tolist()) == ("seed_generator_state", [7, 0])
    network(tf.ones([1, 3]), training=True)
    assert state.numpy().tolist() == [7, 1]


def test_variables_keep_their_names_and_order():
    """Checkpoints match variables by position. The L2 penalty and weight decay pick kernels and biases by name."""
    inputs = keras.Input((None,), dtype="int32")
    steps = keras.layers.Dropout(0.5)(keras.layers.Embedding(5, 3)(inputs))
    network = keras.Model(inputs, keras.layers.Dense(2)(keras.layers.GRU(4)(steps)))
    assert [variable.name for variable in network.variables] == [
        *("embeddings", "seed_generator_state"),
        *("kernel", "recurrent_kernel", "bias", "seed_generator_state"),
        *("kernel", "bias"),
    ]


def test_a_functional_model_lists_its_operations_with_the_output_last():
    """models/custom.py looks there for a final softmax, which `layers` would miss if it is a keras.ops call."""
    network = small_network(keras.layers.Dense(2), keras.ops.softmax)
    assert [type(operation).__name__ for operation in network.operations] == ["InputLayer", "Dense", "Softmax"]


def test_serialized_models_use_the_module_and_class_names_that_we_check():
    """models/custom.py trusts `keras.src.*` modules and `__marker__` classes, and rejects `__lambda__`."""
    text = custom.serialize_architecture(small_network(keras.layers.Dense(2), keras.ops.tanh)).decode()
    assert json.loads(text)["module"].startswith("keras.src.models.")
    assert '"keras.src.ops.' in text and '"__keras_tensor__"' in text
    assert custom.deserialize_architecture(text.encode(), "model.json").output.shape == (None, 2)
    with_code = small_network(keras.layers.Lambda(lambda values: values))
    assert '"__lambda__"' in json.dumps(keras.saving.serialize_keras_object(with_code))
    assert custom.serialize_architecture(with_code) is None


def test_the_warnings_that_the_commands_hide_keep_their_text():
    """cli/quiet.py matches them by their first words."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        steps, mask = keras.Input((None, 1)), keras.Input((None,), dtype="bool")
        network = keras.Model({"a/b": steps, "mask": mask}, keras.layers.GRU(2)(steps, mask=mask))
        # The inputs are matched by key even though the keys differ from the layers' names.
        assert network({"mask": tf.ones([1, 3], tf.bool), "a/b": tf.ones([1, 3, 1])}).shape == (1, 2)
    for pattern in IGNORED_WARNINGS:
        assert any(re.match(pattern, str(warning.message)) for warning in caught), pattern


def test_a_strategy_can_skip_its_end_of_input_check():
    """train/devices.py sets `experimental_enable_get_next_as_optional` on the strategy's `extended`."""
    strategy = tf.distribute.OneDeviceStrategy("CPU:0")

    def uses_optionals(enabled):
        strategy.extended.experimental_enable_get_next_as_optional = enabled
        inputs = strategy.distribute_datasets_from_function(lambda _: tf.data.Dataset.range(4).batch(1))
        graph = tf.function(lambda iterator: next(iterator), autograph=False).get_concrete_function(iter(inputs)).graph
        return any(op.type == "IteratorGetNextAsOptional" for op in graph.get_operations())

    assert [uses_optionals(True), uses_optionals(False)] == [True, False]


def test_a_variable_gives_its_handle_to_raw_ops():
    """train/optimizer.py updates variables through `handle`."""
    variable = keras.Variable([1.0])
    tf.raw_ops.AssignVariableOp(resource=variable.value.handle, value=[2.0])
    assert variable.numpy().tolist() == [2]


def test_a_map_can_run_its_ops_on_the_thread_that_asks_for_an_element():
    """data/loading.py cuts its batches that way."""
    mapped = _MapDataset(
        tf.data.Dataset.range(3), lambda n: n + 1, use_inter_op_parallelism=False, force_synchronous=True
    )
    assert list(mapped.as_numpy_iterator()) == [1, 2, 3]
