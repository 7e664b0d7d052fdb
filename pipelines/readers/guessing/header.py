"""Guessing whether the first row of a delimited file holds names, from how it compares with the rows below it."""

import re

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.readers.guessing import names
from shardwright.pipelines.readers.guessing.names import Expected
from shardwright.schemas.columns import cells as cell_parsing
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.kernels.ndarrays import Flags
from shardwright.schemas.text.cells import fold_name

_DIGITS = re.compile(r"[0-9]+")
_DATE = re.compile(r"[0-9]{1,4}([-/.:])[0-9]{1,2}\1[0-9]{1,4}")
_MIN_RECURRENCES = 2
"""A column named `name` may well hold the word once."""


class CellKinds:
    """What the cells of some rows are, with either decimal mark. Each array has a row for each of those rows."""

    def __init__(self, rows: list[list[str]]) -> None:
        width = len(rows[0])
        flat = pa.array([cell for row in rows for cell in (row + [""] * width)[:width]], pa.large_string())
        kinds = np.minimum(*(cell_parsing.parse(flat, decimal).kinds for decimal in ".,")).reshape(len(rows), width)
        self.numbers: Flags = (kinds >= cell_parsing.INT) & (kinds < cell_parsing.TEXT)
        self.missing: Flags = kinds <= cell_parsing.NAN
        self.booleans: Flags = kinds == cell_parsing.BOOL

    def _below(self, kind: Flags) -> Flags:
        """The columns in which every cell under the first row is of a kind, or is missing."""
        return np.logical_and((kind | self.missing)[1:].all(axis=0), kind[1:].any(axis=0))

    @property
    def has_name_above_numbers(self) -> bool:
        return bool((self._below(self.numbers) & ~self.numbers[0] & ~self.missing[0]).any())

    def first_is_like_the_rest(self) -> Flags:
        return (self._below(self.numbers) & self.missing[0]) | (self._below(self.booleans) & self.booleans[0])


def is_matrix_row(cells: list[str], options: ReadOptions) -> bool:
    """Whether a row holds only numbers, apart from any label at one end."""
    kinds = CellKinds([{"first": cells[1:], "last": cells[:-1]}.get(options.label or "", cells)])
    return bool((kinds.numbers | kinds.missing).all())


def has_header(rows: list[list[str]], where: str, has_title: bool, options: ReadOptions, expected: Expected) -> bool:
    first = rows[0]
    if options.header is not None:
        return options.header
    if options.label and fold_name(options.label) in map(fold_name, first):
        return True
    kinds = CellKinds(rows)
    others = [row for row in rows[1:] if row != first and len(row) >= len(first)]
    columns = [(cell, [row[column] for row in others]) for column, cell in enumerate(first)]
    # A row of data may have a word such as "unknown" in a column of numbers, but no header has a date above dates.
    if kinds.has_name_above_numbers and not any(_is_date_above_dates(*column) for column in columns):
        return True
    # pandas names the columns 0, 1, 2 and so on when they have no other names.
    is_range_index = [cell for cell in first if cell] == [str(number) for number in range(sum(map(bool, first)))]
    if kinds.numbers[0].any():
        if is_matrix_row(first, options) and not (has_title or (is_range_index and len(first) > 1)):
            return False
        reason = "it holds numbers as the next rows do"
    elif (cell := _cell_like_data(columns, kinds, _MIN_RECURRENCES)) is not None:
        reason = f"{quote(cell)} is like the values below it"
    elif not others or expected.is_any_of(first) or names.are_usual_names(columns):
        return True
    elif (cell := _cell_like_data(columns, kinds, 1)) is not None:
        reason = f"{quote(cell)} is like the values below it"
    elif any(names.stands_out(*column) for column in columns):
        return True
    else:
        reason = "nothing sets its cells apart from those below them"
    raise ShardwrightError(
        f"{where}: this row could be column names or data, because {reason}. "
        f"Pass {option('header', True)} or {option('header', False)}."
    )


def _cell_like_data(columns: list[tuple[str, list[str]]], kinds: CellKinds, min_recurrences: int) -> str | None:
    """A cell of the first row that is better explained as a value than as a name. Each comes with those below it."""
    is_like = kinds.first_is_like_the_rest()
    # An index that pandas or R saved has empty names, and comes first.
    for column in range(next((number for number, (cell, _) in enumerate(columns) if cell), 0), len(columns)):
        cell, below = columns[column]
        if is_like[column] or _is_date_above_dates(cell, below) or (cell and below.count(cell) >= min_recurrences):
            return cell
    return None


def _is_date_above_dates(cell: str, below: list[str]) -> bool:
    return bool(_DATE.match(cell)) and {_DIGITS.sub("0", value) for value in below} == {_DIGITS.sub("0", cell)}
