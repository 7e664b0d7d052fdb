"""Finding where documents start in ordered text, from the locations of adjacent records in the input."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from shardwright.schemas.kernels.ndarrays import Flags, Ints

Boundary = Literal["file", "blank-line", "line"]


class RowLocation(NamedTuple):
    source: int
    line: int
    ordinal: int
    """The row's index among the rows that the `split` option divides, or else 0. With `dedupe`, among all rows."""


@dataclass(frozen=True)
class RowLocations:
    """The locations of some records from the same batch."""

    sources: Ints
    lines: Ints
    ordinals: Ints

    def __getitem__(self, row: int) -> RowLocation:
        return RowLocation(int(self.sources[row]), int(self.lines[row]), int(self.ordinals[row]))

    def starts(self, boundary: Boundary, previous: RowLocation | None) -> Flags:
        """Which records start a document. `previous` is the location of the record before the first."""
        before = previous or RowLocation(-1, 0, 0)
        # A gap in the ordinals means that the rows in between went to another split, or were duplicates.
        starts = np.diff(self.ordinals, prepend=before.ordinal) > 1
        if boundary != "file":
            starts |= np.diff(self.lines, prepend=before.line) > (boundary == "blank-line")
        return starts | (np.diff(self.sources, prepend=before.source) != 0)


def continues(boundary: Boundary, previous: RowLocation | None, location: RowLocation) -> bool:
    """Whether the record at `location` is in the same document as the one before it."""
    locations = RowLocations(*(np.array([number]) for number in location))
    return not locations.starts(boundary, previous)[0]
