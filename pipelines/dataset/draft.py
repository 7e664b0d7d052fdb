"""Building the manifest from tasks' results, and numbering the staged shards."""

import io
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.columns.statistics import SplitStatistics, with_statistics
from shardwright.pipelines.core.documents import RowLocation, continues
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.row_counts import DUPLICATE, RowCounter
from shardwright.pipelines.dataset import commit, output_folder
from shardwright.pipelines.dataset.commit import Move
from shardwright.pipelines.dataset.figures import warnings_about
from shardwright.pipelines.dataset.identify import FIRST_OPTIONS, IDENTITY, staging_folder
from shardwright.pipelines.dataset.input_plan import CommitPlan
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.records.shards import StagedShard
from shardwright.schemas import __version__
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import (
    APPENDS,
    JOB_FILES,
    RELEASE,
    Embeddings,
    File,
    Manifest,
    RowCounts,
    Shard,
    Split,
    StoredVocabulary,
    Transform,
    version_for,
)
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.format.vocabulary import Sidecar
from shardwright.schemas.text import sentences
from shardwright.schemas.text.vocabulary import Vocabulary


def recorded_options(options: Options) -> dict[str, Any]:
    """Options as a manifest holds them. A newer one is left out at its default, so adding one changes no manifest."""
    names = {*FIRST_OPTIONS.split(), "sheet", "special_tokens", *options.non_defaults()}
    values = {name: value for name, value in vars(options).items() if name in names and value is not None}
    recorded = json.loads(json.dumps(values))
    return recorded | ({"sentence_rules": sentences.VERSION} if options.sentences else {})


@dataclass
class _DraftSplit:
    statistics: SplitStatistics
    shards: list[Shard] = field(default_factory=list)
    documents: int = 0
    last: RowLocation | None = None


