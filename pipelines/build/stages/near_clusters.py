"""Finding the clusters of near-duplicates, so that each stays in one split."""

import itertools

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.build import hash_groups
from shardwright.pipelines.build.near_pairs import PairSelection, VerifyCandidates, rows_of
from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.stage import DROP
from shardwright.pipelines.text.like_pairs import join, roots
from shardwright.schemas.errors import option
from shardwright.schemas.kernels.ndarrays import Ints


class NearClusters(PairSelection):
    """It drops nothing, and gives each row the number of the first row that a chain of like rows leads to.

    Its passes are among the `steps` of `NearDedupe`, so that no job has them twice.
    """

    asked_by = option("split_by", "cluster")

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return plan.options.split_by == "cluster"

    def decide(self, verified: VerifyCandidates, steps_back: Ints) -> None:
        """The drops name the first row of each row's cluster."""
        for _, pairs in verified.pairs():
            join(*rows_of(pairs), steps_back)
        for partition, (first, stop) in enumerate(itertools.pairwise(self.first_rows(self.job))):
            for start in range(first, stop, hash_groups.GROUP_ENTRIES):
                rows = start + np.flatnonzero(steps_back[start : min(start + hash_groups.GROUP_ENTRIES, stop)])
                members = np.zeros(len(rows), DROP)
                members["row"], members["counterpart"] = rows - first, roots(rows, steps_back)
                self.save_drops(self.job, partition, members)

    def select(self, rows: SourceRows, numbers: Ints, drops: NDArray) -> None:
        numbers[drops["row"]] = drops["counterpart"]
        rows.clusters = numbers
