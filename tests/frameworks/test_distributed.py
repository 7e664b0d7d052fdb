"""A real DistributedDataParallel job, on gloo."""

import json
import signal

import pytest

from shardwright.reader import read_batches
from tests.frameworks import ddp_job
from tests.frameworks.processes import ranks


def run_alone(*arguments):
    with ranks(1, ddp_job.__file__, *arguments) as [process]:
        steps = [json.loads(line) for line in process.stdout]
        assert process.wait() == 0
    return steps


def test_two_ranks_with_two_workers_each_are_killed_and_one_rank_gets_exactly_the_rest(numbered, tmp_path):
    expected = [batch["n"].tolist() for batch in read_batches(numbered, epochs=2, **ddp_job.OPTIONS)]
    with ranks(2, ddp_job.__file__, numbered, tmp_path / "checkpoint", "2", "17") as processes:
        first, second = ([json.loads(process.stdout.readline())["n"] for _ in range(17)] for process in processes)
    assert [process.returncode for process in processes] == [-signal.SIGKILL] * 2
    assert [a + b for a, b in zip(first, second, strict=True)] == expected[:17]

    resumed = run_alone(numbered, tmp_path / "checkpoint", "3")
    assert [step["n"] for step in resumed] == expected[14:] and len(expected) == 50
    undisturbed = run_alone(numbered, tmp_path / "other", "0")
    assert [step["weight"] for step in resumed] == pytest.approx([step["weight"] for step in undisturbed[14:]], 1e-4)
