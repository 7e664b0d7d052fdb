"""The second step of `prep adopt`: complete each file's index, and draft the manifest."""

import io

import numpy as np

from shardwright.pipelines.adopt.deduction import InferredFeatures
from shardwright.pipelines.adopt.observing import ObservedFeature
from shardwright.pipelines.adopt.plan import AdoptPlan
from shardwright.pipelines.adopt.scan import SCAN_SUMMARY, SCANNED, listed_path, scan_path
from shardwright.pipelines.core.ledger import RowLedger
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.figures import ABSENT
from shardwright.pipelines.dataset.identify import staging_folder
from shardwright.pipelines.dataset.vocabulary import stage_vocabulary
from shardwright.pipelines.engine.step import Step
from shardwright.pipelines.records.indexes import WholeIndex
from shardwright.pipelines.records.shards import StagedShard
from shardwright.schemas.features.registry import holds_files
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

    def conclude(self) -> None:
        job, plan, summary = self.job, self.plan, SCAN_SUMMARY.load(self.job)
        inferred = summary.inferred
        draft = ManifestDraft(job, inferred.features, plan.label, adopted=True)
        receipts = zip(summary.splits, SCANNED.load_all(job, self.num_tasks()), self.receipts(), strict=True)
        for source, (split, scanned, index) in zip(plan.sources, receipts, strict=True):
            if shard := scanned.shard:
                # The receipt may be that of a killed job, which found the same file in another place.
                path = listed_path(source, plan.output)
                staged = StagedShard(split=split, shard=shard.replace(path=path, index=index))
                statistics = {
                    name: _statistics(inferred.features[name], seen) for name, seen in scanned.observed.items()
                }
                draft.add(RowLedger(read=shard.num_examples), {split: statistics}, [staged])
                draft.add(RowLedger(), {split: _statistics_of_absent(inferred, shard, scanned.observed)}, [])
        if plan.vocabulary:
            draft.add_vocabulary(stage_vocabulary(job, plan.vocabulary))
        draft.save(set(plan.sources.splits), {ABSENT: inferred.absent} if inferred.absent else {})


def _statistics(feature: Feature, seen: ObservedFeature) -> Statistics:
    statistics = seen.as_images if holds_files(feature) else seen.as_sequence if feature.is_variable else seen.as_fixed
    assert statistics is not None
    return statistics.replace(unknown_tokens=seen.unknown) if feature.tokens else statistics


def _statistics_of_absent(
    inferred: InferredFeatures, shard: Shard, observed: dict[str, ObservedFeature]
) -> dict[str, Statistics]:
    """Statistics that count each record which lacks a feature as an empty sequence."""
    lacking = {
        name: shard.num_examples - (observed[name].records if name in observed else 0) for name in inferred.absent
    }
    return {
        name: Statistics(lengths=Lengths(min=0, max=0, total=0, truncated=0, histogram=((0, count),)))
        for name, count in lacking.items()
        if count
    }
