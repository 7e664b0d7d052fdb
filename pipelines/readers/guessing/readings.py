"""The first lines of a delimited file, as they read with one delimiter, and how well that reading fits them."""

import functools
import re
from typing import NamedTuple

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.readers import delimited
from shardwright.pipelines.readers.guessing.header import CellKinds
from shardwright.schemas.kernels import ndarrays

_SAMPLE_RECORDS = 100
_SAMPLE_CELLS = 100_000
_MIN_SAMPLE_RECORDS = 5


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
