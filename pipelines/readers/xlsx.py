"""Excel's workbooks. Each sheet is spelled as CSV and read as CSV is, so the two give the same dataset."""

import collections
import contextlib
import csv
import dataclasses
import datetime
import functools
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import streams
from shardwright.pipelines.readers.base import ReadContext, Reader, reporting_damage
from shardwright.pipelines.readers.csv import CsvReader
from shardwright.pipelines.readers.guessing.layout import CsvLayout
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.formatting import listed
from shardwright.schemas.text.cells import fold_name

_ALL_SHEETS = "*"
"""No sheet's name may hold this character."""
_SHEET_POSITIONS = 1 << 28
"""A row's position is its number in its sheet, plus this for each sheet that was read before."""
_ROWS_AT_ONCE = 200
_LINE_BREAK = "\uffff"
"""Stands for a line break inside a cell, so that line N is row N. XML does not allow the character."""
_LINE_BREAKS = re.compile(r"\r\n?|\n")
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_ZERO_PADDED = re.compile("00+")
"""A number format such as 00000, in which postal codes are shown."""
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')
_TOTAL = re.compile(r"\b((sub)?total[es]?|sum(me)?|gesamt|ergebnis)\b", re.IGNORECASE)
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"


class XlsxReader(Reader):
    extensions = (".xlsx", ".xlsm")
    counts = "line"
    decimal_numbers = needs_decimal_mark = True

    def __init__(self, source: Source, context: ReadContext) -> None:
        super().__init__(source, context)
        self._sheets: list[Source] = []
        self._notes: list[str] = []

    def may_hold_media(self) -> bool:
        return True

    def notes(self) -> list[str]:
        return self._notes

    def origin(self, position: int) -> tuple[Source, int]:
        if not self._sheets:  # The rows came through a transform, and this reader has read none.
            with contextlib.closing(_Workbook(self.source)) as workbook:
                self._sheets = [_SheetReader(self, workbook, name).source for name in self._choose_sheets(workbook)]
        sheet, row = divmod(position, _SHEET_POSITIONS)
        return (self._sheets[sheet], row) if position > 0 else (self.source, position)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        self._sheets, self._notes = [], []
        with contextlib.closing(_Workbook(self.source)) as workbook:
            sheets = [_SheetReader(self, workbook, name) for name in self._choose_sheets(workbook)]
            self._sheets = [sheet.source for sheet in sheets]
            for number, sheet in enumerate(sheets):
                _check_same_columns(sheet, sheets[0])
                self._notes += [f"in the sheet {quote(sheet.name)}, {note}" for note in sheet.notes()]
                for batch in sheet.read(FileRange(source=0)):
                    start = number * _SHEET_POSITIONS
                    batch.positions = batch.positions + start
                    batch.bad = [bad._replace(position=bad.position + start) for bad in batch.bad]
                    yield batch

    def _choose_sheets(self, workbook: "_Workbook") -> list[str]:
        filled = list(filter(workbook.has_values, workbook.sheet_names))
        wanted, display_path = self.options.sheet, self.source.display_path
        if _ALL_SHEETS in wanted or (not wanted and len(filled) < 2):
            return filled
        names = listed(list(map(quote, filled)), 20)
        if not wanted:
            raise ShardwrightError(
                f"{display_path}: several sheets hold cells: {names}. Name the table's sheet, as in "
                f"{option('sheet', filled[0])}, or pass {option('sheet', _ALL_SHEETS)} if all are parts of one table."
            )
        by_folded = {name.casefold(): name for name in workbook.sheet_names}
        for name in (name for name in wanted if name.casefold() not in by_folded):
            raise ShardwrightError(
                f"{display_path}: no sheet is named {quote(name)}. Give {option('sheet')} one of {names}."
            )
        chosen = {by_folded[name.casefold()] for name in wanted}
        if left_out := [quote(name) for name in filled if name not in chosen]:
            self._notes.append(f"left out the other sheets: {listed(left_out)}.")
        return [name for name in filled if name in chosen]


