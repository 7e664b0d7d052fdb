"""The two steps of an adoption. The first reads every record; the second only completes its indexes.

An index holds the lengths of the variable features, and which those are depends on all the files. So the scan
leaves an index without lengths, and beside it the counts of values that differ between a file's records.
"""

import dataclasses
import io
import posixpath
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines import digests, splitting
from shardwright.pipelines.adopt.declarations import Declarations
from shardwright.pipelines.adopt.deduction import Deduced, Deduction, check_feature_count
from shardwright.pipelines.adopt.observing import Observed, Observer
from shardwright.pipelines.job import Plan, load, save
from shardwright.pipelines.readers.base import Source
from shardwright.pipelines.records import decoding, scanning
from shardwright.pipelines.records.indexes import WholeIndex
from shardwright.pipelines.records.shards import IndexBuilder, StagedShard
from shardwright.pipelines.rows import Ledger
from shardwright.pipelines.steps import commit
from shardwright.pipelines.steps.base import Step
from shardwright.pipelines.steps.vocabulary import STAGED
from shardwright.pipelines.tools.inspection import ABSENT
from shardwright.reader import examples
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import Feature, variable_names
from shardwright.schemas.format.manifest import File, Shard
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key, permute
from shardwright.schemas.format.statistics import Lengths, Statistics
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
    observed: dict[str, Observed] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    varying: list[str] = field(default_factory=list)
    """The features whose counts are kept, in their order in that file."""


@dataclass
class Outline:
    """What is decided once all files are read."""

    deduced: Deduced
    splits: list[str]
    """Of each file."""


class _FileReader:
    """Takes one file's batches to an index and to what they show of each feature."""

    def __init__(self, plan: Plan) -> None:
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


class ScanShards(Step[Scanned]):
    name, title, receipt_type = "scan", "Reading records", Scanned

    def num_tasks(self) -> int:
        return len(self.plan.sources)

    def counts_path(self, task: int) -> str:
        return storage.join(self.folder, f"{task}.counts")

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
        with storage.create(self.counts_path(task)) as file:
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
        save(self.job.path("outline.json"), Outline(deduced, _splits(self.plan, sizes)))
        self.job.note("adoption", notes)


def _splits(plan: Plan, sizes: list[int]) -> list[str]:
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
    tally = splitting.Tally(sum(strata.values()), by_split={TRAIN: sum(strata.values())}, strata=strata)
    division = splitting.divide(dataclasses.replace(plan, options=plan.options.replace(group="file")), [tally])
    for number, chosen in zip(pool, np.searchsorted(division.cuts[0][:-1], ranks, "right"), strict=True):
        splits[number] = division.names[chosen]
    return splits


class IndexShards(Step[File | None]):
    name, title, receipt_type = "index", "Writing indexes", File | None

    @property
    def _outline(self) -> Outline:
        return self.job.recall(self.job.path("outline.json"), Outline)

    def num_tasks(self) -> int:
        return len(self.plan.sources)

    def work(self, task: int) -> File | None:
        earlier, features = ScanShards(self.job), self._outline.deduced.features
        scanned = load(earlier.receipt_path(task), Scanned)
        if scanned.shard is None:
            return None
        saved = io.BytesIO(storage.read(earlier.counts_path(task)))
        counts = {name: np.load(saved, allow_pickle=False) for name in scanned.varying}
        names = variable_names(features)
        lengths = np.zeros((len(names), scanned.shard.num_examples), np.uint32)
        for row, name in zip(lengths, names, strict=True):
            if name in scanned.observed:
                row[:] = counts.get(name, scanned.observed[name].most)
                row //= features[name].width
        bare = WholeIndex.parse(storage.read(storage.join(earlier.folder, scanned.shard.index.path)))
        return checksums.write_checked(self.job.path(STAGED), f"{task}.index", bare.with_lengths(lengths))

    def conclude(self) -> None:
        deduced = self._outline.deduced
        draft = commit.Draft(self.job, deduced.features, self.plan.label)
        receipts = zip(self._outline.splits, ScanShards(self.job).receipts(), self.receipts(), strict=True)
        for split, scanned, index in receipts:
            if shard := scanned.shard:
                staged = StagedShard(split=split, shard=shard.replace(index=index))
                statistics = {
                    name: _statistics(deduced.features[name], seen) for name, seen in scanned.observed.items()
                }
                draft.add(Ledger(read=shard.num_examples), {split: statistics}, [staged])
                draft.add(Ledger(), {split: _of_absent(deduced, shard, scanned.observed)}, [])
        draft.save({ABSENT: deduced.absent} if deduced.absent else {})


def _statistics(feature: Feature, seen: Observed) -> Statistics:
    statistics = seen.as_sequence if feature.is_variable else seen.as_fixed
    assert statistics is not None
    return statistics.replace(unknown_tokens=seen.unknown) if feature.tokens else statistics


def _of_absent(deduced: Deduced, shard: Shard, observed: dict[str, Observed]) -> dict[str, Statistics]:
    """The records of a file that lack a feature are so many empty sequences."""
    lacking = {
        name: shard.num_examples - (observed[name].records if name in observed else 0) for name in deduced.absent
    }
    return {
        name: Statistics(lengths=Lengths(min=0, max=0, total=0, truncated=0, histogram=((0, count),)))
        for name, count in lacking.items()
        if count
    }
