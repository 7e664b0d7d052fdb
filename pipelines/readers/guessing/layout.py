"""Guessing a delimited file's delimiter, title, header and width from its first lines."""

import functools
import itertools
import re
from dataclasses import dataclass

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.readers.guessing import readings
from shardwright.pipelines.readers.guessing.names import Expected
from shardwright.pipelines.readers.guessing.readings import Reading
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.formatting import counted
from shardwright.schemas.text.cells import fold_name

DELIMITERS = "\t;,|"
_SEP_DIRECTIVE = re.compile(rb'"?sep=([\x01-\x7f])"?[,;\t]*\n', re.IGNORECASE)
"""The line, such as `sep=;`, with which Excel lets a file declare its delimiter."""


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    width: int = 0
    names: tuple[str, ...] | None = ()
    """The column names, or None for a matrix of numbers with no header."""
    first_line: int = 1
    """The line number of the header, or of the first row if there is no header. Any lines above it are a title."""
    has_header: bool = False
    header_cells: tuple[str, ...] = ()
    """The header as it is spelled, by which its repeats are known."""
    row_names: frozenset[str] = frozenset()
    literal_width: int | None = None
    """If quotes may as well be plain text in every sampled line, the number of cells that each then has."""
    has_blank_rows: bool = False
    """Whether a blank line is a row with no value. pyarrow writes one column so, under a quoted name."""
    row_bytes: int = 0
    notes: tuple[str, ...] = ()


@functools.lru_cache(maxsize=2)  # This is called for every range of a file, in every pass.
def guess_layout(
    head: bytes, first_line: int, display_path: str, options: ReadOptions, usual: str, expected: Expected
) -> CsvLayout:
    """Guess the layout from `head`, which holds complete lines from line `first_line` on.

    Args:
        usual: The delimiter that the file's extension stands for.
        expected: The columns that the job already knows of.
    """
    stated = options.delimiter
    if directive := _SEP_DIRECTIVE.match(head):
        head, first_line, stated = head[directive.end() :], first_line + 1, stated or directive[1].decode()
    if stated:
        reading = Reading(head, first_line, stated, options)
    else:
        reading = _choose(head, first_line, display_path, options, usual)
    if not reading.rows:
        return CsvLayout(reading.delimiter, first_line=first_line)
    _check_title(reading, display_path, options, is_delimiter_stated=bool(stated))
    line, width, where = reading.rows[0].line, reading.width, f"{display_path}:{reading.rows[0].line}"
    first = ([""] * reading.has_row_names + reading.rows[0].cells)[:width]
    rows = [first, *(record.cells[:width] for record in reading.rows[1:] if record not in reading.misfits)]
    _check_header_is_one_row(rows, reading, display_path, options)
    has_header = reading.has_row_names or readings.has_header(rows, where, bool(reading.title), options, expected)
    names = None
    if has_header or not readings.is_matrix_row(first, options):
        names = _names(first if has_header else [""] * len(first), where)
    unnamed = range(len(list(itertools.takewhile(lambda cell: not cell, first)))) if has_header else ()
    lines = [text for text in head.split(b"\n")[line - first_line :] if text.strip()]
    literal_widths = {text.count(reading.delimiter.encode()) + 1 for text in lines if b'"' in text or text is lines[0]}
    return CsvLayout(
        reading.delimiter,
        width,
        names,
        line,
        has_header,
        header_cells=tuple(reading.rows[0].cells) if has_header else (),
        row_names=frozenset(names[column] for column in unnamed) if names else frozenset(),
        literal_width=literal_widths.pop() if len(literal_widths) == 1 else None,
        has_blank_rows=has_header and reading.rows[0].width == width == 1 and lines[0].startswith(b'"'),
        row_bytes=len(lines[-1]),
        notes=tuple(_notes(reading, has_header, options, usual if not stated else reading.delimiter)),
    )


def _choose(head: bytes, first_line: int, display_path: str, options: ReadOptions, usual: str) -> Reading:
    plain = Reading(head, first_line, usual, options)
    marks = [mark for mark in DELIMITERS if mark != usual and mark.encode() in head]
    others = [Reading(head, first_line, mark, options) for mark in marks]
    # Read with a rarer mark, a table of one column becomes a long title above the few lines that hold that mark.
    others = [reading for reading in others if reading.is_divided and not _is_punctuation(reading, plain)]
    fitting = [reading for reading in [plain, *others] if reading.is_divided and not reading.misfits]
    if fitting:
        return _best(fitting, plain, display_path)
    best = min(others, key=lambda reading: len(reading.misfits), default=None)
    if best is None or (plain.is_divided and (not best.mostly_fits or len(plain.misfits) <= len(best.misfits))):
        return plain
    if best.mostly_fits and options.on_bad_row == "skip":
        return best
    if best.title and not best.mostly_fits:
        return plain
    misfit, mark = best.misfits[0], best.delimiter
    raise ShardwrightError(
        f"{display_path}:{misfit.line}: the delimiter may be {quote(mark)}, but then line {best.rows[0].line} has "
        f"{counted(best.width, 'cell')}, and this row does not. Pass {_delimiter_option(mark)} if it is, or "
        f"{_delimiter_option(usual)} if it is part of the text."
    )