def check_no_other_sheets(known: list[Source], options: ReadOptions, base: Manifest) -> None:
    """An append knows a file by its bytes, and so would pass over the other sheets of one that the dataset has."""
    if list(options.sheet) not in [each.get("sheet", []) for each in base.jobs]:
        for source in (source for source in known if source.format == "xlsx"):
            raise ShardwrightError(
                f"{source.display_path}: the dataset already has rows of this workbook, which were read with another "
                f"{option('sheet')}. Name all its sheets in one job, with {option('overwrite', True)} in place of "
                f"{option('append', True)}."
            )


def _check_same_columns(sheet: "_SheetReader", first: "_SheetReader") -> None:
    own, others = ({*map(fold_name, each.layout.names or ()), each.layout.width} for each in (sheet, first))
    if own != others:
        raise ShardwrightError(
            f"{sheet.source.display_path}: its columns are not those of the sheet {quote(first.name)}. Give "
            f"{option('sheet')} only the sheets of one table."
        )


class _SheetReader(CsvReader):
    """Reads one sheet, as the CSV that `chunks` makes of it."""

    encoding = None

    def __init__(self, book_reader: XlsxReader, workbook: "_Workbook", name: str) -> None:
        source, context = book_reader.source, book_reader.context
        options = context.options.replace(delimiter=",", quotes=True, escape="quote")
        sheet = source.replace(display_path=f"{source.display_path}[{name}]", name=f"{source.name}[{name}]")
        super().__init__(sheet, dataclasses.replace(context, options=options))
        self.name, self._workbook, self.unread = name, workbook, book_reader.unread

    @functools.cached_property
    def layout(self) -> CsvLayout:
        layout = super().layout
        names = layout.names and tuple(name.replace(_LINE_BREAK, "\n").strip() for name in layout.names)
        return dataclasses.replace(layout, names=names, has_blank_rows=False)

    def batches(self, file_range: FileRange) -> Iterator[RowBatch]:
        for batch in super().batches(file_range):
            if (is_total := np.isin(batch.positions, list(self._workbook.rows_of_totals[self.name]))).any():
                batch.skipped["row of totals"] = int(is_total.sum())
                batch.keep(np.flatnonzero(~is_total))
            for name, cells in batch.columns.items():
                if pa.types.is_large_string(cells.type):
                    batch.columns[name] = pc.replace_substring(cells, _LINE_BREAK, "\n")
            yield batch

    def chunks(self, file_range: FileRange, size: int) -> Iterator[bytes]:
        rows, text = self._workbook.rows(self.name, self.options.decimal or "."), io.StringIO()
        # A sheet stores no empty cells at the end of a row, and its stated width cannot be trusted.
        head = list(itertools.islice(rows, _ROWS_AT_ONCE + (self.options.skip_rows or 0)))
        writer, width = csv.writer(text, lineterminator="\n"), max(map(len, head), default=0)
        for row in itertools.chain(head, rows):
            width = max(width, len(row))
            writer.writerow(row + [""] * (width - len(row)) if row else [])
            if text.tell() >= size:
                yield text.getvalue().encode()
                text.seek(0)
                text.truncate()
        yield text.getvalue().encode()


