"""Finding the files of image and audio folders that a dataset does not hold yet.

The manifest has one digest for all the files that a job took from a folder: the sum of a term for each. So the old
files are first guessed, by their age or by the paths in the records, and the sum then proves the guess right. It also
proves that none of them has changed. If no guess gives the sum, the job stops.
"""

import functools
import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwright.pipelines.build.earlier_inputs import Additions
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.core.names import PATH
from shardwright.pipelines.core.sources import FileRange, Partition, Source
from shardwright.pipelines.dataset.inputs import ListingDigest, as_first_file, term_of, total_of
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.guessing import splits
from shardwright.pipelines.readers.media.listing import ListingReader
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import Dataset, Input
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import counted
from shardwright.schemas.io import storage


class _File(NamedTuple):
    start: int
    stop: int
    """The range of its line in the listing."""
    name: str
    num_bytes: int
    stamp: int
    term: int
    contents: str
    """The digest of its bytes, as an input's `first_rows` has it."""


@dataclass
class _Folder:
    source: Source
    path: str
    """The absolute path of the folder that the files' names start in."""
    display_path: str
    new: list[_File]
    """The files that no earlier input accounts for."""
    old: list[_File] = field(default_factory=list)
    claimed: list[Input] = field(default_factory=list)


def new_files(
    plan: DatasetPlan, digests: Mapping[str, ListingDigest], base: Dataset, earlier: list[Input]
) -> Additions:
    """What an append of listings adds. `digests` are by the paths of the listings, and have their `contents`."""
    folders = [_folder_of(source, digests[source.path]) for source in plan.sources]
    known = _EarlierFolders(base, [entry for entry in earlier if entry.num_files])
    for claim in (known.claim_whole, known.claim_oldest, known.claim_stored):
        for folder in (folder for folder in folders if folder.new):
            claim(folder)
    grown = [folder for folder in folders if folder.new]
    for folder in sorted(grown, key=lambda folder: folder.source.split == TRAIN):
        known.check_rest_is_new(folder)
    partition_bytes = sum(source.named_bytes for source in plan.sources) // len(plan.partitions) + 1
    return Additions(
        {index: _described(folder) for index, folder in enumerate(folders) if folder.new},
        _partitions([folder.new for folder in folders], partition_bytes),
        {index: folder.claimed for index, folder in enumerate(folders) if folder.claimed},
        _partitions([folder.old for folder in folders], partition_bytes),
        [_note_on(folder) for folder in folders if folder.claimed],
    )


def _folder_of(source: Source, digest: ListingDigest) -> _Folder:
    assert source.listing is not None
    entries = ListingReader(source, ReadContext()).entries(FileRange(source=0))
    contents = itertools.chain.from_iterable(some.split() for some in digest.contents)
    files = []
    for (position, entry), own in zip(entries, contents, strict=True):
        span = position - 1, position - 1 + len(entry.line())
        term, first_file = term_of(entry, own), as_first_file(own)
        files.append(_File(*span, entry.name, entry.num_bytes, int(entry.stamp), term, first_file))
    return _Folder(source, source.listing.folder, source.listing.display_folder, files)


