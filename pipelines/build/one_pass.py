"""Inferring a table's types while the next pass already works on it, so that both share one reading of the rows.

That pass takes the schema that a sample gives. Every row is still profiled, and the schema is inferred from all of
them. If it turns out to be another, the pass finds none of its results, and runs in its usual turn.
"""

import contextlib

from shardwright.pipelines.build.categories import CountCategories
from shardwright.pipelines.build.infer import INFERRED, Infer, Observations
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.row_reader import RowReader, WrongGuessError
from shardwright.pipelines.build.source_rows import SourceRows, num_partitions
from shardwright.pipelines.build.tokens import counting_step
from shardwright.pipelines.build.typed_pass import TypedPass, has_stages
from shardwright.pipelines.build.write import Write, delete_files_of_other_schemas
from shardwright.pipelines.engine.calls import perform_ahead
from shardwright.pipelines.engine.job import Job, job_cache
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage

_WRONG_GUESS = "wrong-guess"
"""A task leaves a file in this folder, so that the later ones do not try the guess."""


class InferInOnePass(Infer):
    def __init__(self, job: Job[DatasetPlan]) -> None:
        super().__init__(job)
        self._may_guess = _may_guess(job)
        if self._may_guess:
            self.title = "Inferring types and converting"

    def work(self, task: int) -> Observations:
        marks = self.job.attempt_path(_WRONG_GUESS)
        if self._may_guess and not storage.files(marks):
            # If the fault is not the guess's, the usual passes meet it again, and report it in its turn.
            with contextlib.suppress(WrongGuessError, ShardwrightError):
                step = _next_pass(_with_guess(self.job))
                # A runner's own shuffle cannot keep payloads for a later step.
                return self._profile_during(step, task) if self.job.spills or not step.num_keys else self.profile(task)
            storage.write(storage.join(marks, str(task)), b"", durable=False)
        return self.profile(task)

    def _profile_during(self, step: TypedPass, task: int) -> Observations:
        accounts = RowReader(self.job)
        seen = Observations(row_counts=accounts.row_counts)

        def observe(rows: SourceRows) -> None:
            accounts.account_for(rows)
            if len(rows.batch):
                self.observe(rows, seen)

        step.observer = observe
        perform_ahead(step, task)
        seen.add_bare_headers(accounts)
        return seen

    def finalize(self) -> None:
        super().finalize()
        if self._may_guess and self.num_tasks():
            delete_files_of_other_schemas(self.job)


def _may_guess(job: Job[DatasetPlan]) -> bool:
    """Whether the first pass after inference needs nothing but the schema, and the job is worth the sample."""
    plan = job.plan
    has_origin = plan.is_inherited or plan.carried or plan.id_columns
    has_media = plan.media or plan.sources[0].listing or plan.may_name_files
    return not (plan.is_small or plan.needs_counts or plan.options.time or has_stages(job) or has_origin or has_media)


def _next_pass(job: Job[DatasetPlan]) -> TypedPass:
    passes: list[TypedPass] = [counting_step(job.plan.options)(job), CountCategories(job), Write(job)]
    return next(each for each in passes if each.num_tasks())


@job_cache
def _with_guess(job: Job[DatasetPlan]) -> Job[DatasetPlan]:
    """The sample is a batch from each end, so every worker makes the same guess."""
    step, sample = Infer(job), Observations()
    for partition in sorted({0, num_partitions(job) - 1}):
        sample.merge(step.profile(partition, max_batches=1))
    return INFERRED.assume(job, step.inferred_from(sample))
