"""What the runners for clusters share: building the pipeline, shipping our code, and explaining failures."""

import contextlib
from collections.abc import Iterator
from typing import Any

from shardwright.pipelines.engine.step import Workflow
from shardwright.pipelines.runners.base import quiet_beam
from shardwright.pipelines.runners.wheel import worker_wheel
from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.schemas.io import storage
from shardwright.schemas.io.storage import StorageError

_MAX_CAUSE_LENGTH = 400


def build_pipeline(runner: Any, options: Any, workflow: Workflow, partitions: int = 1) -> Any:
    import apache_beam as beam

    from shardwright.pipelines.engine import graph

    try:
        pipeline = beam.Pipeline(runner, options)
    except ValueError as error:  # Beam has checked the options.
        raise UsageError(" ".join(str(error).split())) from None
    graph.build(pipeline, workflow, partitions)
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


@contextlib.contextmanager
def remote_failures(engine: str) -> Iterator[None]:
    """Report a cluster that cannot be reached, or that fails a job for reasons of its own, without a traceback."""
    try:
        with quiet_beam():
            yield
    except ShardwrightError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[-_MAX_CAUSE_LENGTH:].rstrip(".")
        raise StorageError(
            f"The job failed on {engine}: {type(error).__name__}: {cause}. Mend that, and run it again to go on."
        ) from error
