"""The plan of an adoption."""

from dataclasses import dataclass

from shardwright.pipelines.dataset.plans import CommitPlan


@dataclass(frozen=True, kw_only=True)
class AdoptPlan(CommitPlan):
    """Its sources are the TFRecord files, and each is one unit."""

    name = "adopt"
