"""The jobs that made a dataset: its first build, and each append."""

import itertools
from dataclasses import dataclass

from shardwright.schemas.format.manifest import JOB_FILES, File, Manifest, Shard

DEPENDENCIES = "dependencies"
"""The kind of job file that has a digest, for each input, of what its rows depend on besides its own bytes."""
SHARDS_BEFORE = "shards_before"
"""In an append's entry, the number of shards that each split had before it."""


@dataclass(frozen=True)
class EarlierJob:
    shards: dict[str, tuple[Shard, ...]]
    """The shards that it wrote, by split."""
    files: dict[str, list[File]]
    """What it stored for later jobs, by kind."""


def earlier_jobs(manifest: Manifest) -> list[EarlierJob]:
    """Version 0.1 did not record where an append's shards start, so its jobs count as one."""
    entries = [manifest.jobs[0], *(entry for entry in manifest.jobs if SHARDS_BEFORE in entry)]
    ends = {name: len(split.shards) for name, split in manifest.splits.items()}
    edges = itertools.pairwise([*(entry.get(SHARDS_BEFORE, {}) for entry in entries), ends])
    return [
        EarlierJob(
            {name: manifest.splits[name].shards[start.get(name, 0) : count] for name, count in stop.items()},
            {kind: list(map(File.model_validate, files)) for kind, files in entry.get(JOB_FILES, {}).items()},
        )
        for entry, (start, stop) in zip(entries, edges, strict=True)
    ]


def job_files(manifest: Manifest, kind: str) -> list[File]:
    """The files of one kind that all the jobs stored, the oldest first."""
    return [file for job in earlier_jobs(manifest) for file in job.files.get(kind, ())]
