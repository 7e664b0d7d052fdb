"""A run either resumes exactly where it stopped, or is refused."""

import json
import os
import random
import shutil
import signal
import time

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from shardwright.reader import ordering
from shardwright.schemas.io.lease import sole_writer
from shardwright.trainer.run.checkpoints import CheckpointFolder
from tests.trainer import samples
from tests.trainer.commands import evaluate, finish, last_arrays, metrics, refused, results, start, trainer

MODEL = "--model mlp --hidden 16 --dropout 0.3 --batch-size 20 --warmup-steps 5"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.is_alive() and time.monotonic() < deadline
        time.sleep(0.0005)


def last_logged(run):
    path = run / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return json.loads(lines[-1]) if lines else {"step": 0, "time": 0}


@pytest.fixture(scope="module")
def command(sample):
    return f"run --manifest {sample('points')} {MODEL}"


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    """Three epochs of 11 steps."""
    run = tmp_path_factory.mktemp("undisturbed")
    trainer(f"{command} --run-dir {run} --epochs 3 --checkpoint-every 10")
    return run


@pytest.fixture
def copy(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "run")


@pytest.mark.slow
def test_a_run_killed_ten_times_ends_with_identical_weights(sample, tmp_path):
    command = f"run --manifest {sample('points')} {MODEL} --hidden 256,256 --steps 150 --checkpoint-every 3"
    run, log, rng = tmp_path / "killed", tmp_path / "log", random.Random(0)

    def half_written():
        return any((run / "checkpoints").glob("*.partial"))

    def frozen_in_a_write():
        if not half_written():
            return False
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(0.01)
        return half_written() or os.kill(process.pid, signal.SIGCONT)

    for kill, step in enumerate(sorted(rng.sample(range(1, 100), 10))):
        began = time.time()
        process = start(f"{command} --run-dir {run}", log=log)
        wait_until(lambda: (line := last_logged(run))["time"] > began and line["step"] >= step, process)  # noqa: B023
        if kill % 2:
            wait_until(frozen_in_a_write, process)
        else:
            time.sleep(rng.uniform(0, 0.005))
        process.kill()
        assert finish(process) == -signal.SIGKILL, log.read_text()
        assert half_written() or not kill % 2
    assert finish(start(f"{command} --run-dir {run}", f"{command} --run-dir {tmp_path}/whole", log=log)) == 0

    assert last_arrays(run) == last_arrays(tmp_path / "whole")
    assert results(run) == results(tmp_path / "whole")
    assert [line["step"] for line in metrics(run)] == list(range(1, 151))
    assert not half_written()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_checkpoints_the_current_step_and_exits(command, tmp_path, number):
    run = tmp_path / "run"
    process = start(f"{command} --run-dir {run} --steps 1000000", log=tmp_path / "log")
    wait_until(lambda: last_logged(run)["step"] > 2, process)
    assert "another process is writing here" in refused(f"{command} --run-dir {run}")
    os.kill(process.pid, number)
    assert finish(process) == 128 + number
    assert CheckpointFolder(str(run)).steps()[-1] == (step := metrics(run)[-1]["step"])
    assert f"saved at step {step:,} of 1,000,000" in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_alternating_between_two_runs_disturbs_neither(command, undisturbed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer(f"{command} --name run-a --steps 15")
    trainer(f"{command} --name run-b --steps 4 --seed 1")
    other = snapshot(tmp_path / "runs/run-b")
    assert "resuming from step 15" in trainer(f"{command} --name run-a --epochs 3").stderr
    assert last_arrays(tmp_path / "runs/run-a") == last_arrays(undisturbed)
    assert [line[:-2] for line in results(tmp_path / "runs/run-a")] == [line[:-2] for line in results(undisturbed)]
    assert snapshot(tmp_path / "runs/run-b") == other
    assert results(tmp_path / "runs/run-b")[:3] != results(undisturbed)[:3]


@pytest.mark.slow
def test_a_recurrent_model_resumes_bit_for_bit(sample, tmp_path):
    command = f"run --manifest {sample('prose')} --units 4 --embedding-size 4 --dropout 0.3 --batch-size 32"
    for name, steps in ("parts", 4), ("parts", 9), ("whole", 9):
        trainer(f"{command} --run-dir {tmp_path / name} --steps {steps}")
    assert last_arrays(tmp_path / "parts") == last_arrays(tmp_path / "whole")


def test_a_finished_run_is_left_alone(command, copy):
    before = snapshot(copy)
    assert "already finished at step 33" in trainer(f"{command} --run-dir {copy} --epochs 3").stdout
    assert snapshot(copy) == before


@pytest.mark.parametrize("damage", [lambda data: data[:-50], lambda data: data[:900] + b"\x55" + data[901:]])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(command, undisturbed, copy, damage):
    newest = copy / "checkpoints/step-000000033.npz"
    newest.write_bytes(damage(newest.read_bytes()))
    with (copy / "metrics.jsonl").open("a") as file:
        file.write('{"step": 34, "lo')
    said = trainer(f"{command} --run-dir {copy} --epochs 3").stderr
    assert f"warning: {newest}: the checkpoint is damaged" in said
    assert "resuming from step 30" in said
    assert last_arrays(copy) == last_arrays(undisturbed)
    assert results(copy) == results(undisturbed)
    events = EventAccumulator(str(copy / "tensorboard/train"), purge_orphaned_data=False).Reload()
    assert [event.step for event in events.Scalars("loss")] == list(range(1, 34))


def test_a_run_with_only_damaged_checkpoints_is_not_started_over(command, copy):
    for path in (copy / "checkpoints").iterdir():
        path.write_bytes(b"")
    before = snapshot(copy)
    assert "There is no earlier one" in refused(f"{command} --run-dir {copy} --epochs 4")
    assert snapshot(copy) == before


def test_a_checkpoint_that_holds_a_pickle_is_not_unpickled(copy):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(copy / "sprung"),)

    np.savez(copy / "checkpoints/step-000000099.npz", state=np.array([Trap()]))
    assert evaluate(copy, "--checkpoint last")["step"] == 33
    assert not (copy / "sprung").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--batch-size 21", "--batch-size 20, but now it is 21"),
        ("--lanes 2", "--lanes 1, but now it is 2"),
        ("--seed 5", "--seed 0, but now it is 5"),
        ("--hidden 16,8", "--hidden [16], but now it is [16, 8]"),
        ("--model linear", '--model "mlp", but now it is "linear"'),
        ("--learning-rate 0.5", "--learning-rate 0.001, but now it is 0.5"),
    ],
)
def test_a_changed_setting_is_refused_with_both_values(command, copy, change, message):
    before = snapshot(copy)
    assert message in refused(f"{command} --run-dir {copy} --epochs 4 {change}")
    assert snapshot(copy) == before


