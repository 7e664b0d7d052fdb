"""What a GPU would be given. No test has one, so these trace the loop as for a GPU and read the graph."""

import collections
import functools
import re

import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn as keras_rnn
from tensorflow.python.distribute import collective_util, cross_device_ops
from tensorflow.python.framework import kernels

from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.data.batches import Batches, Share
from shardwright.trainer.models import building
from shardwright.trainer.run.callbacks import StopRequest
from shardwright.trainer.run.settings import Settings
from shardwright.trainer.training import devices
from shardwright.trainer.training.kernels import explain_device_errors, make_train_step
from shardwright.trainer.training.pacing import PacedInput
from shardwright.trainer.training.setup import plan_run, training_order
from tests.trainer import samples

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")]

SMALL = {"units": 4, "embedding_size": 7}


@pytest.fixture
def prepare(sample, tmp_path, monkeypatch):
    """Return a function that gives the loop for a sample on pretended GPUs, and the input to trace it with."""
    monkeypatch.setattr(keras_rnn, "_is_gpu_available", lambda: True)

    def prepare(data, replicas=1, **overrides):
        run, strategy = plan_run(str(tmp_path), Dataset.open(sample(data)), overrides), tf.distribute.get_strategy()
        if replicas > 1:  # The second device does not exist, which tracing does not need.
            names = [f"/job:localhost/replica:0/task:0/device:CPU:{n}" for n in range(replicas)]
            collectives = cross_device_ops.CollectiveAllReduce(names, replicas, collective_util.Options())
            strategy = tf.distribute.MirroredStrategy(names, collectives)
            strategy.extended.experimental_enable_get_next_as_optional = False
        gpus = devices.Devices(strategy, Share(0, replicas, replicas), True, "")
        with strategy.scope():
            model = building.build(run.dataset, run.settings)
            step = make_train_step(model, run, gpus)
        adapter = model.loss_input_adapter(run.dataset, "train")
        batches = Batches(run.dataset, training_order(run), range(0), adapter.names)
        inputs = PacedInput(gpus, batches, adapter, StopRequest(), run.settings.accumulate)
        return step, inputs

    return prepare


def nodes_of(step, inputs):
    """The nodes of the loop's body and condition, and of every function that they call."""
    spec = inputs._dataset.element_spec

    class Placeholders:
        def __next__(self):
            return tf.nest.map_structure(
                lambda each: tf.raw_ops.Placeholder(dtype=each.dtype, shape=each.shape), spec, expand_composites=True
            )

    step.compile(Placeholders())
    graph = step.graph_function.graph.as_graph_def(add_shapes=True)
    functions = {function.signature.name: function.node_def for function in graph.library.function}

    def walk(nodes):
        for node in nodes:
            yield node
            for value in node.attr.values():
                yield from walk(functions.get(value.func.name, ()))

    return list(walk(node for node in graph.node if node.op == "While"))


def counts_of(step, inputs):
    return collections.Counter(node.op for node in nodes_of(step, inputs))


