"""The account of every row that was read, so that none is lost silently."""

import collections
from dataclasses import dataclass, field

from shardwright.pipelines.core.sources import Source
from shardwright.schemas.errors import ShardwrightError, option

DROPPED = "dropped by the transform"
"""A reason for skipping rows."""


@dataclass
class RowLedger:
    """How many rows were read, and how many of them were rejected or skipped."""

    read: int = 0
    rejected: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    """Counts by reason."""
    first_fault: str | None = None
    """The location of the first rejected row, and what is wrong with it."""
    added: int = 0
    """The rows that a transform added. They count as read."""

    def skip(self, reasons: dict[str, int]) -> None:
        self.skipped = dict(collections.Counter(self.skipped) + collections.Counter(reasons))

    def merge(self, other: "RowLedger") -> None:
        self.read += other.read
        self.added += other.added
        self.rejected += other.rejected
        self.skip(other.skipped)
        self.first_fault = self.first_fault or other.first_fault

    def check(self, max_bad_share: float, sources: list[Source]) -> None:
        """Refuse an input that has no good row, or too many bad ones."""
        rows = self.read - sum(self.skipped.values())
        if self.rejected and (self.rejected > max_bad_share * rows or self.rejected == rows):
            raise ShardwrightError(
                f"{self.rejected:,} of {rows:,} rows are bad, and {option('max_bad_share')} allows "
                f"{max_bad_share:g}. Fix them, or raise it. The first: {self.first_fault}."
            )
        if not rows and DROPPED in self.skipped:
            raise ShardwrightError(f"The transform dropped all {self.skipped[DROPPED]:,} rows. Check its conditions.")
        if not rows:
            others = " or in any other input" * (len(sources) > 1)
            raise ShardwrightError(f"{sources[0].shown}: there are no rows in it{others}. Check the paths.")