def test_a_changed_dataset_or_ordering_is_refused_with_both_values(command, copy, tmp_path, monkeypatch):
    other = samples.points(tmp_path / "other", {"train": 50, "dev": 5}, generation="ffffffffffff").folder
    message = refused(f"run --manifest {other} --run-dir {copy}")
    assert "0123456789ab (248 examples), but now it is ffffffffffff (55 examples)" in message
    monkeypatch.setattr(ordering, "VERSION", 1)
    assert "version 2 of the ordering, but this Shardwright knows up to 1" in refused(f"{command} --run-dir {copy}")


def test_a_run_resumes_on_its_original_shards_after_an_append_and_a_move(undisturbed, tmp_path):
    first = samples.points(tmp_path / "first")
    trainer(f"run --manifest {first.folder} {MODEL} --run-dir {tmp_path}/run --steps 7")
    train = first.split("train")
    longer = train.replace(shards=train.shards * 2, num_examples=406)
    rows = first.manifest.rows.replace(read=451, written=451)
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    appended = first.manifest.replace(splits=first.manifest.splits | {"train": longer}, rows=rows)
    (moved / "manifest.json").write_bytes(appended.to_json())
    said = trainer(f"run --manifest {moved} --run-dir {tmp_path}/run --epochs 3").stderr
    assert "without the 203 examples that were appended" in said
    assert last_arrays(tmp_path / "run") == last_arrays(undisturbed)
    assert evaluate(tmp_path / "run", "--split train")["examples"] == 203


def test_a_locked_run_and_a_folder_of_other_files_are_refused(command, copy, sample):
    with sole_writer(str(copy), print):
        assert "another process" in refused(f"{command} --run-dir {copy} --epochs 4")
    assert "has a manifest.json" in refused(f"{command} --run-dir {sample('points')}")


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(sample, tmp_path):
    command = f"run --manifest {sample('table')} --run-dir {tmp_path} --model linear --optimizer sgd"
    message = refused(f"{command} --learning-rate 1000 --checkpoint-every 1")
    checkpoint = CheckpointFolder(str(tmp_path)).latest(pytest.fail)
    assert f"the loss is inf at step {checkpoint.state.step + 1}" in message
    assert f"checkpoint of step {checkpoint.state.step} is kept" in message
    assert all(np.isfinite(array).all() for array in checkpoint.arrays.values())


def test_checkpoints_are_also_written_at_a_time_interval(command, tmp_path):
    trainer(f"{command} --run-dir {tmp_path} --steps 4 --checkpoint-minutes 1e-9 --keep-checkpoints 9")
    assert CheckpointFolder(str(tmp_path)).steps() == [1, 2, 3, 4]
