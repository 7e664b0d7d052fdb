"""What the readers of Arrow's own types share: a column for each column, with struct fields joined by dots."""

from collections.abc import Iterator

import pyarrow as pa

from shardwright.pipelines.core.names import fold_name
from shardwright.pipelines.readers.arrays import arrays_of
from shardwright.pipelines.readers.base import Reader
from shardwright.schemas.errors import ShardwrightError, quote


class ColumnarReader(Reader):
    def columns_of(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        if self.context.for_transform:
            return dict(zip(batch.schema.names, batch.columns, strict=True))
        return flat_columns(batch, self)


def flat_columns(batch: pa.RecordBatch, reader: Reader) -> dict[str, pa.Array]:
    """The columns of a batch that a reader wants."""
    columns = list(_flattened(batch.schema.names, batch.columns, reader))
    check_distinct([name for name, _ in columns], reader.source.shown)
    return dict(columns)


def _flattened(names: list[str], arrays: list[pa.Array], reader: Reader) -> Iterator[tuple[str, pa.Array]]:
    for name, array in zip(names, arrays, strict=True):
        if not reader.wants(name):
            continue
        if pa.types.is_struct(array.type):
            yield from _flattened([f"{name}.{field.name}" for field in array.type], array.flatten(), reader)
        elif isinstance(array.type, pa.FixedShapeTensorType) and not array.null_count:
            yield name, arrays_of(array.to_numpy_ndarray())
        else:
            yield name, array


def check_distinct(names: list[str], shown: str) -> None:
    seen = set()
    for name in names:
        if fold_name(name) in seen:
            raise ShardwrightError(f"{shown}: two columns have one name, {quote(name)}. Rename one of them.")
        seen.add(fold_name(name))
