"""A matrix of numbers separated by whitespace, with no header: `features`, and a `label` at one end."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core import cells as spelled
from shardwright.pipelines.core.names import FEATURES, LABEL
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers.base import BadRow, ReadContext, RowBatch, label_index
from shardwright.pipelines.readers.lines import LineBlock, LineReader
from shardwright.schemas.errors import quote
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

_HEAD_BYTES = 64 << 10


class MatrixReader(LineReader):
    def read(self, piece: FileRange) -> Iterator[RowBatch]:
        for block in self.blocks(piece):
            batch, rows = self._rows(block)
            if len(batch):
                first_line, width = self._first_row
                widths = buffers.numbers_of(pc.list_value_length(rows))
                for row in np.flatnonzero(widths != width).tolist():
                    line = int(batch.positions[row])
                    reason = f"line {first_line} has {width:,} values, and this row has {widths[row]:,}"
                    batch.bad.append(BadRow(line, reason, text=block.shown(line - block.first_line)))
                fitting = np.flatnonzero(widths == width)
                batch.positions = batch.positions[fitting]
                fill_from_cells(batch, rows.take(fitting).flatten(), width, self.context)
            yield batch

    def _rows(self, block: LineBlock) -> tuple[RowBatch, pa.Array]:
        batch = self.text_batch(block, "")
        lines = batch.columns[""] = pc.ascii_trim_whitespace(batch.columns[""])
        comments = buffers.numbers_of(pc.starts_with(lines, "#"))
        if comments.any():
            batch.skipped["comment"] = int(comments.sum())
            batch.keep(np.flatnonzero(~comments))
        return batch, pc.ascii_split_whitespace(batch.columns.pop(""))

    @functools.cached_property
    def _first_row(self) -> tuple[int, int]:
        """The line and the width of the file's first row, which every piece holds its rows to."""
        blocks = map(self._rows, self.blocks(FileRange(source=0), _HEAD_BYTES))
        return next((int(batch.positions[0]), len(rows[0])) for batch, rows in blocks if len(batch))


def fill_from_cells(batch: RowBatch, cells: pa.Array, width: int, context: ReadContext) -> None:
    """Give a batch its columns from the cells of its rows, row by row."""
    decimal = context.options.decimal or ("," if batch.delimiter == ";" else ".")
    parsed = spelled.parse(cells, decimal)
    kinds, values = parsed.kinds.reshape(-1, width), parsed.floats.reshape(-1, width)
    # With no header there is no evidence to settle 1,234 or 1.234 by, so only the decimal mark may appear.
    grouped = parsed.marks.reshape(-1, width) & (spelled.HAS_COMMA if decimal == "." else spelled.HAS_POINT)
    faults = (kinds == spelled.BOOL) | (kinds >= spelled.HUGE_FLOAT) | (grouped > 0)
    features = slice(None)
    if (label := label_index(context, width)) is not None:
        features = slice(1, None) if label == 0 else slice(-1)
        faults[:, label] = False
        batch.columns[LABEL] = _labels(cells, np.arange(label, len(cells), width), parsed)
        batch.untyped = frozenset([LABEL])
    absent = kinds[:, features] <= spelled.ABSENT
    flat = pa.array(values[:, features].ravel(), mask=absent.ravel() if absent.any() else None)
    batch.columns = {FEATURES: pa.FixedSizeListArray.from_arrays(flat, absent.shape[1])} | batch.columns
    faulty = faults.any(axis=1)
    for row in np.flatnonzero(faulty).tolist():
        column = int(faults[row].argmax())
        cell = row * width + column
        fault = "is too large for any float" if parsed.kinds[cell] == spelled.HUGE_FLOAT else "is not a number"
        remedy = "Fix the row, name the --decimal mark or the --format"
        reason = f"value {column + 1:,}: {quote(cells[cell].as_py())} {fault}"
        batch.bad.append(BadRow(int(batch.positions[row]), reason, FEATURES, remedy=remedy))
    if faulty.any():
        batch.keep(np.flatnonzero(~faulty))


def _labels(cells: pa.Array, places: Ints, parsed: spelled.Cells) -> pa.Array:
    """A matrix is saved with one number format throughout, so its 3.000e+00 is the class 3."""
    values = parsed.floats[places]
    whole = (parsed.kinds[places] == spelled.FLOAT) & (np.abs(values) < 2**53) & (values == np.trunc(values))
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(cells.type)
    return pc.if_else(whole, integers, cells.take(places))
