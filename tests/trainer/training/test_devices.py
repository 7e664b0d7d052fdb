"""The same results on any number of devices and workers, and in each precision."""

import json
import os
import signal
import socket
import time

import numpy as np
import pytest
import tensorflow as tf

from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.data.batches import Batches, Share
from shardwright.trainer.models import building
from shardwright.trainer.models.defaults import resolve_settings
from shardwright.trainer.run.checkpoints import CheckpointFolder
from shardwright.trainer.training import devices
from shardwright.trainer.training.gradients import BatchGradients
from shardwright.trainer.training.optimizer import Optimizer
from tests.trainer.commands import evaluate, finish, last_arrays, metrics, refused, start, trainer
from tests.trainer.models.test_custom import PLAIN
from tests.trainer.training.test_calls import SLOW_LAYER

# 203 examples in batches of 25 leave 3, and 45 in dev leave 20. No batch divides evenly between two replicas.
CASES = {
    "mlp": (
        "table",
        "--model mlp --hidden 8 --dropout 0 --optimizer sgd --l2 0.01 --clip-norm 0.5 --learning-rate 0.05",
    ),
    "table": ("columns", "--hidden 4 --members 2 --dropout 0 --optimizer sgd --learning-rate 0.05 --warmup-steps 0"),
    "linear": ("points", "--model linear --learning-rate 0.05"),
    "quick-thoughts": (
        "prose",
        "--units 6 --embedding-size 6 --context-size 2 --optimizer sgd --learning-rate 2 --clip-norm 0",
    ),
    "lanes": ("sentences", "--units 6 --embedding-size 6 --dropout 0 --token-dropout 0 --learning-rate 0.05 --lanes 5"),
    "deep-fm": ("ratings", "--hidden 4 --dropout 0 --token-dropout 0 --embedding-l2 0.1 --metric auc"),
    "skip-gram": ("prose", "--model skip-gram --embedding-size 6 --window 2 --learning-rate 0.05 --sparse-rows 2"),
    "gpt": ("packed", "--units 4 --heads 1 --layers 1 --optimizer sgd --learning-rate 0.5 --warmup-steps 0"),
}
ACCUMULATED = "mlp", "quick-thoughts", "skip-gram"


def workers(*commands, logs):
    """Two workers on loopback, each running the commands."""
    with socket.socket() as first, socket.socket() as second:
        for held in first, second:
            held.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{held.getsockname()[1]}" for held in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}}) for n in range(2)]
    return [
        start(*commands, log=logs / f"worker-{n}.log", environment={"TF_CONFIG": config})
        for n, config in enumerate(configs)
    ]


def assert_same_training(run, reference, tolerance=1e-4):
    found, expected = metrics(run), metrics(reference)
    for key in ("step", "examples", "dev_examples"):
        assert [line.get(key) for line in found] == [line.get(key) for line in expected]
    for key in ("loss", "dev_loss", "accuracy", "dev_accuracy", "dev_auc"):
        values = ([line.get(key, 0) for line in lines] for lines in (found, expected))
        np.testing.assert_allclose(*values, rtol=tolerance, err_msg=key)


