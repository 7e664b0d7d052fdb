"""The second step of an adoption: complete each file's index, and draft the manifest."""

import io

import numpy as np

from shardwright.pipelines.adopt.deduction import Deduced
from shardwright.pipelines.adopt.observing import ObservedFeature
from shardwright.pipelines.adopt.plan import AdoptPlan
from shardwright.pipelines.adopt.scan import OUTLINE, SCANNED, scan_path
from shardwright.pipelines.core.ledger import RowLedger
from shardwright.pipelines.dataset.commit import staging_folder
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.figures import ABSENT
from shardwright.pipelines.dataset.vocabulary import stage_vocabulary
from shardwright.pipelines.engine.step import Step
from shardwright.pipelines.records.indexes import WholeIndex
from shardwright.pipelines.records.shards import StagedShard
from shardwright.pipelines.text import vocabulary_files
from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import Feature, variable_names
from shardwright.schemas.format.manifest import File, Shard
from shardwright.schemas.format.statistics import Lengths, Statistics
from shardwright.schemas.io import storage


class IndexShards(Step[AdoptPlan, File | None]):
    name, title, receipt_type = "index", "Writing indexes", File | None

    def num_tasks(self) -> int:
        return len(self.plan.sources)

    def work(self, task: int) -> File | None:
        scanned, features = SCANNED.load(self.job, task), OUTLINE.load(self.job).deduced.features
        if scanned.shard is None:
            return None
        saved = io.BytesIO(storage.read(scan_path(self.job, f"{task}.counts")))
        counts = {name: np.load(saved, allow_pickle=False) for name in scanned.varying}
        names = variable_names(features)
        lengths = np.zeros((len(names), scanned.shard.num_examples), np.uint32)
        for row, name in zip(lengths, names, strict=True):
            if name in scanned.observed:
                row[:] = counts.get(name, scanned.observed[name].most)
                row //= features[name].width
        bare = WholeIndex.parse(storage.read(scan_path(self.job, scanned.shard.index.path)))
        return checksums.write_checked(staging_folder(self.job), f"{task}.index", bare.with_lengths(lengths))

    def conclude(self) -> None:
        job, plan, outline = self.job, self.plan, OUTLINE.load(self.job)
        deduced = outline.deduced
        draft = ManifestDraft(job, deduced.features, plan.label, adopted=True)
        receipts = zip(outline.splits, SCANNED.load_all(job, self.num_tasks()), self.receipts(), strict=True)
        for split, scanned, index in receipts:
            if shard := scanned.shard:
                staged = StagedShard(split=split, shard=shard.replace(index=index))
                statistics = {
                    name: _statistics(deduced.features[name], seen) for name, seen in scanned.observed.items()
                }
                draft.add(RowLedger(read=shard.num_examples), {split: statistics}, [staged])
                draft.add(RowLedger(), {split: _of_absent(deduced, shard, scanned.observed)}, [])
        if plan.vocabulary:
            draft.add_vocabulary(stage_vocabulary(job, plan.vocabulary))
            job.note("vocabulary", vocabulary_files.advice_on(plan.vocabulary))
        draft.save({source.split for source in plan.sources}, {ABSENT: deduced.absent} if deduced.absent else {})


def _statistics(feature: Feature, seen: ObservedFeature) -> Statistics:
    statistics = seen.as_sequence if feature.is_variable else seen.as_fixed
    assert statistics is not None
    return statistics.replace(unknown_tokens=seen.unknown) if feature.tokens else statistics


def _of_absent(deduced: Deduced, shard: Shard, observed: dict[str, ObservedFeature]) -> dict[str, Statistics]:
    """The records of a file that lack a feature are so many empty sequences."""
    lacking = {
        name: shard.num_examples - (observed[name].records if name in observed else 0) for name in deduced.absent
    }
    return {
        name: Statistics(lengths=Lengths(min=0, max=0, total=0, truncated=0, histogram=((0, count),)))
        for name, count in lacking.items()
        if count
    }
