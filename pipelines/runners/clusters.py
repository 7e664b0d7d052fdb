"""Running on Dask, and on Flink, Spark or any other job service through Beam's portable runners."""

import contextlib
from collections.abc import Iterator
from typing import Any

from shardwright.pipelines.job import Job
from shardwright.pipelines.options import Execution
from shardwright.pipelines.runners.base import Runner, quiet_beam
from shardwright.pipelines.runners.beam_options import pipeline_options
from shardwright.pipelines.runners.wheel import worker_wheel
from shardwright.schemas.errors import ShardwrightError, UsageError, quote, suggest
from shardwright.schemas.io.storage import StorageError

_MAX_LANES = 256
"""Dask's grouping costs a few tasks for each partition, and more than this many gain nothing."""
_PORTABLE = {name.lower(): f"{name}Runner" for name in ("Flink", "Spark", "Portable", "Prism")}
_ALL_NAMES = ("DataflowRunner", "DaskRunner", "DirectRunner", *_PORTABLE.values())
_MAX_CAUSE_LENGTH = 400
_DASK_POLL_SECONDS = 2


def build_pipeline(runner: Any, options: Any, job: Job, lanes: int = 1) -> Any:
    import apache_beam as beam

    from shardwright.pipelines import graph

    try:
        pipeline = beam.Pipeline(runner, options)
    except ValueError as error:  # Beam has checked the options.
        raise UsageError(" ".join(str(error).split())) from None
    graph.build(pipeline, job, lanes)
    return pipeline


@contextlib.contextmanager
def shipping_code(options: Any, job: Job, needed: bool) -> Iterator[None]:
    """Have Beam stage our wheel for its workers."""
    from apache_beam.options.pipeline_options import SetupOptions

    vocabulary = job.plan.vocabulary
    with worker_wheel(bool(vocabulary and vocabulary.tokenizer_json)) as wheel:
        setup = options.view_as(SetupOptions)
        setup.extra_packages = [*(setup.extra_packages or []), *[wheel] * needed] or None
        yield


@contextlib.contextmanager
def remote_failures(engine: str) -> Iterator[None]:
    """A cluster that cannot be reached, or that fails a job for reasons of its own, is no bug to trace here."""
    try:
        with quiet_beam():
            yield
    except ShardwrightError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[-_MAX_CAUSE_LENGTH:].rstrip(".")
        raise StorageError(
            f"The job failed on {engine}: {type(error).__name__}: {cause}. "
            "Mend that, and run the command again to go on."
        ) from error


class DaskRunner(Runner):
    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        try:
            with quiet_beam():
                from apache_beam.runners.dask import dask_runner
        except ImportError:
            raise UsageError("DaskRunner needs the dask extra. Install shardwright[dask].") from None
        self._runner = dask_runner.DaskRunner()
        self._options = pipeline_options(execution.beam_arguments)
        dask = self._options.view_as(dask_runner.DaskOptions)
        if not (dask.address or dask.scheduler_file):
            raise UsageError("DaskRunner needs a cluster. Give --dask_client_address or --dask_scheduler_file.")
        if not dask.npartitions:
            dask.partition_size = dask.partition_size or 1

    def run(self, job: Job) -> bool:
        lanes = self.execution.workers or min(job.plan.num_tasks, _MAX_LANES)
        with remote_failures("Dask"):
            result = build_pipeline(self._runner, self._options, job, lanes).run(test_runner_api=False)
            with result.client:
                _wait_for_dask(result.client, result.futures)
                result.wait_until_finish()
        return True


def _wait_for_dask(client: Any, futures: Any) -> None:
    """Wait for the job to end, and meanwhile keep the scheduler looking at its queue.

    When a worker dies, the scheduler queues the tasks whose results were lost, and takes the tasks that needed
    them away from the other workers. It looks at the queue again only when a task ends or a client releases a
    future, so if that leaves every worker idle, the job stalls for good. Releasing a trivial task restarts it.
    """
    import distributed

    while True:
        try:
            with client.as_current():
                distributed.wait(futures, timeout=_DASK_POLL_SECONDS)
            return
        except TimeoutError:
            client.submit(int, pure=False).release()


class PortableRunner(Runner):
    def __init__(self, execution: Execution, short_name: str) -> None:
        super().__init__(execution)
        given = execution.runner or ""
        if (name := _PORTABLE.get(short_name)) is None:
            raise UsageError(f"There is no runner {quote(given)}. {suggest(given, _ALL_NAMES)}")
        workers = [f"--parallelism={execution.workers}"] if execution.workers and name == "FlinkRunner" else []
        self._name, self._options = name, pipeline_options([*workers, *execution.beam_arguments])
        self._given = self._options.get_all_options()
        if name == "PortableRunner" and not self._given["job_endpoint"]:
            raise UsageError("PortableRunner needs a job service. Give its address with --job_endpoint.")

    def run(self, job: Job) -> bool:
        # Any other environment is the user's own, and has Shardwright installed.
        is_stock_image = self._given["environment_type"] in (None, "DOCKER") and not any(
            self._given[name] for name in ("environment_config", "environment_options", "sdk_container_image")
        )
        with remote_failures(self._name), shipping_code(self._options, job, is_stock_image):
            build_pipeline(self._name, self._options, job).run(test_runner_api=False).wait_until_finish()
        return True
