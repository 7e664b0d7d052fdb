"""What the commands call: plan a job, run it, and leave either its whole result or nothing."""

import contextlib
import dataclasses
import os
import uuid

from shardwright.pipelines import generations, planning, progress, runners
from shardwright.pipelines.columns.schema import Schema, read_schema
from shardwright.pipelines.job import ATTEMPT, WORK_FOLDER, Job, Plan, save
from shardwright.pipelines.options import Execution, Request
from shardwright.schemas.console import say
from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import Sidecar
from shardwright.schemas.io import storage
from shardwright.schemas.io.locking import sole_writer


def to_tfrecord(request: Request, execution: Execution) -> Dataset | None:
    """None if the job was only submitted."""
    return make_dataset(planning.make_plan("dataset", request), execution)


def make_dataset(plan: Plan, execution: Execution) -> Dataset | None:
    checksum, live = generations.live_manifest(plan.output)
    if checksum and not (plan.overwrite or plan.base):
        # If these agree, only the digests can tell whether this is the same command again.
        there = live and [(entry.name, entry.num_bytes) for entry in live.inputs if entry.role == "data"]
        if there != [(source.name, source.num_bytes) for source in plan.sources]:
            raise generations.occupied(plan.shown_output)
    has_finished = run(plan, execution, storage.join(plan.output, WORK_FOLDER), held=plan.output)
    return Dataset.open(plan.shown_output) if has_finished else None


def build_vocabulary(request: Request, execution: Execution) -> Sidecar | None:
    if not _make_file(planning.make_plan("vocabulary", request), execution):
        return None
    return Sidecar.model_validate_json(storage.read(naming.sidecar(request.output)))


def infer_schema(request: Request, execution: Execution) -> Schema | None:
    if storage.exists(request.output) and not request.overwrite:
        raise ShardwrightError(f"{request.output}: the file is there, and may hold your edits. Pass --overwrite.")
    return read_schema(request.output) if _make_file(planning.make_plan("schema", request), execution) else None


def _make_file(plan: Plan, execution: Execution) -> bool:
    if os.path.isdir(plan.output) or plan.shown_output.endswith("/"):
        raise UsageError(f"--output {plan.shown_output} is a folder. Name a file.")
    work = storage.join(storage.parent(plan.output), f".{storage.name(plan.output)}{WORK_FOLDER}")
    return run(plan, execution, work, held=work)


def run(plan: Plan, execution: Execution, work: str, held: str) -> bool:
    """Run a plan with `work` as its work folder, as the only writer of the folder `held`."""
    runner = runners.choose(execution)
    plan = dataclasses.replace(plan, spills=runner.spills, is_detached=runner.is_detached)
    runner.check(plan)
    job, existed = Job(work, uuid.uuid4().hex), storage.is_remote(held) or os.path.exists(held)
    with sole_writer(held):
        storage.delete_folder(storage.join(work, ATTEMPT))
        for path in _written_in_place(plan):
            storage.delete_partial(path)
        if plan.base and plan.goal == "dataset" and plan.base != generations.live_manifest(plan.output)[1]:
            raise ShardwrightError(f"{plan.shown_output}: another job has just changed the dataset. Run again.")
        save(job.plan_path, plan)
        if plan.sources:
            formats = ", ".join(sorted({source.format for source in plan.sources}))
            say(f"Reading {len(plan.sources):,} {'file' if len(plan.sources) == 1 else 'files'} as {formats}")
        try:
            with progress.following(job):
                has_finished = runner.run(job)
        except ShardwrightError as error:
            # After a full disk or a dead worker the finished units are still good, so they stay for a rerun.
            if type(error) is not storage.StorageError:
                _abandon(job, None if existed else held)
            raise
        if has_finished:
            if storage.exists(job.plan_path) and not storage.exists(job.end_path):
                _abandon(job, None if existed else held)
                raise ShardwrightError(
                    f"{plan.shown_output}: the job ended without doing its work. It was cancelled, or its workers "
                    "cannot see this folder. Use a folder that they share, or gs:// or s3://."
                )
            storage.delete_folder(work)
        return has_finished


def _written_in_place(plan: Plan) -> list[str]:
    """The files that a job may write outside its work folder, other than by moving them."""
    if plan.goal in ("dataset", "adopt"):
        return [storage.join(plan.output, name) for name in (naming.MANIFEST, naming.TFDS_FEATURES, naming.TFDS_INFO)]
    return [plan.output, naming.sidecar(plan.output)] if plan.goal in ("vocabulary", "schema") else []


def _abandon(job: Job, made_folder: str | None) -> None:
    with contextlib.suppress(ShardwrightError, OSError):
        generations.sweep(job, keep=None)
        storage.delete_folder(job.work)
        if made_folder:
            os.rmdir(made_folder)
