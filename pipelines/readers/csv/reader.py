"""CSV and TSV: a column of untyped cells for each name in the header, or a matrix if there is no header."""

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
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Flags

_HEAD_BYTES = 64 << 10
_HEAD_LINES = 20
_STRAY_QUOTES = "pass --no-quotes if quotes are plain text in this file"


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
    def _marks(self) -> tuple[int, int]:
        return ord(self.layout.delimiter), records.QUOTE if self.options.quotes else records.NO_QUOTE

    def scan(self, piece: FileRange) -> RangeScan:
        lines, quoted = 0, (False, True)
        for block in self.blocks(piece):
            lines += len(block)
            ends = {state: records.record_ends(block.data, *self._marks, state)[1] for state in set(quoted)}
            quoted = ends[quoted[0]] < len(block.data), ends[quoted[1]] < len(block.data)
        return RangeScan(lines=lines, ends_in_quotes=quoted)

    def read(self, piece: FileRange) -> Iterator[RowBatch]:
        return map(self._batch, self._whole_records(piece))

    def _whole_records(self, piece: FileRange) -> Iterator[LineBlock]:
        """The records that start in the piece. The last may end beyond it."""
        in_quotes = skipping = piece.in_quotes
        held: list[LineBlock] = []
        line = piece.first_line
        for block in self.blocks(piece):
            line = block.first_line + len(block)
            first, last = records.record_ends(block.data, *self._marks, in_quotes)
            in_quotes = last < len(block.data)
            if last:
                whole = _part(block, first if skipping else 0, last)
                if len(whole):
                    yield _joined([*held, whole])
                held, skipping = [], False
            if in_quotes and not skipping:
                self._hold(held, _part(block, last, len(block.data)))
        if not held:
            return
        beyond = FileRange(source=piece.source, start=piece.stop or 0, first_line=line)
        for block in self.blocks(beyond, _HEAD_BYTES) if piece.stop is not None else ():
            if first := records.record_ends(block.data, *self._marks, True)[0]:
                yield _joined([*held, _part(block, 0, first)])
                return
            self._hold(held, block)
        raise self._unclosed(held[0], "before the file ends")

    def _hold(self, held: list[LineBlock], block: LineBlock) -> None:
        held.append(block)
        if sum(len(part.data) for part in held) > limits.LINE_BYTES:
            raise self._unclosed(held[0], f"within {limits.megabytes(limits.LINE_BYTES)}")

    def _unclosed(self, start: LineBlock, limit: str) -> ShardwrightError:
        return ShardwrightError(
            f"{self.source.shown}:{start.first_line}: a quote in this row is not closed {limit}. "
            f"Close it, or {_STRAY_QUOTES}."
        )

    def _batch(self, block: LineBlock) -> RowBatch:
        layout, table = self.layout, records.split(block.data, *self._marks)
        lines = table.lines[:-1] + block.first_line
        batch = RowBatch(delimiter=layout.delimiter)
        left = np.ones(len(lines), np.bool_)

        def skip(rows: Flags, reason: str) -> None:
            if count := int((rows & left).sum()):
                batch.skipped[reason] = count
            left[rows] = False

        def reject(row: int, bad: BadRow) -> None:
            if left[row]:
                batch.bad.append(bad._replace(position=int(lines[row]), text=block.shown(table.lines[row])))
            left[row] = False

        is_header = (lines == layout.first_line) & layout.has_header
        for number, bad in block.undecodable(self.encoding).items():
            row = int(np.searchsorted(table.lines, number, "right")) - 1
            if is_header[row]:
                raise ShardwrightError(f"{self.source.shown}:{bad.position}: {bad.reason}. {bad.remedy}.")
            if lines[row] >= layout.first_line:
                reject(row, bad)
        left &= ~is_header
        skip(table.filled == 0, "empty row")
        skip(lines < layout.first_line, "line above the header")
        for row in np.flatnonzero(table.misquoted).tolist():
            reject(row, BadRow(0, "text follows a closing quote", remedy=f"Fix the row, {_STRAY_QUOTES}"))
        widths = np.diff(table.starts)
        for row in np.flatnonzero((widths < layout.width) | (table.filled > layout.width)).tolist():
            reason = f"line {layout.first_line} has {layout.width:,} cells, and this row has {widths[row]:,}"
            reject(row, BadRow(0, reason))
        skip(self._repeated_headers(table, left), "repeated header")

        batch.positions = lines[left]
        if layout.names is None:
            cells = table.cells.take((table.starts[:-1][left, None] + np.arange(layout.width)).ravel())
            matrix.fill_from_cells(batch, cells, layout.width, self.context)
        else:
            wanted = {name: place for place, name in enumerate(layout.names) if self.wants(name)}
            batch.columns = dict(zip(wanted, table.columns(np.flatnonzero(left), [*wanted.values()]), strict=True))
            batch.untyped = frozenset(batch.columns)
        return batch

    def _repeated_headers(self, table: records.CsvRecords, candidates: Flags) -> Flags:
        """Files that were joined end to end keep a header at each seam."""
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


def _part(block: LineBlock, start: int, stop: int) -> LineBlock:
    first, last = np.searchsorted(block.offsets, [start, stop]).tolist()
    return LineBlock(block.data[start:stop], block.offsets[first : last + 1] - start, block.first_line + first)


def _joined(blocks: list[LineBlock]) -> LineBlock:
    if len(blocks) == 1:
        return blocks[0]
    sizes = np.concatenate([np.diff(block.offsets) for block in blocks])
    return LineBlock(np.concatenate([block.data for block in blocks]), ndarrays.offsets_of(sizes), blocks[0].first_line)