def _is_punctuation(reading: Reading, plain: Reading) -> bool:
    """Whether a mark that the first line lacks is just part of the text, in a file that reads well without it."""
    if not reading.title or reading.is_title_set_apart or plain.misfits or plain.title:
        return False
    is_unconvincing = reading.looks_like_prose or len(reading.title) >= len(reading.rows)
    return plain.is_divided or (is_unconvincing and reading.has_doubtful_title)


def _best(fitting: list[Reading], plain: Reading, display_path: str) -> Reading:
    shortest = min(len(reading.title) for reading in fitting)
    fitting = [reading for reading in fitting if len(reading.title) == shortest]
    if plain in fitting and plain.delimiter == "\t":
        return plain
    if any(reading.delimiter != "," and _has_commas_only_in_numbers(reading) for reading in fitting):
        fitting = [reading for reading in fitting if reading.delimiter != ","]
    if len(fitting) > 1:
        one, other = (reading.delimiter for reading in fitting[:2])
        raise ShardwrightError(
            f"{display_path}:{fitting[0].rows[0].line}: both {quote(one)} and {quote(other)} divide every line evenly. "
            f"Pass {_delimiter_option(one)} or {_delimiter_option(other)}."
        )
    best = fitting[0]
    if best is not plain and best.has_doubtful_title and not plain.misfits:
        raise _title_or_column_error(best, display_path, plain.delimiter)
    return best


def _has_commas_only_in_numbers(reading: Reading) -> bool:
    cells = [cell for record in reading.rows for cell in record.cells if "," in cell]
    return bool(cells) and bool(readings.CellKinds([cells]).numbers.all())


def _check_title(reading: Reading, display_path: str, options: ReadOptions, is_delimiter_stated: bool) -> None:
    """Refuse a first line that fits the rest neither as a header nor as a title."""
    if reading.has_doubtful_title and options.header is None and not is_delimiter_stated:
        has_no_names = readings.CellKinds([reading.rows[0].cells]).numbers.any()
        is_mostly_title = len(reading.title) >= len(reading.rows)
        if has_no_names or is_mostly_title or reading.looks_like_prose or not reading.mostly_fits:
            text = b"".join(record.text for record in reading.title + reading.rows)
            unused = next((mark for mark in DELIMITERS if mark.encode() not in text), "^")
            raise _title_or_column_error(reading, display_path, unused)
    if reading.mostly_fits or options.on_bad_row == "skip" or any(record.is_misquoted for record in reading.rows):
        return
    last = reading.rows[-1]
    alike = list(itertools.takewhile(lambda record: record.width == last.width, reversed(reading.rows)))[::-1]
    if len(alike) > 1 and last in reading.misfits:
        first = reading.rows[0]
        raise ShardwrightError(
            f"{display_path}:{first.line}: this line has {counted(first.width, 'cell')}, and each row from line "
            f"{alike[0].line} on has {last.width:,}. Give the header one name for each column, or pass "
            f"{option('skip_rows', alike[0].line - 1)} to start at that line."
        )


def _check_header_is_one_row(rows: list[list[str]], reading: Reading, display_path: str, options: ReadOptions) -> None:
    """Refuse names below the names of their groups, or units below names. Either row then has empty cells."""
    if options.header is not None or len(rows) < 4 or all(rows[0][1:] + rows[1]):
        return
    kinds = readings.CellKinds(rows[1:])
    if kinds.has_name_above_numbers and not kinds.numbers[0].any():
        line = reading.rows[1].line
        raise ShardwrightError(
            f"{display_path}:{line}: this row has words above numbers, so it may be a second row of the header. Pass "
            f"{option('skip_rows', line - 1)} if it holds the names, or {option('header', True)} if it is data. "
            "If it holds units, delete it."
        )


def _title_or_column_error(reading: Reading, display_path: str, other_delimiter: str) -> ShardwrightError:
    line = reading.rows[0].line
    return ShardwrightError(
        f"{display_path}:{reading.title[0].line}: this could be a title above a table that starts at line {line}, or "
        f"the start of one column whose values hold {quote(reading.delimiter)}. Pass {option('skip_rows', line - 1)} "
        f"for the table, or {_delimiter_option(other_delimiter)} for the one column."
    )


def _delimiter_option(mark: str) -> str:
    return option("delimiter", "tab" if mark == "\t" else mark)


def _names(cells: list[str], where: str) -> tuple[str, ...]:
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(cells, 1)]
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (earlier := seen.setdefault(fold_name(name), number)) != number:
            raise ShardwrightError(
                f"{where}: columns {earlier} and {number} are both named {quote(name)}. Rename one, "
                f"pass {option('header', False)} if this row is data, or pass {option('skip_rows')} if the names are "
                "on a later line."
            )
    return tuple(names)


def _notes(reading: Reading, has_header: bool, options: ReadOptions, expected_delimiter: str) -> list[str]:
    line, guesses = reading.rows[0].line, []
    if reading.delimiter != expected_delimiter:
        guesses.append(f"{quote(reading.delimiter)} as the delimiter")
    if reading.title:
        first, last = reading.title[0].line, reading.title[-1].line
        guesses.append(f"{f'line {first}' if first == last else f'lines {first} to {last}'} as a title to leave out")
    if options.header is None:
        guesses.append(f"line {line} as {'the header' if has_header else 'data, with no header'}")
    if reading.has_row_names:
        guesses.append("the first cell of each row, for which the header has no name, as the row's name")
    return [f"took {', and '.join(guesses)}."] if guesses else []
