"""`prep verify` as a job: a task for each shard, on any runner. The dataset's folder is only read."""

import contextlib
import tempfile
import uuid

from shardwright.pipelines import launch, runners
from shardwright.pipelines.job import Job, Plan, load, save
from shardwright.pipelines.options import Execution
from shardwright.pipelines.runners.local import LocalRunner
from shardwright.pipelines.steps.base import Step
from shardwright.pipelines.tools import checking, damage
from shardwright.pipelines.tools.damage import Damage
from shardwright.schemas.errors import UsageError
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage


def verify(dataset: Dataset, execution: Execution, work_dir: str | None = None) -> list[Damage]:
    """Every damaged file, in the manifest's order.

    Args:
        work_dir: where the job may keep a folder of its own while it runs. Workers write there.
    """
    runner = runners.choose(execution)
    if runner.is_detached and not storage.is_remote(work_dir or ""):
        raise UsageError(f"{execution.runner} needs a bucket for its results. Pass --work-dir gs://BUCKET/FOLDER.")
    if work_dir is None and not isinstance(runner, LocalRunner):
        raise UsageError(
            f"{execution.runner} needs a place for its results. Pass --work-dir, with a folder or a bucket "
            "that both the workers and this machine can write to."
        )
    scratch = storage.join(
        storage.absolute(work_dir or tempfile.gettempdir()), f"shardwright-verify-{uuid.uuid4().hex}"
    )
    work = storage.join(scratch, "job")
    plan = Plan("verify", storage.absolute(dataset.folder), dataset.folder or ".", base=dataset.manifest)
    try:
        launch.run(plan, execution, work, held=work)
        return load(_result_path(work), list[Damage])
    finally:
        with contextlib.suppress(storage.StorageError):
            storage.delete_folder(scratch)


def _result_path(work: str) -> str:
    """Beside the work folder, which is deleted as the job ends."""
    return storage.join(storage.parent(work), "damage.json")


class Verify(Step[list[Damage]]):
    name, title, receipt_type = "verify", "Checking shards", list[Damage]
    is_first, keeps_receipts = True, False

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert self.plan.base is not None
        self._dataset = Dataset(self.plan.output, self.plan.base)

    def num_tasks(self) -> int:
        return self.plan.num_tasks

    def work(self, task: int) -> list[Damage]:
        dataset, shard = self._dataset, self._dataset.manifest.shards[task]
        found = checking.check_shard(dataset, shard)
        for file in damage.other_files(dataset.manifest)[task :: self.num_tasks()]:
            found += damage.check_file(dataset, file)
        return found

    def conclude(self) -> None:
        places = {file.path: place for place, file in enumerate(damage.listed_files(self._dataset.manifest))}
        found = sorted((each for some in self.receipts() for each in some), key=lambda each: places[each.path])
        save(_result_path(self.job.work), found, list[Damage])
        self.job.end()
