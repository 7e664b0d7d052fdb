"""The plan of a `prep adopt` job."""

from dataclasses import dataclass

from shardwright.pipelines.dataset.plans import CommitPlan


@dataclass(frozen=True, kw_only=True)
class AdoptPlan(CommitPlan):
    """The sources are the TFRecord files, and each file is one unit of work."""

    name = "adopt"
