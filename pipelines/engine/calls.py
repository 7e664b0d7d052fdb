"""The four functions that the graph calls for every step: begin, perform, regroup and finalize.

They add what all steps share: results that let a rerun skip work, spill files, and the rule that a job fails with
the first fault in input order, whichever worker meets one first.
"""

import contextlib
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardwright.pipelines.engine import failures, progress, slots
from shardwright.pipelines.engine.job import Job, load, save
from shardwright.pipelines.engine.plan import check_release
from shardwright.pipelines.engine.step import Exchange, Step
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import LeaseError

OUTCOME = -1
"""The key under which tasks report, and the number of a task that does nothing but keep the graph going."""

_MAX_CARRIED_BYTES = 4 << 10
"""A result up to this size also travels through the graph. For the 16,384 partitions of a terabyte, that is 64 MiB."""

_Spans = list[tuple[int, int, int]]
"""The key, offset and size of each payload in a spill file."""


@dataclass(frozen=True)
class StepCalls:
    """One step of one job. Beam pickles it for its workers."""

    job: Job
    step_type: type[Step]

    def begin(self, _: Any) -> Iterator[tuple[int, Any]]:
        """Yield the numbers of the step's tasks."""
        with self._open() as (step, _):
            total = step.num_tasks() if step else 0
            if step and total:
                progress.announce(step, total)
        yield from ((task, total) for task in [*range(total), OUTCOME])

    def perform(self, keyed: tuple[int, Any]) -> Iterator[tuple[int, Any]]:
        """Run one task or, if the workers share a queue, all the tasks that no other worker takes first."""
        task, totals = keyed
        if task == OUTCOME or not self.job.queues:
            yield from self._perform_task(task)
            return
        (total,) = totals
        with open(os.path.join(self.job.queues, self.step_type.name), "ab", buffering=0) as queue:
            while queue.write(b".") and queue.tell() <= total:  # Appending is atomic, so the size counts the tasks.
                yield from self._perform_task(queue.tell() - 1)

    def _perform_task(self, task: int) -> Iterator[tuple[int, Any]]:
        """Yield any payloads, and last the task's number, its fault and its result, each maybe empty."""
        fault, task_result = "", b""
        if task != OUTCOME:
            with slots.occupying(self.job.max_tasks), self._open() as (step, failed_tasks):
                try:
                    if step and not any(failed < task for failed in failed_tasks):
                        task_result = yield from _perform(step, task)
                except ShardwrightError as error:
                    if not step or failures.is_interruption(error):  # Let the runner try again.
                        raise
                    fault = failures.encode_error(error)
                    step.job.mark_failed(task)
        yield OUTCOME, (task, fault, task_result if len(task_result) <= _MAX_CARRIED_BYTES else b"")

    def perform_early(self, is_starting: Callable[[], bool]) -> None:
        """Run short tasks until the runner begins the step. Workers find the results, or meet the same fault."""
        step = self.step_type(self.job)
        with contextlib.suppress(ShardwrightError):
            for task in step.short_tasks():
                if not is_starting() or progress.is_announced(step):
                    break
                _work(step, task)

    def regroup(self, grouped: tuple[int, Any]) -> Iterator[tuple[int, Any]]:
        """Gather one key's payloads. Outcomes pass through."""
        key, values = grouped
        if key == OUTCOME:
            yield from ((OUTCOME, outcome) for outcome in values)
            return
        with slots.occupying(self.job.max_tasks), self._open() as (step, failed_tasks):
            if isinstance(step, Exchange) and not failed_tasks:
                _gather(step, key, values)
        yield OUTCOME, (OUTCOME, "", b"")

    def finalize(self, grouped: tuple[int, Any]) -> tuple[int, Any]:
        """Take the tasks' outcomes, and return an empty list of them, so that a step without tasks can follow."""
        outcomes = list(grouped[1])
        with self.reporting_errors():
            if faults := sorted(outcome for outcome in outcomes if outcome[1]):
                if self.job.lease and self.job.lease.is_for_job:
                    self.job.lease.release()
                raise failures.find_error(faults[0][1]) or AssertionError(faults[0][1])
        with self._open() as (step, failed_tasks):
            if failed_tasks:  # Other tasks saw the failure and did nothing, and then its outcome was lost.
                raise storage.StorageError(f"Task {failed_tasks[0]} failed once, and not when repeated. Run again.")
            if step:
                step.job.check_lease()
                step.carried = {task: task_result for task, _, task_result in outcomes if task_result}
                step.finalize()
        with self.reporting_errors():
            if job := self.current_job():
                job.clean_up()
        return OUTCOME, []

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[Step | None, tuple[int, ...]]]:
        """Give the step and the job's failed tasks.

        The step is None if the job has ended early, or if a runner repeats a task whose result it lost.
        """
        with self.reporting_errors():
            if self.job.release:
                check_release(self.job.release)
            if (job := self.current_job()) is None or (state := job.state()).has_ended:
                yield None, ()
            elif not state.has_work:
                raise LeaseError(
                    f"{storage.parent(job.work)}: this job stops, because it was cancelled, another has taken over, "
                    "or its workers cannot see this folder. Run one writer at a time, in a folder that they share."
                )
            else:
                with job.keeping_lease():
                    yield self.step_type(job), state.failed_tasks

    def current_job(self) -> Job | None:
        return self.job

    def reporting_errors(self) -> contextlib.AbstractContextManager[None]:
        return failures.encoding_errors()


