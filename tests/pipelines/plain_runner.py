"""A job's steps in a plain loop. It spares most tests Beam's start-up, and can misbehave as real runners may.

test_runners.py holds it to the same bytes as Beam.
"""

import collections

from shardwright.pipelines.engine.stage import OUTCOME, Stage
from shardwright.pipelines.engine.step import Exchange

RUN_GRAPH = "shardwright.pipelines.runners.local.run_graph"
"""The function that `run_plainly` stands in for."""


def group(pairs):
    groups = collections.defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return list(groups.items())


def run_plainly(workflow, *_, **misbehaviour):
    plan = workflow.job.plan
    for step in workflow.steps:
        stage = Stage(workflow.job, step)
        if step.may_have_tasks(plan):
            run_stage(stage, sends=issubclass(step, Exchange) and step.may_send(plan), **misbehaviour)
        else:
            stage.conclude((OUTCOME, []))
    if workflow.job.is_detached:
        workflow.job.leave()


def run_stage(stage, sends=True, arrange=list, call=lambda function, element: list(function(element))):
    """`arrange` may reorder or repeat a stage's elements, and `call` runs a function on one of them."""
    pairs = [pair for task in arrange(group(stage.begin(None))) for pair in call(stage.perform, task)]
    if sends:
        pairs = [pair for keyed in arrange(group(pairs)) for pair in call(stage.regroup, keyed)]
    (outcomes,) = group(pairs)
    stage.conclude(outcomes)
