"""Running on Flink, Spark or any other job service, through Beam's portable runners."""

import contextlib

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine.step import Workflow
from shardwright.pipelines.runners.base import Launcher, Runner
from shardwright.pipelines.runners.beam_options import pipeline_options
from shardwright.pipelines.runners.remote import build_pipeline, remote_failures, staging_wheel
from shardwright.schemas.errors import UsageError


class PortableRunner(Runner):
    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        name = self._name = str(execution.runner)
        workers = [f"--parallelism={execution.workers}"] if execution.workers and name == "FlinkRunner" else []
        self._options = pipeline_options([*workers, *execution.beam_arguments])
        self._given = self._options.get_all_options()
        if name == "PortableRunner" and not self._given["job_endpoint"]:
            raise UsageError("PortableRunner needs a job service. Give its address with Beam's --job_endpoint.")

    def run(self, workflow: Workflow, launcher: Launcher) -> bool:
        # Any other environment is the user's own, and has Shardwright installed.
        is_stock_image = self._given["environment_type"] in (None, "DOCKER") and not any(
            self._given[name] for name in ("environment_config", "environment_options", "sdk_container_image")
        )
        wheel = staging_wheel(self._options, workflow.job.plan.worker_packages())
        with remote_failures(self._name), wheel if is_stock_image else contextlib.nullcontext():
            build_pipeline(self._name, self._options, workflow).run(test_runner_api=False).wait_until_finish()
        return True
