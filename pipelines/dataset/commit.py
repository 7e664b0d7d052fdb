"""The last step of a dataset: give the staged files their names, and then write the manifest."""

import json
from typing import Any, NamedTuple

from shardwright.pipelines.dataset import output_folder, tfds
from shardwright.pipelines.dataset.identify import IDENTITY, Identify, note_nothing_to_do, staging_folder
from shardwright.pipelines.dataset.input_plan import CommitPlan
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Step
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.io import storage
from shardwright.schemas.io.store import FileInfo

_MOVES_PER_TASK = 128


class Move(NamedTuple):
    staged_name: str
    final_name: str
    num_bytes: int


_MOVES = Artifact("moves", list[Move])


def prepare(job: Job[CommitPlan], manifest: Manifest, moves: list[Move]) -> None:
    """Leave in the work folder all that `Publish` needs, or end a job that only compares."""
    _, old = output_folder.live_manifest(job.plan.output)
    if IDENTITY.load(job).only_compares:
        if old is None or _contents(old) != _contents(manifest):
            cause = "it was made with other options, or by a release that read the files differently"
            raise output_folder.out_of_date(job.plan.display_output, cause)
        note_nothing_to_do(job)
        job.end()
        return
    if old and _would_change_files(old, manifest, moves):
        manifest, moves = _as_twin(manifest, moves)
    if old and not storage.exists(job.path(output_folder.OLD)):
        storage.write(job.path(output_folder.OLD), old.to_json())
    _MOVES.save(job, moves)
    storage.write(job.path(output_folder.NEW), manifest.to_json())


def _contents(manifest: Manifest) -> list[object]:
    """All that a reader gets from a dataset, without the names of its files."""
    vocabulary = manifest.vocabulary
    vocabulary_files = [vocabulary, vocabulary.tokenizer_json, vocabulary.embeddings] if vocabulary else []
    checksums = [file and file.checksum for file in (manifest.categories, *vocabulary_files)]
    shards = {
        name: [(shard.checksum, shard.index.checksum, shard.continues_document) for shard in split.shards]
        for name, split in manifest.splits.items()
    }
    return [manifest.features, manifest.label, shards, checksums]


def _would_change_files(old: Manifest, new: Manifest, moves: list[Move]) -> bool:
    """The same job may give other bytes in a later release, and no file of the live dataset may ever change."""
    live, moved = {file.path: file.checksum for file in old.own_files()}, {move.final_name for move in moves}
    return any(file.path in moved and live.get(file.path, file.checksum) != file.checksum for file in new.own_files())


def _as_twin(manifest: Manifest, moves: list[Move]) -> tuple[Manifest, list[Move]]:
    generation, twin = manifest.generation, output_folder.twin(manifest.generation)
    names = {move.final_name: move.final_name.replace(generation, twin) for move in moves}

    def renamed(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"path": names[fields["path"]]} if str(fields.get("path")) in names else fields

    fields = json.loads(manifest.model_dump_json(exclude_none=True), object_hook=renamed)
    moves = [move._replace(final_name=names[move.final_name]) for move in moves]
    return Manifest.model_validate(fields | {"generation": twin}), moves


class Publish(Step[CommitPlan, int]):
    name, title, result_type = "publish", "Committing", int
    keeps_results = False  # A rerun looks at every file again.

    def num_tasks(self) -> int:
        self._check_alone()
        return self._num_batches()

    def _num_batches(self) -> int:
        return -(-len(_MOVES.load(self.job)) // _MOVES_PER_TASK)

    def work(self, task: int) -> int:
        moves = _MOVES.load(self.job)[task * _MOVES_PER_TASK : (task + 1) * _MOVES_PER_TASK]
        staged, output = staging_folder(self.job), self.plan.output
        storage.move_all([(storage.join(staged, old), storage.join(output, new), size) for old, new, size in moves])
        # No rerun uses these results, and here deleting them is spread over the workers.
        identify = Identify(self.job)
        spent = range(task, identify.num_tasks(), self._num_batches())
        storage.delete_all(self.job.work, map(identify.result_path, spent))
        return len(moves)

    def finalize(self) -> None:
        new, replaced = storage.read(self.job.path(output_folder.NEW)), self._check_alone()
        sizes = storage.files(self.plan.output)
        for move in _MOVES.load(self.job):
            if sizes.get(move.final_name) != move.num_bytes:
                target = storage.join(self.plan.output, move.final_name)
                raise ShardwrightError(f"{target}: the file was removed or changed while the job ran. Run again.")
        self.job.check_lease()
        if not storage.write_if(storage.join(self.plan.output, naming.MANIFEST), new, replaced):
            raise output_folder.changed_meanwhile(self.plan.display_output)
        self.job.note("tfds", tfds.refresh(self.plan.output))
        self.job.end()

    def _check_alone(self) -> FileInfo | None:
        """Describe the live manifest, which must be the one that the job began with, or already its own."""
        found = storage.info(storage.join(self.plan.output, naming.MANIFEST))
        checksum, live = output_folder.live_manifest(self.plan.output)
        is_ours = live is not None and live.to_json() == storage.read(self.job.path(output_folder.NEW))
        if checksum != IDENTITY.load(self.job).replaces and not is_ours:
            raise output_folder.changed_meanwhile(self.plan.display_output)
        return found
