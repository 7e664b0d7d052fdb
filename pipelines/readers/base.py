"""What every reader is: it says how a file can be divided, and yields Arrow batches for a piece of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.pipelines.limits import COLUMNS
from shardwright.pipelines.options import Options
from shardwright.schemas.errors import UsageError, quote
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.kernels.ndarrays import Ints

BATCH_BYTES = 4 << 20
"""Of input in a batch: enough to hide Python's overhead, and little enough to stay in the CPU's cache."""

LABEL = "label"
FEATURES = "features"
ENDS = ("first", "last")
"""What `--label` may be for columns without names."""


class Source(Stored):
    """An input file."""

    path: str
    shown: str
    """The path as the user gave it, for messages."""
    name: str
    """For the manifest."""
    num_bytes: int
    format: str = ""
    split: str = TRAIN
    labels: "Source | None" = None


class Piece(Stored):
    """Part of a source, in whatever its reader counts: bytes, rows or row groups."""

    source: int
    start: int = 0
    stop: int | None = None
    """None for the end of the file."""
    first_line: int = 1
    in_quotes: bool = False
    """Whether the piece's first line starts inside a quoted cell."""


class Scan(Stored):
    """What a piece of a text file does to the `first_line` and `in_quotes` of the next."""

    lines: int = 0
    ends_in_quotes: tuple[bool, bool] = (False, True)
    """If it starts outside quotes, and if it starts inside."""


class BadRow(NamedTuple):
    position: int
    reason: str
    column: str | None = None
    text: str | None = None
    remedy: str = "Fix the row"

    def describe(self, where: str) -> str:
        column = f"column {quote(self.column)}: " if self.column is not None else ""
        return f"{where}: {column}{self.reason}"

    def explain(self, where: str) -> str:
        return f"{self.describe(where)}. {self.remedy}, or pass --on-bad-row skip."


@dataclass
class Batch:
    """Some rows of one file, in order. Each row that was read is in `positions`, `bad` or `skipped`."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    positions: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """Each row's line, or its number in a file without lines; from 1."""
    bad: list[BadRow] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    """Counts by reason."""
    untyped: frozenset[str] = frozenset()
    """The columns of text cells that may spell numbers."""
    delimiter: str = ""
    split: str | None = None
    """If the file itself says which split these rows are in."""

    def __len__(self) -> int:
        return len(self.positions)

    def keep(self, rows: np.ndarray) -> None:
        """Keep only the rows with these numbers."""
        self.columns = {name: column.take(rows) for name, column in self.columns.items()}
        self.positions = self.positions[rows]


@dataclass(frozen=True)
class Context:
    """What a reader may know beside its file."""

    options: Options = field(default_factory=Options)
    wanted: Callable[[str], bool] = lambda column: True
    """A reader need not yield the columns that this refuses."""
    matrix_width: int | None = None
    """The number of features in a matrix, if an existing schema fixes it."""
    split_file: Source | None = None


class Reader(ABC):
    """Reads one file. A damaged file raises `ShardwrightError`; a bad row is reported in its batch."""

    extensions: ClassVar[tuple[str, ...]] = ()
    magic: ClassVar[tuple[bytes, ...]] = ()
    counts: ClassVar[Literal["line", "row"]] = "row"
    decimal_numbers: ClassVar[bool] = False
    """Whether its numbers were parsed from text, so that their Arrow types say nothing of their precision."""
    same_columns: ClassVar[bool] = True
    """Whether every row has every column, so that a file without one is probably the wrong file."""

    def __init__(self, source: Source, context: Context) -> None:
        self.source = source
        self.context = context
        self.options = context.options
        self.unread: dict[str, None] = {}
        """The columns that the file has, and that were not wanted."""

    def wants(self, column: str) -> bool:
        if not (wanted := self.context.wanted(column)) and len(self.unread) < COLUMNS:
            self.unread[column] = None
        return wanted

    def extent(self) -> int:
        """Pieces of the file may start at any number below this. 1 if it must be read whole."""
        return 1

    def scan(self, piece: Piece) -> Scan:
        return Scan()

    @abstractmethod
    def read(self, piece: Piece) -> Iterator[Batch]: ...

    @classmethod
    def where(cls, shown: str, position: int) -> str:
        return f"{shown}:{position}" if cls.counts == "line" else f"{shown}: row {position}"


def fold(column: str) -> str:
    """Names that fold to the same text are the same column."""
    return " ".join(column.split()).casefold()


def label_place(context: Context, width: int) -> int | None:
    """The column of a matrix that is its label, if one is."""
    label = context.options.label
    if label is None or width == context.matrix_width:
        return None
    if label not in ENDS or width < 2:
        raise UsageError(
            f"--label {quote(label)} does not fit a matrix of {width:,} columns with no names. "
            "Give --label last or --label first, or --header if the first row holds names."
        )
    return 0 if label == "first" else width - 1
