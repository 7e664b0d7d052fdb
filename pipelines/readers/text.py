"""Plain text: a row for each line that is not blank, or with `--unwrap` for each run of such lines."""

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

    def read(self, piece: FileRange) -> Iterator[RowBatch]:
        batches = (self.text_batch(block, TEXT) for block in self.blocks(piece))
        return self._unwrapped(batches) if self.options.unwrap else batches

    def _unwrapped(self, batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """A batch's last paragraph may go on in the next, so its lines are held back."""
        held, positions = pa.array([], pa.large_string()), np.zeros(0, np.int64)
        for batch in batches:
            lines = pa.concat_arrays([held, pc.ascii_trim_whitespace(batch.columns[TEXT])])
            positions = np.concatenate([positions, batch.positions])
            starts = np.flatnonzero(np.diff(positions, prepend=-1) > 1) if len(lines) else np.zeros(1, np.int64)
            batch.columns[TEXT], batch.positions = _joined(lines, starts), positions[starts[:-1]]
            yield batch
            held, positions = lines.slice(starts[-1]), positions[starts[-1] :]
            if held.nbytes > limits.LINE_BYTES:
                raise ShardwrightError(
                    f"{self.source.shown}:{positions[0]}: no blank line follows within "
                    f"{limits.megabytes(limits.LINE_BYTES)}. Put one between paragraphs, or leave out --unwrap."
                )
        if len(held):
            yield RowBatch({TEXT: _joined(held, np.array([0, len(held)]))}, positions[:1])


def _joined(lines: pa.Array, offsets: np.ndarray) -> pa.Array:
    return pc.binary_join(buffers.lists_from(lines, offsets), pa.scalar(" ", lines.type))
