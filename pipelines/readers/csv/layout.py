"""Detecting a delimited file's delimiter, header and width from its first lines."""

import collections
import functools
import re
from dataclasses import dataclass

import pyarrow as pa

from shardwright.pipelines.core import cells as cell_parsing
from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import fold_name
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.readers.csv import records
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.ndarrays import Bytes

_DELIMITERS = "\t;,|"
"""If several delimiters fit equally well, the earliest here wins. Commas rank low because numbers contain them too."""
_SAMPLE_RECORDS = 100
_SEP_DIRECTIVE = re.compile(rb'"?sep=([\x01-\x7f])"?[,;\t]*\n', re.IGNORECASE)
"""The line, such as `sep=;`, with which Excel lets a file declare its delimiter."""


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    width: int
    names: tuple[str, ...] | None
    """The column names, or None for a matrix of numbers with no header."""
    first_line: int
    """The line number of the header, or of the first row if there is no header. Any lines above it are a title."""
    has_header: bool


_Sample = list[tuple[int, list[str]]]
"""The first records of a file, each as its line number and its cells."""


@functools.lru_cache(maxsize=2)  # This is called for every range of a file, in every pass.
def detect_layout(head: bytes, shown: str, options: ReadOptions, default_delimiter: str) -> CsvLayout:
    """Detect the layout from `head`, which holds the file's first lines and ends with a complete line."""
    quote_byte = records.QUOTE if options.quotes else records.NO_QUOTE
    directive = _SEP_DIRECTIVE.match(head)
    choices = options.delimiter or (directive[1].decode() if directive else _DELIMITERS)
    samples = {choice: _sample(ndarrays.as_bytes(head), choice, quote_byte)[bool(directive) :] for choice in choices}
    delimiter = max(choices, key=lambda choice: _width_consistency(samples[choice]))
    if not _width_consistency(samples[delimiter]) and len(choices) > 1:
        delimiter = default_delimiter
    sample = _without_title(samples[delimiter])
    if not sample:
        return CsvLayout(delimiter, 0, (), 1, has_header=False)
    (line, first), rest = sample[0], [cells for _, cells in sample[1:]]
    width = max(_filled_width(cells[: len(first)]) for cells in [first, *rest])
    if width > limits.COLUMNS * 100:
        raise ShardwrightError(f"{shown}:{line}: the row has {width:,} cells. Check {option('delimiter')}.")
    first = first[:width]
    has_title = len(sample) < sum(any(cells) for _, cells in samples[delimiter])
    has_header = _has_header(first, rest, f"{shown}:{line}", has_title, options)
    if has_header:
        return CsvLayout(delimiter, width, _names(first, f"{shown}:{line}"), line, has_header)
    is_matrix = all(_are_numbers(_without_label(first, options), allow_missing=True))
    return CsvLayout(delimiter, width, None if is_matrix else _names([""] * width, shown), line, has_header)


def _sample(head: Bytes, delimiter: str, quote_byte: int) -> _Sample:
    _, end = records.record_ends(head, ord(delimiter), quote_byte, False) if len(head) else (0, 0)
    table = records.split(head[:end], ord(delimiter), quote_byte)
    rows = range(min(len(table.filled_widths), _SAMPLE_RECORDS))
    return [(int(table.lines[row]) + 1, table.record(row)) for row in rows]


def _filled_width(cells: list[str]) -> int:
    """The number of cells up to and including the last one that is not empty."""
    return max((number + 1 for number, cell in enumerate(cells) if cell), default=0)


def _width_consistency(sample: _Sample) -> float:
    """The share of the records that have the most common width, or 0 if that width is one cell."""
    widths = collections.Counter(len(cells) for _, cells in sample if any(cells))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return count / widths.total() if width > 1 else 0


def _without_title(sample: _Sample) -> _Sample:
    """Drop the empty records and any title.

    Leading records count as a title if they hold one cell each, or if an empty record follows them.
    """
    rows = [(line, cells) for line, cells in sample if any(cells)]
    body = [cells for _, cells in rows[len(rows) // 2 :]]
    used = sorted({column for cells in body for column, cell in enumerate(cells) if cell})
    if len(used) < 2:
        return rows
    empty_lines = {line for line, cells in sample if not any(cells)}
    start = 0
    for index, (_, cells) in enumerate(rows[:-1]):
        count = sum(map(bool, cells))
        if count == 1 and _filled_width(cells) <= used[0] + 1 and start == index:
            start = index + 1
        elif count >= len(used) - (not cells[0]):
            break
        elif rows[index + 1][0] - 1 in empty_lines:
            start = index + 1
    return rows[start:]


def _are_numbers(cells: list[str], allow_missing: bool = False) -> list[bool]:
    array = pa.array(cells, pa.large_string())
    kinds = zip(*(cell_parsing.parse(array, decimal).kinds.tolist() for decimal in ".,"), strict=True)
    return [
        any(
            cell_parsing.INT <= kind < cell_parsing.TEXT or (allow_missing and kind <= cell_parsing.NAN)
            for kind in both
        )
        for both in kinds
    ]


def _without_label(cells: list[str], options: ReadOptions) -> list[str]:
    return {"first": cells[1:], "last": cells[:-1]}.get(options.label or "", cells)


def _has_header(first: list[str], rest: list[list[str]], where: str, has_title: bool, options: ReadOptions) -> bool:
    if options.header is not None:
        return options.header
    if options.label and fold_name(options.label) in map(fold_name, first):
        return True
    numbers = _are_numbers(first)
    if not any(numbers):
        return True
    below = _are_numbers(rest[0][: len(first)]) if rest else numbers
    numeric_or_missing = _are_numbers(first, allow_missing=True)
    if any(is_number and not above for is_number, above in zip(below, numeric_or_missing, strict=False)):
        return True
    # pandas names the columns 0, 1, 2 and so on when they have no other names.
    is_range_index = [cell for cell in first if cell] == [str(number) for number in range(sum(map(bool, first)))]
    is_matrix_row = all(_are_numbers(_without_label(first, options), allow_missing=True))
    if is_matrix_row and not (has_title or (is_range_index and len(first) > 1)):
        return False
    raise ShardwrightError(
        f"{where}: this row could be column names or data, because it holds numbers as the next rows do. "
        f"Pass {option('header', True)} or {option('header', False)}."
    )


def _names(header: list[str], where: str) -> tuple[str, ...]:
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(header, 1)]
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (earlier := seen.setdefault(fold_name(name), number)) != number:
            raise ShardwrightError(
                f"{where}: columns {earlier} and {number} are both named {quote(name)}. Rename one, "
                f"or pass {option('header', False)} if this row is data."
            )
    return tuple(names)
