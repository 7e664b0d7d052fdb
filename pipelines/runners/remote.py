"""What the runners for clusters share: building the pipeline, shipping our code, and explaining failures."""

import base64
import contextlib
import dataclasses
import hashlib
import importlib.metadata
import os
import re
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator
from typing import Any

from shardwright.pipelines.engine.failures import find_error
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.engine.plan import installed_release, worker_files
from shardwright.pipelines.engine.step import Workflow
from shardwright.pipelines.runners.beam_logs import quiet_beam
from shardwright.schemas.errors import ShardwrightError, UsageError, one_line
from shardwright.schemas.io import storage
from shardwright.schemas.io.storage import StorageError

_MAX_CAUSE_LENGTH = 400
_CONTACT_SECONDS = 120
"""How long a service may fail to say how a job is doing."""
_POLL_SECONDS = 2
_UNPINNED = ("apache-beam", "botocore", "google-cloud-storage")
"""These do not affect the bytes, so a worker's image may keep its own versions. All others get the launcher's."""


def build_pipeline(runner: Any, options: Any, workflow: Workflow, partitions: int = 1) -> Any:
    import apache_beam as beam

    from shardwright.pipelines.engine import graph

    try:
        pipeline = beam.Pipeline(runner, options)
    except ValueError as error:  # Beam has checked the options.
        raise UsageError(one_line(error)) from None
    job = dataclasses.replace(workflow.job, release=installed_release())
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
    text = one_line(error)[-_MAX_CAUSE_LENGTH:].rstrip(".")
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


@contextlib.contextmanager
def worker_wheel(optional_packages: list[str]) -> Iterator[str]:
    """Build the wheel, and give its path. It is deleted when the block ends."""
    version = importlib.metadata.version("shardwright")
    files = dict(worker_files(".py", ".json"))
    metadata = ["Metadata-Version: 2.1", "Name: shardwright-worker", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in _requirements(optional_packages)]
    tags = ["Wheel-Version: 1.0", "Generator: shardwright", "Root-Is-Purelib: true", "Tag: py3-none-any"]
    about = f"shardwright_worker-{version}.dist-info"
    files |= {f"{about}/METADATA": _lines(metadata), f"{about}/WHEEL": _lines(tags)}
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{about}/RECORD"] = _lines([*record, f"{about}/RECORD,,"])
    with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
        wheel = f"{folder}/shardwright_worker-{version}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        yield wheel


def _requirements(optional_packages: list[str]) -> Iterator[str]:
    from packaging.markers import Marker  # Local jobs should not wait for it.

    declared = (line.partition(";") for line in importlib.metadata.requires("shardwright") or ())
    needed = [
        text for text, _, marker in declared if "worker" in marker and Marker(marker).evaluate({"extra": "worker"})
    ]
    for requirement in [*needed, *optional_packages]:
        name = re.split(r"[^\w.-]", requirement)[0]
        yield requirement if name in _UNPINNED else f"{name}=={importlib.metadata.version(name)}"


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
