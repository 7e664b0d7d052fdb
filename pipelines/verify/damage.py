"""The damage that `prep verify` reports, and the checks that work on any kind of file."""

from collections.abc import Iterator
from dataclasses import dataclass

from shardwright.pipelines.dataset import tfds
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.manifest import Dataset, File, Manifest
from shardwright.schemas.formatting import counted, size_text
from shardwright.schemas.io import storage

_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class Damage:
    path: str
    """The file's path as the manifest lists it."""
    problem: str


def other_files(manifest: Manifest) -> list[File]:
    """The listed files that are neither shards nor indexes."""
    shard_paths = {file.path for shard in manifest.shards for file in (shard, shard.index)}
    return [file for file in manifest.own_files() if file.path not in shard_paths]


def listed_files(manifest: Manifest) -> list[File]:
    return [file for shard in manifest.shards for file in (shard, shard.index)] + other_files(manifest)


def size_problem(dataset: Dataset, file: File) -> str | None:
    size = storage.size(dataset.path(file))
    if size is None:
        return "the file is missing"
    if size != file.num_bytes:
        return f"the file has {counted(size, 'byte')}, and the manifest says {file.num_bytes:,}"
    return None


def check_sizes(dataset: Dataset) -> list[Damage]:
    """Find the files that are missing or have the wrong size, without opening any."""
    files = listed_files(dataset.manifest)
    problems = storage.map_files(lambda file: size_problem(dataset, file), files, dataset.path(files[-1]))
    return [Damage(file.path, problem) for file, problem in zip(files, problems, strict=True) if problem]


def check_file(dataset: Dataset, file: File) -> list[Damage]:
    """Check a file's size and checksum."""
    if problem := size_problem(dataset, file):
        return [Damage(file.path, problem)]
    crc = 0
    for offset in range(0, file.num_bytes, _CHUNK_BYTES):
        crc = checksums.crc32c(storage.read(dataset.path(file), offset, _CHUNK_BYTES), crc)
    return [] if checksums.checksum_text(crc) == file.checksum else [Damage(file.path, "the file fails its checksum")]


def check_tfds_files(dataset: Dataset) -> list[Damage]:
    """A job that is killed just after its commit leaves the files of the dataset before."""
    problem = (
        "the file is out of date, so TensorFlow Datasets would read other records than the manifest lists. Run the "
        "command that last wrote the dataset again, or delete the file"
    )
    return [Damage(naming.TFDS_INFO, problem)] if tfds.is_stale(dataset) else []


def verdict(dataset: Dataset, found: list[Damage], sizes_only: bool) -> Iterator[str]:
    """Yield a line for each damaged file, or if there is none, a line that says what was checked."""
    yield from (f"{storage.join(dataset.folder, damage.path)}: {damage.problem}" for damage in found)
    if found:
        return
    manifest, files = dataset.manifest, listed_files(dataset.manifest)
    checked = f"{counted(len(files), 'file')} ({size_text(sum(file.num_bytes for file in files))})"
    if sizes_only:
        yield f"OK: {checked} have the right sizes. Their contents were not read."
    else:
        records = f"{counted(manifest.num_examples, 'record')} in {counted(len(manifest.shards), 'shard')}"
        yield f"OK: {records}. All {checked} match the manifest."
    if manifest.checksum is None:
        yield "The manifest has no checksum of its own, so damage to its names and statistics would not show."
