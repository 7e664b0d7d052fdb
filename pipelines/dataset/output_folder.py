"""What lies in an output folder: the live dataset, and what replaced or unfinished ones left behind.

Before a job gives any file its final name, it keeps the new manifest and the one that it replaces in its work
folder. So every file that we wrote outside it is listed somewhere, and only listed files are ever deleted.
"""

import itertools
from dataclasses import dataclass

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.manifest import JOB_FILES, File, Manifest, Shard, read_manifest
from shardwright.schemas.io import storage

NEW = "new-manifest.json"
OLD = "old-manifest.json"
DEPENDENCIES = "dependencies"
"""The kind of job file that has a digest, for each input, of what its rows depend on besides its own bytes."""
LABEL_MAP = "label_map"
SHARDS_BEFORE = "shards_before"
"""In an append's entry, the number of shards that each split had before it."""


def live_manifest(folder: str) -> tuple[str | None, Manifest | None]:
    """The checksum of the folder's manifest, if it has one, and the manifest, if it can be read."""
    path = storage.join(folder, naming.MANIFEST)
    if not storage.exists(path):
        return None, None
    return checksums.checksum_of(storage.read(path)), _readable(path)


def _readable(path: str) -> Manifest | None:
    try:
        return read_manifest(path)
    except storage.StorageError:
        raise
    except ShardwrightError:
        return None


def twin(fingerprint: str) -> str:
    """The other fingerprint that the same job may have. Each is the twin of the other."""
    return f"{int(fingerprint, 16) ^ 1:0{len(fingerprint)}x}"


def is_whole(folder: str, manifest: Manifest) -> bool:
    sizes = storage.files(folder)
    return all(sizes.get(file.path) == file.num_bytes for file in manifest.own_files())


def was_committed_by(work: str, live: Manifest) -> bool:
    """Whether the job whose folder is `work` has replaced another manifest, or none, by the live one."""
    new, old = (storage.join(work, name) for name in (NEW, OLD))
    return storage.exists(new) and _readable(new) == live and not (storage.exists(old) and _readable(old) == live)


def occupied(folder: str, may_append: bool, is_damaged: bool = False) -> ShardwrightError:
    overwrite = option("overwrite", True)
    if is_damaged:
        return ShardwrightError(f"{folder}: this dataset is there, with files missing or cut. Pass {overwrite}.")
    append = f" or {option('append', True)} to add to it" * may_append
    return ShardwrightError(
        f"{folder}: another dataset is there. Pass {overwrite} to replace it{append}, or choose another "
        f"{option('output')}."
    )


def out_of_date(folder: str, cause: str) -> ShardwrightError:
    return ShardwrightError(
        f"{folder}: the dataset there does not hold the rows that this job gives now, since {cause}. To replace it, "
        f"pass {option('overwrite', True)}."
    )


def changed_meanwhile(folder: str) -> ShardwrightError:
    return ShardwrightError(f"{folder}: another job changed the dataset while this one ran. Run this one again.")


def delete_unless_live(folder: str, work: str) -> None:
    """Delete from `folder` the files that the manifests in `work` list, except those of the live dataset."""
    paths = [path for name in (NEW, OLD) if storage.exists(path := storage.join(work, name))]
    manifests = [manifest for manifest in map(_readable, paths) if manifest]
    checksum, live = live_manifest(folder) if manifests else (None, None)
    if checksum and not live:
        return  # There is no telling what a manifest that we cannot read needs.
    needed = {file.path for file in [*live.own_files(), *live.shards]} if live else set()
    for manifest in manifests:
        # Our names have the fingerprint in them and no folder. A manifest that says otherwise was edited.
        unneeded = {file.path for file in manifest.own_files()} - needed
        storage.delete_all(folder, (name for name in unneeded if "/" not in name and manifest.generation in name))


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
