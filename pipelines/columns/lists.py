"""Turning cells such as `Drama|War` into lists."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.columns import nesting, selection
from shardwright.pipelines.readers.base import RowBatch
from shardwright.schemas.kernels import buffers, ndarrays


def separate_cells(batch: RowBatch, separators: tuple[tuple[str, str], ...]) -> None:
    """`cells.separate` is the plain definition. An empty cell is an empty list. Lists stay as they are."""
    for pattern, separator in separators:
        for name in (name for name in batch.columns if selection.is_among(name, [pattern])):
            column = nesting.flatten(batch.columns[name], untyped=False)
            if column.depth or not (
                nesting.is_text(column.leaves) or nesting.is_number(column.leaves) or column.missing.all()
            ):
                continue
            parts = pc.split_pattern(nesting.as_text(column.leaves).fill_null(""), separator)
            items = pc.ascii_trim(parts.values, " ")
            is_kept = buffers.numbers_of(pc.binary_length(items)) > 0
            offsets = ndarrays.offsets_of(is_kept)[parts.offsets.to_numpy().astype(np.int64)]
            batch.columns[name] = buffers.lists_from(items.filter(pa.array(is_kept)), offsets)
