"""The first step of `prep adopt`: read every record, and infer the features.

An index stores the lengths of the variable-length features, but which features those are depends on all the files.
So this step writes an index without lengths. Beside it, it saves each record's number of values for the features
whose count varies within the file.
"""

import collections
import io
import posixpath
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.adopt.declarations import AdoptPlan, Declarations
from shardwright.pipelines.adopt.deduction import FeatureInference, InferredFeatures, check_feature_count
from shardwright.pipelines.adopt.observing import ObservedFeature, Observer
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.dataset import shares
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Step, TaskResults
from shardwright.pipelines.records import scanning
from shardwright.pipelines.records.shards import IndexBuilder
from shardwright.reader import examples
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import Shard
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key, permute
from shardwright.schemas.formatting import counted
from shardwright.schemas.io import storage

_MAX_NOTES = 10
_MIN_SHARE_MET = 0.5
"""Files are not cut, so a split may get as little as this much of the records that it was to get."""


def listed_path(source: Source, folder: str) -> str:
    """A shard's path in the manifest. It is relative, unless the shard is in a different store from `folder`."""
    if storage.is_remote(source.path) and source.path.split("/")[:3] != folder.split("/")[:3]:
        return source.path
    return posixpath.relpath(f"/{source.path}", f"/{folder}")


@dataclass
class ScannedFile:
    """The result of scanning one file."""

    shard: Shard | None = None
    """The shard, whose index has no lengths yet. It is None for a file with no records."""
    observed: dict[str, ObservedFeature] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    varying: list[str] = field(default_factory=list)
    """The features whose counts were saved, in the order in which the file of counts holds them."""


@dataclass
class ScanSummary:
    """What is decided after all the files have been scanned."""

    inferred: InferredFeatures
    splits: list[str]
    """The split of each file."""


SCANNED = TaskResults("scan", ScannedFile)
SCAN_SUMMARY = Artifact("scan-summary", ScanSummary)


def scan_path(job: Job, name: str) -> str:
    """The path of an index or of a file of counts that the scan leaves for the second step."""
    return job.path(f"{SCANNED.step_name}/{name}")


class _FileObserver:
    """Builds one file's index from its batches, and observes each of its features."""

    def __init__(self, plan: AdoptPlan) -> None:
        self._plan, self._declared = plan, Declarations(plan)
        self.builder = IndexBuilder()
        self.observers: dict[str, Observer] = {}
        self.left_out: set[str] = set()

    def add(self, batch: scanning.ScannedRecords) -> None:
        self.builder.add(batch.records)
        absent = set(self.observers)
        for column in scanning.decode_records(batch.records.data, batch.records.offsets, self._wants):
            name = column.name
            if name not in self.observers:
                spec, is_label = self._declared.spec(name), name == self._plan.label
                self.observers[name] = Observer(column, batch, spec, is_label, self._plan.vocabulary)
            self.observers[name].add(column, batch)
            absent.discard(name)
        for name in absent:
            self.observers[name].add_absent(batch.first)

    def _wants(self, name: str) -> bool:
        if not (is_wanted := self._declared.wants(name)):
            self.left_out.add(name)
        return is_wanted


def _read(source: Source, scan: scanning.RecordScanner, file_observer: _FileObserver) -> None:
    try:
        for batch in scan:
            try:
                file_observer.add(batch)
            except scanning.BatchError as error:
                remedy = f"Check the feature's type, or pass {option('drop')} for it in place of any {option('types')}"
                if str(error) in (examples.NO_EXAMPLE, examples.SEQUENCE_EXAMPLE):
                    remedy = "Leave the file out"
                where = f"{source.display_path}: {batch.position(error.row)}"
                raise ShardwrightError(f"{where}: {error}. {remedy}.") from None
            check_feature_count(source.display_path, len(file_observer.observers) + len(file_observer.left_out))
    except scanning.BadRecordError as error:
        remedy = "Restore it from a copy" if error.position.record else "Check that it is a TFRecord file"
        raise ShardwrightError(f"{source.display_path}: {error}. {remedy}, or leave it out.") from None
    source.check_unchanged()


