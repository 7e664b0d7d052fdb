"""`prep adopt`: write a manifest and indexes for shards that another program wrote, without changing them."""

import collections
import contextlib
import dataclasses
import os
import re
import zlib

from shardwright.pipelines.adopt.declarations import Declarations
from shardwright.pipelines.adopt.index import IndexShards
from shardwright.pipelines.adopt.plan import AdoptPlan
from shardwright.pipelines.adopt.scan import ScanShards, listed_path
from shardwright.pipelines.core import conflicts, digests
from shardwright.pipelines.core.progress import ProgressCallback
from shardwright.pipelines.core.request import Execution, Request
from shardwright.pipelines.core.source_list import SourceList
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.dataset import generations
from shardwright.pipelines.dataset.commit import Publish
from shardwright.pipelines.dataset.identify import IdentifyDataset
from shardwright.pipelines.engine.job import WORK_FOLDER
from shardwright.pipelines.engine.step import Steps
from shardwright.pipelines.readers import discovery
from shardwright.pipelines.readers.finding import single_file
from shardwright.pipelines.records import scanning
from shardwright.pipelines.runners.launch import Workspace
from shardwright.pipelines.text import vocabulary_files
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.features.schema import read_schema
from shardwright.schemas.format.index import FRAMING_BEFORE
from shardwright.schemas.format.manifest import read_manifest
from shardwright.schemas.formatting import listed
from shardwright.schemas.io import storage

_METADATA_EXTENSIONS = (".json", ".jsonl", ".txt", ".md", ".index", ".idx", ".npy")
"""The extensions of the files that Shardwright and TensorFlow Datasets keep beside shards."""
_NUMBERED_SHARD = re.compile(r"(.*)-[0-9]+-of-([0-9]+)([^/]*)")
_ZLIB_START_BYTES = 4 << 10
"""Enough of a zlib stream to decompress its first bytes."""


STEPS: Steps = (IdentifyDataset, ScanShards, IndexShards, Publish)


def run(request: Request, execution: Execution, report: ProgressCallback) -> bool:
    """Run the job. Returns True if it has finished, and False if it was only submitted."""
    plan = _make_plan(request)
    _check_not_owned_by_output(plan)
    _, live = generations.live_manifest(plan.output)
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
    conflicts.check(options)
    sources, notes = _sources(request)
    vocabulary = single_file(request.vocab_file) if request.vocab_file else None
    tokens = vocabulary_files.read_vocabulary(vocabulary, options) if vocabulary else None
    if vocabulary and tokens:
        vocabulary_files.check_fits_tokenizer(tokens, options, vocabulary.shown)
    schema = read_schema(request.schema) if request.schema else None
    plan = AdoptPlan(
        output=_resolved(request.output),
        shown_output=request.output,
        options=options,
        sources=SourceList.of(sources),
        notes=notes,
        units=[[FileRange(source=index)] for index in range(len(sources))],
        schema=schema,
        label=options.label or (schema.label if schema else None),
        vocabulary=tokens,
        launcher_inputs=[digests.describe(vocabulary, "vocab")] if vocabulary else [],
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
    metadata = {source.path: source.shown for source in named if _is_metadata(source)}
    sources, notes = [source for source in named if source.path not in metadata], finder.notes()
    if not sources:
        raise ShardwrightError(f"{named[0].shown}: this is not a TFRecord file. For raw data, use `prep to-tfrecord`.")
    if metadata:
        notes.append(f"Left out files that hold no records: {listed(list(metadata.values()))}.")
    sources, links = _without_links(sources)
    if links:
        notes.append(f"Left out links to files that are adopted under another path: {listed(links)}.")
    notes += _notes_on_partial_sets(sources)
    for source in sources:
        if storage.is_remote(request.output) and not storage.is_remote(source.path):
            raise UsageError(
                f"{source.shown} is local, and a manifest in a bucket cannot refer to it. Upload it first."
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
                f"{first.shown} and {source.shown} are one file, which is given to both {first.split} and "
                f"{source.split}. Give it to one."
            )
        links += [source.shown] * (first is not source)
    return list(kept.values()), links


def _notes_on_partial_sets(sources: list[Source]) -> list[str]:
    """Names such as `train-00002-of-00004` say how many shards were written."""
    sets = collections.Counter(found.groups() for each in sources if (found := _NUMBERED_SHARD.fullmatch(each.shown)))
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
        if storage.name(name) in (generations.NEW, generations.OLD)
    ]
    manifests = filter(None, [generations.live_manifest(plan.output)[1], *uncommitted])
    owned = {storage.join(plan.output, file.path) for manifest in manifests for file in manifest.own_files()}
    for source in plan.sources:
        if source.path in owned or _resolved(source.path) in owned:
            raise ShardwrightError(
                f"{source.shown}: it belongs to the dataset in {plan.shown_output}, and would be deleted "
                f"with it. Choose another {option('output')}."
            )
