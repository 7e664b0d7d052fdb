"""Running a small job's steps in the caller's process. Starting Beam would take longer than all of its work."""

import collections
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardwright.pipelines.engine import failures
from shardwright.pipelines.engine.calls import OUTCOME, StepCalls
from shardwright.pipelines.engine.job import clear_job_caches
from shardwright.pipelines.engine.slots import clear
from shardwright.pipelines.engine.step import Exchange, Workflow
from shardwright.pipelines.runners.base import Launcher, Runner


class InProcessRunner(Runner):
    spills = True  # As on Beam's local runner, so that either can go on from the other's work.

    def run(self, workflow: Workflow, launcher: Launcher) -> bool:
        # The caller may have told NumPy to raise an error for an overflow. This setting is the thread's own.
        with failures.decoding_errors(), np.errstate(all="ignore"):
            try:
                run_steps(workflow)
            finally:
                clear_job_caches()
                clear()
        return True


def suits_caller() -> bool:
    """Many training scripts tell Pillow to fill in truncated images. A job in their process would store those."""
    return not getattr(sys.modules.get("PIL.ImageFile"), "LOAD_TRUNCATED_IMAGES", False)


def run_steps(workflow: Workflow) -> None:
    """Make the calls that the Beam graph would make, one after another."""
    plan = workflow.job.plan
    for step in workflow.steps:
        calls, outcomes = StepCalls(workflow.job, step), []
        if step.may_have_tasks(plan):
            outcomes = [pair for task in calls.begin(None) for pair in calls.perform(task)]
            if issubclass(step, Exchange) and step.may_send(plan):
                outcomes = [pair for payloads in grouped(outcomes) for pair in calls.regroup(payloads)]
        calls.finalize((OUTCOME, [outcome for _, outcome in outcomes]))


def grouped(pairs: Iterable[tuple[int, Any]]) -> list[tuple[int, list[Any]]]:
    groups = collections.defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return list(groups.items())
