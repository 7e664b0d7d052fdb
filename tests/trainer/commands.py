"""Runs `trainer` in this process or in a child process, and reads the files that it writes."""

import json
import multiprocessing
import os
import shlex

import pytest
from click.testing import CliRunner

from shardwright.trainer import cli
from shardwright.trainer.infer.setup import InferenceSetup
from shardwright.trainer.run.callbacks import Callbacks
from shardwright.trainer.run.checkpoints import CheckpointFolder

# Forking from a process that has imported TensorFlow, but not started it, saves seconds for each process.
_FORKSERVER = multiprocessing.get_context("forkserver")
_FORKSERVER.set_forkserver_preload(["shardwright.trainer.training.fit", "tests.trainer.commands"])


def trainer(command, exit_code=0):
    result = CliRunner().invoke(cli.main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def refused(command, exit_code=1):
    """Run a command that must fail, and return its single error line."""
    result = trainer(command, exit_code)
    [line] = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert result.stderr.endswith(line + "\n")
    return line


def evaluate(run, options=""):
    return json.loads(trainer(f"evaluate --run-dir {run} --json {options}").stdout)


def predictions(run, options=""):
    return [json.loads(line) for line in trainer(f"predict --run-dir {run} {options}").stdout.splitlines()]


def assert_close(found, expected):
    """Compare nested predictions, whose floats may differ by rounding."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-4, abs=1e-5) if isinstance(expected, float) else expected)


def start(*commands, log, environment=None, cpus=1):
    """Start a process that runs the commands in turn on `cpus` logical devices, until one fails."""
    process = _FORKSERVER.Process(target=_run, args=(commands, str(log), environment or {}, cpus), daemon=True)
    process.start()
    return process


def _run(commands, log, environment, cpus):
    import tensorflow as tf

    os.environ |= environment
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if cpus > 1:
        [cpu] = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * cpus)
    for command in commands:
        if code := cli.main(shlex.split(command), standalone_mode=False):
            raise SystemExit(code)


def finish(process, seconds=240):
    """Wait for the exit code. A process that hangs is killed, so that only its own test fails."""
    process.join(seconds)
    process.kill()
    process.join()
    return process.exitcode


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def results(run):
    """The metrics that do not depend on the clock."""
    keys = ("step", "epoch", "loss", "accuracy", "learning_rate", "examples", "dev_loss", "dev_accuracy")
    return [[line.get(key) for key in keys] for line in metrics(run)]


def last_arrays(run):
    """The bytes of every variable in a run's last checkpoint."""
    checkpoints = CheckpointFolder(str(run))
    return {name: array.tobytes() for name, array in checkpoints.load(checkpoints.steps()[-1]).arrays.items()}


def load_trained(run):
    """The model of a run, with the weights of its best checkpoint."""
    from shardwright.trainer.infer.model import TrainedModel

    return TrainedModel.load(InferenceSetup.resolve(str(run), Callbacks()))
