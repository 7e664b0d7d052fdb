"""`prep adopt`: write a manifest and indexes for shards that another program wrote, without changing them."""

import collections
import contextlib
import dataclasses
import io
import os
import re
import zlib

import numpy as np

from shardwright.pipelines.adopt.declarations import AdoptPlan, Declarations
from shardwright.pipelines.adopt.observing import ObservedFeature
from shardwright.pipelines.adopt.scan import SCAN_SUMMARY, SCANNED, ScanShards, listed_path, scan_path
from shardwright.pipelines.core.conflicts import check_conflicts
from shardwright.pipelines.core.digests import describe
from shardwright.pipelines.core.request import Execution, Request
from shardwright.pipelines.core.results import ProgressCallback
from shardwright.pipelines.core.row_counts import RowCounter
from shardwright.pipelines.core.sources import FileRange, Source, SourceList
from shardwright.pipelines.dataset import output_folder
from shardwright.pipelines.dataset.commit import Publish
from shardwright.pipelines.dataset.draft import ManifestDraft, stage_vocabulary
from shardwright.pipelines.dataset.figures import ABSENT
from shardwright.pipelines.dataset.identify import IdentifyDataset, staging_folder
from shardwright.pipelines.engine.job import WORK_FOLDER
from shardwright.pipelines.engine.step import Step, Steps
from shardwright.pipelines.readers import discovery
from shardwright.pipelines.records import scanning
from shardwright.pipelines.records.shards import StagedShard, WholeIndex
from shardwright.pipelines.runners.launch import Workspace
from shardwright.pipelines.text import vocabulary_files
from shardwright.pipelines.text.model_files import ModelFiles
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.features.schema import read_schema
from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import Feature, variable_names
from shardwright.schemas.format.index import FRAMING_BEFORE
from shardwright.schemas.format.manifest import File, Shard, read_manifest
from shardwright.schemas.format.statistics import Lengths, Statistics
from shardwright.schemas.formatting import listed
from shardwright.schemas.io import storage

_METADATA_EXTENSIONS = (".json", ".jsonl", ".txt", ".md", ".index", ".idx", ".npy")
"""The extensions of the files that Shardwright and TensorFlow Datasets keep beside shards."""
_NUMBERED_SHARD = re.compile(r"(.*)-[0-9]+-of-([0-9]+)([^/]*)")
_ZLIB_START_BYTES = 4 << 10
"""Enough of a zlib stream to decompress its first bytes."""


class IndexShards(Step[AdoptPlan, File | None]):
    name, title, result_type = "index", "Writing indexes", File | None

    def num_tasks(self) -> int:
        return len(self.plan.sources)

    def work(self, task: int) -> File | None:
        scanned, features = SCANNED.load(self.job, task), SCAN_SUMMARY.load(self.job).inferred.features
        if scanned.shard is None:
            return None
        saved = io.BytesIO(storage.read(scan_path(self.job, f"{task}.counts")))
        counts = {name: np.load(saved, allow_pickle=False) for name in scanned.varying}
        names = variable_names(features)
        lengths = np.zeros((len(names), scanned.shard.num_examples), np.uint32)
        for row, name in zip(lengths, names, strict=True):
            if name in scanned.observed:
                row[:] = counts.get(name, scanned.observed[name].max_count)
                row //= features[name].width
        without_lengths = WholeIndex.parse(storage.read(scan_path(self.job, scanned.shard.index.path)))
        return checksums.write_checked(staging_folder(self.job), f"{task}.index", without_lengths.with_lengths(lengths))

    def finalize(self) -> None:
        job, plan, summary = self.job, self.plan, SCAN_SUMMARY.load(self.job)
        features, absent = summary.inferred.features, summary.inferred.absent
        draft = ManifestDraft(job, features, plan.label, adopted=True)
        task_results = zip(summary.splits, SCANNED.load_all(job, self.num_tasks()), self.task_results(), strict=True)
        for source, (split, scanned, index) in zip(plan.sources, task_results, strict=True):
            if shard := scanned.shard:
                # The result may be that of a killed job, which found the same file in another place.
                path = listed_path(source, plan.output)
                staged = StagedShard(split=split, shard=shard.replace(path=path, index=index))
                statistics = {name: _statistics(features[name], seen) for name, seen in scanned.observed.items()}
                draft.add(RowCounter(read=shard.num_examples), {split: statistics}, [staged])
                draft.add(RowCounter(), {split: _statistics_of_absent(absent, shard, scanned.observed)}, [])
        if plan.vocabulary:
            draft.add_vocabulary(stage_vocabulary(job, plan.vocabulary))
        draft.save(set(plan.sources.splits), {ABSENT: absent} if absent else {})


