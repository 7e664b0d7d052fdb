"""Dropping near-duplicates. The dataset stores the sketches of the rows that stay, for later jobs.

One worker goes through the verified pairs from the best row on, and drops a row only if one that *stays* is like it.
So a chain of small changes never removes a text that is unlike all that stay.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.build import near_pairs
from shardwright.pipelines.build.drop_lists import for_later_jobs, locations_of
from shardwright.pipelines.build.infer import typed_reader
from shardwright.pipelines.build.near_pairs import FindCandidates, PairSelection, VerifyCandidates, rows_of
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.source_rows import RowPass, SourceRows
from shardwright.pipelines.build.stage import DROP
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.drops import MAX_EXAMPLES
from shardwright.pipelines.dataset.identify import staging_folder
from shardwright.pipelines.engine.job import Artifact
from shardwright.pipelines.text.like_pairs import drop_worse
from shardwright.pipelines.text.minhash import LOCATION, NUMBER
from shardwright.schemas.errors import option
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import File
from shardwright.schemas.kernels.ndarrays import Ints


@dataclass
class _Kept:
    sketches: File | None = None
    texts: dict[int, str] = field(default_factory=dict)
    """By location, those of the rows that the report will show beside their copies."""


_SHOWN = Artifact("shown-originals", list[int])
_KEPT = Artifact("kept-sketches", list[_Kept])


class KeepSketches(RowPass[DatasetPlan, _Kept]):
    name, title, result_type = "kept-sketches", "Storing sketches", _Kept

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.options.near_dedupe

    def work(self, task: int) -> _Kept:
        is_dropped = np.zeros(np.diff(NearDedupe.first_rows(self.job))[task], np.bool_)
        for drops in NearDedupe.saved_drops(self.job, task):
            is_dropped[drops["row"]] = True
        shown: set[int] = set()

        def kept() -> Iterator[bytes]:
            for _, words, edges in near_pairs.read_sketches(self.job, task):
                words, starts = words.copy(), edges[:-1]
                locations = words[starts + LOCATION].astype(np.int64)
                shown.update(locations[np.isin(locations, _SHOWN.load(self.job))].tolist())
                words[starts + LOCATION] = for_later_jobs(self.job, locations)
                yield words[np.repeat(~is_dropped[words[starts + NUMBER]], np.diff(edges))].tobytes()

        file = checksums.write_checked(staging_folder(self.job), f"{near_pairs.SKETCHES}-{task}.bin", kept())
        return _Kept(file if file.num_bytes else None, dict(self._texts_at(task, shown)))

    def _texts_at(self, partition: int, wanted: set[int]) -> Iterator[tuple[int, str]]:
        for rows in typed_reader(self.job, before=NearDedupe).read(partition) if wanted else ():
            locations = locations_of(rows)
            for location in wanted.intersection(locations.tolist()):
                yield location, NearDedupe(self.job).texts().excerpt(rows, int(np.argmax(locations == location)))
                wanted.remove(location)
            if not wanted:
                return

    def finalize(self) -> None:
        _KEPT.save(self.job, list(self.task_results()))


class NearDedupe(PairSelection):
    asked_by = option("near_dedupe", True)
    steps, reasons = (FindCandidates, VerifyCandidates, KeepSketches), ("near-duplicate",)
    has_counterparts = has_similarities = True

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return plan.options.near_dedupe

    @classmethod
    def may_apply(cls, request: Request) -> bool:
        """Its steps also serve `NearClusters`."""
        options = request.options
        return bool(options.near_dedupe or options.split_by == "cluster" or request.append or request.like)

    def decide(self, verified: VerifyCandidates, is_dropped: Ints) -> None:
        for _, pairs in verified.pairs(only_held_out=True):
            drop_worse(*rows_of(pairs), is_dropped)
        shown: list[int] = []
        for partition, pairs in verified.pairs():
            pairs = pairs[drop_worse(*rows_of(pairs), is_dropped)]
            drops = np.zeros(len(pairs), DROP)
            drops["row"] = pairs["row"] - self.first_rows(self.job)[partition]
            drops["counterpart"], drops["similarity"] = pairs["other_location"], pairs["similarity"]
            self.save_drops(self.job, partition, drops)
            shown += drops["counterpart"][: MAX_EXAMPLES - len(shown)].tolist()
        _SHOWN.save(self.job, shown)

    def example(self, rows: SourceRows, drop: np.void) -> tuple[str, str | None]:
        texts = {location: text for kept in _KEPT.load(self.job) for location, text in kept.texts.items()}
        return self.texts().excerpt(rows, drop["row"]), texts.get(int(drop["counterpart"]))

    def record(self, draft: ManifestDraft) -> None:
        draft.add_job_files(near_pairs.SKETCHES, [kept.sketches for kept in _KEPT.load(self.job) if kept.sketches])