@pytest.mark.slow
def test_one_device_two_devices_two_workers_and_batches_in_parts_train_alike(sample, tmp_path):
    def command(case, where, length="--epochs 2"):
        data, options = CASES[case]
        run = tmp_path / where / case
        return f"run --manifest {sample(data)} {options} --batch-size 25 {length} --run-dir {run}"

    extras = [
        command("linear", "xla", "--epochs 2 --xla --accumulate 2"),
        command("mlp", "half", "--epochs 2 --precision float16 --deterministic"),
    ]
    # Long calls put an epoch's short last batch in one call with full ones.
    long_calls = [command(case, "devices", "--epochs 2 --steps-per-call 100") for case in CASES]
    mirrored = start(*long_calls, *extras, log=tmp_path / "devices.log", cpus=2)
    begun = command("mlp", "handed-over", "--steps 4")
    pair = workers(*(command(case, "workers") for case in CASES), begun, logs=tmp_path)
    for case in CASES:
        trainer(command(case, "one"))
    for case in ACCUMULATED:
        trainer(command(case, "parts", "--epochs 2 --accumulate 3"))
    codes = [finish(process) for process in (mirrored, *pair)]
    logs = {path.stem: path.read_text() for path in tmp_path.glob("*.log")}
    assert codes == [0, 0, 0], logs
    assert "device: 2 CPU devices" in logs["devices"]
    assert "device: worker 1 of 2" in logs["worker-1"]
    note = "each of the 2 workers reads the whole split. With --lanes 2 and --batch-size 26, each would read only"
    runs_with_one_lane = len(CASES)
    assert [logs[name].count(note) for name in ("worker-0", "worker-1", "devices")] == [runs_with_one_lane, 0, 0]

    for case in CASES:
        lines = metrics(tmp_path / "one" / case)
        assert lines[-1]["dev_examples"] == 45
        assert lines[-1]["dev_loss"] < 0.999 * lines[8]["dev_loss"], "the updates must matter to the losses"
        for where in "devices", "workers":
            assert_same_training(tmp_path / where / case, tmp_path / "one" / case)
    for case in ACCUMULATED:
        assert_same_training(tmp_path / "parts" / case, tmp_path / "one" / case)
    assert_same_training(tmp_path / "xla/linear", tmp_path / "one/linear")
    assert metrics(tmp_path / "half/mlp")[-1]["dev_loss"] < metrics(tmp_path / "half/mlp")[0]["loss"] / 2

    # Equal losses at every step mean equal batches, so each example of an epoch was seen once.
    assert "resuming from step 4" in trainer(command("mlp", "handed-over")).stderr
    handed_over, reference = (metrics(tmp_path / where / "mlp") for where in ("handed-over", "one"))
    np.testing.assert_allclose(*([line["loss"] for line in lines] for lines in (handed_over, reference)), rtol=1e-4)
    assert sum(line["examples"] for line in handed_over if line["epoch"] == 1) == 203


def test_the_default_batch_size_suits_the_lanes_and_another_is_refused_with_one_that_does(sample, tmp_path):
    command = f"run --manifest {sample('prose')} --units 4 --embedding-size 4 --steps 1 --run-dir {tmp_path} --lanes 8"
    assert "Pass --batch-size 24." in refused(f"{command} --batch-size 20", 2)
    assert "each lane must give at least two. Pass --batch-size 16" in refused(f"{command} --batch-size 8", 2)
    assert "in batches of 304 from 8 lanes" in trainer(command).stderr


@pytest.mark.slow
def test_dropout_and_batch_normalization_resume_bit_for_bit_on_two_devices(sample, tmp_path):
    (tmp_path / "mine.py").write_text("import keras\n" + PLAIN)
    command = f"run --manifest {sample('points')} --model {tmp_path}/mine.py --run-dir {tmp_path}"
    commands = f"{command}/parts --steps 3", f"{command}/parts --steps 7", f"{command}/whole --steps 7"
    assert finish(start(*commands, log=tmp_path / "log", cpus=2)) == 0, (tmp_path / "log").read_text()
    assert last_arrays(tmp_path / "parts") == last_arrays(tmp_path / "whole")