def _statistics(feature: Feature, seen: ObservedFeature) -> Statistics:
    statistics = seen.as_images if holds_files(feature) else seen.as_sequence if feature.is_variable else seen.as_fixed
    assert statistics is not None
    return type_of(feature).adopted_statistics(statistics, seen.unknown)


def _statistics_of_absent(
    absent: dict[str, int], shard: Shard, observed: dict[str, ObservedFeature]
) -> dict[str, Statistics]:
    """Statistics that count each record which lacks a feature as an empty sequence."""
    lacking = {name: shard.num_examples - (observed[name].records if name in observed else 0) for name in absent}
    return {
        name: Statistics(lengths=Lengths(min=0, max=0, total=0, truncated=0, histogram=((0, count),)))
        for name, count in lacking.items()
        if count
    }


def run(request: Request, execution: Execution, report: ProgressCallback) -> bool:
    """Run the job. Returns True if it has finished, and False if it was only submitted."""
    plan = _make_plan(request)
    _check_not_owned_by_output(plan)
    _, live = output_folder.live_manifest(plan.output)
    listed_paths = {listed_path(source, plan.output) for source in plan.sources}
    if live and not plan.overwrite and not {shard.path for shard in live.shards} <= listed_paths:
        raise ShardwrightError(
            f"{request.output}: the folder already has a dataset of other files. Pass {option('overwrite', True)} to "
            "replace it."
        )
    plan.check_vacant()
    with Workspace.for_folder(plan.output, report) as workspace:
        return workspace.run(plan, STEPS, execution)


def _make_plan(request: Request) -> AdoptPlan:
    options = request.options
    if options.vocab == "auto":
        raise UsageError(
            f"Adopted records hold their ids already. Set {option('vocab')} to the vocabulary file that made those ids."
        )
    if any(isinstance(share, int) for _, share in options.split):
        raise UsageError(
            f"Each adopted file goes to one split whole, so exact counts cannot be met. Give {option('split')} "
            "fractions instead."
        )
    if not options.vocab and (options.text or options.tokenizer or options.keep_case):
        raise UsageError(f"Token ids need the vocabulary that made them. Add {option('vocab', 'FILE')}.")
    if options.tokenizer in ("byte", "bpe"):
        raise UsageError(f"Leave out {option('tokenizer')}, and give {option('vocab')} a tokenizer.json.")
    check_conflicts(options)
    sources, notes = _sources(request)
    vocabulary = ModelFiles.at(request.vocab_file, with_settings=False).vocabulary if request.vocab_file else None
    tokens = vocabulary_files.read_vocabulary(vocabulary, options) if vocabulary else None
    if vocabulary and tokens:
        vocabulary_files.check_fits_tokenizer(tokens, options, vocabulary.display_path)
    schema = read_schema(request.schema) if request.schema else None
    plan = AdoptPlan(
        output=_resolved(request.output),
        display_output=request.output,
        options=options,
        sources=SourceList.of(sources),
        notes=notes,
        partitions=[[FileRange(source=index)] for index in range(len(sources))],
        schema=schema,
        label=options.label or (schema.label if schema else None),
        vocabulary=tokens,
        launcher_inputs=[describe(vocabulary, "vocab")] if vocabulary else [],
        overwrite=request.overwrite,
    )
    Declarations(plan)  # This raises if an option would need the records to be rewritten.
    return plan


def _resolved(path: str) -> str:
    """A path with symbolic links resolved. `..` in a shard's path is relative to the real folder."""
    return storage.absolute(path) if storage.is_remote(path) else os.path.realpath(path)


