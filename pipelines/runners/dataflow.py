"""Submitting to Google Cloud Dataflow. What would fail there after minutes is refused here at once."""

import importlib.util

from shardwright.pipelines.job import Job, Plan
from shardwright.pipelines.options import Execution
from shardwright.pipelines.runners.base import Runner
from shardwright.pipelines.runners.beam_options import pipeline_options
from shardwright.pipelines.runners.clusters import build_pipeline, remote_failures, shipping_code
from shardwright.schemas.console import say
from shardwright.schemas.errors import UsageError
from shardwright.schemas.io import storage

_REQUIRED = {"project": "PROJECT_ID", "region": "us-central1", "temp_location": "gs://BUCKET/tmp"}


def _has_extra() -> bool:
    try:
        return all(map(importlib.util.find_spec, ("google.cloud.dataflow_v1beta3", "google.cloud.storage")))
    except ModuleNotFoundError:
        return False


class DataflowRunner(Runner):
    is_detached = True

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        if not _has_extra():
            raise UsageError("DataflowRunner needs the gcp extra. Install shardwright[gcp].")
        workers = [f"--{name}={execution.workers}" for name in ("num_workers", "max_num_workers") if execution.workers]
        self._options = pipeline_options([*workers, *execution.beam_arguments])
        given = self._given = self._options.get_all_options()
        given["temp_location"] = given["temp_location"] or given["staging_location"]
        if absent := [f"--{name} {example}" for name, example in _REQUIRED.items() if not given[name]]:
            raise UsageError(f"DataflowRunner needs more options. Add {' '.join(absent)}.")
        for name in ("temp_location", "staging_location"):
            if given[name] and not given[name].startswith("gs://"):
                raise UsageError(f"--{name} {given[name]} is not in Cloud Storage. Give a gs:// location.")
        if given["template_location"] or given["streaming"]:
            raise UsageError(
                "A job is one batch over the files as they are. Leave out --template_location and --streaming."
            )

    def check(self, plan: Plan) -> None:
        labels = [source.labels for source in plan.sources]
        files = [file for file in (*plan.sources, *labels, plan.split_file, plan.embeddings) if file]
        for shown, path in [(plan.shown_output, plan.output), *((file.shown, file.path) for file in files)]:
            if not storage.is_remote(path):
                raise UsageError(f"{shown} is on this machine, where Dataflow's workers cannot see it. Use gs://.")

    def run(self, job: Job) -> bool:
        from apache_beam.options.pipeline_options import GoogleCloudOptions

        cloud, given = self._options.view_as(GoogleCloudOptions), self._given
        cloud.temp_location = given["temp_location"]
        cloud.staging_location = cloud.staging_location or cloud.temp_location
        cloud.job_name = cloud.job_name or f"shardwright-{job.plan.goal}-{job.attempt[:12]}"
        has_image = given["sdk_container_image"] and not given["prebuild_sdk_container_engine"]
        with remote_failures("Dataflow"):
            with shipping_code(self._options, job, needed=not has_image):
                result = build_pipeline("DataflowRunner", self._options, job).run(test_runner_api=False)
            if given["dry_run"]:
                storage.delete_folder(job.attempt_path(""))
                say("The options are valid. Nothing was submitted.")
                return False
            address = f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{result.job_id()}"
            say(f"Submitted the Dataflow job {result.job_id()}: {address}?project={cloud.project}")
            say("Ending this command does not stop the job.")
            if self.execution.wait:
                result.wait_until_finish()
        return self.execution.wait
