"""Jobs that begin inside a running pipeline, because their plans depend on what earlier stages computed.

Such a graph may be run many times, as a Dataflow template is, so it cannot carry the name of an attempt. A file in the
work folder names the current one.
"""

import contextlib
import dataclasses
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shardwright.pipelines.engine.calls import StepCalls
from shardwright.pipelines.engine.job import Job, load, save
from shardwright.pipelines.engine.plan import Plan
from shardwright.schemas.io import storage

_CURRENT = "current.json"


@dataclass(frozen=True)
class _Attempt:
    name: str
    graph: str
    inputs: str


def current(template: Job) -> Job | None:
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


def begin(template: Job, inputs: str, make_plan: Callable[[], Plan], code: bytes = b"") -> None:
    """Start an attempt, unless one is running well on the same `inputs`: a runner may call this more than once."""
    attempt, job = _current_attempt(template), current(template)
    if attempt and job and attempt.inputs == inputs and not job.state().failed_tasks:
        return
    attempt = _Attempt(uuid.uuid4().hex, template.attempt, inputs)
    dataclasses.replace(template, attempt=attempt.name).begin(make_plan(), code)
    save(template.attempt_path(_CURRENT), attempt)


@contextlib.contextmanager
def freeing_output_on_error(template: Job) -> Iterator[None]:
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
        return freeing_output_on_error(self.job)
