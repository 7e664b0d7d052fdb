"""A matrix of numbers separated by whitespace, with no header. It gives `features`, and any `label` at one end."""

import functools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import FEATURES, LABEL
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers.base import ReadContext, label_index
from shardwright.pipelines.readers.line_blocks import LineBlock
from shardwright.pipelines.readers.lines import LineReader
from shardwright.schemas.columns import cells as cell_parsing
from shardwright.schemas.columns.row_batch import FIX_THE_ROW, BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

_HEAD_BYTES = 64 << 10


class MatrixReader(LineReader):
    def batches(self, file_range: FileRange) -> Iterator[RowBatch]:
        for block in self.blocks(file_range):
            batch, rows = self._rows(block)
            if len(batch):
                first_line, width = self._first_row
                widths = buffers.numbers_of(pc.list_value_length(rows))
                if batch.positions[0] == first_line and self.options.on_bad_row == "stop":
                    self._check_first_is_a_row(batch.positions, widths)
                for row in np.flatnonzero(widths != width).tolist():
                    line = int(batch.positions[row])
                    reason = f"line {first_line} has {width:,} values, and this row has {widths[row]:,}"
                    batch.bad.append(BadRow(line, reason, text=block.excerpt(line - block.first_line)))
                fitting = np.flatnonzero(widths == width)
                batch.positions = batch.positions[fitting]
                fill_from_cells(batch, rows.take(fitting).flatten(), width, self.context)
            yield batch

    def _check_first_is_a_row(self, lines: Ints, widths: Ints) -> None:
        if len(widths) > 2 and widths[0] != widths[1] and (widths[1:] == widths[1]).all():
            raise ShardwrightError(
                f"{self.source.display_path}:{lines[0]}: this line has {counted(int(widths[0]), 'value')}, and the "
                f"rows below it have {widths[1]:,}. If it is no row, pass {option('skip_rows', int(lines[0]))}."
            )

    def _rows(self, block: LineBlock) -> tuple[RowBatch, pa.Array]:
        for row in block.long_lines(2 * limits.ROW_VALUES):
            is_space = block.data[block.offsets[row] : block.offsets[row + 1]] <= ord(" ")
            if np.count_nonzero(is_space[1:] > is_space[:-1]) > limits.ROW_VALUES:
                raise self.too_many_values(block.first_line + row)
        batch = self.text_batch(block, "")
        lines = batch.columns[""] = pc.ascii_trim_whitespace(batch.columns[""])
        comments = buffers.numbers_of(pc.starts_with(lines, "#"))
        if comments.any():
            batch.skipped["comment"] = int(comments.sum())
            batch.keep(np.flatnonzero(~comments))
        return batch, pc.ascii_split_whitespace(batch.columns.pop(""))

    @functools.cached_property
    def _first_row(self) -> tuple[int, int]:
        """The line number and the width of the file's first row. The rows of every range must have this width."""
        blocks = map(self._rows, self.blocks(FileRange(source=0), _HEAD_BYTES))
        return next((int(batch.positions[0]), len(rows[0])) for batch, rows in blocks if len(batch))


def fill_from_cells(batch: RowBatch, cells: pa.Array, width: int, context: ReadContext) -> None:
    """Set a batch's columns from `cells`, which holds the cells of its rows in row-major order."""
    decimal = context.options.decimal or ("," if batch.delimiter == ";" else ".")
    parsed = cell_parsing.parse(cells, decimal)
    kinds, values = parsed.kinds.reshape(-1, width), parsed.floats.reshape(-1, width)
    # Without a header, nothing shows whether 1,234 or 1.234 groups thousands, so only the decimal mark is allowed.
    grouped = parsed.marks.reshape(-1, width) & (cell_parsing.HAS_COMMA if decimal == "." else cell_parsing.HAS_POINT)
    is_bad_cell = (kinds == cell_parsing.BOOL) | (kinds >= cell_parsing.HUGE_FLOAT) | (grouped > 0)
    features = slice(None)
    if (label := label_index(context, width, may_have_header=bool(batch.delimiter))) is not None:
        features = slice(1, None) if label == 0 else slice(-1)
        is_bad_cell[:, label] = False
        batch.columns[LABEL] = _labels(cells, np.arange(label, len(cells), width), parsed)
        batch.untyped = frozenset([LABEL])
    absent = kinds[:, features] <= cell_parsing.ABSENT
    flat = pa.array(values[:, features].ravel(), mask=absent.ravel() if absent.any() else None)
    batch.columns = {FEATURES: pa.FixedSizeListArray.from_arrays(flat, absent.shape[1])} | batch.columns
    is_bad_row = is_bad_cell.any(axis=1)
    for row in np.flatnonzero(is_bad_row).tolist():
        column = int(is_bad_cell[row].argmax())
        cell = row * width + column
        problem = "is too large for any float" if parsed.kinds[cell] == cell_parsing.HUGE_FLOAT else "is not a number"
        remedy = f"{FIX_THE_ROW}, set {option('decimal')} or {option('format')}"
        reason = f"value {column + 1:,}: {quote(cells[cell].as_py())} {problem}"
        is_at_an_end = label is None and column in (0, width - 1) and is_bad_cell[row].sum() == 1
        common = _remedy_for_all(cells[cell].as_py(), ("last" if column else "first") if is_at_an_end else None)
        batch.bad.append(BadRow(int(batch.positions[row]), reason, FEATURES, remedy=remedy, common_remedy=common))
    if is_bad_row.any():
        batch.keep(np.flatnonzero(~is_bad_row))


def _remedy_for_all(cell: str, end: str | None) -> str:
    if mark := re.fullmatch(r"[-+]?[0-9]*([.,])[0-9]+", cell):
        return f"Pass {option('decimal', mark[1])}"
    return f"If that value is the label, pass {option('label', end)}" if end else ""


def _labels(cells: pa.Array, indices: Ints, parsed: cell_parsing.Cells) -> pa.Array:
    """The label cells as text. A matrix is saved in one number format throughout, so 3.000e+00 becomes class 3."""
    values = parsed.floats[indices]
    whole = (parsed.kinds[indices] == cell_parsing.FLOAT) & (np.abs(values) < 2**53) & (values == np.trunc(values))
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(cells.type)
    return pc.if_else(whole, integers, cells.take(indices))
