"""The Beam graph. It moves task numbers and payloads of many records, never single rows.

It keeps to what works on every runner: one chain with one output, and no tags, side inputs or metrics.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from shardwright.pipelines.engine.calls import OUTCOME, StepCalls
from shardwright.pipelines.engine.plan import Plan
from shardwright.pipelines.engine.step import Exchange, Workflow


def build(pipeline: beam.Pipeline, workflow: Workflow, dask_partitions: int = 1) -> None:
    """Add a workflow's steps to a pipeline.

    Args:
        dask_partitions: How many elements start the graph. Dask keeps as many partitions as it starts with.
    """
    elements = pipeline | "Start" >> beam.Create(range(dask_partitions), reshuffle=False)
    signal = elements | "Start once" >> beam.FlatMap(_start)
    signal = chain(signal, [StepCalls(workflow.job, step) for step in workflow.steps], workflow.job.plan)
    if workflow.job.is_detached:
        _ = signal | "Wait for the end" >> beam.GroupByKey() | "Leave" >> beam.Map(workflow.job.leave)


def chain(signal: beam.PCollection, steps: list[StepCalls], plan: Plan | None) -> beam.PCollection:
    """Run the steps in order, once the one element `(OUTCOME, [])` arrives. The result is that element again.

    Args:
        plan: Shows which parts of the graph can be left out. If it is not known yet, none is.
    """
    for calls in steps:
        step = calls.step_type
        if plan is None or step.may_have_tasks(plan):
            signal = _fan_out(signal, calls, issubclass(step, Exchange) and (plan is None or step.may_send(plan)))
        signal = signal | f"{step.__name__}: finalize" >> beam.Map(calls.finalize)
    return signal


def _start(element: int) -> Iterator[tuple[int, Any]]:
    if element == 0:
        yield OUTCOME, []


def _fan_out(signal: beam.PCollection, calls: StepCalls, sends: bool) -> beam.PCollection:
    """Take one element, and give one once all of the step's tasks are done."""
    name = calls.step_type.__name__
    outcomes = (
        signal
        | f"{name}: plan tasks" >> beam.FlatMap(calls.begin)
        | f"{name}: spread" >> beam.GroupByKey()  # (task, _)
        | f"{name}: work" >> beam.FlatMap(calls.perform)  # (key, payload) or (OUTCOME, outcome)
    )
    if sends:
        outcomes = (
            outcomes
            | f"{name}: group payloads" >> beam.GroupByKey()
            | f"{name}: gather" >> beam.FlatMap(calls.regroup)  # (OUTCOME, outcome)
        )
    return outcomes | f"{name}: wait" >> beam.GroupByKey()
