"""Running on this machine with Beam's FnApiRunner, in one process or with forked workers."""

import argparse
import dataclasses
import gc
import importlib
import sys
from typing import TYPE_CHECKING, Any

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine import progress
from shardwright.pipelines.engine.job import digest_of_code
from shardwright.pipelines.engine.plan import Plan
from shardwright.pipelines.engine.step import Workflow
from shardwright.pipelines.runners.base import Launcher, Runner
from shardwright.pipelines.runners.beam_logs import quiet_beam
from shardwright.pipelines.runners.driver_process import available_cores, load_arrow_without_pandas
from shardwright.schemas.errors import UsageError
from shardwright.schemas.kernels import compiled

if TYPE_CHECKING:
    from shardwright.pipelines.runners.workers import WorkerPool
_UNUSED = (
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.gcsfilesystem",
    "apitools",
    "bson",
    "google.cloud.dataflow",
    "pandas",
)
"""Beam loads these, with their cloud clients, if it can. A local job's files go through `storage` instead."""


class LocalRunner(Runner):
    spills = True
    _pool: "WorkerPool | None" = None

    @classmethod
    def with_workers(cls, execution: Execution, plan: Plan) -> Execution:
        # Beam's own ways to ask for workers mean the same as ours.
        parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False, exit_on_error=False)
        parser.add_argument("--direct_num_workers", type=int)
        parser.add_argument("--direct_running_mode")
        try:
            direct, arguments = parser.parse_known_args(execution.beam_options)
        except argparse.ArgumentError as error:
            raise UsageError(f"{error}.") from None
        workers = execution.workers or direct.direct_num_workers or min(available_cores(), plan.num_tasks)
        return dataclasses.replace(execution, workers=workers, beam_options=tuple(arguments))

    @classmethod
    def forks(cls, execution: Execution) -> bool:
        return (execution.workers or 1) > 1

    def run(self, workflow: Workflow, launcher: Launcher) -> bool:
        arguments, environment = list(self.execution.beam_options), None
        # Forked workers inherit the listener.
        with quiet_beam(), compiled.announcing(lambda: progress.announce_compiling(workflow.job)):
            import_without_cloud_clients()
            if self.forks(self.execution):
                from shardwright.pipelines.runners.workers import WorkerPool

                if workflow.job.code_digest == digest_of_code(b""):  # A user's transform may use pandas.
                    load_arrow_without_pandas()
                self._pool = WorkerPool(self.execution.workers or 1, on_death=launcher.abort)
                environment = self._pool.register_workers()
                workflow = Workflow(dataclasses.replace(workflow.job, queues=self._pool.folder), workflow.steps)
                arguments.append(f"--direct_num_workers={self.execution.workers}")
            run_graph(workflow, arguments, environment)
        return True

    def stop(self) -> None:
        if self._pool:
            self._pool.kill()


def run_graph(workflow: Workflow, arguments: list[str], environment: Any) -> None:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    from shardwright.pipelines.engine import graph

    options = PipelineOptions(arguments, save_main_session=False, pipeline_type_check=False)
    pipeline = beam.Pipeline(FnApiRunner(environment), options)  # With no runner, Beam would download another one.
    graph.build(pipeline, workflow)
    pipeline.run(test_runner_api=False)


def import_without_cloud_clients() -> None:
    """Import Beam in half the usual time. This changes the process, so only one of our own may call it."""
    if "apache_beam" in sys.modules:
        return
    blocked = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]
    gc.disable()
    try:
        importlib.import_module("shardwright.pipelines.runners.workers")
    finally:
        for name in blocked:
            del sys.modules[name]
        gc.freeze()  # Nothing that was imported is garbage, and forked workers can then share its pages.
        gc.enable()
