"""The two jobs that follow the spooling: one sorts the rows, and the other builds the dataset from them.

Both begin inside the user's running pipeline, because their plans depend on what it has computed. Its graph may be run
many times, as a Dataflow template is, so it cannot carry the name of an attempt. A file in the work folder names the
current one.
"""

import contextlib
import dataclasses
import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from shardwright.pipelines.build import dataset_job
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.core.declarations import PATH, Command
from shardwright.pipelines.core.request import Request, options_for
from shardwright.pipelines.core.results import DatasetResult, dataset_result
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.dataset import output_folder
from shardwright.pipelines.engine import progress
from shardwright.pipelines.engine.calls import OUTCOME, StepCalls
from shardwright.pipelines.engine.job import INPUT_ROWS, LEASE_SUFFIX, WORK_FOLDER, Job, digest_of_code, load, save
from shardwright.pipelines.engine.plan import Plan, installed_release
from shardwright.pipelines.sink import sorting, spooling
from shardwright.pipelines.sink.sorting import SORTED, SortPlan, SortRows
from shardwright.pipelines.sink.spooling import SpooledFile, Spooler
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import Lease, LeaseError, acquire_for_workers, lease_for_workers

_PATH_OPTIONS = [each.name for each in options_for(Command.WRITE_DATASET) if each.form is PATH]
_FILES = ("output", "vocab_file", *_PATH_OPTIONS)
_CURRENT = "current.json"


@dataclass(frozen=True)
class SinkJobs:
    """Beam pickles this for its workers, which call its methods in the order in which they are written."""

    request: Request
    splits: list[str]
    lease: Lease
    sort: Job[SortPlan]
    build: Job[DatasetPlan]

    @classmethod
    def of(cls, request: Request, splits: list[str], max_tasks: int | None = None) -> Self:
        """`max_tasks` is as in `Job`."""
        paths: dict[str, Any] = {name: storage.absolute(path) for name in _FILES if (path := getattr(request, name))}
        request = dataclasses.replace(request, **paths)
        work, graph = storage.join(request.output, WORK_FOLDER), uuid.uuid4().hex
        spills = not storage.is_remote(work)  # With a local folder, the runner is likely to group in memory.
        lease = lease_for_workers(work + LEASE_SUFFIX, graph)
        shared: dict[str, Any] = {"lease": lease, "max_tasks": max_tasks, "release": installed_release()}
        sort = Job(SortPlan, storage.join(work, INPUT_ROWS), graph, spills, **shared)
        build = Job(DatasetPlan, work, graph, spills, code_digest=digest_of_code(request.code), **shared)
        return cls(request, splits, lease, sort, build)

    @property
    def spool_folder(self) -> str:
        return storage.join(self.sort.work, "spool")

    @property
    def sort_steps(self) -> list[StepCalls]:
        return [DeferredCalls(self.sort, SortRows)]

    @property
    def build_steps(self) -> list[StepCalls]:
        return [DeferredCalls(self.build, step) for step in dataset_job.steps_for(self.request)]

    def shared_paths(self) -> list[tuple[str, str]]:
        """As in `Plan`. Here a worker makes the plan, so it must reach every file that an option names."""
        return [(path, path) for name in _FILES if (path := getattr(self.request, name))]

    def check(self) -> DatasetPlan:
        """Refuse now what would otherwise fail once all rows are computed. Returns a plan for empty inputs."""
        request, is_only_split = self.request, len(self.splits) == 1
        checksum, live = output_folder.live_manifest(request.output)
        # Only the rows can tell whether a dataset from WriteDataset is the one that this pipeline would write.
        may_be_same = live is not None and live.inputs[0].name.startswith(sorting.NAME_PREFIX)
        if checksum and not (request.overwrite or request.append or may_be_same):
            raise output_folder.occupied(request.output, may_append=True)
        paths = {split: storage.join(self.spool_folder, split) for split in self.splits}
        return self._plan(
            sorting.staged_source(path, split, 0, split, spooling.display_name(split, is_only_split))
            for split, path in paths.items()
        )

    def _plan(self, sources: Iterable[Source]) -> DatasetPlan:
        return dataset_job.make_plan(dataclasses.replace(self.request, inputs=tuple(sources)), lambda _: None)

    def spooler(self, split: str) -> Spooler:
        return Spooler(self.spool_folder, split, spooling.display_name(split, len(self.splits) == 1))

    def begin_sort(self, grouped: tuple[int, Iterable[SpooledFile | None]]) -> tuple[int, Any]:
        plan = sorting.make_plan(self.spool_folder, self.splits, filter(None, grouped[1]))
        acquire_for_workers(self.lease, logging.getLogger("shardwright").warning, "a pipeline with WriteDataset")
        with _freeing_output_on_error(self.sort), self.lease.kept():
            _begin_attempt(self.sort, " ".join(collection.digest for collection in plan.collections), lambda: plan)
        return OUTCOME, []

    def begin_build(self, _: Any) -> tuple[int, Any]:
        # There is no sort if the dataset is finished, and a runner repeats a stage whose result it lost.
        if sort := _running_job(self.sort):
            with _freeing_output_on_error(self.build), self.lease.kept():
                _begin_attempt(self.build, sort.attempt, lambda: self._plan(SORTED.load(sort)), self.request.code)
        return OUTCOME, []

    def finish(self, _: Any) -> tuple[int, Any]:
        if _running_job(self.build):
            raise ShardwrightError(
                f"{self.request.output}: the dataset was not finished. Write it from one pipeline at a time, to a "
                "folder that all workers share, or to gs:// or s3://."
            )
        if not self.lease.is_held():
            raise LeaseError(f"{self.request.output}: another writer took over while this pipeline ran. Run it again.")
        return OUTCOME, dataset_result(self.request.output, progress.notes_of(self.build))

    def clean_up(self, grouped: tuple[int, Iterable[DatasetResult]]) -> DatasetResult:
        """It is a stage of its own, so that a runner that repeats it does not repeat `finish` without the lease."""
        with contextlib.suppress(LeaseError), self.lease.kept():
            if self.lease.is_held():
                storage.delete_folder(self.build.work)
        self.lease.release()
        return next(iter(grouped[1]))


