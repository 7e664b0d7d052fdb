"""CSV and TSV. Each name in the header gives a column of untyped cells, and headerless numbers give a matrix."""

import functools
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pyarrow.compute as pc

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.sources import FileRange, RangeScan
from shardwright.pipelines.readers import matrix
from shardwright.pipelines.readers.base import BadRow, RowBatch
from shardwright.pipelines.readers.csv import records
from shardwright.pipelines.readers.csv.layout import CsvLayout, detect_layout
from shardwright.pipelines.readers.lines import LineBlock, LineReader
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Flags

_HEAD_BYTES = 64 << 10
_HEAD_LINES = 20
_LITERAL_QUOTES_REMEDY = f"pass {option('quotes', False)} if quotes are plain text in this file"


class CsvReader(LineReader):
    extensions: ClassVar[tuple[str, ...]] = (".csv",)
    needs_decimal_mark = True
    default_delimiter = ","

    @functools.cached_property
    def layout(self) -> CsvLayout:
        blocks: list[LineBlock] = []
        for block in self.blocks(FileRange(source=0), _HEAD_BYTES):
            blocks.append(block)
            if sum(map(len, blocks)) >= _HEAD_LINES:
                break
        head = b"".join(block.data.data for block in blocks)
        return detect_layout(head, self.source.shown, self.options, self.default_delimiter)

    @property
    def _delimiter_and_quote(self) -> tuple[int, int]:
        return ord(self.layout.delimiter), records.QUOTE if self.options.quotes else records.NO_QUOTE

    def scan(self, file_range: FileRange) -> RangeScan:
        lines, quoted = 0, (False, True)
        for block in self.blocks(file_range):
            lines += len(block)
            ends = {
                state: records.record_ends(block.data, *self._delimiter_and_quote, state)[1] for state in set(quoted)
            }
            quoted = ends[quoted[0]] < len(block.data), ends[quoted[1]] < len(block.data)
        return RangeScan(lines=lines, ends_in_quotes=quoted)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        return map(self._batch, self._whole_records(file_range))

    def _whole_records(self, file_range: FileRange) -> Iterator[LineBlock]:
        """Yield blocks of the records that start in the range. The last record may end beyond the range."""
        in_quotes = skipping = file_range.in_quotes
        pending: list[LineBlock] = []
        line = file_range.first_line
        for block in self.blocks(file_range):
            line = block.first_line + len(block)
            first, last = records.record_ends(block.data, *self._delimiter_and_quote, in_quotes)
            in_quotes = last < len(block.data)
            if last:
                whole = _slice_block(block, first if skipping else 0, last)
                if len(whole):
                    yield _concat_blocks([*pending, whole])
                pending, skipping = [], False
            if in_quotes and not skipping:
                self._add_pending(pending, _slice_block(block, last, len(block.data)))
        if not pending:
            return
        rest_of_file = FileRange(source=file_range.source, start=file_range.stop or 0, first_line=line)
        for block in self.blocks(rest_of_file, _HEAD_BYTES) if file_range.stop is not None else ():
            if first := records.record_ends(block.data, *self._delimiter_and_quote, True)[0]:
                yield _concat_blocks([*pending, _slice_block(block, 0, first)])
                return
            self._add_pending(pending, block)
        raise self._unclosed_quote_error(pending[0], "before the file ends")

    def _add_pending(self, pending: list[LineBlock], block: LineBlock) -> None:
        pending.append(block)
        if sum(len(part.data) for part in pending) > limits.LINE_BYTES:
            raise self._unclosed_quote_error(pending[0], f"within {limits.megabytes(limits.LINE_BYTES)}")

    def _unclosed_quote_error(self, start: LineBlock, limit: str) -> ShardwrightError:
        return ShardwrightError(
            f"{self.source.shown}:{start.first_line}: a quote in this row is not closed {limit}. "
            f"Close it, or {_LITERAL_QUOTES_REMEDY}."
        )

    def _batch(self, block: LineBlock) -> RowBatch:
        layout, table = self.layout, records.split(block.data, *self._delimiter_and_quote)
        lines = table.lines[:-1] + block.first_line
        batch = RowBatch(delimiter=layout.delimiter)
        remaining = np.ones(len(lines), np.bool_)

        def skip(rows: Flags, reason: str) -> None:
            if count := int((rows & remaining).sum()):
                batch.skipped[reason] = count
            remaining[rows] = False

        def reject(row: int, bad: BadRow) -> None:
            if remaining[row]:
                batch.bad.append(bad._replace(position=int(lines[row]), text=block.shown(table.lines[row])))
            remaining[row] = False

        is_header = (lines == layout.first_line) & layout.has_header
        for line_index, bad in block.undecodable(self.encoding).items():
            row = int(np.searchsorted(table.lines, line_index, "right")) - 1
            if is_header[row]:
                raise ShardwrightError(f"{self.source.shown}:{bad.position}: {bad.reason}. {bad.remedy}.")
            if lines[row] >= layout.first_line:
                reject(row, bad)
        remaining &= ~is_header
        skip(table.filled_widths == 0, "empty row")
        skip(lines < layout.first_line, "line above the header")
        for row in np.flatnonzero(table.misquoted).tolist():
            reject(row, BadRow(0, "text follows a closing quote", remedy=f"Fix the row, {_LITERAL_QUOTES_REMEDY}"))
        widths = np.diff(table.starts)
        for row in np.flatnonzero((widths < layout.width) | (table.filled_widths > layout.width)).tolist():
            reason = f"line {layout.first_line} has {layout.width:,} cells, and this row has {widths[row]:,}"
            reject(row, BadRow(0, reason))
        skip(self._repeated_headers(table, remaining), "repeated header")

        batch.positions = lines[remaining]
        if layout.names is None:
            cells = table.cells.take((table.starts[:-1][remaining, None] + np.arange(layout.width)).ravel())
            matrix.fill_from_cells(batch, cells, layout.width, self.context)
        else:
            wanted = {name: index for index, name in enumerate(layout.names) if self.wants(name)}
            batch.columns = dict(zip(wanted, table.columns(np.flatnonzero(remaining), [*wanted.values()]), strict=True))
            batch.untyped = frozenset(batch.columns)
        return batch

    def _repeated_headers(self, table: records.CsvRecords, candidates: Flags) -> Flags:
        """Find the rows that repeat the header, as happens where files were concatenated."""
        repeated = np.zeros(len(candidates), np.bool_)
        names = self.layout.names or ()
        if self.layout.has_header and len(names) > 1:
            rows = np.flatnonzero(candidates)
            ends = table.cells.take(table.starts[rows] + len(names) - 1)
            for row in rows[buffers.numbers_of(pc.equal(ends, names[-1]).fill_null(False))].tolist():
                cells = (cell.removeprefix("\ufeff") for cell in table.record(row))
                repeated[row] = all(cell in (name, "") for cell, name in zip(cells, names, strict=False))
        return repeated


class TsvReader(CsvReader):
    extensions = (".tsv", ".tab")
    default_delimiter = "\t"


def _slice_block(block: LineBlock, start: int, stop: int) -> LineBlock:
    first, last = np.searchsorted(block.offsets, [start, stop]).tolist()
    return LineBlock(block.data[start:stop], block.offsets[first : last + 1] - start, block.first_line + first)


def _concat_blocks(blocks: list[LineBlock]) -> LineBlock:
    if len(blocks) == 1:
        return blocks[0]
    sizes = np.concatenate([np.diff(block.offsets) for block in blocks])
    return LineBlock(np.concatenate([block.data for block in blocks]), ndarrays.offsets_of(sizes), blocks[0].first_line)
