"""metrics.jsonl and the TensorBoard events."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.trainer.commands import metrics, trainer


def test_tensorboard_reads_the_same_numbers_as_metrics_jsonl(sample, tmp_path):
    trainer(f"run --manifest {sample('points')} --run-dir {tmp_path} --epochs 2 --optimizer adagrad")
    lines = metrics(tmp_path)
    for side, prefix, tags in (("train", "", ["loss", "learning_rate", "input_wait"]), ("dev", "dev_", ["accuracy"])):
        events = EventAccumulator(str(tmp_path / "tensorboard" / side)).Reload()
        for tag in tags:
            expected = {line["step"]: line[prefix + tag] for line in lines if prefix + tag in line}
            assert {event.step: event.value for event in events.Scalars(tag)} == pytest.approx(expected)
    assert all(0 <= line["input_wait"] < 1 for line in lines[1:])