class ManifestDraft:
    """The manifest, as it grows from task results in the order of the plan.

    Args:
        base: The manifest that is appended to.
        adopted: Whether another program wrote the shards, which then stay where they are.
        ordered: Whether adjacent records are neighbours in a document.
    """

    def __init__(
        self,
        job: Job[CommitPlan],
        features: dict[str, Feature],
        label: str | None,
        *,
        base: Manifest | None = None,
        adopted: bool = False,
        ordered: bool = False,
    ) -> None:
        self._job, self._options, self._features, self._label = job, job.plan.options, features, label
        self._base, self._adopted, self._ordered = base, adopted, ordered
        self._identity = IDENTITY.load(job)
        self._splits: dict[str, _DraftSplit] = {}
        self._moves: list[Move] = []
        self._job_facts: dict[str, Any] = {}
        self._job_files: dict[str, list[dict[str, Any]]] = {}
        self._row_counts = RowCounter()
        self.transform: Transform | None = None
        self._rejects = list(base.rejects) if base else []
        self._vocabulary = base.vocabulary if base else None
        self._categories = base.categories if base else None
        for name, old in base.splits.items() if base else ():
            split = self._split(name)
            split.shards, split.documents = list(old.shards), old.num_documents or 0
            split.statistics.add_stored(old.statistics.items())

    def _split(self, name: str) -> _DraftSplit:
        if name not in self._splits:
            self._splits[name] = _DraftSplit(SplitStatistics(self._features, self._label))
        return self._splits[name]

    def _renamed(self, file: File, name: str) -> Any:
        self._moves.append(Move(file.path, name, file.num_bytes))
        return file.replace(path=name)

    def add(
        self,
        row_counts: RowCounter,
        statistics: dict[str, dict[str, Statistics]],
        shards: list[StagedShard],
        rejects: File | None = None,
    ) -> None:
        """Add one task's results. `statistics` are by split, and then by feature."""
        self._row_counts.merge(row_counts)
        for name, by_feature in statistics.items():
            self._split(name).statistics.add_stored(by_feature.items())
        for staged in shards:
            self._add_shard(self._split(staged.split), staged)
        if rejects:
            self._rejects.append(self._renamed(rejects, naming.rejects(self._identity.fingerprint, len(self._rejects))))

    def _add_shard(self, split: _DraftSplit, staged: StagedShard) -> None:
        shard, name_parts = staged.shard, (staged.split, self._identity.fingerprint, len(split.shards))
        goes_on = staged.first is not None and continues(self._options.documents, split.last, staged.first)
        index = self._renamed(shard.index, naming.index(*name_parts))
        if not self._adopted:
            shard = self._renamed(shard, naming.shard(*name_parts, shard.compression))
        split.shards.append(shard.replace(index=index, continues_document=goes_on or None))
        split.documents, split.last = split.documents + staged.num_documents - goes_on, staged.last

    def add_vocabulary(self, vocabulary: StoredVocabulary) -> None:
        """Its files are staged under their final names."""
        self._vocabulary = vocabulary
        for file in filter(None, [vocabulary, vocabulary.sidecar, vocabulary.tokenizer_json, vocabulary.embeddings]):
            self._renamed(file, file.path)

    def add_categories(self, categories: Categories) -> None:
        name = naming.categories(self._identity.fingerprint)
        self._categories = self._renamed(
            checksums.write_checked(staging_folder(self._job), name, categories.to_json()), name
        )

    def add_job_fact(self, name: str, value: object) -> None:
        """Record something beside the options of this job, whether it is the first or an append."""
        self._job_facts[name] = value

    def add_job_files(self, kind: str, files: list[File]) -> None:
        """Add staged files that later jobs on the dataset need. They keep their extensions."""
        first = len(output_folder.job_files(self._base, kind)) if self._base else 0
        for number, file in enumerate(files, first):
            name = naming.job_file(kind, self._identity.fingerprint, number, file.path.rpartition(".")[2])
            self._job_files.setdefault(kind, []).append(self._renamed(file, name).model_dump())

    def add_job_json(self, kind: str, value: object) -> None:
        data = json.dumps(value, separators=(",", ":")).encode()
        self.add_job_files(kind, [checksums.write_checked(staging_folder(self._job), f"{kind}.json", data)])

    def save(self, expected_splits: set[str], recipe: dict[str, Any]) -> None:
        """Check the whole dataset, and leave its manifest in the work folder for `Publish`.

        Args:
            expected_splits: The splits that may not be empty.
            recipe: What to record beside the options.
        """
        base, row_counts = self._base, self._row_counts
        self._job.note("reading", row_counts.note_lines())
        row_counts.check(self._options.max_bad_share, self._job.plan.sources)
        if not self._splits and row_counts.deselected:
            cause = option("dedupe" if DUPLICATE in row_counts.skipped else "near_dedupe", True)
            raise ShardwrightError(
                f"Every row is a duplicate of one in the dataset that {option('like')} names. To prepare the same rows "
                f"again, leave out {option('split')} and {cause}."
            )
        if not base and (empty := sorted(expected_splits - self._splits.keys())):
            cause = (
                " that repeat no other" if DUPLICATE in row_counts.skipped else " left" * bool(row_counts.deselected)
            )
            raise ShardwrightError(f"The split {empty[0]} has no rows{cause}. Check its inputs, or leave it out.")
        entry = recorded_options(self._options) | self._job_facts | {RELEASE: __version__}
        entry |= {JOB_FILES: self._job_files} if self._job_files else {}
        options = entry | recipe
        if base:
            entry[output_folder.SHARDS_BEFORE] = {name: len(split.shards) for name, split in base.splits.items()}
            options = base.options | {APPENDS: [*base.jobs[1:], entry]}
            if Options.recorded_in(base).quotes is None:
                options.pop("quotes", None)  # Version 1 records a default that now means something else.
            row_counts.merge(
                RowCounter(base.rows.read, base.rows.rejected, base.rows.skipped_because, added=base.rows.added or 0)
            )
        splits = {name: self._finished(name) for name in sorted(self._splits, key=lambda name: (name != TRAIN, name))}
        more_inputs = self._identity.more_inputs
        manifest = Manifest(
            format_version=version_for(self._features),
            generation=self._identity.fingerprint,
            features=with_statistics(self._features, splits.values()),
            label=self._label,
            splits=splits,
            vocabulary=self._vocabulary,
            categories=self._categories,
            rows=RowCounts(
                read=row_counts.read,
                added=row_counts.added if self.transform else None,
                written=sum(split.num_rows for split in splits.values()),
                rejected=row_counts.rejected,
                skipped=sum(row_counts.skipped.values()),
                skipped_because=dict(sorted(row_counts.skipped.items())),
            ),
            rejects=tuple(self._rejects),
            adopted=self._adopted or None,
            transform=self.transform,
            options=dict(sorted(options.items())),
            inputs=tuple(self._identity.inputs),
            more_inputs=more_inputs and self._renamed(more_inputs, more_inputs.path),
        )
        self._job.note("warnings", warnings_about(manifest))
        commit.prepare(self._job, manifest, self._moves)

    def _finished(self, name: str) -> Split:
        split, base = self._splits[name], self._base
        was_ordered = not base or name not in base.splits or base.splits[name].num_documents is not None
        return Split(
            num_examples=sum(shard.num_examples for shard in split.shards),
            num_documents=split.documents if self._ordered and was_ordered else None,
            shards=tuple(split.shards),
            statistics=split.statistics.stored(),
        )


def stage_vocabulary(job: Job, vocabulary: Vocabulary) -> StoredVocabulary:
    folder, generation = staging_folder(job), IDENTITY.load(job).fingerprint
    name, rules = naming.vocabulary(generation), vocabulary.tokenizer_json
    copy = checksums.write_checked(folder, naming.tokenizer_json(generation), rules.encode()) if rules else None
    return StoredVocabulary(
        **dict(checksums.write_checked(folder, name, vocabulary.text())),
        size=len(vocabulary.tokens),
        pad_id=vocabulary.pad_id,
        unk_id=vocabulary.unk_id,
        eos_id=vocabulary.eos_id,
        sidecar=checksums.write_checked(folder, naming.sidecar(name), Sidecar.of(vocabulary).to_json()),
        tokenizer=vocabulary.tokenizer,
        tokenizer_json=copy,
        chat=vocabulary.chat,
    )


def stage_embeddings(job: Job, matrix: NDArray[np.float32], found: int) -> Embeddings:
    """`matrix` has a row for each id, and `found` counts the tokens that had a vector."""
    saved = io.BytesIO()
    np.save(saved, matrix.astype("<f4", copy=False), allow_pickle=False)
    name = naming.embeddings(IDENTITY.load(job).fingerprint)
    file = checksums.write_checked(staging_folder(job), name, saved.getvalue())
    return Embeddings(**dict(file), dimension=matrix.shape[1], found=found)
