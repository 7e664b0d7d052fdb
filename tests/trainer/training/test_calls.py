"""How steps are grouped into calls changes no result, and neither does stopping between calls."""

import shutil
import signal
import threading
import time

import numpy as np
import pytest
from tensorflow.python.framework.config import disable_op_determinism

from shardwright.reader import chunks, ordering
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.display.progress import ConsoleCallbacks
from shardwright.trainer.run.checkpoints import CheckpointFolder
from shardwright.trainer.training import loop, setup
from tests.tiers import slow
from tests.trainer import samples
from tests.trainer.commands import last_arrays, metrics, refused, results, trainer

MODEL = "--model mlp --hidden 8 --dropout 0.3 --batch-size 20 --schedule cosine --warmup-steps 3"


@pytest.fixture
def calls(monkeypatch):
    """The number of steps that each call made."""
    made, report = [0], ConsoleCallbacks.on_step

    def on_step(self, step, *rest):
        made.append(step - sum(made))
        report(self, step, *rest)

    monkeypatch.setattr(ConsoleCallbacks, "on_step", on_step)
    return made


@pytest.mark.parametrize("xla", ["--no-xla", *slow("--xla")])
def test_steps_per_call_changes_no_weight_line_checkpoint_or_evaluation(sample, tmp_path, calls, xla):
    command = f"run --manifest {sample('points')} {MODEL} {xla} --steps 60 --eval-every 25 --checkpoint-every 14"
    outcomes, longest = [], []
    for steps in 1, 1000:
        calls[1:], run = [], tmp_path / str(steps)
        trainer(f"{command} --keep-checkpoints 99 --steps-per-call {steps} --run-dir {run}")
        outcomes.append((last_arrays(run), results(run), CheckpointFolder(str(run)).steps()))
        longest.append(max(calls))
    assert outcomes[0] == outcomes[1]
    assert longest[0] == 1 and longest[1] > 5
    assert [line["step"] for line in metrics(run) if "dev_loss" in line] == [25, 50, 60]
    assert {14, 25, 28, 42, 56, 60} <= set(outcomes[0][2])


@pytest.mark.slow
def test_the_stacked_loop_is_the_default_for_long_epochs_and_trains_like_the_plain_one(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 5000)
    monkeypatch.setattr(setup, "_MIN_STEPS_FOR_XLA", 9)
    command = f"run --manifest {samples.columns(tmp_path / 'data').folder} --model linear --batch-size 21 --epochs 2"
    assert "device: CPU, XLA\n" in trainer(f"{command} --run-dir {tmp_path}/stacked").stderr
    assert "device: CPU\n" in trainer(f"{command} --run-dir {tmp_path}/plain --no-xla").stderr
    stacked, plain = (np.array(results(tmp_path / name), float) for name in ("stacked", "plain"))
    np.testing.assert_allclose(stacked, plain, rtol=1e-4)


@pytest.mark.slow
def test_a_deterministic_run_reads_ahead_although_tensorflow_takes_its_prefetching_away(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 500)
    command = f"run --manifest {sample('points')} {MODEL} --steps 25 --run-dir {tmp_path}"
    trainer(f"{command}/usual")
    try:
        trainer(f"{command}/deterministic --deterministic")
    finally:
        disable_op_determinism()
    np.testing.assert_allclose(
        *(np.array(results(tmp_path / name), float) for name in ("deterministic", "usual")), 1e-4
    )


SLOW_LAYER = """
import keras, tensorflow as tf, time

def build(blueprint):
    def slow(values):
        with tf.control_dependencies([tf.numpy_function(lambda: time.sleep(0.02) or 0, [], tf.int64)]):
            return tf.identity(values)

    values = keras.layers.Lambda(slow, output_shape=(4,))(blueprint.vector())
    return keras.Model(blueprint.inputs, keras.layers.Dense(blueprint.outputs)(values))
"""


