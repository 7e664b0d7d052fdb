"""Avro's container files. Their records become Arrow columns of the types that the file's schema declares."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base, streams
from shardwright.pipelines.readers.columnar import ColumnarReader, check_distinct
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote

_VALUE = "value"
"""The only column of a file whose values are not records. Spark names it so too."""
_PLAIN_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.large_binary(),
    "fixed": pa.large_binary(),
    "string": pa.large_string(),
    "enum": pa.large_string(),
}
_TIME_TYPES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{
        ("long", f"{prefix}timestamp-{name}"): pa.timestamp(unit, zone)
        for prefix, zone in (("", "UTC"), ("local-", None))
        for name, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
    },
}
_DECIMAL128_DIGITS, _DECIMAL256_DIGITS = 38, 76
_MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 1, 1 << 16
_PYTHON_OVERHEAD = 4
"""Records as Python objects take several times their size in Arrow, so batches are this much smaller."""


class AvroReader(ColumnarReader):
    extensions = (".avro",)
    magic = (b"Obj\x01",)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        import fastavro  # Slow to load, and only this reader needs it.

        with streams.open_stream(self.source, self.options) as stream:
            # fastavro lets through whatever its codecs and Python's own types raise.
            with base.reporting_damage(self.source, "Avro", Exception):
                records = fastavro.reader(stream)  # type: ignore[arg-type]
            schema: Any = records.writer_schema
            is_record = isinstance(schema, dict) and schema["type"] == "record"
            columns = self._columns(schema, schema["fields"] if is_record else [{"name": _VALUE, "type": schema}])
            rows: Iterator[Any] = records if is_record else ({_VALUE: value} for value in records)
            position, num_rows = 1, _MIN_BATCH_ROWS
            while True:
                with base.reporting_damage(self.source, "Avro", Exception):
                    some = list(itertools.islice(rows, num_rows))
                if not some:
                    return
                arrays = [self._array(name, column, some) for name, column in columns.items()]
                batch = pa.record_batch(arrays, list(columns))
                yield RowBatch(self.columns_of(batch), np.arange(position, position + len(some)))
                position += len(some)
                fitting = len(some) * base.BATCH_BYTES // (_PYTHON_OVERHEAD * batch.nbytes + 1)
                num_rows = max(min(fitting, _MAX_BATCH_ROWS), _MIN_BATCH_ROWS)

    def _columns(self, schema: Any, fields: list[dict]) -> dict[str, "_Column"]:
        check_distinct([field["name"] for field in fields], self.source.display_path)
        named, columns = dict(_named_types(schema)), {}
        for field in [field for field in fields if self.wants(field["name"])] or fields[:1]:
            try:
                columns[field["name"]] = _column(field["type"], named, ())
            except _NoArrowTypeError as error:
                raise self._column_error(field["name"], str(error)) from None
        return columns

    def _array(self, name: str, column: "_Column", rows: list[dict]) -> pa.Array:
        values = [row[name] for row in rows]
        try:
            return pa.array(list(map(column.convert, values)) if column.convert else values, column.type)
        except pa.ArrowException as error:
            raise self._column_error(name, f"a value that does not fit {column.type} ({error})") from None

    def _column_error(self, name: str, contents: str) -> ShardwrightError:
        return ShardwrightError(
            f"{self.source.display_path}: column {quote(name)} holds {contents}, which no feature can store. "
            f"Leave it out with {option('drop', name)}."
        )


class _Column(NamedTuple):
    type: pa.DataType
    convert: Callable[[Any], Any] | None = None
    """Turns one of fastavro's values into one that Arrow takes, where the two differ."""


class _NoArrowTypeError(Exception):
    """Says what a column holds."""


def _named_types(schema: Any) -> Iterator[tuple[str, dict]]:
    """A schema spells out a named type once, and afterwards gives only its name."""
    if isinstance(schema, list):
        yield from itertools.chain.from_iterable(map(_named_types, schema))
    elif isinstance(schema, dict):
        if "name" in schema:
            yield schema["name"], schema
        inner = [field["type"] for field in schema.get("fields", ())]
        yield from _named_types([*inner, schema.get("items"), schema.get("values")])


def _column(schema: Any, named: dict[str, dict], outer: tuple[str, ...]) -> _Column:
    """`outer` names the records that hold this value."""
    if isinstance(schema, list):
        return _union([_column(branch, named, outer) for branch in schema])
    if isinstance(schema, str):
        schema = {"type": schema} if schema in _PLAIN_TYPES and schema not in named else named[schema]
    kind, logical = schema["type"], schema.get("logicalType")
    if kind == "array":
        item = _column(schema["items"], named, outer)
        return _Column(pa.large_list(item.type), _unless_null(item.convert, lambda f, items: list(map(f, items))))
    if kind == "map":
        value = _column(schema["values"], named, outer)
        convert = _unless_null(value.convert, lambda f, entries: {key: f(each) for key, each in entries.items()})
        return _Column(pa.map_(pa.string(), value.type), convert)
    if kind in ("record", "error"):
        if schema["name"] in outer:
            raise _NoArrowTypeError("records that may hold themselves")
        fields = {field["name"]: _column(field["type"], named, (*outer, schema["name"])) for field in schema["fields"]}
        converters = {name: field.convert for name, field in fields.items() if field.convert}
        convert = _unless_null(converters, lambda by_name, row: row | {key: f(row[key]) for key, f in by_name.items()})
        return _Column(pa.struct({name: field.type for name, field in fields.items()}), convert)
    if (kind, logical) == ("string", "uuid"):
        return _Column(pa.large_string(), lambda value: None if value is None else str(value))
    if (kind, logical) == ("fixed", "duration"):
        raise _NoArrowTypeError("durations")
    if logical == "decimal" and kind in ("bytes", "fixed"):
        if (digits := schema["precision"]) > _DECIMAL256_DIGITS:
            raise _NoArrowTypeError(f"decimals of {digits} digits")
        decimal = pa.decimal128 if digits <= _DECIMAL128_DIGITS else pa.decimal256
        return _Column(decimal(digits, schema.get("scale", 0)))
    return _Column(_TIME_TYPES.get((kind, logical), _PLAIN_TYPES[kind]))


def _unless_null(inner: Any, convert: Callable[[Any, Any], Any]) -> Callable[[Any], Any] | None:
    """The converter of a container, given that of its contents. It is None if they need none."""
    return (lambda value: None if value is None else convert(inner, value)) if inner else None


def _union(branches: list[_Column]) -> _Column:
    branches = [branch for branch in branches if branch.type != pa.null()] or [_Column(pa.null())]
    types = {branch.type for branch in branches}
    if len(types) == 1:
        return next((branch for branch in branches if branch.convert), branches[0])
    if all(map(pa.types.is_integer, types)):
        return _Column(pa.int64())
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in types):
        return _Column(pa.float64())
    raise _NoArrowTypeError("a union of different types")
