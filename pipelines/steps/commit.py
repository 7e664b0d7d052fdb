"""The end of a job: number the staged shards, give them their names, and write the manifest last."""

from dataclasses import dataclass, field
from typing import Any

from shardwright.pipelines import generations, planning, tfds
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.documents import Place, continues
from shardwright.pipelines.job import Job, save
from shardwright.pipelines.records.shards import StagedShard
from shardwright.pipelines.rows import Ledger
from shardwright.pipelines.steps.base import Step
from shardwright.pipelines.steps.vocabulary import STAGED, StageVocabulary
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import naming
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import FORMAT_VERSION, File, Manifest, RowCounts, Shard, Split
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.io import storage

_Moves = list[tuple[str, str, int]]
"""Each file's staged name, final name and size."""
_MOVES_A_TASK = 64


@dataclass
class _DraftSplit:
    statistics: SplitStatistics
    shards: list[Shard] = field(default_factory=list)
    documents: int = 0
    last: Place | None = None


class Draft:
    """The manifest, as it grows from receipts in the order of the plan."""

    def __init__(self, job: Job, features: dict[str, Feature], label: str | None) -> None:
        self._job, self._plan, self._features, self._label = job, job.plan, features, label
        self._generation = job.identity.generation
        self._splits: dict[str, _DraftSplit] = {}
        self._ledger = Ledger()
        self._moves: _Moves = []
        base = job.plan.base
        self._rejects = list(base.rejects) if base else []
        for name, old in base.splits.items() if base else ():
            split = self._split(name)
            split.shards, split.documents = list(old.shards), old.num_documents or 0
            split.statistics.add_stored(old.statistics.items())

    def _split(self, name: str) -> _DraftSplit:
        if name not in self._splits:
            self._splits[name] = _DraftSplit(SplitStatistics(self._features, self._label))
        return self._splits[name]

    def _named(self, file: File, name: str) -> Any:
        self._moves.append((file.path, name, file.num_bytes))
        return file.replace(path=name)

    def add(
        self,
        ledger: Ledger,
        statistics: dict[str, dict[str, Statistics]],
        shards: list[StagedShard],
        rejects: File | None = None,
    ) -> None:
        self._ledger.merge(ledger)
        for name, by_feature in statistics.items():
            self._split(name).statistics.add_stored(by_feature.items())
        for staged in shards:
            self._add_shard(self._split(staged.split), staged)
        if rejects:
            self._rejects.append(self._named(rejects, naming.rejects(self._generation, len(self._rejects))))

    def _add_shard(self, split: _DraftSplit, staged: StagedShard) -> None:
        shard, place = staged.shard, (staged.split, self._generation, len(split.shards))
        goes_on = staged.first is not None and continues(self._plan.options.documents, split.last, staged.first)
        index = self._named(shard.index, naming.index(*place))
        if self._plan.goal != "adopt":
            shard = self._named(shard, naming.shard(*place, shard.compression))
        split.shards.append(shard.replace(index=index, continues_document=goes_on or None))
        split.documents, split.last = split.documents + staged.num_documents - goes_on, staged.last

    def save(self, recipe: dict[str, Any]) -> None:
        """Check the whole, and leave the manifest in the work folder. `recipe` joins the recorded options."""
        job, plan, base = self._job, self._plan, self._plan.base
        self._ledger.check(plan)
        given = {source.split for source in plan.sources if not plan.split_file}
        expected = (given - {TRAIN}) | {name for name, _ in plan.options.split} if plan.options.split else given
        if not base and (empty := sorted(expected - self._splits.keys())):
            raise ShardwrightError(f"The split {empty[0]} has no rows. Check its inputs, or leave it out.")
        options = planning.recorded_options(plan.options) | recipe
        vocabulary = next(StageVocabulary(job).receipts(), None)
        if vocabulary:
            for file in (vocabulary, vocabulary.sidecar, vocabulary.tokenizer_json, vocabulary.embeddings):
                self._moves += [(file.path, file.path, file.num_bytes)] if file else []
        if base:
            earlier = base.options.get("appends")
            appends = [*(earlier if isinstance(earlier, list) else []), planning.recorded_options(plan.options)]
            options, vocabulary = recipe | base.options | {"appends": appends}, base.vocabulary
            self._ledger.merge(Ledger(base.rows.read, base.rows.rejected, base.rows.skipped_because))
        splits = {name: self._finished(name) for name in sorted(self._splits, key=lambda name: (name != TRAIN, name))}
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            generation=self._generation,
            features=self._features,
            label=self._label,
            splits=splits,
            vocabulary=vocabulary,
            rows=RowCounts(
                read=self._ledger.read,
                written=sum(split.num_examples for split in splits.values()),
                rejected=self._ledger.rejected,
                skipped=sum(self._ledger.skipped.values()),
                skipped_because=dict(sorted(self._ledger.skipped.items())),
            ),
            rejects=tuple(self._rejects),
            adopted=plan.goal == "adopt" or None,
            options=dict(sorted(options.items())),
            inputs=tuple(job.identity.inputs),
        )
        _, old = generations.live_manifest(plan.output)
        if old and not storage.exists(job.path(generations.OLD)):
            storage.write(job.path(generations.OLD), old.to_json())
        save(job.path("moves.json"), self._moves, _Moves)
        storage.write(job.path(generations.NEW), manifest.to_json())

    def _finished(self, name: str) -> Split:
        split, base = self._splits[name], self._plan.base
        was_ordered = not base or name not in base.splits or base.splits[name].num_documents is not None
        return Split(
            num_examples=sum(shard.num_examples for shard in split.shards),
            num_documents=split.documents if self._plan.is_ordered and was_ordered else None,
            shards=tuple(split.shards),
            statistics=split.statistics.stored(),
        )


class Publish(Step[int]):
    name, title, receipt_type = "publish", "Committing", int
    keeps_receipts = False  # A rerun looks at every file again.

    def _moves(self) -> _Moves:
        return self.job.recall(self.job.path("moves.json"), _Moves)

    def num_tasks(self) -> int:
        self._check_alone()
        return -(-len(self._moves()) // _MOVES_A_TASK)

    def work(self, task: int) -> int:
        moves = self._moves()[task * _MOVES_A_TASK : (task + 1) * _MOVES_A_TASK]
        for staged, name, size in moves:
            target = storage.join(self.plan.output, name)
            try:
                storage.move(self.job.path(f"{STAGED}/{staged}"), target)
            except storage.StorageError:
                if storage.exists(self.job.path(f"{STAGED}/{staged}")):
                    raise
            # If it was not there to move, an earlier attempt should have moved it.
            if storage.size(target) != size:
                raise ShardwrightError(f"{target}: the file was removed or changed while the job ran. Run again.")
        return len(moves)

    def conclude(self) -> None:
        job, new = self.job, storage.read(self.job.path(generations.NEW))
        self._check_alone()
        storage.write(storage.join(self.plan.output, naming.MANIFEST), new)
        job.note("tfds", tfds.refresh(self.plan.output))
        generations.sweep(job, keep=None)
        job.end()

    def _check_alone(self) -> None:
        checksum, live = generations.live_manifest(self.plan.output)
        is_ours = live is not None and live.to_json() == storage.read(self.job.path(generations.NEW))
        if checksum != self.job.identity.replaces and not is_ours:
            raise ShardwrightError(
                f"{self.plan.shown_output}: another job changed the dataset while this one ran. Run one at a time."
            )