class _EarlierFolders:
    """The dataset's inputs that stand for listed files. Each accounts for files of only one folder."""

    def __init__(self, base: Dataset, inputs: list[Input]) -> None:
        self._base, self._inputs, self._unclaimed = base, inputs, list(inputs)

    def claim_whole(self, folder: _Folder) -> None:
        for entry in self._unclaimed:
            if self._claim(folder, [entry], folder.new):
                return

    def claim_oldest(self, folder: _Folder) -> None:
        """Each job took the oldest files that the jobs before it had left. This reads no record."""
        related = self._related(folder)
        by_age = sorted(folder.new, key=lambda file: file.stamp) if related else []
        for entry in related:
            if self._claim(folder, [entry], by_age[: entry.num_files]):
                del by_age[: entry.num_files]

    def claim_stored(self, folder: _Folder) -> None:
        """The files whose paths are in the records, and perhaps the copies of those that were dropped as duplicates."""
        if not (related := self._related(folder)):
            return
        stored = self._stored_among(folder, related)
        contents = {file.contents for file in stored}
        with_copies = [file for file in folder.new if file.contents in contents]
        in_split = [entry for entry in related if entry.split == folder.source.split]
        named = [entry for entry in in_split if entry.name == folder.source.name]
        for entries, files in itertools.product((related, in_split, named), (stored, with_copies)):
            if entries and self._claim(folder, entries, files):
                return

    def check_rest_is_new(self, folder: _Folder) -> None:
        source, related = folder.source, self._related(folder)
        first_files = {entry.first_rows for entry in related}
        repeated = [file for file in folder.new if file.contents in first_files]
        # Without the paths, the folder's name is all that shows that it was added before.
        is_unknown = PATH not in self._base.manifest.features and any(each.name == source.name for each in related)
        stored = self._stored_among(folder, related, in_place=not repeated) if related else []
        if source.split != TRAIN and not source.is_split_given:
            self._check_one_rule_for_splits(folder, bool(stored or repeated))
        if stored or repeated or is_unknown:
            raise _changed_error(folder, stored or repeated or folder.new)

    def _check_one_rule_for_splits(self, folder: _Folder, has_old_files: bool) -> None:
        """Refuse to hold files out for their folder's name, if the dataset has such folders in train."""
        is_all_train = all(entry.split == TRAIN for entry in self._inputs)
        if any(entry.split == TRAIN for entry in folder.claimed) or (is_all_train and has_old_files):
            earlier: str | None = "files of that folder"
        else:
            paths = self._stored_paths if is_all_train and self._inputs else ()
            earlier = splits.held_out_among(sorted({path[: path.rfind("/") + 1] for path in paths}), are_media=True)
        if earlier:
            raise splits.two_rules_error(folder.display_path + folder.new[0].name, folder.source.split, earlier)

    def _related(self, folder: _Folder) -> list[Input]:
        """The unclaimed inputs whose folder's name is in the files' paths, or whose first file is among them."""
        contents = {file.contents for file in folder.new}
        paths = "\n".join({folder.path + file.name[: file.name.rfind("/") + 1] for file in folder.new})
        return [entry for entry in self._unclaimed if f"/{entry.name}" in paths or entry.first_rows in contents]

    def _claim(self, folder: _Folder, entries: list[Input], files: list[_File]) -> bool:
        if len(files) != sum(entry.num_files or 0 for entry in entries):
            return False
        total = total_of(int(entry.digest[-64:], 16) for entry in entries)
        if total_of(file.term for file in files) != total:
            return False
        starts = {file.start for file in files}
        folder.new = [file for file in folder.new if file.start not in starts]
        folder.old = sorted([*folder.old, *files])
        folder.claimed += entries
        for entry in entries:
            self._unclaimed.remove(entry)
        return True

    def _stored_among(self, folder: _Folder, related: list[Input], in_place: bool = False) -> list[_File]:
        """The files whose paths the records have. Unless `in_place`, the folder may since have been renamed."""
        names = {entry.name for entry in related}

        def spellings(file: _File) -> Iterator[str]:
            """A job of one folder recorded the path below it, and a job of several put the folder's name first."""
            yield from () if in_place else (start + file.name for start in ("", *names))
            path = folder.path + file.name
            for name in names:
                if (at := path.rfind(f"/{name}")) >= 0:
                    yield from (path[at + 1 :], path[at + 1 + len(name) :])

        return [file for file in folder.new if not self._stored_paths.isdisjoint(spellings(file))]

    @functools.cached_property
    def _stored_paths(self) -> set[str]:
        """Those of the records and of the rejects. This reads the whole dataset."""
        manifest = self._base.manifest
        rejects = (checksums.read_checked(self._base, file).splitlines() for file in manifest.rejects)
        return {*_paths_in_records(self._base), *(json.loads(line)["file"] for lines in rejects for line in lines)}


def _paths_in_records(dataset: Dataset) -> Iterator[str]:
    from shardwright.reader import read_batches  # Most appends need no reader, whose loops take a while to load.

    feature = dataset.manifest.features.get(PATH)
    for split in dataset.manifest.splits if feature and feature.dtype == "string" and not feature.shape else ():
        for batch in read_batches(dataset.folder, split, batch_size=256, columns=[PATH]):
            yield from (path.decode() for path in batch[PATH].tolist())


def _changed_error(folder: _Folder, old: list[_File]) -> ShardwrightError:
    # A local file's stamp grows with its times, so the last one written is the likeliest to have changed.
    example = old[0] if storage.is_remote(folder.path) else max(old, key=lambda file: file.stamp)
    return ShardwrightError(
        f"{folder.source.display_path}: the dataset has files of this folder, such as "
        f"{folder.display_path}{example.name}, but since they were added some were changed, moved or removed. Put the "
        f"new files in a folder with a name of its own, or replace the dataset with {option('overwrite', True)} in "
        f"place of {option('append', True)}."
    )


def _note_on(folder: _Folder) -> str:
    source, count = folder.source, sum(entry.num_files or 0 for entry in folder.claimed)
    which = source.display_path if source.split == TRAIN else f"{source.display_path} ({source.split})"
    if not folder.new:
        return f"{which} is in the dataset already, as {folder.claimed[0].name}, and is not added again."
    return f"{which}: adding {counted(len(folder.new), 'new file')} to the {count:,} that the dataset has."


def _described(folder: _Folder) -> Input:
    files = folder.new
    digest = ListingDigest(total_of(file.term for file in files), files[0].contents)
    return digest.describe(folder.source).replace(num_files=len(files), num_bytes=sum(file.num_bytes for file in files))


def _partitions(files_by_source: list[list[_File]], partition_bytes: int) -> list[Partition]:
    """Partitions of about the planned size, with a range for each run of adjacent files."""
    runs: dict[int, list[list[int]]] = {}
    total = 0
    for index, files in enumerate(files_by_source):
        for file in files:
            partition = runs.setdefault(total // partition_bytes, [])
            if partition and (partition[-1][0], partition[-1][2]) == (index, file.start):
                partition[-1][2] = file.stop
            else:
                partition.append([index, file.start, file.stop])
            total += file.num_bytes
    return [
        [FileRange(source=index, start=start, stop=stop) for index, start, stop in partition]
        for partition in runs.values()
    ]
