"""Launching a job, so that it leaves either its whole result, or work that a rerun can use, or nothing."""

import contextlib
import dataclasses
import os
import uuid
from typing import Self

from shardwright.pipelines.core.progress import Progress, ProgressCallback
from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine import progress
from shardwright.pipelines.engine.job import WORK_FOLDER, Job
from shardwright.pipelines.engine.plan import Plan
from shardwright.pipelines.engine.step import Steps, Workflow
from shardwright.pipelines.runners import driver, registry
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.io import storage
from shardwright.schemas.io.locking import sole_writer


class Workspace(contextlib.AbstractContextManager):
    """A job's work folder, and the lock that makes the job the only writer of its output.

    Neither exists until it is needed, so a job that is refused while it is planned leaves no trace.
    """

    def __init__(self, work: str, locked: str) -> None:
        self._work, self._locked = work, locked
        self._lock = contextlib.ExitStack()
        self._is_claimed = self._is_new = False

    @classmethod
    def for_folder(cls, output: str) -> Self:
        """The work folder lies inside the output."""
        output = storage.absolute(output)
        return cls(storage.join(output, WORK_FOLDER), locked=output)

    @classmethod
    def for_file(cls, output: str) -> Self:
        """The work folder lies beside the output."""
        if os.path.isdir(output) or output.endswith("/"):
            raise UsageError(f"{option('output', output)} is a folder. Name a file.")
        output = storage.absolute(output)
        work = storage.join(storage.parent(output), f".{storage.name(output)}{WORK_FOLDER}")
        return cls(work, locked=work)

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def _claim(self) -> None:
        if not self._is_claimed:
            self._is_new = not (storage.is_remote(self._locked) or os.path.exists(self._locked))
            self._lock.enter_context(sole_writer(self._locked))
            self._is_claimed = True

    def run(self, plan: Plan, steps: Steps, execution: Execution, report: ProgressCallback) -> bool:
        """Run a plan's steps. Returns True if the job has finished, and False if it was only submitted."""
        kind = registry.runner_class(execution)
        execution = kind.with_workers(
            dataclasses.replace(execution, runner=registry.runner_name(execution.runner)), plan
        )
        with driver.open_runner(kind, execution, lambda note: report(Progress(note))) as run_workflow:
            kind.check(plan)
            self._claim()
            job = Job(type(plan), self._work, uuid.uuid4().hex, kind.spills, kind.is_detached)
            job.begin(plan)
            for note in plan.opening_notes():
                report(Progress(note))
            try:
                with progress.following(job, report):
                    has_finished = run_workflow(Workflow(job, steps))
                if has_finished and job.is_running:
                    raise ShardwrightError(
                        f"{plan.shown_output}: the job ended without doing its work. It was cancelled, or its "
                        "workers cannot see this folder. Use a folder that they share, or gs:// or s3://."
                    )
            except ShardwrightError as error:
                # After a full disk or a dead worker the finished tasks are still good, so they stay for a rerun.
                if type(error) is not storage.StorageError:
                    self._abandon(job)
                raise
        if has_finished:
            storage.delete_folder(self._work)
        return has_finished

    def _abandon(self, job: Job) -> None:
        with contextlib.suppress(ShardwrightError, OSError):
            job.sweep()
            storage.delete_folder(self._work)
            if self._is_new:
                os.rmdir(self._locked)
