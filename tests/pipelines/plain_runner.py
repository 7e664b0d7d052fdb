"""A job's steps in a plain loop. It spares most tests Beam's start-up, and can misbehave as real runners may.

test_runners.py holds it to the same bytes as Beam.
"""

import collections

from shardwright.pipelines.graph import STEPS
from shardwright.pipelines.steps.base import Exchange
from shardwright.pipelines.steps.execution import OUTCOME, Stage


def group(pairs):
    groups = collections.defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return list(groups.items())


def run_plainly(job, _arguments=(), *, arrange=list, call=lambda function, element: list(function(element))):
    """`arrange` may reorder or repeat a stage's elements, and `call` runs a function on one of them."""
    for step in STEPS[job.plan.goal]:
        stage, outcomes = Stage(job, step), (OUTCOME, [])
        if step.may_have_tasks(job.plan):
            pairs = [pair for task in arrange(group(stage.begin(None))) for pair in call(stage.perform, task)]
            if issubclass(step, Exchange) and step.may_send(job.plan):
                pairs = [pair for keyed in arrange(group(pairs)) for pair in call(stage.regroup, keyed)]
            (outcomes,) = group(pairs)
        stage.conclude(outcomes)
