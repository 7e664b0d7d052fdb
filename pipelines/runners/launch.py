"""Launching a job, so that it leaves either its whole result, or work that a rerun can use, or nothing."""

import contextlib
import dataclasses
import functools
import os
import uuid
from typing import Self

from shardwright.pipelines.core.request import Execution, InputPattern, Request
from shardwright.pipelines.core.results import Progress, ProgressCallback
from shardwright.pipelines.engine import failures, progress
from shardwright.pipelines.engine.job import INPUT_ROWS, LEASE_SUFFIX, WORK_FOLDER, Job, digest_of_code
from shardwright.pipelines.engine.plan import Plan
from shardwright.pipelines.engine.step import Steps, Workflow
from shardwright.pipelines.runners import driver, driver_process, registry
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import Lease, sole_writer
from shardwright.schemas.kernels import compiled


def starting_early(request: Request, execution: Execution) -> contextlib.AbstractContextManager[None]:
    """Let Beam start while the block plans a job, if the job seems to need it."""
    patterns = [each.pattern for each in request.inputs if isinstance(each, InputPattern)]
    return driver_process.starting_early(patterns if execution.runner is None and execution.workers != 1 else [])


class Workspace(contextlib.AbstractContextManager):
    """A job's work folder, and the lock that makes the job the only writer of its output.

    Neither exists until it is needed, so a job that is refused while it is planned leaves no trace.
    """

    def __init__(self, work: str, locked: str, report: ProgressCallback) -> None:
        self._work, self._locked, self._report = work, locked, report
        self._lock = contextlib.ExitStack()
        self._lease: Lease | None = None
        self._is_claimed = self._is_new = self._has_begun = False
        # The launcher and each worker may compile, and the user is told once.
        self._announce_compiling = functools.cache(lambda: report(Progress(compiled.COMPILING)))

    @classmethod
    def for_folder(cls, output: str, report: ProgressCallback) -> Self:
        """The work folder lies inside the output."""
        output = storage.absolute(output)
        return cls(storage.join(output, WORK_FOLDER), output, report)

    @classmethod
    def for_file(cls, output: str, report: ProgressCallback) -> Self:
        """The work folder lies beside the output."""
        if os.path.isdir(output) or output.endswith("/"):
            raise UsageError(f"{option('output', output)} is a folder. Name a file.")
        output = storage.absolute(output)
        work = storage.join(storage.parent(output), f".{storage.name(output)}{WORK_FOLDER}")
        return cls(work, work, report)

    def __enter__(self) -> Self:
        compiled.renew_allowances()
        self._lock.enter_context(compiled.announcing(self._announce_compiling))
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._is_claimed and not self._has_begun:
                # The work of an earlier job stays, in case it is run again.
                self._delete(storage.join(self._work, INPUT_ROWS))

    def rows_folder(self) -> str:
        """The folder for input rows that are staged before the job is planned."""
        self._claim()
        return storage.join(self._work, INPUT_ROWS)

    def _claim(self) -> None:
        if not self._is_claimed:
            self._is_new = not (storage.is_remote(self._locked) or os.path.exists(self._locked))
            lock = sole_writer(self._locked, lambda note: self._report(Progress(note)), self._work + LEASE_SUFFIX)
            self._lease = self._lock.enter_context(lock)
            self._is_claimed = True

    def run(self, plan: Plan, steps: Steps, execution: Execution, code: bytes = b"") -> bool:
        """Run a plan's steps. Returns True if the job has finished, and False if it was only submitted.

        Args:
            code: The user's code, if the steps run any.
        """
        kind, report = registry.runner_for(execution, plan), self._report
        threads = max((execution.workers or driver_process.available_cores()) // max(plan.num_tasks, 1), 1)
        execution = dataclasses.replace(execution, runner=registry.runner_name(execution.runner))
        execution = kind.with_workers(execution, plan)
        with driver.open_runner(kind, execution, lambda note: report(Progress(note))) as run_workflow:
            kind.check(plan)
            self._claim()
            job = Job(type(plan), self._work, uuid.uuid4().hex, kind.spills, kind.is_detached, digest_of_code(code))
            job = dataclasses.replace(job, threads=threads) if kind.spills else job  # Only those run on this machine.
            if self._lease:
                job = dataclasses.replace(job, lease=self._lease.for_job() if kind.is_detached else self._lease)
            job.begin(plan, code)
            self._has_begun = True
            for note in plan.opening_notes():
                report(Progress(note))
            try:
                run = functools.partial(run_workflow, Workflow(job, steps))
                has_finished = progress.run_and_follow(job, run, report, self._announce_compiling)
                if has_finished and job.state().is_running:
                    raise ShardwrightError(
                        f"{plan.display_output}: the job ended without doing its work. It was cancelled, or its "
                        "workers cannot see this folder. Use a folder that they share, or gs:// or s3://."
                    )
            except ShardwrightError as error:
                # After a full disk or a dead worker the finished tasks are still good, so they stay for a rerun.
                if not failures.is_interruption(error):
                    self._abandon(job)
                raise
        if has_finished and not job.is_detached:
            job.check_lease()
            storage.delete_folder(self._work)
        return has_finished

    def _abandon(self, job: Job) -> None:
        with contextlib.suppress(ShardwrightError):
            if job.state().has_work:  # Otherwise the work folder is another job's by now.
                job.sweep()
                self._delete(self._work)
        if job.lease:
            job.lease.release()

    def _delete(self, folder: str) -> None:
        """Delete all or part of the work folder, and then the folders that we made, if they are empty."""
        with contextlib.suppress(ShardwrightError):
            storage.delete_folder(folder)
        for made in [self._work, *[self._locked] * self._is_new]:
            with contextlib.suppress(OSError):
                os.rmdir(made)
