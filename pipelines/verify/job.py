"""`prep verify` as a job with a task for each shard, on any runner. It never writes to the dataset's folder."""

import contextlib
import tempfile
import uuid
from dataclasses import dataclass

from shardwright.pipelines.core.progress import ProgressCallback
from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine.job import load, save
from shardwright.pipelines.engine.plan import SMALL_JOB_BYTES, Plan
from shardwright.pipelines.engine.step import Step, Steps
from shardwright.pipelines.runners import registry
from shardwright.pipelines.runners.launch import Workspace
from shardwright.pipelines.runners.local import LocalRunner
from shardwright.pipelines.verify import checking, damage
from shardwright.pipelines.verify.damage import Damage
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.io import storage


@dataclass(frozen=True, kw_only=True)
class VerifyPlan(Plan):
    """The plan's output is a file that lists the damage."""

    name = "verify"

    folder: str
    manifest: Manifest

    @property
    def num_tasks(self) -> int:
        return len(self.manifest.shards)

    @property
    def is_small(self) -> bool:
        return sum(shard.num_bytes for shard in self.manifest.shards) <= SMALL_JOB_BYTES

    def shared_paths(self) -> list[tuple[str, str]]:
        return [(self.shown_output, self.folder)]


class Verify(Step[VerifyPlan, list[Damage]]):
    name, title, receipt_type = "verify", "Checking shards", list[Damage]
    keeps_receipts = False

    def num_tasks(self) -> int:
        return self.plan.num_tasks

    def work(self, task: int) -> list[Damage]:
        dataset = Dataset(self.plan.folder, self.plan.manifest)
        found = checking.check_shard(dataset, dataset.manifest.shards[task])
        for file in damage.other_files(dataset.manifest)[task :: self.num_tasks()]:
            found += damage.check_file(dataset, file)
        return found

    def conclude(self) -> None:
        order = {file.path: index for index, file in enumerate(damage.listed_files(self.plan.manifest))}
        damages = (each for task_damage in self.receipts() for each in task_damage)
        found = sorted(damages, key=lambda each: order[each.path])
        save(self.plan.output, found, list[Damage])
        self.job.end()


STEPS: Steps = (Verify,)


def run(dataset: Dataset, work_dir: str | None, execution: Execution, report: ProgressCallback) -> list[Damage]:
    """Find every damaged file, in the manifest's order.

    Args:
        work_dir: The folder in which the job creates a temporary folder. Workers must be able to write there.
    """
    runner = registry.runner_class(execution)
    if runner.is_detached and not storage.is_remote(work_dir or ""):
        raise UsageError(
            f"{execution.runner} needs a bucket for its results. Pass {option('work_dir', 'gs://BUCKET/FOLDER')}."
        )
    if work_dir is None and runner is not LocalRunner:
        raise UsageError(
            f"{execution.runner} needs a folder for its results. Pass {option('work_dir')}, with a path or a bucket "
            "that both the workers and this machine can write to."
        )
    scratch = storage.join(
        storage.absolute(work_dir or tempfile.gettempdir()), f"shardwright-verify-{uuid.uuid4().hex}"
    )
    plan = VerifyPlan(
        output=storage.join(scratch, "damage.json"),
        shown_output=dataset.shown,
        folder=storage.absolute(dataset.folder),
        manifest=dataset.manifest,
    )
    try:
        with Workspace.for_file(plan.output, report) as workspace:
            workspace.run(plan, STEPS, execution)
        return load(plan.output, list[Damage]) + damage.check_tfds_files(dataset)
    finally:
        with contextlib.suppress(storage.StorageError):
            storage.delete_folder(scratch)
