"""Parquet files. A range is a run of row groups."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base
from shardwright.pipelines.readers.columnar import ColumnarFileReader, resized
from shardwright.pipelines.readers.parquet_footer import with_row_groups
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.kernels import buffers
from shardwright.schemas.text.cells import is_among, outer_names

_MAGIC = b"PAR1"
_PAGE_BUFFER = 1 << 20
_MAX_PARSED_BYTES = 2 << 20
"""Arrow takes 20 MB and 20 ms for so much of a footer."""
_MAX_ROWS, _MAX_CODED_ROWS = 1 << 16, 1 << 17
_MAX_READ_BYTES = 64 << 20
"""The most that one read may decode to, if every value in it is the longest of its dictionary."""
_DELTA_ROWS = 256
"""Values that share prefixes have no dictionary to bound their size, so they are read this many rows at a time."""
_SIGNATURE_BYTES = 28
"""A readable footer is followed by a nonce and a tag if any column is encrypted."""

_Opener = Callable[..., Any]
"""Makes a `ParquetFile` of the open file, with any further settings."""


class _Footer(NamedTuple):
    metadata: Any
    groups: range
    """The numbers in `metadata` of the row groups that were asked for, or of the first of them."""
    group_rows: list[int]
    """The rows in each row group of the whole file."""


class ParquetReader(ColumnarFileReader):
    extensions = (".parquet", ".pq", ".parq")
    magic = (b"PAR1\x15", b"PARE")

    def extent(self) -> int:
        with self._open() as (_, footer):
            return max(len(footer.group_rows), 1)

    def file_schema(self) -> pa.Schema:
        with self._open() as (opener, _):
            return opener().schema_arrow

    def batch_bytes(self) -> int:
        with self._open() as (_, footer):
            metadata = footer.metadata
        return base.batch_bytes(metadata.num_columns, self.source.num_bytes // max(metadata.num_rows, 1))

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        start = file_range.start
        while True:
            with self._open(start, file_range.stop) as (opener, footer):
                # In nanoseconds, which is Arrow's default, an INT96 time after 2262 or before 1677 would wrap around.
                file = opener(coerce_int96_timestamp_unit="us")
                names = self.choose_columns(file.schema_arrow)
                groups = map(functools.partial(self._batches, opener, file, names=names), footer.groups)
                yield from self.row_batches(itertools.chain.from_iterable(groups), 1 + sum(footer.group_rows[:start]))
            start += len(footer.groups)
            if not footer.group_rows[start : file_range.stop]:
                return

    def _batches(self, opener: _Opener, file: Any, number: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        group, wanted = file.metadata.row_group(number), set(names)
        chunks = [group.column(index) for index in range(group.num_columns)]
        row_bytes = max(group.total_byte_size, 4 * sum(chunk.num_values for chunk in chunks)) // max(group.num_rows, 1)
        num_bytes = base.batch_bytes(len(names), row_bytes)
        rows = min(num_bytes // max(row_bytes, 1) + 1, _MAX_ROWS)
        chunks = [chunk for chunk in chunks if _column_of(chunk.path_in_schema, wanted)]
        if texts := _coded_texts(file.schema_arrow, chunks):
            whole = opener(read_dictionary=texts).read_row_group(number, names, use_threads=False)
            _check(whole, texts)
            plain = list(map(file.schema_arrow.field, texts))
            others = [field for field in plain if not is_among(field.name, self.context.coded)]
            if others != plain and group.num_rows >= rows:
                # The fewer batches share a dictionary, the less often its entries are looked up.
                return _decoded(whole, texts, others, _MAX_CODED_ROWS)
            return resized(_decoded(whole, texts, plain, rows), num_bytes, is_checked=True)
        safe_rows = _safe_rows(opener, number, group.num_rows, chunks, min(rows, group.num_rows))
        batches = file.iter_batches(max(safe_rows, 1), [number], names, use_threads=False)
        times = [_column_of(chunk.path_in_schema, wanted) for chunk in chunks if chunk.physical_type == "INT96"]
        if times and not self.context.for_transform:
            exact = opener().iter_batches(max(safe_rows, 1), [number], list(dict.fromkeys(times)), use_threads=False)
            batches = map(_with_exact_times, batches, exact)
        return resized(batches, num_bytes)

    @contextlib.contextmanager
    def _open(self, start: int = 0, stop: int | None = 0) -> Iterator[tuple[_Opener, _Footer]]:
        """The opener can read the footer's `groups`, which begin with the file's row group `start`."""
        from pyarrow import parquet  # Slow to load, and only this reader needs it.

        with self.open_uncompressed("Parquet") as file:
            footer = self._footer(file, slice(start, stop))
            settings = {"buffer_size": _PAGE_BUFFER, "pre_buffer": False, "page_checksum_verification": True}
            yield functools.partial(parquet.ParquetFile, file, metadata=footer.metadata, **settings), footer

    def _footer(self, file: IO[bytes], chosen: slice) -> _Footer:
        """Arrow reads a small footer whole, and also a damaged one, so that it can say what is wrong."""
        tail = self.source.read(end := max(self.source.num_bytes - 8, 0), 8)
        size = int.from_bytes(tail[:4], "little")
        if tail.endswith(b"PARE"):
            raise self._encrypted_error()
        is_large = tail.endswith(_MAGIC) and _MAX_PARSED_BYTES < size < end
        if is_large and (cut := with_row_groups(self.source.read(end - size, size), chosen, _MAX_PARSED_BYTES)):
            part, group_rows = cut
            metadata = self._metadata(pa.BufferReader(part + len(part).to_bytes(4, "little") + _MAGIC), len(part))
            return _Footer(metadata, range(metadata.num_row_groups), group_rows)
        metadata = self._metadata(file, size)
        groups = range(metadata.num_row_groups)
        return _Footer(metadata, groups[chosen], [metadata.row_group(number).num_rows for number in groups])

    def _metadata(self, file: IO[bytes], footer_bytes: int) -> Any:
        from pyarrow import parquet

        metadata = parquet.read_metadata(file)
        # Asking Arrow about an encrypted column would abort the process.
        if footer_bytes - metadata.serialized_size == _SIGNATURE_BYTES:
            raise self._encrypted_error()
        return metadata

    def _encrypted_error(self) -> ShardwrightError:
        return ShardwrightError(f"{self.source.display_path}: the file is encrypted. Write a copy that is not.")


def _column_of(path: str, columns: set[str]) -> str | None:
    """The column that holds the leaf with a dotted path, if it is among `columns`."""
    return next((name for name in (path, *outer_names(path)) if name in columns), None)


def _coded_texts(schema: pa.Schema, chunks: list[Any]) -> list[str]:
    """The columns of strings, if a row group is small and they all have dictionaries.

    It is then read whole with the strings still coded, which is faster, and leaves fewer of them to check.
    """
    strings = [chunk for chunk in chunks if chunk.physical_type.endswith(("BYTE_ARRAY", "INT96"))]
    plain = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
    is_coded = all(
        chunk.path_in_schema in plain and chunk.has_dictionary_page and "DELTA_BYTE_ARRAY" not in chunk.encodings
        for chunk in strings
    )
    is_small = sum(chunk.total_uncompressed_size + 8 * chunk.num_values for chunk in chunks) <= _MAX_READ_BYTES
    return [chunk.path_in_schema for chunk in strings] if is_coded and is_small else []


def _decoded(whole: pa.Table, texts: list[str], plain: list[pa.Field], rows: int) -> Iterator[pa.RecordBatch]:
    """Give some of the coded `texts` their `plain` types. A batch is small enough for all of them to be decoded."""
    by_name = {field.name: field for field in plain}
    for coded in whole.combine_chunks().to_batches():
        row_bytes = sum(_longest_value(coded[name], 0) for name in texts)
        step = max(min(rows, _MAX_READ_BYTES // max(row_bytes, 1)), 1)
        schema = pa.schema(by_name.get(field.name, field) for field in coded.schema)
        yield from (coded.slice(start, step).cast(schema) for start in range(0, len(coded), step))


def _check(whole: pa.Table, texts: list[str]) -> None:
    """As `validate`, which is slow for short strings. ASCII needs no check."""
    whole.drop_columns(texts).validate(full=True)
    for coded in (chunk for name in texts for chunk in whole[name].chunks):
        is_ascii = buffers.string_buffers(coded.dictionary)[0].max(initial=0) < 0x80
        highest = np.inf if coded.null_count else buffers.numbers_of(coded.indices).view(np.uint32).max(initial=0)
        if not is_ascii or highest >= len(coded.dictionary):
            coded.validate(full=True)


def _safe_rows(opener: _Opener, number: int, num_rows: int, chunks: list[Any], rows: int) -> int:
    """Reduce `rows` until a read is bounded. A dictionary makes a long value look like a few bits in the file."""
    strings = [chunk for chunk in chunks if chunk.physical_type in ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")]
    if any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in strings):
        rows = min(rows, _DELTA_ROWS)
    coded = [chunk for chunk in strings if any("DICTIONARY" in encoding for encoding in chunk.encodings)]
    if rows * sum(chunk.total_uncompressed_size * chunk.num_values for chunk in coded) <= _MAX_READ_BYTES * num_rows:
        return rows
    paths = [chunk.path_in_schema for chunk in coded]
    file = opener(read_dictionary=paths)
    group_bytes = 0
    for chunk in coded:
        (first,) = next(file.iter_batches(1, [number], [chunk.path_in_schema], use_threads=False)).columns
        group_bytes += _longest_value(first, chunk.total_uncompressed_size) * chunk.num_values
    return min(rows, _MAX_READ_BYTES * num_rows // max(group_bytes, 1))


def _longest_value(array: pa.Array, default: int) -> int:
    """The size of the longest value in the dictionary of an array that has one leaf."""
    if pa.types.is_dictionary(array.type):
        return pc.max(pc.binary_length(array.dictionary)).as_py() or 0
    if pa.types.is_nested(array.type):
        return _longest_value(array.field(0) if pa.types.is_struct(array.type) else array.values, default)
    return array.type.byte_width if isinstance(array.type, pa.FixedSizeBinaryType) else default


def _with_exact_times(batch: pa.RecordBatch, exact: pa.RecordBatch) -> pa.RecordBatch:
    """Spell out the INT96 times, given once in microseconds and once in nanoseconds."""
    for name in exact.schema.names:
        batch = batch.set_column(batch.schema.get_field_index(name), name, _times_as_text(batch[name], exact[name]))
    return batch


def _times_as_text(micro: pa.Array, nano: pa.Array) -> pa.Array:
    if micro.type == nano.type:
        return micro
    if pa.types.is_map(micro.type):
        return _times_as_text(nesting.map_as_list(micro), nesting.map_as_list(nano))
    if nesting.is_list(micro.type):
        return nesting.with_values(micro, _times_as_text(micro.flatten(), nano.flatten()))
    if pa.types.is_struct(micro.type):
        fields = list(map(_times_as_text, micro.flatten(), nano.flatten()))
        return pa.StructArray.from_arrays(fields, [field.name for field in micro.type], mask=micro.is_null())
    fits = pc.less(pc.abs(micro.cast(pa.int64())), (1 << 63) // 1000 - 1)
    return pc.if_else(fits, nano.cast(pa.string()), micro.cast(pa.string()))
