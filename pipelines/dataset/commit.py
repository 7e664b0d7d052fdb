"""The last step of a dataset: give the staged files their names, and then write the manifest."""

from typing import NamedTuple

from shardwright.pipelines.dataset import generations, tfds
from shardwright.pipelines.dataset.identify import IDENTITY
from shardwright.pipelines.dataset.plans import CommitPlan
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Step
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.io import storage

_MOVES_PER_TASK = 64


class Move(NamedTuple):
    staged_name: str
    final_name: str
    num_bytes: int


_MOVES = Artifact("moves", list[Move])


def staging_folder(job: Job) -> str:
    """Where tasks write the files that are to become part of the dataset."""
    return job.path("staged")


def prepare(job: Job[CommitPlan], manifest: Manifest, moves: list[Move]) -> None:
    """Leave in the work folder all that `Publish` needs."""
    _, old = generations.live_manifest(job.plan.output)
    if old and not storage.exists(job.path(generations.OLD)):
        storage.write(job.path(generations.OLD), old.to_json())
    _MOVES.save(job, moves)
    storage.write(job.path(generations.NEW), manifest.to_json())


class Publish(Step[CommitPlan, int]):
    name, title, receipt_type = "publish", "Committing", int
    keeps_receipts = False  # A rerun looks at every file again.

    def num_tasks(self) -> int:
        self._check_alone()
        return -(-len(_MOVES.load(self.job)) // _MOVES_PER_TASK)

    def work(self, task: int) -> int:
        moves = _MOVES.load(self.job)[task * _MOVES_PER_TASK : (task + 1) * _MOVES_PER_TASK]
        for move in moves:
            staged = storage.join(staging_folder(self.job), move.staged_name)
            target = storage.join(self.plan.output, move.final_name)
            try:
                storage.move(staged, target)
            except storage.StorageError:
                if storage.exists(staged):
                    raise
            # If it was not there to move, an earlier attempt should have moved it.
            if storage.size(target) != move.num_bytes:
                raise ShardwrightError(f"{target}: the file was removed or changed while the job ran. Run again.")
        return len(moves)

    def conclude(self) -> None:
        job, new = self.job, storage.read(self.job.path(generations.NEW))
        self._check_alone()
        storage.write(storage.join(self.plan.output, naming.MANIFEST), new)
        job.note("tfds", tfds.refresh(self.plan.output))
        job.sweep()
        job.end()

    def _check_alone(self) -> None:
        checksum, live = generations.live_manifest(self.plan.output)
        is_ours = live is not None and live.to_json() == storage.read(self.job.path(generations.NEW))
        if checksum != IDENTITY.load(self.job).replaces and not is_ours:
            raise ShardwrightError(
                f"{self.plan.shown_output}: another job changed the dataset while this one ran. Run one at a time."
            )
