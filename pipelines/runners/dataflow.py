"""Submitting to Google Cloud Dataflow. What would fail there after minutes is refused here at once."""

import contextlib
import dataclasses
import importlib.util
import uuid
from typing import Any

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine.plan import Plan
from shardwright.pipelines.engine.step import Workflow
from shardwright.pipelines.runners import remote
from shardwright.pipelines.runners.base import Launcher, Runner
from shardwright.pipelines.runners.beam_logs import passing_on_warnings
from shardwright.pipelines.runners.beam_options import pipeline_options
from shardwright.schemas.errors import UsageError
from shardwright.schemas.io import storage
from shardwright.schemas.io.storage import StorageError

_START_SECONDS = 15 * 60
"""How long a submitted job keeps the output's lease before its first worker must renew it."""
_WARNING_LOGGERS = ("apache_beam.runners.dataflow.dataflow_runner", "apache_beam.utils.retry")
"""The first repeats the service's messages about a job, and the second says when a request is tried again."""
_AFTER_LOST_CONTACT = "That does not stop the job, which finishes by itself. Follow it at the address above."
_REQUIRED = {"project": "PROJECT_ID", "region": "us-central1", "temp_location": "gs://BUCKET/tmp"}


def _has_extra() -> bool:
    try:
        return all(map(importlib.util.find_spec, ("google.cloud.dataflow_v1beta3", "google.cloud.storage")))
    except ModuleNotFoundError:
        return False


def needs_wheel(given: dict[str, Any]) -> bool:
    """Whether workers with these Beam options lack Shardwright. A user's own image is taken to have it."""
    return not given["sdk_container_image"] or bool(given["prebuild_sdk_container_engine"])


def max_tasks(given: dict[str, Any]) -> int | None:
    """How many tasks each worker process may run at once, with these Beam options. None leaves it to Dataflow.

    Dataflow starts a process for each core, so with two, one task can compute while another waits for the bucket.
    """
    is_one_process = "no_use_multiple_sdk_containers" in (given["experiments"] or ())
    return None if is_one_process or given["number_of_worker_harness_threads"] else 2


def check_staging(given: dict[str, Any]) -> None:
    """Do what Beam does to stage a job, since it meets a refusal with minutes of silent retries."""
    from shardwright.schemas.io.cloud_storage import CloudStorage

    for location in dict.fromkeys(filter(None, (given["staging_location"], given["temp_location"]))):
        try:
            CloudStorage(location.split("/")[2]).check_bucket_access()
        except OSError as error:
            raise UsageError(
                f"{location}: Beam cannot stage the job here: {str(error).rstrip('.')}. It needs the bucket to exist, "
                "and storage.buckets.get on it, which roles/dataflow.admin or roles/storage.legacyBucketReader gives."
            ) from None
        probe = storage.join(location, f"shardwright-check-{uuid.uuid4().hex}")
        storage.write(probe, b"")
        storage.delete(probe)


def check_paths(paths: list[tuple[str, str]]) -> None:
    """Refuse any local path. Each is given as it is shown, and as it is opened."""
    for display_path, path in paths:
        if not storage.is_remote(path):
            raise UsageError(f"{display_path} is on this machine, where Dataflow's workers cannot see it. Use gs://.")


class DataflowRunner(Runner):
    is_detached = True

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        if not _has_extra():
            raise UsageError("DataflowRunner needs the gcp extra. Install shardwright[gcp].")
        # The autoscaler would shrink the pool at every finalization, which one worker runs.
        pool = [f"--num_workers={execution.workers}", f"--max_num_workers={execution.workers}"]
        pool = [*pool, "--autoscaling_algorithm=NONE"] if execution.workers else []
        self._options = pipeline_options([*pool, *execution.beam_options])
        given = self._given = self._options.get_all_options()
        given["temp_location"] = given["temp_location"] or given["staging_location"]
        if absent := [f"--{name} {example}" for name, example in _REQUIRED.items() if not given[name]]:
            raise UsageError(f"DataflowRunner needs more of Beam's options. Add {' '.join(absent)}.")
        for name in ("temp_location", "staging_location"):
            if given[name] and not given[name].startswith("gs://"):
                raise UsageError(f"--{name} {given[name]} is not in Cloud Storage. Give a gs:// location.")
        if given["template_location"] or given["streaming"]:
            raise UsageError(
                "A job is one batch over the files as they are. Leave out --template_location and --streaming."
            )

    @classmethod
    def check(cls, plan: Plan) -> None:
        check_paths(plan.shared_paths())

    def run(self, workflow: Workflow, launcher: Launcher) -> bool:
        from apache_beam.options.pipeline_options import GoogleCloudOptions

        job, cloud, given = workflow.job, self._options.view_as(GoogleCloudOptions), self._given
        cloud.temp_location = given["temp_location"]
        cloud.staging_location = cloud.staging_location or cloud.temp_location
        cloud.job_name = cloud.job_name or f"shardwright-{job.plan.name}-{job.attempt[:12]}"
        workflow = Workflow(dataclasses.replace(job, max_tasks=max_tasks(given)), workflow.steps)
        if not given["dry_run"]:
            check_staging(given)
        wheel = remote.staging_wheel(self._options, job.plan.worker_packages())
        with (
            remote.submitting("Dataflow"),
            passing_on_warnings(_WARNING_LOGGERS, launcher),
            wheel if needs_wheel(given) else contextlib.nullcontext(),
        ):
            result = remote.build_pipeline("DataflowRunner", self._options, workflow).run(test_runner_api=False)
        with remote.remote_failures("Dataflow"), passing_on_warnings(_WARNING_LOGGERS, launcher):
            if given["dry_run"]:
                storage.delete_folder(job.attempt_path(""))
                launcher.note("The options are valid. Nothing was submitted.")
                return False
            address = f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{result.job_id()}"
            launcher.note(f"Submitted the Dataflow job {result.job_id()}: {address}?project={cloud.project}")
            assert job.lease is not None, "the output is in a bucket"
            job.lease.detach(f"the Dataflow job {result.job_id()}", _START_SECONDS)
            launcher.note("Ending this process does not stop the job.")
            try:
                if self.execution.wait:
                    remote.wait_for_end(result, job, "Dataflow", _AFTER_LOST_CONTACT)
            except StorageError:  # The service or the bucket does not answer, and the job may well be running.
                raise
            except Exception:  # The job has failed or was cancelled, so a rerun need not wait.
                job.lease.release()
                raise
        return self.execution.wait
