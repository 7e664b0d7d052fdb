"""CSV and TSV. Each name in the header gives a column of untyped cells, and headerless numbers give a matrix."""

import functools
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pyarrow.compute as pc

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, RangeScan
from shardwright.pipelines.readers import base, delimited, matrix
from shardwright.pipelines.readers.guessing.layout import CsvLayout, guess_layout
from shardwright.pipelines.readers.guessing.names import expected_names
from shardwright.pipelines.readers.line_blocks import LineBlock
from shardwright.pipelines.readers.lines import LineReader
from shardwright.schemas.columns.row_batch import FIX_THE_ROW, BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints

_HEAD_BYTES = 64 << 10
_HEAD_LINES = 20
_MAX_HEAD_BYTES, _MIN_HEAD_LINES = 8 << 20, 3


class CsvReader(LineReader):
    extensions: ClassVar[tuple[str, ...]] = (".csv",)
    needs_decimal_mark = has_named_columns = True
    default_delimiter = ","
    _header_lines: Ints | None = None
    """The lines at which joined files start."""

    @functools.cached_property
    def layout(self) -> CsvLayout:
        blocks: list[LineBlock] = []
        for block in self.blocks(FileRange(source=0), _HEAD_BYTES):
            blocks.append(block)
            is_long = sum(len(block.data) for block in blocks) > _MAX_HEAD_BYTES
            if sum(map(len, blocks)) >= (_MIN_HEAD_LINES if is_long else _HEAD_LINES):
                break
        head, first_line = b"".join(block.data.data for block in blocks), (self.options.skip_rows or 0) + 1
        display_path, expected = self.source.display_path, expected_names(self.context)
        try:
            return guess_layout(head, first_line, display_path, self.options, self.default_delimiter, expected)
        except delimited.TooWideError as error:
            raise self.too_many_values(first_line + error.args[0]) from None

    @property
    def _dialect(self) -> delimited.Dialect:
        return delimited.Dialect.of(self.layout.delimiter, self.options)

    @functools.cached_property
    def _wanted(self) -> dict[str, int]:
        """The index of each wanted column, by name."""
        names = self.layout.names or ()
        if self.layout.width > limits.COLUMNS:
            raise ShardwrightError(
                f"{self.source.display_path}:{self.layout.first_line}: the table has {self.layout.width:,} named "
                f"columns, and the limit is {limits.COLUMNS:,}. Save the numbers with no header, or as .npy."
            )
        return {name: index for index, name in enumerate(names) if self.wants(name)}

    def batch_bytes(self) -> int:
        return base.batch_bytes(len(self.layout.names or ()), self.layout.row_bytes)

    def notes(self) -> list[str]:
        return [*super().notes(), *self.layout.notes]

    @classmethod
    def join_key(cls, data: bytes, options: ReadOptions) -> object:
        return data.partition(b"\n")[0]

    def read_joined(self, files: list[bytes], first_lines: Ints) -> list[RowBatch] | None:
        if not self.layout.has_header or self.layout.first_line != 1:
            return None
        self._header_lines = first_lines[:-1]
        return super().read_joined(files, first_lines)

    def scan(self, file_range: FileRange) -> RangeScan:
        lines, quoted = self.num_skipped(file_range), (False, True)
        for block in self.blocks(file_range):
            lines += len(block)
            ends = {state: delimited.record_ends(block.data, *self._dialect, state)[1] for state in set(quoted)}
            quoted = ends[quoted[0]] < len(block.data), ends[quoted[1]] < len(block.data)
        return RangeScan(lines=lines, ends_in_quotes=quoted)

    def batches(self, file_range: FileRange) -> Iterator[RowBatch]:
        return map(self._batch, self._whole_records(file_range))

    def _whole_records(self, file_range: FileRange) -> Iterator[LineBlock]:
        """Yield blocks of the records that start in the range. The last record may end beyond the range."""
        in_quotes = skipping = file_range.in_quotes
        pending: list[LineBlock] = []
        line = file_range.first_line
        for block in self.blocks(file_range, self.batch_bytes()):
            line = block.first_line + len(block)
            first, last = delimited.record_ends(block.data, *self._dialect, in_quotes)
            in_quotes = last < len(block.data)
            if last:
                whole = block.slice(first if skipping else 0, last)
                if len(whole):
                    yield _concat_blocks([*pending, whole])
                pending, skipping = [], False
            if in_quotes and not skipping:
                self._add_pending(pending, block.slice(last, len(block.data)))
        if not pending:
            return
        rest_of_file = FileRange(source=file_range.source, start=file_range.stop or 0, first_line=line)
        for block in self.blocks(rest_of_file, _HEAD_BYTES) if file_range.stop is not None else ():
            if first := delimited.record_ends(block.data, *self._dialect, True)[0]:
                yield _concat_blocks([*pending, block.slice(0, first)])
                return
            self._add_pending(pending, block)
        raise self._unclosed_quote_error(pending[0], "before the file ends")

    def _add_pending(self, pending: list[LineBlock], block: LineBlock) -> None:
        pending.append(block)
        if sum(len(part.data) for part in pending) > limits.LINE_BYTES:
            raise self._unclosed_quote_error(pending[0], f"within {limits.megabytes(limits.LINE_BYTES)}")

    def _unclosed_quote_error(self, start: LineBlock, limit: str) -> ShardwrightError:
        return ShardwrightError(
            f"{self.source.display_path}:{start.first_line}: a quote in this row is not closed {limit}. "
            f"Close it, or {self._quotes_remedy(start.data)}."
        )

    def _may_have_escapes(self, text: Bytes) -> bool:
        return self.options.escape != "backslash" and b'\\"' in text.tobytes()

    def _quotes_remedy(self, text: Bytes) -> str:
        if self._may_have_escapes(text):
            return f"pass {option('escape', 'backslash')} if a backslash escapes each quote, as Spark writes them"
        return f"pass {option('quotes', False)} if quotes are plain text in this file"

    def _check_quotes_are_meant(self, block: LineBlock, table: delimited.CsvRecords) -> None:
        """Refuse a cell of several lines if every line here, and in the file's head, would be a row by itself."""
        layout, spanning = self.layout, np.flatnonzero(np.diff(table.lines) > 1)
        # A .csv file of one column has no delimiters to show it, and there the extension decides.
        if self.options.quotes or not len(spanning) or (layout.literal_width or 0) < 1 + (layout.delimiter != "\t"):
            return
        widths = np.add.reduceat(block.data == ord(layout.delimiter), block.offsets[:-1], dtype=np.int32) + 1
        # Only the lines that the two readings disagree on are evidence.
        is_row = np.logical_or.reduceat(block.data == delimited.QUOTE, block.offsets[:-1])
        is_row |= np.repeat(np.diff(table.lines) > 1, np.diff(table.lines))
        is_row &= (np.diff(block.offsets) > 1) & (np.arange(len(block)) + block.first_line >= layout.first_line)
        if (widths[is_row] == layout.literal_width).all():
            first, stop = (table.lines[spanning[0] : spanning[0] + 2] + block.first_line).tolist()
            raise ShardwrightError(
                f"{self.source.display_path}:{first}: lines {first} to {stop - 1} are one row if quotes enclose a "
                f"cell, and {stop - first:,} rows if quotes are plain text. Pass {option('quotes', True)} for one row, "
                f"or {option('quotes', False)}."
            )

    def _batch(self, block: LineBlock) -> RowBatch:
        try:
            layout, table = self.layout, delimited.split(block.data, self._dialect)
        except delimited.TooWideError as error:
            raise self.too_many_values(block.first_line + error.args[0]) from None
        self._check_quotes_are_meant(block, table)
        lines = table.lines[:-1] + block.first_line
        batch = RowBatch(delimiter=layout.delimiter, row_names=layout.row_names)
        remaining = np.ones(len(lines), np.bool_)

        def skip(rows: Flags, reason: str) -> None:
            if count := int((rows & remaining).sum()):
                batch.skipped[reason] = count
            remaining[rows] = False

        def reject(row: int, bad: BadRow) -> None:
            if remaining[row]:
                batch.bad.append(bad._replace(position=int(lines[row]), text=block.excerpt(table.lines[row])))
            remaining[row] = False

        is_header = self._headers_among(lines, block)
        for line_index, bad in block.undecodable(self.encoding).items():
            row = int(np.searchsorted(table.lines, line_index, "right")) - 1
            if is_header[row]:
                raise ShardwrightError(f"{self.source.display_path}:{bad.position}: {bad.reason}. {bad.remedy}.")
            if lines[row] >= layout.first_line:
                reject(row, bad)
        remaining &= ~is_header
        widths = np.diff(table.starts)
        # A writer puts "" where the only column has no value, so that the row is not taken for a blank line.
        is_only_cell = (widths == 1) & (layout.width == 1) & (lines > layout.first_line)
        is_quoted = block.data[block.offsets[table.lines[:-1]]] == delimited.QUOTE
        skip((table.filled_widths == 0) & ~(is_only_cell & (is_quoted | layout.has_blank_rows)), "empty row")
        skip(lines < layout.first_line, "line above the header")

        def text_of(row: int) -> Bytes:
            return block.data[slice(*block.offsets[table.lines[row : row + 2]])]

        for row in np.flatnonzero(table.misquoted).tolist():
            remedy = self._quotes_remedy(text_of(row))
            reject(row, BadRow(0, "text follows a closing quote", remedy=f"{FIX_THE_ROW}, {remedy}"))
        for row in np.flatnonzero((widths < layout.width) | (table.filled_widths > layout.width)).tolist():
            reason = f"line {layout.first_line} has {counted(layout.width, 'cell')}, and this row has {widths[row]:,}"
            if self._may_have_escapes(text_of(row)):
                reject(row, BadRow(0, reason, remedy=f"{FIX_THE_ROW}, {self._quotes_remedy(text_of(row))}"))
            reject(row, BadRow(0, reason, common_remedy=f"Check {option('delimiter')} and {option('skip_rows')}"))
        skip(self._repeated_headers(table, remaining), "repeated header")

        batch.positions = lines[remaining]
        if layout.names is None:
            cells = table.cells.take((table.starts[:-1][remaining, None] + np.arange(layout.width)).ravel())
            matrix.fill_from_cells(batch, cells, layout.width, self.context)
        else:
            wanted = self._wanted
            batch.columns = dict(zip(wanted, table.columns(np.flatnonzero(remaining), [*wanted.values()]), strict=True))
            batch.untyped = frozenset(batch.columns)
        return batch

    def _headers_among(self, lines: Ints, block: LineBlock) -> Flags:
        """Which of the records that start at `lines` are the header of a file."""
        if self._header_lines is None:
            return (lines == self.layout.first_line) & self.layout.has_header
        starts = self._header_lines
        is_header = np.isin(lines, starts)
        if is_header.sum() < ((starts >= block.first_line) & (starts < block.first_line + len(block))).sum():
            raise self._unclosed_quote_error(block, "before the file ends")
        return is_header

    def _repeated_headers(self, table: delimited.CsvRecords, candidates: Flags) -> Flags:
        """Find the rows that repeat the header, as happens where files were concatenated."""
        repeated = np.zeros(len(candidates), np.bool_)
        header = list(self.layout.header_cells[: self.layout.width])
        if len(header) == self.layout.width > 1:
            rows, last = np.flatnonzero(candidates), max(column for column, cell in enumerate(header) if cell)
            ends = table.cells.take(table.starts[rows] + last)
            for row in rows[buffers.numbers_of(pc.equal(ends, header[last]).fill_null(False))].tolist():
                first, *others = table.record(row)[: len(header)]
                # After a byte order mark, a quote is plain text.
                repeated[row] = others == header[1:] and first.removeprefix("\ufeff") in (header[0], f'"{header[0]}"')
        return repeated


class TsvReader(CsvReader):
    extensions = (".tsv", ".tab")
    default_delimiter = "\t"


def _concat_blocks(blocks: list[LineBlock]) -> LineBlock:
    if len(blocks) == 1:
        return blocks[0]
    sizes = np.concatenate([np.diff(block.offsets) for block in blocks])
    return LineBlock(np.concatenate([block.data for block in blocks]), ndarrays.offsets_of(sizes), blocks[0].first_line)
