"""The first step of an adoption: read every record, and deduce the features.

An index holds the lengths of the variable features, and which those are depends on all the files. So the scan
leaves an index without lengths, and beside it the counts of values that differ between a file's records.
"""

import io
import posixpath
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.adopt.declarations import Declarations
from shardwright.pipelines.adopt.deduction import Deduced, Deduction, check_feature_count
from shardwright.pipelines.adopt.observing import ObservedFeature, Observer
from shardwright.pipelines.adopt.plan import AdoptPlan
from shardwright.pipelines.core import digests
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.dataset import shares
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Receipts, Step
from shardwright.pipelines.records import decoding, scanning
from shardwright.pipelines.records.shards import IndexBuilder
from shardwright.reader import examples
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import Shard
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key, permute
from shardwright.schemas.formatting import counted
from shardwright.schemas.io import storage

_MAX_NOTES = 10


def listed_path(source: Source, folder: str) -> str:
    """A shard's path in the manifest: relative, unless it is in another store than `folder`."""
    if storage.is_remote(source.path) and source.path.split("/")[:3] != folder.split("/")[:3]:
        return source.path
    return posixpath.relpath(f"/{source.path}", f"/{folder}")


@dataclass
class Scanned:
    shard: Shard | None = None
    """With the index that has no lengths. None for a file with no records."""
    observed: dict[str, ObservedFeature] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    varying: list[str] = field(default_factory=list)
    """The features whose counts are kept, in their order in that file."""


@dataclass
class Outline:
    """What is decided once all files are read."""

    deduced: Deduced
    splits: list[str]
    """Of each file."""


SCANNED = Receipts("scan", Scanned)
OUTLINE = Artifact("outline", Outline)


def scan_path(job: Job, name: str) -> str:
    """The path of an index or of a file of counts that the scan leaves for the second step."""
    return job.path(f"{SCANNED.step_name}/{name}")


class _FileReader:
    """Takes one file's batches to an index and to what they show of each feature."""

    def __init__(self, plan: AdoptPlan) -> None:
        self._plan, self._declared = plan, Declarations(plan)
        self.builder = IndexBuilder()
        self.observers: dict[str, Observer] = {}
        self.left_out: set[str] = set()

    def add(self, batch: scanning.Batch) -> None:
        self.builder.add(batch.records)
        absent = set(self.observers)
        for column in decoding.decode(batch.records.data, batch.records.offsets, self._wants):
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


def _read(source: Source, scan: scanning.Scan, reader: _FileReader) -> None:
    try:
        for batch in scan:
            try:
                reader.add(batch)
            except decoding.BatchError as error:
                is_foreign = str(error) in (examples.NO_EXAMPLE, examples.SEQUENCE_EXAMPLE)
                remedy = "Leave the file out" if is_foreign else "Check the feature's type, or --drop it"
                raise ShardwrightError(f"{source.shown}: {batch.position(error.row)}: {error}. {remedy}.") from None
            check_feature_count(source.shown, len(reader.observers) + len(reader.left_out))
    except scanning.BadRecordError as error:
        remedy = "Restore it from a copy" if error.position.record else "Check that it is a TFRecord file"
        raise ShardwrightError(f"{source.shown}: {error}. {remedy}, or leave it out.") from None
    if scan.num_bytes != source.num_bytes:
        raise digests.changed(source)


class ScanShards(Step[AdoptPlan, Scanned]):
    name, title, receipt_type = SCANNED.step_name, "Reading records", Scanned

    def num_tasks(self) -> int:
        return len(self.plan.sources)

    def work(self, task: int) -> Scanned:
        source, reader = self.plan.sources[task], _FileReader(self.plan)
        compression = scanning.compression_of(source.path)
        scan, builder = scanning.Scan(source.path, compression), reader.builder
        _read(source, scan, reader)
        if not builder.num_records:
            return Scanned()
        builder.end_blocks()
        observed = {name: observer.finish() for name, observer in reader.observers.items()}
        varying = [name for name, seen in observed.items() if seen.first_absent or seen.fewest != seen.most]
        with storage.create(scan_path(self.job, f"{task}.counts")) as file:
            for name in varying:
                saved = io.BytesIO()
                np.save(saved, reader.observers[name].counts(builder.num_records), allow_pickle=False)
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
        return Scanned(shard, observed, sorted(reader.left_out), varying)

    def conclude(self) -> None:
        deduction, sizes = Deduction(self.plan), []
        for source, scanned in zip(self.plan.sources, self.receipts(), strict=True):
            sizes.append(scanned.shard.num_examples if scanned.shard else 0)
            if scanned.shard:
                deduction.add(source.shown, sizes[-1], scanned.observed, scanned.left_out)
        deduced = deduction.conclude()
        notes = deduced.notes[:_MAX_NOTES]
        if more := deduced.notes[_MAX_NOTES:]:
            notes.append(f"...and {len(more):,} more like it, which `prep inspect` lists.")
        if empty := [source for source, size in zip(self.plan.sources, sizes, strict=True) if not size]:
            notes.append(f"{counted(len(empty), 'file')} with no records left out, such as {empty[0].shown}.")
        OUTLINE.save(self.job, Outline(deduced, _splits(self.plan, sizes)))
        self.job.note("adoption", notes)


def _splits(plan: AdoptPlan, sizes: list[int]) -> list[str]:
    """Each file's split. `--split` divides the files of train as it would groups of rows."""
    splits = [source.split for source in plan.sources]
    if not plan.options.split:
        return splits
    pool = [number for number, split in enumerate(splits) if split == TRAIN and sizes[number]]
    if len(pool) < len(plan.options.split):
        raise ShardwrightError(
            f"Adopted files go to a split whole, and train has {counted(len(pool), 'file')} for "
            f"{len(plan.options.split)} splits. Leave out --split."
        )
    ranks = permute(np.arange(len(pool)), len(pool), derive_key("split", plan.options.seed)).tolist()
    strata = {rank: sizes[number] for number, rank in zip(pool, ranks, strict=True)}
    names, fractions = zip(*plan.options.split, strict=True)
    cuts = shares.group_cuts(strata, shares.split_sizes(list(fractions), sum(strata.values()), "rows", False))
    for number, chosen in zip(pool, np.searchsorted(cuts[:-1], ranks, "right"), strict=True):
        splits[number] = names[chosen]
    return splits