def test_a_call_that_runs_late_ends_early_and_loses_no_step(sample, tmp_path, calls, monkeypatch):
    monkeypatch.setattr(loop, "CALL_SECONDS", 0.03)
    (tmp_path / "slow.py").write_text(SLOW_LAYER)
    command = f"run --manifest {sample('points')} --model {tmp_path}/slow.py --batch-size 4 --steps 40"
    trainer(f"{command} --steps-per-call 1000 --run-dir {tmp_path}/run")
    assert max(calls) < 30
    assert [line["step"] for line in metrics(tmp_path / "run")] == list(range(1, 41))


@pytest.fixture(scope="module")
def undisturbed(sample, tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed")
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_small_windows(monkeypatch)
        trainer(f"run --manifest {sample('points')} {MODEL} --epochs 2 --run-dir {run}")
    return run


def use_small_windows(monkeypatch):
    """Without this, a sample's whole split would be read before the first step."""
    plain = ordering.Order
    monkeypatch.setattr(ordering, "Order", lambda *args, **options: plain(*args, **options, window_bytes=2000))


@pytest.mark.parametrize("split", ["train", *slow("dev")])
def test_a_read_error_saves_the_run_which_then_resumes_exactly(sample, undisturbed, tmp_path, monkeypatch, split):
    use_small_windows(monkeypatch)
    dataset = Dataset.open(shutil.copytree(sample("points"), tmp_path / "data"))
    shard, run = tmp_path / "data" / dataset.split(split).shards[0].path, tmp_path / "run"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
    message = refused(command := f"run --manifest {dataset.folder} {MODEL} --epochs 2 --run-dir {run}")
    [step] = CheckpointFolder(str(run)).steps()
    assert message.startswith(f"error: {shard}") and f"The run is saved at step {step}," in message
    assert step == metrics(run)[-1]["step"] and (step == 11) == (split == "dev")
    shard.write_bytes(whole)
    trainer(command)
    assert (last_arrays(run), results(run)) == (last_arrays(undisturbed), results(undisturbed))


def test_a_signal_interrupts_the_last_evaluation_which_is_then_repeated(sample, undisturbed, tmp_path, monkeypatch):
    use_small_windows(monkeypatch)
    command = f"run --manifest {sample('points')} {MODEL} --epochs 2 --run-dir {tmp_path}"
    with monkeypatch.context() as patch:
        patch.setattr(ConsoleCallbacks, "on_step", lambda _, step, *rest: step == 22 and signal.raise_signal(15))
        assert "saved at step 22 of 22" in trainer(command, 128 + signal.SIGTERM).stderr
    assert "dev_loss" not in metrics(tmp_path)[-1]
    assert "epoch 2, step 22: dev loss" in trainer(command).stderr
    assert (last_arrays(tmp_path), results(tmp_path)) == (last_arrays(undisturbed), results(undisturbed))
    assert CheckpointFolder(str(tmp_path)).load(22).state == CheckpointFolder(str(undisturbed)).load(22).state


@pytest.mark.slow
def test_a_stalled_reader_shows_as_waiting_and_does_not_hold_up_a_signal(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 1)
    read, stopped, reported = chunks.ChunkReader.chunks, threading.Event(), threading.Event()

    def slowly(self, steps):
        for number, chunk in enumerate(read(self, steps)):
            if number == 1:
                reported.wait(60)
                time.sleep(0.1)
            elif number == 2:
                stopped.wait(60)
            yield chunk

    def on_step(_, step, *rest):
        reported.set()
        if step == 2:
            threading.Timer(0.1, signal.pthread_kill, [threading.main_thread().ident, signal.SIGTERM]).start()

    monkeypatch.setattr(chunks.ChunkReader, "chunks", slowly)
    monkeypatch.setattr(ConsoleCallbacks, "on_step", on_step)
    save = CheckpointFolder.save
    monkeypatch.setattr(CheckpointFolder, "save", lambda *args: (save(*args), stopped.set())[0])
    said = trainer(f"run --manifest {sample('points')} {MODEL} --run-dir {tmp_path}", 128 + signal.SIGTERM).stderr
    assert "saved at step 2 of" in said
    assert metrics(tmp_path)[1]["input_wait"] > 0
