"""Where documents start in ordered text, as a function of two adjacent records' places in the input."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from shardwright.schemas.kernels.ndarrays import Flags, Ints

Boundary = Literal["file", "blank-line", "line"]


class RowLocation(NamedTuple):
    source: int
    line: int
    ordinal: int
    """Among the rows that `--split` divides; 0 for a row that it does not."""


@dataclass(frozen=True)
class RowLocations:
    """The places of some records from one file."""

    source: int
    lines: Ints
    ordinals: Ints

    def __getitem__(self, row: int) -> RowLocation:
        return RowLocation(self.source, int(self.lines[row]), int(self.ordinals[row]))

    def starts(self, boundary: Boundary, previous: RowLocation | None) -> Flags:
        """Which records start a document, given the place of the record before the first."""
        before = previous or RowLocation(-1, 0, 0)
        # A gap in the ordinals is a stretch that went to another split.
        starts = np.diff(self.ordinals, prepend=before.ordinal) > 1
        if boundary != "file":
            starts |= np.diff(self.lines, prepend=before.line) > (boundary == "blank-line")
        starts[0] |= before.source != self.source
        return starts


def continues(boundary: Boundary, previous: RowLocation | None, place: RowLocation) -> bool:
    """Whether the record at `place` is in the same document as the one before it."""
    return not RowLocations(place.source, np.array([place.line]), np.array([place.ordinal])).starts(boundary, previous)[
        0
    ]
