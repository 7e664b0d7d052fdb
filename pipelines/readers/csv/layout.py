"""Telling a delimited file's delimiter, header and width from its first lines."""

import collections
import functools
import re
from dataclasses import dataclass

import pyarrow as pa

from shardwright.pipelines.core import cells as spelled
from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import fold_name
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.readers.csv import records
from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.ndarrays import Bytes

_DELIMITERS = "\t;,|"
"""In order of preference among those that fit equally: commas also appear inside numbers."""
_SAMPLE_RECORDS = 100
_STATED = re.compile(rb'"?sep=([\x01-\x7f])"?[,;\t]*\n', re.IGNORECASE)


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    width: int
    names: tuple[str, ...] | None
    """None for a matrix of numbers with no header."""
    first_line: int
    """Of the header, or of the first row if there is none. Lines above it are a title."""
    has_header: bool


_Sample = list[tuple[int, list[str]]]


@functools.lru_cache(maxsize=2)  # Every piece of a file asks, in every pass.
def detect_layout(head: bytes, shown: str, options: ReadOptions, default_delimiter: str) -> CsvLayout:
    """`head` is the file's first whole lines."""
    quote_byte = records.QUOTE if options.quotes else records.NO_QUOTE
    stated = _STATED.match(head)
    choices = options.delimiter or (stated[1].decode() if stated else _DELIMITERS)
    samples = {choice: _sample(ndarrays.as_bytes(head), choice, quote_byte)[bool(stated) :] for choice in choices}
    delimiter = max(choices, key=lambda choice: _fit(samples[choice]))
    if not _fit(samples[delimiter]) and len(choices) > 1:
        delimiter = default_delimiter
    sample = _without_title(samples[delimiter])
    if not sample:
        return CsvLayout(delimiter, 0, (), 1, has_header=False)
    (line, first), rest = sample[0], [cells for _, cells in sample[1:]]
    width = max(_filled(cells[: len(first)]) for cells in [first, *rest])
    if width > limits.COLUMNS * 100:
        raise ShardwrightError(f"{shown}:{line}: the row has {width:,} cells. Check --delimiter.")
    first = first[:width]
    titled = len(sample) < sum(any(cells) for _, cells in samples[delimiter])
    has_header = _has_header(first, rest, f"{shown}:{line}", titled, options)
    if has_header:
        return CsvLayout(delimiter, width, _names(first, f"{shown}:{line}"), line, has_header)
    is_matrix = all(_are_numbers(_without_label(first, options), blank=True))
    return CsvLayout(delimiter, width, None if is_matrix else _names([""] * width, shown), line, has_header)


def _sample(head: Bytes, delimiter: str, quote_byte: int) -> _Sample:
    _, end = records.record_ends(head, ord(delimiter), quote_byte, False) if len(head) else (0, 0)
    table = records.split(head[:end], ord(delimiter), quote_byte)
    rows = range(min(len(table.filled), _SAMPLE_RECORDS))
    return [(int(table.lines[row]) + 1, table.record(row)) for row in rows]


def _filled(cells: list[str]) -> int:
    return max((number + 1 for number, cell in enumerate(cells) if cell), default=0)


def _fit(sample: _Sample) -> float:
    """The share of records that have the commonest width; 0 if that is one cell."""
    widths = collections.Counter(len(cells) for _, cells in sample if any(cells))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return count / widths.total() if width > 1 else 0


def _without_title(sample: _Sample) -> _Sample:
    """Drop empty records, and the first ones if they hold one cell each or end with an empty record."""
    rows = [(line, cells) for line, cells in sample if any(cells)]
    body = [cells for _, cells in rows[len(rows) // 2 :]]
    used = sorted({column for cells in body for column, cell in enumerate(cells) if cell})
    if len(used) < 2:
        return rows
    gaps = {line for line, cells in sample if not any(cells)}
    start = 0
    for number, (_, cells) in enumerate(rows[:-1]):
        count = sum(map(bool, cells))
        if count == 1 and _filled(cells) <= used[0] + 1 and start == number:
            start = number + 1
        elif count >= len(used) - (not cells[0]):
            break
        elif rows[number + 1][0] - 1 in gaps:
            start = number + 1
    return rows[start:]


def _are_numbers(cells: list[str], blank: bool = False) -> list[bool]:
    array = pa.array(cells, pa.large_string())
    kinds = zip(*(spelled.parse(array, decimal).kinds.tolist() for decimal in ".,"), strict=True)
    return [
        any(spelled.INT <= kind < spelled.TEXT or (blank and kind <= spelled.NAN) for kind in both) for both in kinds
    ]


def _without_label(cells: list[str], options: ReadOptions) -> list[str]:
    return {"first": cells[1:], "last": cells[:-1]}.get(options.label or "", cells)


def _has_header(first: list[str], rest: list[list[str]], where: str, titled: bool, options: ReadOptions) -> bool:
    if options.header is not None:
        return options.header
    if options.label and fold_name(options.label) in map(fold_name, first):
        return True
    numbers = _are_numbers(first)
    if not any(numbers):
        return True
    below = _are_numbers(rest[0][: len(first)]) if rest else numbers
    texts = _are_numbers(first, blank=True)
    if any(is_number and not above for is_number, above in zip(below, texts, strict=False)):
        return True
    # Data frames name their columns 0, 1, 2 when they have no other names.
    counted = [cell for cell in first if cell] == [str(number) for number in range(sum(map(bool, first)))]
    if all(_are_numbers(_without_label(first, options), blank=True)) and not (titled or (counted and len(first) > 1)):
        return False
    raise ShardwrightError(
        f"{where}: this row could be column names or data: it holds numbers, as the next rows do. "
        "Say which with --header or --no-header."
    )


def _names(header: list[str], where: str) -> tuple[str, ...]:
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(header, 1)]
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (earlier := seen.setdefault(fold_name(name), number)) != number:
            raise ShardwrightError(
                f"{where}: columns {earlier} and {number} are both named {quote(name)}. Rename one, "
                "or pass --no-header if this row is data."
            )
    return tuple(names)
