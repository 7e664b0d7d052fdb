"""A batch of rows as a reader gives it, and the rows that cannot be used."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.schemas.errors import option, quote
from shardwright.schemas.kernels.ndarrays import Ints

FIX_THE_ROW = "Fix the row"


class BadRow(NamedTuple):
    """A row that cannot be used, with the reason and the remedy."""

    position: int
    reason: str
    column: str | None = None
    text: str | None = None
    """The start of the row, for the rejects file."""
    remedy: str = FIX_THE_ROW
    common_remedy: str = ""
    """What to do if every row is so. By default it is `remedy`, without the advice to fix the row."""

    def describe(self, where: str) -> str:
        column = f"column {quote(self.column)}: " if self.column is not None else ""
        return f"{where}: {column}{self.reason}"

    def explain(self, where: str) -> str:
        return f"{self.describe(where)}. {self.remedy}, or pass {option('on_bad_row', 'skip')}."

    def explain_all(self, where: str, num_rows: int) -> str:
        return f"{self.describe(where)}. None of the {num_rows:,} rows that were read is good. {self.remedy_for_all()}."

    def remedy_for_all(self) -> str:
        remedy = self.common_remedy or self.remedy.removeprefix(FIX_THE_ROW).removeprefix(", ")
        if not remedy and self.column is not None:
            return f"Set the column's type with {option('types')}, or leave it out with {option('drop')}"
        return remedy[:1].upper() + remedy[1:] or f"Check {option('format')}"


@dataclass
class RowBatch:
    """Some rows of one file, in order. Each row that was read is in `positions`, `bad` or `skipped`."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    positions: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """Each row's line number, or its row number in a file without lines. Both count from 1."""
    bad: list[BadRow] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    """Counts by reason."""
    untyped: frozenset[str] = frozenset()
    """The columns of text cells that may spell numbers."""
    delimiter: str = ""
    split: str | None = None
    """The rows' split, if the file itself gives one."""
    row_names: frozenset[str] = frozenset()
    """The columns that only name or number the rows."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """For a column of class ids, the names that the file gives them."""
    first_lines: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """If small files were read as one, the position at which each starts."""
    notes: list[str] = field(default_factory=list)
    """The reader's `notes`, in one batch of each file."""
    rest: Iterator[str] | None = None
    """If the only row is the start of a long document, its other parts. They must be read before the next batch."""

    def __len__(self) -> int:
        return len(self.positions)

    def keep(self, rows: np.ndarray) -> None:
        """Keep only the rows with these indices."""
        self.columns = {name: column.take(rows) for name, column in self.columns.items()}
        self.positions = self.positions[rows]
