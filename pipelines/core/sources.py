"""Input files, and the ranges and units of work into which they are divided."""

from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io.stored import Stored


class Source(Stored):
    """An input file."""

    path: str
    shown: str
    """The path as the user gave it, for messages."""
    name: str
    """The name that the manifest records."""
    num_bytes: int
    format: str = ""
    split: str = TRAIN
    labels: "Source | None" = None
    """A second file that holds the labels of this file's rows."""
    is_staged: bool = False
    """Whether we wrote the file ourselves, from a DataFrame or a PCollection."""


class FileRange(Stored):
    """Part of a source, measured in whatever its reader counts: bytes, rows or row groups."""

    source: int
    """The source's index in the plan."""
    start: int = 0
    stop: int | None = None
    """None means the end of the file."""
    first_line: int = 1
    in_quotes: bool = False
    """Whether the range's first line starts inside a quoted cell."""


class RangeScan(Stored):
    """The facts about a range of a text file that give the next range its `first_line` and `in_quotes`."""

    lines: int = 0
    ends_in_quotes: tuple[bool, bool] = (False, True)
    """Whether the range ends inside quotes: first if it starts outside them, then if it starts inside."""


WorkUnit = list[FileRange]
"""The input of one task."""
