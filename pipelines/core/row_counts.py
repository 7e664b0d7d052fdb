"""The account of every row that was read, so that none is lost silently."""

import collections
from dataclasses import dataclass, field

from shardwright.pipelines.core.sources import SourceList
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.formatting import counted

DROPPED, DUPLICATE = "dropped by the transform", "repeat"
NOTHING_TO_LEARN, TOO_LONG = "nothing to learn", "too long"
"""Four reasons for skipping rows."""
_MAX_NOTES = 20


@dataclass
class RowCounter:
    """How many rows were read, and how many of them were rejected or skipped."""

    read: int = 0
    rejected: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    """Counts by reason."""
    first_fault: str | None = None
    """The location of the first rejected row, and what is wrong with it."""
    added: int = 0
    """The rows that a transform added. They count as read."""
    deselected: int = 0
    """The good rows that a selection dropped. They are among the skipped ones."""
    common_remedy: str = ""
    """What to do if every row has the first one's fault."""
    notes: dict[str, tuple[str, int]] = field(default_factory=dict)
    """What readers guessed or left out, each with the first file that it holds for and the number of files."""

    def skip(self, reasons: dict[str, int]) -> None:
        self.skipped = dict(collections.Counter(self.skipped) + collections.Counter(reasons))

    def merge(self, other: "RowCounter") -> None:
        self.read += other.read
        self.added += other.added
        self.deselected += other.deselected
        self.rejected += other.rejected
        self.skip(other.skipped)
        self.first_fault = self.first_fault or other.first_fault
        self.common_remedy = self.common_remedy or other.common_remedy
        for text, (display_path, num_files) in other.notes.items():
            self.note(text, display_path, num_files)

    def note(self, text: str, display_path: str, num_files: int) -> None:
        if text not in self.notes and len(self.notes) >= _MAX_NOTES:
            text = "further notes of these kinds are not shown."
        first, count = self.notes.get(text, (display_path, 0))
        self.notes[text] = first, count + num_files

    def note_lines(self) -> list[str]:
        return [
            first + (f" and {counted(count - 1, 'other file')}" if count > 1 else "") + f": {text}"
            for text, (first, count) in self.notes.items()
        ]

    def check(self, max_bad_share: float, sources: SourceList) -> None:
        """Refuse an input that has no good row, or too many bad ones."""
        rows = self.read - sum(self.skipped.values()) + self.deselected
        if self.rejected and self.rejected == rows:
            raise ShardwrightError(f"{self.first_fault}. No row is good. {self.common_remedy}.")
        if self.rejected > max_bad_share * rows:
            raise ShardwrightError(
                f"{self.rejected:,} of {rows:,} rows are bad, and {option('max_bad_share')} allows "
                f"{max_bad_share:g}. Fix them, or raise it. The first: {self.first_fault}."
            )
        if rows:
            return
        if DROPPED in self.skipped:
            raise ShardwrightError(f"The transform dropped all {self.skipped[DROPPED]:,} rows. Check its conditions.")
        if reasons := [f"{why}: {self.skipped[why]:,}" for why in (NOTHING_TO_LEARN, TOO_LONG) if why in self.skipped]:
            raise ShardwrightError(
                f"Every conversation was skipped ({', '.join(reasons)}). Each needs a reply of the assistant, and must "
                f"fit any {option('pack')} or {option('max_length')}."
            )
        others = " or in any other input" * (len(sources) > 1)
        raise ShardwrightError(f"{sources[0].display_path}: there are no rows in it{others}. Check the paths.")
