"""The pass that counts good rows, to fix the splits, the shuffle's piles and the numbers of packed documents.

It has no tasks if nothing needs counts, or if those from the inference pass still hold.
"""

import dataclasses

from shardwright.pipelines.build import splitting
from shardwright.pipelines.build.infer import INFERRED, PROFILED_COUNTS, typed_reader
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.row_reader import TIME_READING
from shardwright.pipelines.build.source_rows import num_partitions
from shardwright.pipelines.build.splitting import SplitCounts, SplitPlan
from shardwright.pipelines.build.stage import Selection, stages_of
from shardwright.pipelines.columns.times import describe_time, time_of_key
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Step
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.features.schema import Schema

_SPLIT_PLAN = Artifact("splits", SplitPlan)


def split_plan_of(job: Job[RowPlan]) -> SplitPlan:
    return _SPLIT_PLAN.load(job) if job.plan.needs_counts else SplitPlan()


class Count(Step[DatasetPlan, SplitCounts]):
    name, title, result_type = "count", "Counting rows", SplitCounts

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.needs_counts

    def num_tasks(self) -> int:
        inferred, options = INFERRED.load(self.job), self.plan.options
        if options.stratify and (inferred.schema.label or not self.plan.label_is_optional):
            _check_classes(inferred.schema)
        groups_differ = options.group and inferred.decimal != "."  # The decimal mark was not known then.
        drops_rows = inferred.may_reject or stages_of(Selection, self.job)
        are_stale = drops_rows or options.stratify or options.time or groups_differ
        return num_partitions(self.job) if self.plan.needs_counts and are_stale else 0

    def work(self, task: int) -> SplitCounts:
        counts = SplitCounts()
        for rows in dataclasses.replace(typed_reader(self.job), only_counts=True).read(task):
            counts.add_whole(rows, self.plan)
        return counts

    def finalize(self) -> None:
        if self.plan.needs_counts:
            counts = list(self.task_results()) if self.num_tasks() else PROFILED_COUNTS.load(self.job)
            _SPLIT_PLAN.save(self.job, split_plan := splitting.divide(self.plan, counts))
            if self.plan.options.time and split_plan.cuts and split_plan.names[1:]:
                self.job.note("times", [self._describe_times(split_plan)])

    def _describe_times(self, split_plan: SplitPlan) -> str:
        reading, later = TIME_READING.load(self.job), zip(split_plan.names[1:], split_plan.cuts[0], strict=False)
        starts = (f"{name} at {describe_time(time_of_key(cut), reading)}" for name, cut in later)
        return f"By {quote(self.plan.options.time)}, the later splits start with {' and '.join(starts)}."


def _check_classes(schema: Schema) -> None:
    label = schema.features[schema.label] if schema.label else None
    if label is None or label.shape or (label.dtype or "").startswith(("float", "bytes")):
        raise ShardwrightError(
            f"{option('stratify')} needs a label that is one class a row. Leave it out, or check {option('label')}."
        )
