"""What the readers of Arrow's own types share: a column for each column, with struct fields joined by dots.

A list of structs gives a list for each field, and a map gives the lists `key` and `value`.
"""

import contextlib
import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core.limits import NESTING
from shardwright.pipelines.core.names import PANDAS_INDEX
from shardwright.pipelines.readers import streams
from shardwright.pipelines.readers.arrays import arrays_of
from shardwright.pipelines.readers.base import Reader, reporting_damage
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.text.cells import fold_name

_STRING_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_KEY = b"huggingface"
_UNLABELLED = -1


class ColumnarReader(Reader):
    def may_hold_media(self) -> bool:
        return True

    def columns_of(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        if self.context.for_transform:
            return dict(zip(batch.schema.names, batch.columns, strict=True))
        return flat_columns(batch, self)


class ColumnarFileReader(ColumnarReader):
    """Reads a file that another program wrote, and whose schema may carry that program's notes."""

    _has_index = False
    _class_names: dict[str, list[str]]

    @abstractmethod
    def file_schema(self) -> pa.Schema: ...

    def notes(self) -> list[str]:
        remedy = "To keep it, call reset_index() before saving."
        return [f"left out the index that pandas saved with no name. {remedy}"] * self._has_index

    @contextlib.contextmanager
    def open_uncompressed(self, format_name: str) -> Iterator[IO[bytes]]:
        """Open the file for seeking. Arrow's errors in the block become ours."""
        display_path = self.source.display_path
        if compression := streams.compression_of(self.source, self.options):
            raise ShardwrightError(
                f"{display_path}: {format_name} is read from its end, which {compression} does not allow. "
                f"Unpack the file; {format_name} compresses itself."
            )
        streams.refuse_unreadable(self.source.read(0, streams.NUM_BYTES), display_path)
        errors = pa.ArrowException, OSError, UnicodeDecodeError
        with self.source.open() as file, reporting_damage(self.source, format_name, *errors):
            yield file

    def choose_columns(self, schema: pa.Schema) -> list[str]:
        """The names of the columns to read. Call this before `row_batches`."""
        names = [name for name in schema.names if not name.startswith(PANDAS_INDEX)]
        check_distinct(names, self.source.display_path)
        self._has_index, self._class_names = len(names) < len(schema.names), class_names(schema)
        return list(filter(self.wants, names)) or names[:1]

    def row_batches(self, batches: Iterable[pa.RecordBatch], position: int) -> Iterator[RowBatch]:
        """`position` is that of the first row."""
        for batch in batches:
            columns = self.columns_of(batch)
            class_names = {name: names for name, names in self._class_names.items() if name in columns}
            columns |= {name: nesting.map_leaves(columns[name], _unlabelled_as_null) for name in class_names}
            yield RowBatch(columns, np.arange(position, position + len(batch)), class_names=class_names)
            position += len(batch)


def flat_columns(batch: pa.RecordBatch, reader: Reader) -> dict[str, pa.Array]:
    """The columns of a batch that a reader wants."""
    columns = list(_flattened(batch.schema.names, batch.columns, reader))
    check_distinct([name for name, _ in columns], reader.source.display_path)
    return dict(columns)


def _flattened(names: list[str], arrays: list[pa.Array], reader: Reader) -> Iterator[tuple[str, pa.Array]]:
    for name, array in zip(names, arrays, strict=True):
        if not reader.wants(name):
            continue
        if reader.keeps_whole(name):
            yield name, array
            continue
        array = nesting.map_as_list(array) if pa.types.is_map(array.type) else array
        if pa.types.is_struct(array.type):
            yield from _flattened([f"{name}.{field.name}" for field in array.type], array.flatten(), reader)
        elif isinstance(nesting.leaf_type(array.type), pa.StructType | pa.MapType):
            for inner, values in _flattened([name], [array.flatten()], reader):
                yield inner, nesting.with_values(array, values)
        elif isinstance(array.type, pa.FixedShapeTensorType) and not array.null_count:
            yield name, arrays_of(array.to_numpy_ndarray())
        else:
            yield name, array


def resized(batches: Iterable[pa.RecordBatch], num_bytes: int, is_checked: bool = False) -> Iterator[pa.RecordBatch]:
    """Check a file's batches, and join or divide them so that each has about `num_bytes` when it is decoded."""
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    for whole in batches:
        whole.validate(full=not is_checked)
        for batch, size in _divided(whole, 2 * num_bytes):
            held, held_bytes = [*held, batch], held_bytes + size
            if held_bytes >= num_bytes // 2:
                yield held[0] if len(held) == 1 and batch is whole else pa.concat_batches(held)
                held, held_bytes = [], 0
    if held:
        yield pa.concat_batches(held)


def _divided(batch: pa.RecordBatch, max_bytes: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    size = sum(map(_decoded_bytes, batch.columns))
    if size <= max_bytes or len(batch) < 2:
        yield batch, size
    else:
        yield from _divided(batch.slice(0, len(batch) // 2), max_bytes)
        yield from _divided(batch.slice(len(batch) // 2), max_bytes)


def _decoded_bytes(array: pa.Array) -> int:
    """Booleans and nulls take a byte or more each once they are converted."""
    if nesting.is_list(array.type):
        return len(array) + _decoded_bytes(array.flatten())
    if pa.types.is_struct(array.type):
        return sum(map(_decoded_bytes, array.flatten()))
    if pa.types.is_dictionary(array.type) and array.type.value_type in _STRING_TYPES:
        lengths = pc.binary_length(array.dictionary.cast(pa.large_binary()))
        return len(array) + (pc.sum(lengths.take(array.indices)).as_py() or 0)
    if pa.types.is_string_view(array.type) or pa.types.is_binary_view(array.type):
        return array.cast(pa.large_binary()).nbytes  # A slice of views counts the buffers of the whole array.
    return max(array.nbytes, len(array))


def check_distinct(names: list[str], display_path: str) -> None:
    seen = set()
    for name in names:
        if fold_name(name) in seen:
            raise ShardwrightError(f"{display_path}: two columns have one name, {quote(name)}. Rename one of them.")
        seen.add(fold_name(name))


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of the classes of each `ClassLabel` column, by the column's dotted name."""
    try:
        features = json.loads((schema.metadata or {})[_KEY])["info"]["features"].items()
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        return {}
    return dict(found for name, feature in features for found in _class_labels(name, feature, NESTING))


def _class_labels(name: str, feature: Any, max_depth: int) -> Iterator[tuple[str, list[str]]]:
    if not max_depth or not isinstance(feature, list | dict):
        return
    if isinstance(feature, list):
        inner = [(name, element) for element in feature]
    elif feature.get("_type") == "ClassLabel":
        names, inner = feature.get("names"), []
        if isinstance(names, list) and 0 < len(names) == len(set(map(str, names))):
            yield name, list(map(str, names))
    elif "_type" in feature:
        inner = [(name, feature.get("feature"))]
    else:
        inner = [(f"{name}.{key}", value) for key, value in feature.items()]
    for inner_name, inner_feature in inner:
        yield from _class_labels(inner_name, inner_feature, max_depth - 1)


def _unlabelled_as_null(ids: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(ids, _UNLABELLED), None, ids) if pa.types.is_signed_integer(ids.type) else ids
