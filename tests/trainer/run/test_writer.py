"""Writing in the background keeps the order, and the guarantees, of writing in the loop."""

import contextlib
import threading
import time

import pytest
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from shardwright.trainer.run.checkpoints import CheckpointFolder, TrainingState
from shardwright.trainer.training.loop import RunWriter
from shardwright.trainer.training.setup import plan_run
from tests.trainer.commands import metrics


@pytest.fixture
def run(sample, tmp_path):
    return plan_run(str(tmp_path), Dataset.open(sample("points")), {})


def test_a_checkpoint_returns_before_it_is_written_and_holds_the_values_of_that_moment(run, tmp_path, monkeypatch):
    may_write, save, weight = threading.Event(), CheckpointFolder.save, tf.Variable([1.0] * 100)
    logged_first = []

    def save_later(*args):
        logged_first.extend(metrics(tmp_path))
        return may_write.wait(60) and save(*args)

    monkeypatch.setattr(CheckpointFolder, "save", save_later)
    with contextlib.closing(RunWriter(run, TrainingState())) as writer:
        writer.log([{"step": 1}])
        writer.checkpoint(TrainingState(step=1), {"model": [weight]})
        weight.assign_add([1.0] * 100)
        assert run.checkpoints.steps() == []
        may_write.set()
    assert set(run.checkpoints.load(1).arrays["model/0000"]) == {1}
    assert logged_first == [{"step": 1}]


def test_nothing_is_written_after_a_failure_and_the_failure_is_raised(run):
    may_fail = threading.Event()

    def lines():
        may_fail.wait(60)
        raise storage.StorageError("the disk is full")
        yield

    writer = RunWriter(run, TrainingState())
    writer.log(lines())
    writer.checkpoint(TrainingState(step=1), {})
    may_fail.set()
    with pytest.raises(ShardwrightError, match="the disk is full"):
        writer.close()
    assert run.checkpoints.steps() == []


@pytest.mark.parametrize(("cost", "interval"), [(0.5, 60), (2, 100), (30, 300)])
def test_checkpoints_come_every_minute_unless_that_costs_two_percent(run, monkeypatch, cost, interval):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[-1])
    monkeypatch.setattr(CheckpointFolder, "save", lambda *args: clock.append(cost) or True)
    with contextlib.closing(RunWriter(run, TrainingState())) as writer:
        writer.checkpoint(TrainingState(step=1), {})
        writer.flush()
        clock.append(interval - 1)
        assert not writer.is_checkpoint_overdue
        clock.append(interval)
        assert writer.is_checkpoint_overdue