def _sources(request: Request) -> tuple[list[Source], list[str]]:
    # The output may be the inputs' own folder, so only the work folder is excluded from the inputs.
    finding = dataclasses.replace(request, output=storage.join(request.output, WORK_FOLDER))
    finder = discovery.finder_for(finding, None)
    named = discovery.gather(finding, finder)
    metadata = {source.path: source.display_path for source in named if _is_metadata(source)}
    sources, notes = [source for source in named if source.path not in metadata], finder.notes()
    if not sources:
        raise ShardwrightError(
            f"{named[0].display_path}: this is not a TFRecord file. For raw data, use `prep to-tfrecord`."
        )
    if metadata:
        notes.append(f"Left out files that hold no records: {listed(list(metadata.values()))}.")
    sources, links = _without_links(sources)
    if links:
        notes.append(f"Left out links to files that are adopted under another path: {listed(links)}.")
    notes += _notes_on_partial_sets(sources)
    for source in sources:
        if storage.is_remote(request.output) and not storage.is_remote(source.path):
            raise UsageError(
                f"{source.display_path} is local, and a manifest in a bucket cannot refer to it. Upload it first."
            )
    sources, split_notes = discovery.with_splits(sources, discovery.split_context(request, request.options))
    notes += split_notes
    return [
        source.replace(
            path=storage.join(_resolved(storage.parent(source.path)), storage.name(source.path)), format="tfrecord"
        )
        for source in discovery.named(sources)
    ], notes


def _is_metadata(source: Source) -> bool:
    if not source.name.lower().endswith(_METADATA_EXTENSIONS):
        return False
    start, compression = storage.read(source.path, 0, _ZLIB_START_BYTES), scanning.compression_of(source.path)
    if compression == "zlib":
        with contextlib.suppress(zlib.error):  # Plain text can start with what looks like zlib's header.
            start = zlib.decompressobj().decompress(start, FRAMING_BEFORE)
    return compression != "gzip" and not scanning.starts_with_record(start)


def _without_links(sources: list[Source]) -> tuple[list[Source], list[str]]:
    """Keep one path to each file, and name the others. A folder often has a link such as `latest` beside its target."""
    kept: dict[str, Source] = {}
    links = []
    for source in sources:
        if (first := kept.setdefault(_resolved(source.path), source)).split != source.split:
            raise UsageError(
                f"{first.display_path} and {source.display_path} are one file, which is given to both {first.split} "
                f"and {source.split}. Give it to one."
            )
        links += [source.display_path] * (first is not source)
    return list(kept.values()), links


def _notes_on_partial_sets(sources: list[Source]) -> list[str]:
    """Names such as `train-00002-of-00004` say how many shards were written."""
    sets = collections.Counter(
        found.groups() for each in sources if (found := _NUMBERED_SHARD.fullmatch(each.display_path))
    )
    return [
        f"Only {count:,} of the {int(total):,} shards {stem}-*-of-{total}{end} are among the inputs."
        for (stem, total, end), count in sets.items()
        if count < int(total)
    ][:1]


def _check_not_owned_by_output(plan: AdoptPlan) -> None:
    """Refuse files that would be deleted along with the output folder's dataset, committed or unfinished."""
    work = storage.join(plan.output, WORK_FOLDER)
    uncommitted = [
        read_manifest(storage.join(work, name))
        for name in storage.files(work, recursive=True)
        if storage.name(name) in (output_folder.NEW, output_folder.OLD)
    ]
    manifests = filter(None, [output_folder.live_manifest(plan.output)[1], *uncommitted])
    owned = {storage.join(plan.output, file.path) for manifest in manifests for file in manifest.own_files()}
    for source in plan.sources:
        if source.path in owned or _resolved(source.path) in owned:
            raise ShardwrightError(
                f"{source.display_path}: it belongs to the dataset in {plan.display_output}, and would be deleted "
                f"with it. Choose another {option('output')}."
            )


STEPS: Steps = (IdentifyDataset, ScanShards, IndexShards, Publish)
