"""Running on Flink, Spark or any other job service, through Beam's portable runners."""

import contextlib
import re
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine import failures
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.engine.step import Workflow
from shardwright.pipelines.runners import remote
from shardwright.pipelines.runners.base import Launcher, Runner
from shardwright.pipelines.runners.beam_logs import quiet_beam
from shardwright.pipelines.runners.beam_options import pipeline_options
from shardwright.schemas.errors import ShardwrightError, UsageError

_MASTERS = {"FlinkRunner": "flink_master", "SparkRunner": "spark_master_url"}
_LOCAL_MASTER = re.compile(r"\[(auto|local)\]|local(\[.+\])?")
_NO_PACKAGE_LIST = "--experiments=disable_logging_submission_environment"
"""Otherwise Beam stages a list of the launcher's packages, and a worker that cannot fetch it does not start."""
_AFTER_LOST_CONTACT = "If the job is still running, it stops at its next task. Run it again to go on."
_STOP_SECONDS = 10


class PortableRunner(Runner):
    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        name = self._name = str(execution.runner)
        workers = [f"--parallelism={execution.workers}"] if execution.workers and name == "FlinkRunner" else []
        self._options = pipeline_options([*workers, _NO_PACKAGE_LIST, *execution.beam_options])
        given = self._given = self._options.get_all_options()
        if name == "PortableRunner" and not given["job_endpoint"]:
            raise UsageError("PortableRunner needs a job service. Give its address with Beam's --job_endpoint.")
        has_no_server = given["job_endpoint"] or given["flink_submit_uber_jar"] or given["spark_submit_uber_jar"]
        self._starts_java = name in _MASTERS and not has_no_server
        if self._starts_java and not shutil.which(java := given["job_server_java_launcher"]):
            raise UsageError(f"{name} starts Beam's job server on this machine, and cannot find {java}. Install Java.")
        self._stopping = threading.Lock()
        self._submitting = threading.Lock()
        self._unfinished: Job | None = None
        self._result: Any = None
        self._server: Any = None

    def run(self, workflow: Workflow, launcher: Launcher) -> bool:
        self._unfinished = workflow.job
        try:
            with self._submitting, remote.submitting(self._name):
                self._submit(workflow)
            with remote.remote_failures(self._name):
                remote.wait_for_end(self._result, workflow.job, self._name, _AFTER_LOST_CONTACT)
            self._unfinished = None
        except ShardwrightError as error:
            if not failures.is_interruption(error):  # Nothing is running, and the launcher will delete the work.
                self._unfinished = None
            raise
        finally:
            self.stop()
        return True

    def _submit(self, workflow: Workflow) -> None:
        from apache_beam.options.pipeline_options import JobServerOptions
        from apache_beam.runners import create_runner

        given, runner = self._given, create_runner(self._name)
        if self._starts_java and not (given["artifacts_dir"] or _LOCAL_MASTER.fullmatch(given[_MASTERS[self._name]])):
            # The cluster's machines open the staged files by their paths, and all of them can read the work folder.
            self._options.view_as(JobServerOptions).artifacts_dir = workflow.job.attempt_path("artifacts")
        # Any other environment is the user's own, and has Shardwright installed.
        is_stock_image = given["environment_type"] in (None, "DOCKER") and not any(
            given[name] for name in ("environment_config", "environment_options", "sdk_container_image")
        )
        wheel = remote.staging_wheel(self._options, workflow.job.plan.worker_packages())
        with self._owning_job_server(runner), wheel if is_stock_image else contextlib.nullcontext():
            self._result = remote.build_pipeline(runner, self._options, workflow).run(test_runner_api=False)

    @contextlib.contextmanager
    def _owning_job_server(self, runner: Any) -> Iterator[None]:
        """Leave it to `stop` to end any job server that Beam starts inside the block.

        Beam would end it on Ctrl-C, before the job is cancelled, and would not end it when a driver process exits.
        """
        make_server, on_interrupt = runner.default_job_server, signal.getsignal(signal.SIGINT)

        def make_and_keep(options: Any) -> Any:
            self._server = make_server(options)
            return self._server

        runner.default_job_server = make_and_keep
        try:
            yield
        finally:
            if self._server:
                signal.signal(signal.SIGINT, on_interrupt)

    def stop(self) -> None:
        """Cancel the job unless it has ended, because nothing keeps other writers out once the launcher is gone."""
        with self._stopping, quiet_beam():
            job, server, self._unfinished, self._server = self._unfinished, self._server, None, None
            # A job service may take the request and let the job run on, so the work folder tells the workers too.
            if job:
                _try_briefly(job.cancel)
            # The service may have started the job before its answer has reached the thread that submits it.
            if job and self._submitting.acquire(timeout=_STOP_SECONDS):
                self._submitting.release()
            if job and self._result:
                _try_briefly(self._result.cancel)
            if server:
                _try_briefly(server.stop)


def _try_briefly(call: Callable[[], object]) -> None:
    """Call a function that may fail, or wait for a machine that never answers."""

    def attempt() -> None:
        with contextlib.suppress(Exception):
            call()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_STOP_SECONDS)
