"""The first lines of a delimited file, as they read with one delimiter, and how well that reading fits them."""

import functools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.readers import delimited
from shardwright.pipelines.readers.guessing import names
from shardwright.pipelines.readers.guessing.names import Expected
from shardwright.schemas.columns import cells as cell_parsing
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.ndarrays import Flags
from shardwright.schemas.text.cells import fold_name

_SAMPLE_RECORDS = 100
_SAMPLE_CELLS = 100_000
_MIN_SAMPLE_RECORDS = 5
_DIGITS = re.compile(r"[0-9]+")
_DATE = re.compile(r"[0-9]{1,4}([-/.:])[0-9]{1,2}\1[0-9]{1,4}")
_MIN_RECURRENCES = 2
"""A column named `name` may well hold the word once."""


class Record(NamedTuple):
    line: int
    cells: list[str]
    """In a very wide record, only the first of them."""
    width: int
    filled_width: int
    """The number of cells up to and including the last one that is not empty."""
    is_misquoted: bool
    text: bytes
    """Its first line."""


class Reading:
    """`head` holds complete lines, and the first of them is line `first_line` of the file."""

    def __init__(self, head: bytes, first_line: int, delimiter: str, options: ReadOptions) -> None:
        self.delimiter = delimiter
        records = _sample(head, first_line, delimited.Dialect.of(delimiter, options))
        rows = [record for record in records if record.filled_width]
        empty_lines = {record.line for record in records if not record.filled_width}
        start = _title_length(rows, empty_lines, options) if options.skip_rows is None else 0
        self.title, self.rows = rows[:start], rows[start:]
        self.is_title_set_apart = bool(self.title) and self.rows[0].line - 1 in empty_lines
        self.has_row_names = False
        if options.header is not False and self._has_short_header(rows):
            self.title, self.rows, self.has_row_names = [], rows, True
        elif options.header is not False and self._has_short_header(self.rows):
            self.has_row_names = True

    def _has_short_header(self, rows: list[Record]) -> bool:
        """Whether each row starts with a name of its own that has no cell in the header, as R writes them."""
        if len(rows) < 2:
            return False
        header, body = rows[0], rows[1:]
        names = [record.cells[0] for record in body]
        if {record.width for record in body} != {header.width + 1} or len(set(names) - {""}) < len(names):
            return False
        is_quoted = all(record.text.startswith(b'"') for record in rows)
        is_numbered = names == [str(number) for number in range(1, len(names) + 1)]
        if max(record.filled_width for record in body) <= header.width:
            # The rows may just end in a delimiter. Only R quotes these numbers and leaves other cells bare.
            return is_quoted and is_numbered and all(re.search(rb'[,;\t][^",;\t]', row.text) for row in body)
        if header.width == 1:  # Otherwise it may as well be a title.
            return is_quoted and is_numbered
        # A title may hold a delimiter too, and then the first of these rows is the header.
        if not is_numbered and CellKinds([record.cells for record in body]).has_name_above_numbers:
            return False
        # So may a value, as in `hello, world` or `12,5`.
        inside_a_value = re.compile(rb"[,;] |,-?[0-9]+,[0-9]+(,|$)")
        is_plain = is_numbered and not all(inside_a_value.search(record.text) for record in body)
        return is_quoted or is_plain or self.delimiter == "\t"

    @property
    def is_divided(self) -> bool:
        """Whether the delimiter occurs in the first row."""
        return bool(self.rows) and (self.rows[0].width > 1 or self.has_row_names)

    @functools.cached_property
    def width(self) -> int:
        """The number of columns, without the empty ones that a spreadsheet leaves at the right."""
        first = self.rows[0]
        if self.has_row_names:
            return first.width + 1
        return max(record.filled_width for record in self.rows if record.filled_width <= first.width)

    @functools.cached_property
    def misfits(self) -> list[Record]:
        """The sampled rows that would be bad rows."""
        return [
            record
            for record in self.rows[self.has_row_names :]
            if record.is_misquoted or not record.filled_width <= self.width <= record.width
        ]

    @property
    def mostly_fits(self) -> bool:
        return 2 * len(self.misfits) < len(self.rows)

    @property
    def has_doubtful_title(self) -> bool:
        """Whether a title of single cells could as well be the start of a table of one column."""
        if not self.title or self.is_title_set_apart or any(record.width > 1 for record in self.title):
            return False
        return len(self.rows) < 3 or not CellKinds([record.cells for record in self.rows]).has_name_above_numbers

    @property
    def looks_like_prose(self) -> bool:
        """Whether the delimiter is punctuation, with a word before it and a space after it, wherever it occurs."""
        mark = re.escape(self.delimiter.encode())
        return self.delimiter in ",;" and not any(re.search(mark + rb"[^ ]| " + mark, row.text) for row in self.rows)


@functools.lru_cache(maxsize=4)  # One for each delimiter. The layout is guessed again once the columns are known.
def _sample(head: bytes, first_line: int, dialect: delimited.Dialect) -> list[Record]:
    data = ndarrays.as_bytes(head)
    _, end = delimited.record_ends(data, *dialect, False) if head else (0, 0)
    table, lines = delimited.split(data[:end], dialect), head.split(b"\n")
    count = max(int(table.starts.searchsorted(_SAMPLE_CELLS, "right")), _MIN_SAMPLE_RECORDS)
    records = []
    for row, cells in enumerate(table.first_records(min(count, len(table.filled_widths), _SAMPLE_RECORDS))):
        line, width = int(table.lines[row]), int(table.starts[row + 1] - table.starts[row])
        facts = width, int(table.filled_widths[row]), bool(table.misquoted[row]), lines[line]
        records.append(Record(first_line + line, cells, *facts))
    return records


def _title_length(rows: list[Record], empty_lines: set[int], options: ReadOptions) -> int:
    """Leading rows are a title if they hold one cell each, or if they are not full and an empty row follows them."""
    used = sorted({column for record in rows[len(rows) // 2 :] for column, cell in enumerate(record.cells) if cell})
    if len(used) < 2:
        return 0
    start = 0
    for index, record in enumerate(rows[:-1]):
        count = sum(map(bool, record.cells))
        may_be_data = options.header is False and record.width > used[-1]
        if count == 1 and record.filled_width <= used[0] + 1 and start == index and not may_be_data:
            start = index + 1
        elif count >= len(used) - (not record.cells[0]):
            break
        elif rows[index + 1].line - 1 in empty_lines:
            start = index + 1
    return start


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