def has_gpu_kernel(node):
    def allows(constraint):
        value = node.attr[constraint.name]
        return set(value.list.type or [value.type]) <= set(constraint.allowed_values.list.type)

    return any(
        kernel.device_type in ("GPU", "DEFAULT") and all(map(allows, kernel.constraint))
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


@pytest.mark.parametrize(
    ("data", "overrides"),
    [
        ("points", {"model": "linear", "optimizer": "rmsprop", "weight_decay": 0.1, "l2": 0.1}),
        ("points", {"model": "mlp", "precision": "bfloat16", "accumulate": 2}),
        ("images", {"precision": "float16", "optimizer": "sgd"}),
        ("sentences", {**SMALL, "sparse_rows": 2, "precision": "float16"}),
        ("ratings", {"inputs": ("user", "film", "genres")}),
        ("prose", {**SMALL, "accumulate": 2}),
        ("prose", {**SMALL, "encoder": "transformer", "heads": 2, "optimizer": "adagrad"}),
        ("prose", {"model": "skip-gram", "sparse_rows": 2, "window": 1}),
        ("packed", {"units": 8, "layers": 1, "precision": "bfloat16"}),
    ],
)
def test_every_op_of_a_step_has_a_gpu_kernel_and_none_is_a_branch(prepare, data, overrides):
    nodes = nodes_of(*prepare(data, xla=False, **overrides))
    assert len(nodes) > 100
    # Keras checks cuDNN's masks with a branch and an assertion. Nothing else may make the host wait for a value.
    ours = [node for node in nodes if "Assert" not in node.name]
    assert {node.op for node in ours if not has_gpu_kernel(node)} == set()
    assert {node.op for node in ours} & {"If", "StatelessIf", "Case"} == set()


@pytest.mark.parametrize(
    "overrides", [{}, {"clip_norm": 1, "precision": "float16"}, {"accumulate": 3, "clip_norm": 1, "xla": False}]
)
def test_each_replica_makes_one_all_reduce_in_a_step(prepare, overrides):
    counts = counts_of(*prepare("points", replicas=2, **overrides))
    assert {op: count for op, count in counts.items() if "Collective" in op} == {"CollectiveReduceV2": 2}


@pytest.mark.parametrize(("xla", "expected"), [(None, 2), (True, 0)])
def test_grus_use_cudnn_unless_xla_compiles_them(prepare, xla, expected):
    counts = counts_of(*prepare("sentences", xla=xla, **SMALL))
    assert counts["CudnnRNNV3"] == counts["CudnnRNNBackpropV3"] == expected
    assert (counts["While"] > 1) == bool(xla)


@pytest.mark.parametrize(("replicas", "accumulate"), [(1, 2), (2, 1)])
def test_no_op_computes_anything_of_the_size_of_a_large_table(prepare, replicas, accumulate):
    def ops_of_table_size(sparse_rows):
        options = {"model": "skip-gram", "embedding_size": 7, "window": 1, "clip_norm": 1, "weight_decay": 0.1}
        nodes = nodes_of(*prepare("prose", replicas, sparse_rows=sparse_rows, accumulate=accumulate, **options))
        shapes = {
            node.name: [[d.size for d in s.dim] for s in node.attr["_output_shapes"].list.shape] for node in nodes
        }
        # Before and after the update of each of the two tables.
        reads_are_free = sum(node.op == "DisableCopyOnRead" for node in nodes) == 2 * 2 * replicas
        return {node.op for node in nodes if [len(samples.VOCABULARY.tokens), 7] in shapes[node.name]}, reads_are_free

    assert ops_of_table_size(len(samples.VOCABULARY.tokens)) == ({"ReadVariableOp"}, True)
    assert "Mul" in ops_of_table_size(len(samples.VOCABULARY.tokens) + 1)[0]


def test_rows_are_read_for_their_update_only_after_the_forward_pass_has_let_go_of_the_table(prepare):
    nodes = {node.name: node for node in nodes_of(*prepare("prose", encoder="bow", sparse_rows=1, **SMALL))}

    @functools.cache
    def waited_for(name):
        direct = {source.lstrip("^").split(":")[0] for source in nodes[name].input} & nodes.keys()
        return direct.union(*map(waited_for, direct))

    [lookup] = [name for name in nodes if re.search(r"functional\w*/embedding\w*/GatherV2$", name)]
    table = nodes[nodes[lookup].input[0].split(":")[0]].input[0]
    [rows] = [name for name, node in nodes.items() if node.op == "ResourceGather" and node.input[0] == table]
    reads = {name for name, node in nodes.items() if node.op == "ReadVariableOp" and node.input[0] == table}
    assert {lookup, *reads} <= waited_for(rows)


def test_a_deterministic_cnn_is_not_given_to_xla_on_a_gpu(prepare):
    assert [prepare("images", deterministic=wanted)[0].xla for wanted in (False, True)] == [True, False]
    with pytest.raises(UsageError, match="XLA cannot compile max pooling with deterministic=True"):
        prepare("images", deterministic=True, xla=True)


def test_running_out_of_memory_advises_more_parts():
    with (
        pytest.raises(ShardwrightError, match="Pass accumulate=6"),
        explain_device_errors(Settings(accumulate=3), False),
    ):
        tf.raw_ops.Empty(shape=[1 << 30, 1 << 20], dtype=tf.float32)
