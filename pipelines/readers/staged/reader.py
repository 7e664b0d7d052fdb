"""Reading staged rows as an input. A range is a run of frames."""

from collections.abc import Iterator

import numpy as np

from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers.columnar import ColumnarReader
from shardwright.pipelines.readers.staged import frames
from shardwright.schemas.columns.rows import RowBatch


class TableReader(ColumnarReader):
    """Reads a table that was given in memory, such as a DataFrame."""

    def extent(self) -> int:
        return max(len(frames.frame_starts(self.source.path, self.source.num_bytes)) - 1, 1)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        wanted = slice(file_range.start, file_range.stop)
        for first_row, batch in frames.read_frames(self.source.path, self.source.num_bytes, wanted):
            yield RowBatch(self.columns_of(batch), np.arange(len(batch)) + first_row + 1)


class CollectionReader(TableReader):
    """Reads part of a PCollection."""

    has_positions = False
    same_columns = False
