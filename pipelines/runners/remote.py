"""What the runners for clusters share: building the pipeline, shipping our code, and explaining failures."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from shardwright.pipelines.engine.failures import find_error
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.engine.release import Release
from shardwright.pipelines.engine.step import Workflow
from shardwright.pipelines.runners.base import quiet_beam
from shardwright.pipelines.runners.wheel import worker_wheel
from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.schemas.io import storage
from shardwright.schemas.io.storage import StorageError

_MAX_CAUSE_LENGTH = 400
_CONTACT_SECONDS = 120
"""How long a service may fail to say how a job is doing."""
_POLL_SECONDS = 2


def build_pipeline(runner: Any, options: Any, workflow: Workflow, partitions: int = 1) -> Any:
    import apache_beam as beam

    from shardwright.pipelines.engine import graph

    try:
        pipeline = beam.Pipeline(runner, options)
    except ValueError as error:  # Beam has checked the options.
        raise UsageError(" ".join(str(error).split())) from None
    job = dataclasses.replace(workflow.job, release=Release.installed())
    graph.build(pipeline, Workflow(job, workflow.steps), partitions)
    return pipeline


@contextlib.contextmanager
def staging_wheel(options: Any, optional_packages: list[str]) -> Iterator[None]:
    """Have Beam stage our wheel for the workers of a pipeline that is submitted inside the block."""
    from apache_beam.options.pipeline_options import SetupOptions

    with worker_wheel(optional_packages) as wheel:
        setup = options.view_as(SetupOptions)
        # A pipeline that writes several datasets has one of ours already. It stays unless this one needs more.
        ours = [path for path in setup.extra_packages or () if storage.name(path) == storage.name(wheel)]
        if optional_packages or not ours:
            setup.extra_packages = [*(path for path in setup.extra_packages or () if path not in ours), wheel]
        yield


def submitting(engine: str) -> contextlib.AbstractContextManager[None]:
    """Report a cluster that cannot be reached, or that refuses a job, without a traceback."""
    return _explaining(f"The job could not be submitted to {engine}")


def remote_failures(engine: str) -> contextlib.AbstractContextManager[None]:
    """Report a cluster that fails a job for reasons of its own, without a traceback."""
    return _explaining(f"The job failed on {engine}")


@contextlib.contextmanager
def _explaining(summary: str) -> Iterator[None]:
    try:
        with quiet_beam(), _without_thread_tracebacks():
            yield
    except ShardwrightError:
        raise
    except Exception as error:
        raise StorageError(f"{summary}: {_cause(error)}. Mend that, and run it again to go on.") from error


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split())[-_MAX_CAUSE_LENGTH:].rstrip(".")
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def wait_for_end(result: Any, job: Job, engine: str, after_lost_contact: str) -> None:
    """Wait for a job to succeed. Beam raises alike if it fails and if a connection breaks, so then ask for its state.

    Args:
        after_lost_contact: What the error says about the job if the service stops answering.
    """
    from apache_beam.runners.runner import PipelineState

    try:
        result.wait_until_finish()
        return
    except Exception as error:
        if find_error(f"{error} {error.args}"):
            raise
        failure = error
    state, answered = PipelineState.RUNNING, time.monotonic()
    while not job.state().is_finished:
        try:
            state, answered = result.state, time.monotonic()
        except Exception as error:
            if time.monotonic() - answered >= _CONTACT_SECONDS:
                raise StorageError(f"Lost contact with {engine}: {_cause(error)}. {after_lost_contact}") from error
        if state == PipelineState.DONE:
            return
        if PipelineState.is_terminal(state):
            raise failure if state in str(failure) else RuntimeError(f"its state is {state}, and its log says why")
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _without_thread_tracebacks() -> Iterator[None]:
    """Beam follows a job in threads of its own, which die when a connection breaks."""
    previous = threading.excepthook
    if not os.environ.get("SHARDWRIGHT_DEBUG"):
        threading.excepthook = lambda _: None
    try:
        yield
    finally:
        threading.excepthook = previous