@pytest.mark.slow
def test_a_signal_to_one_worker_stops_both_on_a_checkpoint(sample, tmp_path):
    run = tmp_path / "run"
    pair = workers(f"run --manifest {sample('points')} --hidden 4 --steps 1000000 --run-dir {run}", logs=tmp_path)
    deadline = time.monotonic() + 120
    while not CheckpointFolder(str(run)).steps() and time.monotonic() < deadline and pair[0].is_alive():
        time.sleep(0.01)
    os.kill(pair[1].pid, signal.SIGTERM)
    assert [finish(process) for process in pair] == [128 + signal.SIGTERM] * 2
    assert CheckpointFolder(str(run)).steps()[-1] == metrics(run)[-1]["step"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("images", "--filters 4 --hidden 8 --precision float16"),
        ("images", "--filters 4 --hidden 8 --precision bfloat16 --xla"),
        ("frames", "--units 8 --precision bfloat16"),
        ("frames", "--units 8 --precision float16 --xla"),
    ],
)
def test_mixed_precision_and_xla_learn_and_keep_float32_weights(sample, tmp_path, data, options):
    command = f"run --manifest {sample(data)} --run-dir {tmp_path} --learning-rate 0.03 --batch-size 29 --epochs 6"
    said = trainer(f"{command} {options}").stderr
    assert f"device: CPU, {options.partition('precision ')[2].replace(' --xla', ', XLA')}\n" in said
    assert evaluate(tmp_path)["accuracy"] > 0.9
    arrays = CheckpointFolder(str(tmp_path)).latest(pytest.fail).arrays
    assert {array.dtype.name for array in arrays.values() if array.ndim > 1} == {"float32"}
    loss_scales = [array for array in arrays.values() if array.shape == () and array >= 256]
    assert len(loss_scales) == (" float16" in options)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["--encoder bow", "--model skip-gram"])
def test_xla_changes_no_loss(sample, tmp_path, options):
    for name in "xla", "no-xla":
        command = f"run --manifest {sample('prose')} {options} --embedding-size 4 --batch-size 29 --steps 3"
        trainer(f"{command} --learning-rate 0.1 --run-dir {tmp_path / name} --{name}")
    assert_same_training(tmp_path / "xla", tmp_path / "no-xla")


def test_options_that_the_machine_or_model_does_not_support_are_refused(sample, tmp_path, monkeypatch):
    command = f"run --manifest {sample('table')} --run-dir {tmp_path}"
    assert "XLA cannot compile a model that looks up strings. Pass --no-xla." in refused(f"{command} --xla", 2)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    assert "--device gpu: TensorFlow sees no GPU" in refused(f"{command} --device gpu")
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 3}}')
    assert "TF_CONFIG must describe a cluster of workers" in refused(command, 2)


def test_what_xla_cannot_compile_in_a_custom_model_is_an_error_with_advice(sample, tmp_path):
    (tmp_path / "mine.py").write_text(SLOW_LAYER)
    message = refused(f"run --manifest {sample('points')} --run-dir {tmp_path}/run --model {tmp_path}/mine.py --xla")
    assert "unsupported operations" in message and message.endswith("Try --no-xla.")


def test_accumulating_a_contrastive_loss_repeats_each_parts_dropout(sample):
    dataset = Dataset.open(sample("prose"))
    settings = resolve_settings(dataset, {"encoder": "bow", "embedding_size": 4, "dropout": 0.5, "accumulate": 2})
    model = building.build(dataset, settings)
    [batch] = Batches(dataset, Order(dataset.split("train"), 20), range(1)).dataset(Share())
    [table], [seed] = model.network.trainable_variables, model.dropout_seeds
    first_seed = seed.numpy()
    of_batch = BatchGradients(model, Optimizer(settings, [table]), settings, 1, lambda function: function)
    [gradient], factor, _ = tf.function(lambda: of_batch(batch, 0), autograph=False)()
    seed.assign(first_seed)
    with tf.GradientTape() as tape:
        halves = [{key: values[start : start + 10] for key, values in batch.features.items()} for start in (0, 10)]
        losses = model.compare(tf.concat([model.forward(half, training=True) for half in halves], 0), batch)
        loss = tf.reduce_sum(losses.loss) / tf.reduce_sum(losses.weight)
    np.testing.assert_allclose(gradient * factor, tf.convert_to_tensor(tape.gradient(loss, table.value)), atol=1e-7)


def test_a_visible_gpu_gets_memory_growth_and_is_named(monkeypatch):
    """TensorFlow's device list is faked, so this checks our choices and no GPU code."""
    gpu, grown = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU"), []
    cpus = tf.config.list_logical_devices("CPU")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [gpu])
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda device: None)
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: cpus)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *setting: grown.append(setting))
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda device: {"device_name": "T4"})
    devices.configure_gpus("auto")
    found = devices.one_device("auto")
    assert (found.description, found.on_gpu, grown) == ("1 GPU (T4)", True, [(gpu, True)])