@dataclass(frozen=True)
class _Attempt:
    name: str
    graph: str
    inputs: str


def _running_job(template: Job) -> Job | None:
    """The job that `begin` started last, unless it has ended. A template's `attempt` identifies its graph."""
    job = _last_job(template)
    return job if job and job.state().is_running else None


def _last_job(template: Job) -> Job | None:
    attempt = _current_attempt(template)
    return dataclasses.replace(template, attempt=attempt.name) if attempt else None


def _current_attempt(template: Job) -> _Attempt | None:
    try:
        attempt = load(template.attempt_path(_CURRENT), _Attempt)
    except storage.MissingFileError:
        return None
    return attempt if attempt.graph == template.attempt else None


def _begin_attempt(template: Job, inputs: str, make_plan: Callable[[], Plan], code: bytes = b"") -> None:
    """Start an attempt, unless one is running well on the same `inputs`: a runner may call this more than once."""
    attempt, job = _current_attempt(template), _running_job(template)
    if attempt and job and attempt.inputs == inputs and not job.state().failed_tasks:
        return
    attempt = _Attempt(uuid.uuid4().hex, template.attempt, inputs)
    dataclasses.replace(template, attempt=attempt.name).begin(make_plan(), code)
    save(template.attempt_path(_CURRENT), attempt)


@contextlib.contextmanager
def _freeing_output_on_error(template: Job) -> Iterator[None]:
    """An error may end the pipeline, and then the next need not wait. A runner that tries again renews the lease."""
    try:
        yield
    except (Exception, KeyboardInterrupt):
        if template.lease:
            template.lease.expire()
        raise


class DeferredCalls(StepCalls):
    """Its `job` is a template. No launcher of ours waits for it, so errors are raised as they are."""

    def current_job(self) -> Job | None:
        return _last_job(self.job)

    def reporting_errors(self) -> contextlib.AbstractContextManager[None]:
        return _freeing_output_on_error(self.job)