def _perform(step: Step, task: int) -> Generator[tuple[int, Any], None, bytes]:
    """Yield a task's payloads. Return its result, or the start of one that is too large to carry."""
    path = step.result_path(task)
    if not (isinstance(step, Exchange) and step.num_keys):
        return _earlier_result(path) or _work(step, task)
    if not step.job.spills:
        payloads = _TaskPayloads(step, task)
        yield from ((key, (task, number, payload)) for number, (key, payload) in enumerate(payloads))
        return save(path, payloads.task_result, step.result_type)
    task_result = _earlier_result(path) or _spill(step, task)
    spans = load(_spill_path(step, task) + ".json", _Spans)
    yield from ((key, (task, offset, size)) for key, offset, size in spans)
    return task_result


def perform_ahead(step: Exchange, task: int) -> None:
    """Run a later step's task now, so that its turn finds the result. If it sends payloads, the job must spill."""
    _spill(step, task) if step.num_keys else _work(step, task)


def _work(step: Step, task: int) -> bytes:
    return save(step.result_path(task), step.work(task), step.result_type, durable=step.keeps_results)


def _earlier_result(path: str) -> bytes:
    try:
        return storage.read(path, 0, _MAX_CARRIED_BYTES + 1)
    except storage.MissingFileError:
        return b""


class _TaskPayloads:
    """Iterates over a task's payloads, and afterwards holds its result."""

    def __init__(self, step: Exchange, task: int) -> None:
        self._payloads = step.scatter(task)
        self.task_result: Any = None

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        self.task_result = yield from self._payloads


def _spill_path(step: Step, task: int) -> str:
    return storage.join(step.folder, f"spills/{task}")


def _spill(step: Exchange, task: int) -> bytes:
    payloads = _TaskPayloads(step, task)
    with storage.create(_spill_path(step, task)) as file:
        spans = [(key, file.tell(), file.write(payload)) for key, payload in payloads]
    save(_spill_path(step, task) + ".json", spans, _Spans)
    return save(step.result_path(task), payloads.task_result, step.result_type)


def _gather(step: Exchange, key: int, values: Iterable[tuple[int, int, Any]]) -> None:
    if not storage.exists(step.gathered_path(key)):
        save(step.gathered_path(key), step.gather(key, _payloads(step, values)), step.gathered_type)


def _payloads(step: Step, values: Iterable[tuple[int, int, Any]]) -> Iterator[bytes]:
    if not step.job.spills:
        return (payload for _, _, payload in _distinct(values))
    # An empty payload only makes its key exist, and has the offset of the next one.
    spans = ((_spill_path(step, task), offset, size) for task, offset, size in _distinct(v for v in values if v[2]))
    return storage.map_files(lambda span: storage.read(*span), spans, step.folder)


def _distinct(values: Iterable[tuple[int, int, Any]]) -> Iterator[tuple[int, int, Any]]:
    """Yield each value once, even if a runner delivers a repeated task's output twice."""
    seen = set()
    for task, position, content in values:
        if (task, position) not in seen:
            seen.add((task, position))
            yield task, position, content