class _Workbook:
    """The cells of a workbook as text. Whatever openpyxl raises becomes our error, and its warnings are not shown."""

    def __init__(self, source: Source) -> None:
        self._source, self._opened = source, contextlib.ExitStack()
        self.rows_of_totals: dict[str, set[int]] = collections.defaultdict(set)
        """By sheet, among the rows that were read so far."""
        start = source.read(0, 16)
        if start.startswith(_OLE_MAGIC):
            raise ShardwrightError(
                f"{source.display_path}: the workbook has a password, or is an old .xls. Save it as .xlsx with no "
                "password."
            )
        if compression := streams.compression_in(start, ReadOptions()):
            raise ShardwrightError(
                f"{source.display_path}: a workbook cannot be read through {compression}. Unpack the file."
            )
        with self._calling_openpyxl():
            self._values = self._load(data_only=True)
            self.sheet_names: list[str] = [sheet.title for sheet in self._values.worksheets]

    def close(self) -> None:
        self._opened.close()

    def _load(self, data_only: bool) -> Any:
        import openpyxl  # Slow to load, and only this reader needs it.

        file = self._opened.enter_context(self._source.open())
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state a wrong size, at which openpyxl would stop.
        return book

    @functools.cached_property
    def _formulas(self) -> Any:
        """openpyxl gives either the values or the formulas. This second copy is loaded only if a cell is in doubt."""
        return self._load(data_only=False)

    @functools.cached_property
    def _placeholders(self) -> tuple[object, ...]:
        """What a formula's cell holds if a program that calculates nothing wrote it. XlsxWriter puts 0 there."""
        with self._source.open() as file, zipfile.ZipFile(file) as parts:
            settings = b"".join(parts.read(name) for name in parts.namelist() if name.endswith("/workbook.xml"))
        return (None, 0, datetime.time()) if _NEVER_CALCULATED.search(settings) else (None,)

    def has_values(self, name: str) -> bool:
        with self._calling_openpyxl():
            return any(value not in (None, "") for row in self._values[name].values for value in row)

    def rows(self, name: str, decimal: str) -> Iterator[list[str]]:
        """Every row from the first, without the empty cells at its end."""
        rows = self._rows(name, decimal)
        while True:
            with self._calling_openpyxl():
                some = list(itertools.islice(rows, _ROWS_AT_ONCE))
            if not some:
                return
            yield from some

    def _rows(self, name: str, decimal: str) -> Iterator[list[str]]:
        from openpyxl.cell.read_only import EMPTY_CELL

        copy: Iterator[tuple[int, Any]] | None = None
        for number, cells in enumerate(self._values[name].iter_rows(), 1):
            row = [_text_of(cell, decimal) for cell in cells]
            while row and not row[-1]:
                row.pop()
            doubtful = {
                cell.column
                for cell in cells
                if cell.value in self._placeholders and cell.data_type in ("n", "d") and cell is not EMPTY_CELL
            }
            is_named_total = _TOTAL.search(next(filter(None, row), "")[:40])
            if doubtful or is_named_total:
                copy = copy or enumerate(self._formulas[name].iter_rows(), 1)
                formulas = [cell for cell in next(each for at, each in copy if at == number) if cell.data_type == "f"]
                if is_named_total and any(map(_sums_its_column, formulas)):
                    self.rows_of_totals[name].add(number)
                elif lacking := [cell.coordinate for cell in formulas if cell.column in doubtful]:
                    raise ShardwrightError(
                        f"{self._source.display_path}[{name}]:{number}: the formula in {lacking[0]} was never "
                        "calculated, so the file lacks its value. Open the workbook in a spreadsheet program, "
                        "recalculate it, and save it."
                    )
            yield row

    @contextlib.contextmanager
    def _calling_openpyxl(self) -> Iterator[None]:
        """openpyxl lets through whatever zipfile, the XML parser and its own checks raise."""
        remedy = "Copy it again, or save it as .xlsx"
        with reporting_damage(self._source, "a workbook", Exception, remedy=remedy), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # They are about what it could not save again.
            yield


def _sums_its_column(cell: Any) -> bool:
    """Whether a formula is a sum of cells above it, or the total that Excel puts under a table."""
    own = rf"\$?{cell.column_letter}\$?[0-9]+"
    return bool(re.fullmatch(rf"=SUM\({own}:{own}\)|=SUBTOTAL\(.*", str(cell.value)))


def _text_of(cell: Any, decimal: str) -> str:
    """A number keeps all its digits, however few the sheet shows. A date is in ISO 8601, however it is shown."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        value = _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value) if "_x" in value else value
        return _LINE_BREAKS.sub(_LINE_BREAK, value)
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 2**53):
        return repr(value).replace(".", decimal)
    if isinstance(value, int | float):
        shown = cell.number_format
        return str(int(value)).zfill(len(shown) if _ZERO_PADDED.fullmatch(shown) else 0)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and ":" not in cell.number_format:
        return str(value.date())
    if isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        return f"{'-' * (value < datetime.timedelta())}{hours}{str(rest).removeprefix('0')}"
    return str(value)
