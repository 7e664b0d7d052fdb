"""`prep verify` as a job with a task for each shard, on any runner. It never writes to the dataset's folder."""

import contextlib
import tempfile
import uuid
from dataclasses import dataclass

import numpy as np

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.core.results import ProgressCallback
from shardwright.pipelines.engine.job import load, save
from shardwright.pipelines.engine.plan import SMALL_JOB_BYTES, Plan
from shardwright.pipelines.engine.step import Step, Steps
from shardwright.pipelines.records import scanning
from shardwright.pipelines.records.scanning import BadRecordError, Position
from shardwright.pipelines.records.shards import IndexBuilder, WholeIndex
from shardwright.pipelines.runners import registry
from shardwright.pipelines.runners.launch import Workspace
from shardwright.pipelines.runners.local import LocalRunner
from shardwright.pipelines.verify import damage
from shardwright.pipelines.verify.damage import Damage, size_problem
from shardwright.reader.blocks import check_layout
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import variable_names
from shardwright.schemas.format.index import FRAMING, DamagedIndexError
from shardwright.schemas.format.manifest import Dataset, Manifest, Shard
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
        return [(self.display_output, self.folder)]


class Verify(Step[VerifyPlan, list[Damage]]):
    name, title, result_type = "verify", "Checking shards", list[Damage]
    keeps_results = False

    def num_tasks(self) -> int:
        return self.plan.num_tasks

    def work(self, task: int) -> list[Damage]:
        dataset = Dataset(self.plan.folder, self.plan.manifest)
        found = check_shard(dataset, dataset.manifest.shards[task])
        for file in damage.other_files(dataset.manifest)[task :: self.num_tasks()]:
            found += damage.check_file(dataset, file)
        return found

    def finalize(self) -> None:
        order = {file.path: index for index, file in enumerate(damage.listed_files(self.plan.manifest))}
        damages = (each for task_damage in self.task_results() for each in task_damage)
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
    parent = storage.absolute(work_dir or tempfile.gettempdir())
    scratch = storage.join(parent, f"shardwright-verify-{uuid.uuid4().hex}")
    plan = VerifyPlan(
        output=storage.join(scratch, "damage.json"),
        display_output=dataset.display_path,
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


def check_shard(dataset: Dataset, shard: Shard) -> list[Damage]:
    """The damage to a shard, followed by the damage to its index. The list is empty if both are intact."""
    try:
        stored, index_problem = _read_index(dataset, shard), None
    except DamagedIndexError as error:
        stored, index_problem = None, str(error)
    found = []
    try:
        scanned = _scan(dataset, shard)
        differing = _first_difference(shard, stored, scanned) if stored and scanned else None
        if problem := _whole_file_problem(dataset, shard, scanned):
            where = f"; the first block that differs starts at {differing}" if differing else ""
            found.append(Damage(shard.path, problem + where))
        elif differing:
            index_problem = f"it does not describe the shard's block that starts at {differing}"
    except BadRecordError as error:
        found.append(Damage(shard.path, _describe_bad_record(dataset, shard, error)))
    return found + ([Damage(shard.index.path, index_problem)] if index_problem else [])


def _read_index(dataset: Dataset, shard: Shard) -> WholeIndex:
    if problem := size_problem(dataset, shard.index):
        raise DamagedIndexError(problem)
    data = storage.read(dataset.path(shard.index))
    stored = WholeIndex.parse(data)
    check_layout(stored.layout, shard, len(variable_names(dataset.manifest.features)))
    if checksums.checksum_of(data) != shard.index.checksum:
        raise DamagedIndexError("the file fails its checksum")
    return stored


def _scan(dataset: Dataset, shard: Shard) -> WholeIndex | None:
    """Rebuild the index from the shard's records. Returns None if there are no records."""
    if not storage.size(dataset.path(shard)):
        return None
    scan, builder = scanning.RecordScanner(dataset.path(shard), shard.compression), IndexBuilder()
    builder.block_records = shard.block_records
    for batch in scan:
        builder.add(batch.records)
    if not builder.num_records:
        return None
    builder.end_blocks()
    return WholeIndex.parse(builder.index(scan.crc))


def _describe_bad_record(dataset: Dataset, shard: Shard, error: BadRecordError) -> str:
    if error.position.record == 0:
        found = scanning.compression_of(dataset.path(shard))
        if found and found != shard.compression:
            expected = shard.compression or "that it is not"
            return f"the file is compressed with {found}, and the manifest says {expected}"
    if error.position.record == shard.num_examples:
        return f"after its last record: {size_problem(dataset, shard) or error.problem}"
    return str(error)


def _whole_file_problem(dataset: Dataset, shard: Shard, scanned: WholeIndex | None) -> str | None:
    """Check a file as a whole, once each of its records has passed its own checksums."""
    size = size_problem(dataset, shard)
    if scanned is None:
        return size or "the file holds no records"
    checksum, count = checksums.checksum_text(scanned.layout.shard_crc), scanned.layout.num_records
    if checksum != shard.checksum:
        for other in (other for other in dataset.manifest.shards if other.checksum == checksum):
            return f"the file has the contents of {other.path}"
    if count != shard.num_examples:
        return f"the file has {count:,} records, and the manifest says {shard.num_examples:,}"
    if checksum != shard.checksum:
        return size or "the file fails its checksum"
    if (record_bytes := int(scanned.sizes.sum()) + FRAMING * count) != shard.record_bytes:
        return f"its records have {record_bytes:,} bytes, and the manifest says {shard.record_bytes:,}"
    return size


def _first_difference(shard: Shard, stored: WholeIndex, scanned: WholeIndex) -> Position | None:
    blocks = min(len(stored.entries), len(scanned.entries))
    fields = ["crc", "sizes"]
    if shard.sequential or not shard.compression:  # Otherwise the stored index counts compressed bytes.
        fields += ["offset", "stored_bytes"]
    differs = stored.entries[fields][:blocks] != scanned.entries[fields][:blocks]
    if not differs.any() and len(stored.entries) == len(scanned.entries):
        return None
    block = int(np.argmax(differs)) if differs.any() else blocks
    record = min(block * shard.block_records, stored.layout.num_records, scanned.layout.num_records)
    return Position(record, int(scanned.sizes[:record].sum()) + FRAMING * record)
