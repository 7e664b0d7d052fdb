"""Running on a Dask cluster."""

from typing import Any

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine.step import Workflow
from shardwright.pipelines.runners.base import Launcher, Runner
from shardwright.pipelines.runners.beam_logs import quiet_beam
from shardwright.pipelines.runners.beam_options import pipeline_options
from shardwright.pipelines.runners.remote import build_pipeline, remote_failures, submitting
from shardwright.schemas.errors import UsageError

_MAX_PARTITIONS = 256
"""Dask's grouping costs a few tasks for each partition, and more than this many gain nothing."""
_POLL_SECONDS = 2


class DaskRunner(Runner):
    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        try:
            with quiet_beam():
                from apache_beam.runners.dask import dask_runner
        except ImportError:
            raise UsageError("DaskRunner needs the dask extra. Install shardwright[dask].") from None
        self._runner = dask_runner.DaskRunner()
        self._options = pipeline_options(execution.beam_options)
        dask = self._options.view_as(dask_runner.DaskOptions)
        if not (dask.address or dask.scheduler_file):
            raise UsageError("DaskRunner needs a cluster. Give Beam's --dask_client_address or --dask_scheduler_file.")
        if not dask.npartitions:
            dask.partition_size = dask.partition_size or 1

    def run(self, workflow: Workflow, launcher: Launcher) -> bool:
        partitions = self.execution.workers or min(workflow.job.plan.num_tasks, _MAX_PARTITIONS)
        with submitting("Dask"):
            result = build_pipeline(self._runner, self._options, workflow, partitions).run(test_runner_api=False)
        with remote_failures("Dask"), result.client:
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
                distributed.wait(futures, timeout=_POLL_SECONDS)
            return
        except TimeoutError:
            client.submit(int, pure=False).release()
