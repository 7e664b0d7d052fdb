"""The Beam graph. It moves task numbers and parcels of many records, never single rows.

It keeps to what works on every runner: one chain with one output, and no tags, side inputs or metrics.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from shardwright.pipelines.adopt.steps import IndexShards, ScanShards
from shardwright.pipelines.job import Goal, Job
from shardwright.pipelines.steps.base import Exchange, Step
from shardwright.pipelines.steps.commit import Publish
from shardwright.pipelines.steps.execution import OUTCOME, Stage
from shardwright.pipelines.steps.identify import Identify
from shardwright.pipelines.steps.survey import Count, Infer
from shardwright.pipelines.steps.vocabulary import CountTokens, StageVocabulary
from shardwright.pipelines.steps.write import Write
from shardwright.pipelines.tools.verification import Verify

STEPS: dict[Goal, list[type[Step]]] = {
    "dataset": [Identify, Infer, Count, CountTokens, StageVocabulary, Write, Publish],
    "vocabulary": [Identify, Infer, Count, CountTokens],
    "schema": [Identify, Infer],
    "adopt": [Identify, ScanShards, StageVocabulary, IndexShards, Publish],
    "verify": [Verify],
}


def build(pipeline: beam.Pipeline, job: Job, lanes: int = 1) -> None:
    """Chain the goal's steps.

    Args:
        lanes: how many elements start the graph. Dask keeps as many partitions as it starts with.
    """
    go = pipeline | "Start" >> beam.Create(range(lanes), reshuffle=False) | "Start once" >> beam.FlatMap(_start)
    for step in STEPS[job.plan.goal]:
        stage = Stage(job, step)
        if step.may_have_tasks(job.plan):
            go = _fan_out(go, stage)
        go = go | f"{step.__name__}: conclude" >> beam.Map(stage.conclude)


def _start(lane: int) -> Iterator[tuple[int, Any]]:
    if lane == 0:
        yield OUTCOME, []


def _fan_out(go: beam.PCollection, stage: Stage) -> beam.PCollection:
    """One element in; and one out, once all the step's tasks are done."""
    name = stage.kind.__name__
    outcomes = (
        go
        | f"{name}: plan tasks" >> beam.FlatMap(stage.begin)
        | f"{name}: spread" >> beam.GroupByKey()  # (task, _)
        | f"{name}: work" >> beam.FlatMap(stage.perform)  # (key, parcel) or (OUTCOME, (task, fault))
    )
    if issubclass(stage.kind, Exchange) and stage.kind.may_send(stage.job.plan):
        outcomes = (
            outcomes
            | f"{name}: group parcels" >> beam.GroupByKey()
            | f"{name}: gather" >> beam.FlatMap(stage.regroup)  # (OUTCOME, (task, fault))
        )
    return outcomes | f"{name}: wait" >> beam.GroupByKey()
