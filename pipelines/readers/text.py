"""Plain text. Each line that is not blank is a row, or with the `unwrap` option each run of such lines is."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import IDS, LABEL, TEXT
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.schema import FeatureSpec, Schema
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers.base import RowBatch
from shardwright.pipelines.readers.lines import LineReader
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.kernels import buffers


class TextReader(LineReader):
    mixes_with_others = False

    @classmethod
    def fixed_schema(cls, options: ReadOptions, label: str | None, tokenized: bool) -> Schema:
        if label not in (None, LABEL):
            raise UsageError(
                f"Plain text has no columns for {option('label')}. Use {option('labels')} or "
                f"{option('label_from_name')}."
            )
        ids = FeatureSpec(dtype="int64", shape=(None,), column=TEXT, tokens=True, missing="never")
        features = {IDS: ids} if tokenized else {TEXT: FeatureSpec(dtype="string", shape=(), missing="never")}
        return Schema(label=label, features=features | ({LABEL: FeatureSpec()} if label else {}))

    def extent(self) -> int:
        return 1 if self.options.unwrap else super().extent()

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        batches = (self.text_batch(block, TEXT) for block in self.blocks(file_range))
        return self._unwrapped(batches) if self.options.unwrap else batches

    def _unwrapped(self, batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """Join lines into paragraphs. A batch's last paragraph may continue in the next batch, so it is held back."""
        pending, positions = pa.array([], pa.large_string()), np.zeros(0, np.int64)
        for batch in batches:
            lines = pa.concat_arrays([pending, pc.ascii_trim_whitespace(batch.columns[TEXT])])
            positions = np.concatenate([positions, batch.positions])
            starts = np.flatnonzero(np.diff(positions, prepend=-1) > 1) if len(lines) else np.zeros(1, np.int64)
            batch.columns[TEXT], batch.positions = _join_lines(lines, starts), positions[starts[:-1]]
            yield batch
            pending, positions = lines.slice(starts[-1]), positions[starts[-1] :]
            if pending.nbytes > limits.LINE_BYTES:
                raise ShardwrightError(
                    f"{self.source.shown}:{positions[0]}: no blank line follows within "
                    f"{limits.megabytes(limits.LINE_BYTES)}. Put one between paragraphs, or leave out "
                    f"{option('unwrap')}."
                )
        if len(pending):
            yield RowBatch({TEXT: _join_lines(pending, np.array([0, len(pending)]))}, positions[:1])


def _join_lines(lines: pa.Array, offsets: np.ndarray) -> pa.Array:
    return pc.binary_join(buffers.lists_from(lines, offsets), pa.scalar(" ", lines.type))