class ScanShards(Step[AdoptPlan, ScannedFile]):
    name, title, result_type = SCANNED.step_name, "Reading records", ScannedFile

    def num_tasks(self) -> int:
        return len(self.plan.sources)

    def work(self, task: int) -> ScannedFile:
        source, file_observer = self.plan.sources[task], _FileObserver(self.plan)
        compression = scanning.compression_of(source.path)
        scan, builder = scanning.RecordScanner(source.path, compression), file_observer.builder
        _read(source, scan, file_observer)
        if not builder.num_records:
            return ScannedFile()
        builder.end_blocks()
        observed = {name: observer.finish() for name, observer in file_observer.observers.items()}
        varying = [name for name, seen in observed.items() if seen.first_absent or seen.min_count != seen.max_count]
        with storage.create(scan_path(self.job, f"{task}.counts")) as file:
            for name in varying:
                saved = io.BytesIO()
                np.save(saved, file_observer.observers[name].counts(builder.num_records), allow_pickle=False)
                file.write(saved.getvalue())
        shard = Shard(
            path=listed_path(source, self.plan.output),
            num_bytes=scan.num_bytes,
            checksum=checksums.checksum_text(scan.crc),
            num_examples=builder.num_records,
            index=checksums.write_checked(self.folder, f"{task}.index", builder.index(scan.crc)),
            block_records=builder.block_records,
            record_bytes=builder.record_bytes,
            compression=compression,
            sequential=True if compression else None,
        )
        return ScannedFile(shard, observed, sorted(file_observer.left_out), varying)

    def finalize(self) -> None:
        inference, sizes = FeatureInference(self.plan), []
        classes: dict[str, set[str]] = collections.defaultdict(set)
        for source, scanned in zip(self.plan.sources, self.task_results(), strict=True):
            sizes.append(scanned.shard.num_examples if scanned.shard else 0)
            if (label := scanned.observed.get(self.plan.label or "")) and label.as_fixed:
                classes[source.split].update(label.as_fixed.class_counts or ())
            if scanned.shard:
                inference.add(source, sizes[-1], scanned.observed, scanned.left_out)
        inferred = inference.finalize()
        notes = inferred.notes[:_MAX_NOTES]
        if more := inferred.notes[_MAX_NOTES:]:
            notes.append(f"...and {len(more):,} more like it, which `prep inspect` lists.")
        if empty := [source for source, size in zip(self.plan.sources, sizes, strict=True) if not size]:
            notes.append(f"Left out {counted(len(empty), 'file')} with no records, such as {empty[0].display_path}.")
        _check_labelled(self.plan, classes)
        SCAN_SUMMARY.save(self.job, ScanSummary(inferred, _splits(self.plan, sizes)))
        self.job.note("adoption", notes)


def _check_labelled(plan: AdoptPlan, classes: dict[str, set[str]]) -> None:
    """TensorFlow Datasets writes -1 for the labels that a test set withholds, and here that would be a class."""
    for split, found in classes.items():
        if found == {"-1"} and "-1" not in classes.get(TRAIN, found):
            raise ShardwrightError(
                f"The label {quote(plan.label)} is -1 throughout {split} and never in train, so it seems to mark "
                f"records that have none. Adopt those files separately, without {option('label')}."
            )


def _splits(plan: AdoptPlan, sizes: list[int]) -> list[str]:
    """Each file's split. The `split` option divides the files of train in the same way as groups of rows."""
    splits = [source.split for source in plan.sources]
    if not plan.options.split:
        return splits
    train_files = [index for index, split in enumerate(splits) if split == TRAIN and sizes[index]]
    if len(train_files) < len(plan.options.split):
        raise ShardwrightError(
            f"Each adopted file goes to one split whole, and train has {counted(len(train_files), 'file')} for "
            f"{len(plan.options.split)} splits. Leave out {option('split')}."
        )
    ranks = permute(np.arange(len(train_files)), len(train_files), derive_key("split", plan.options.seed)).tolist()
    strata = {rank: sizes[index] for index, rank in zip(train_files, ranks, strict=True)}
    names, fractions = zip(*plan.options.split, strict=True)
    cuts = shares.group_cuts(strata, shares.split_sizes(list(fractions), sum(strata.values()), "rows", False))
    for index, chosen in zip(train_files, np.searchsorted(cuts[:-1], ranks, "right"), strict=True):
        splits[index] = names[chosen]
    total = sum(strata.values())
    for name, fraction in plan.options.split:
        count = sum(sizes[index] for index in train_files if splits[index] == name)
        if isinstance(fraction, float) and count < _MIN_SHARE_MET * fraction * total:
            raise ShardwrightError(
                f"The files are too uneven to divide: {name} would get {count:,} of {total:,} records, far from "
                f"{fraction:.0%}. Try another {option('seed')}, or choose the files with "
                f"{option('inputs', {name: 'GLOB'})} in place of {option('split')}."
            )
    return splits
