"""A job's steps in a plain loop that can misbehave as real runners may."""

from shardwright.pipelines.engine.calls import OUTCOME, StepCalls
from shardwright.pipelines.engine.step import Exchange
from shardwright.pipelines.runners.in_process import grouped as group

RUN_STEPS = "shardwright.pipelines.runners.in_process.run_steps"
"""The function that `run_plainly` stands in for."""


def run_plainly(workflow, **misbehaviour):
    plan = workflow.job.plan
    for step in workflow.steps:
        calls = StepCalls(workflow.job, step)
        if step.may_have_tasks(plan):
            run_step(calls, sends=issubclass(step, Exchange) and step.may_send(plan), **misbehaviour)
        else:
            calls.finalize((OUTCOME, []))
    if workflow.job.is_detached:
        workflow.job.leave()


def run_step(calls, sends=True, arrange=list, call=lambda function, element: list(function(element))):
    """`arrange` may reorder or repeat a stage's elements, and `call` runs a function on one of them."""
    pairs = [pair for task in arrange(group(calls.begin(None))) for pair in call(calls.perform, task)]
    if sends:
        pairs = [pair for keyed in arrange(group(pairs)) for pair in call(calls.regroup, keyed)]
    (outcomes,) = group(pairs)
    calls.finalize(outcomes)
