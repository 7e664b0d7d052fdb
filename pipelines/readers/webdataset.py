"""WebDataset tars, in which adjacent members with one name up to its first dot are the fields of one row."""

import contextlib
import itertools
import json
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import media_kind
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import base, streams
from shardwright.pipelines.readers.base import BadRow, Reader, RowBatch
from shardwright.pipelines.readers.guessing import left_out
from shardwright.schemas.errors import ShardwrightError, option, quote

FORMAT = "webdataset"
CLASS, _KEY = "cls", "key"
_TEXT_FIELDS = (CLASS, "txt", "json")
_FIRST_MEMBERS, _MAX_FIRST_BYTES = 8, 32 << 20
_MAX_BATCH_ROWS = 1024


def _members(source: Source, options: ReadOptions, max_bytes: int) -> Iterator[tuple[str, str, bytes | None]]:
    """Yield each member's key, field and bytes. One that has more than `max_bytes` gives None."""
    try:
        with streams.open_stream(source, options) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:  # type: ignore[call-overload]
            while entry := tar.next():
                tar.members.clear()  # It would keep every header.
                folder, slash, name = entry.name.removeprefix("./").rpartition("/")
                key, _, field = name.partition(".")
                if entry.isfile() and field and not left_out.is_left_out(folder + slash + name):
                    yield (
                        folder + slash + key,
                        field.lower(),
                        tar.extractfile(entry).read() if entry.size <= max_bytes else None,
                    )
            # `tarfile` takes a damaged header, or the end of a file that was cut between members, for the end.
            has_end = tar.fileobj.tell() >= tar.offset + tarfile.BLOCKSIZE
            if not has_end or any(rest.strip(b"\0") for rest in iter(lambda: tar.fileobj.read(1 << 20), b"")):
                raise tarfile.ReadError(f"there is neither a member nor the end at byte {tar.offset:,}")
    except tarfile.TarError as error:
        raise ShardwrightError(
            f"{source.shown}: the archive is damaged or cut short ({error}). Copy or download it again."
        ) from None


def is_webdataset(source: Source) -> bool:
    """Whether one of a tar's first rows has an image or a clip, and a class, a caption or JSON."""
    fields: dict[str, set[str]] = {}
    with contextlib.suppress(ShardwrightError):  # Unpacking it reports any damage.
        for key, field, data in itertools.islice(_members(source, ReadOptions(), _MAX_FIRST_BYTES), _FIRST_MEMBERS):
            if data is None:
                break
            fields.setdefault(key, set()).add(field)
    return any(
        row.intersection(_TEXT_FIELDS) and any(media_kind(f".{field}") for field in row) for row in fields.values()
    )


class WebDatasetReader(Reader):
    same_columns = False
    decimal_numbers = True

    def may_hold_media(self) -> bool:
        return True

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        rows: dict[int, dict[str, Any]] = {}
        bad, num_bytes = [], 0
        members = _members(self.source, self.options, limits.RECORD_BYTES)
        for position, (key, fields) in enumerate(itertools.groupby(members, lambda member: member[0]), 1):
            row: dict[str, Any] = {}
            try:
                for _, field, data in fields:
                    num_bytes += len(data or b"")
                    _add_field(row, field, data)
                rows[position] = {name: value for name, value in (row | {_KEY: key}).items() if self.wants(name)}
            except (ValueError, RecursionError) as error:
                bad.append(BadRow(position, f"{quote(f'{key}.{field}')}: {error}"))
            if num_bytes >= base.BATCH_BYTES or len(rows) >= _MAX_BATCH_ROWS:
                yield self._batch(rows, bad)
                rows, bad, num_bytes = {}, [], 0
        yield self._batch(rows, bad)

    def _batch(self, rows: dict[int, dict[str, Any]], bad: list[BadRow]) -> RowBatch:
        columns = {}
        for name in dict.fromkeys(name for row in rows.values() for name in row):
            try:
                columns[name] = pa.array([row.get(name) for row in rows.values()])
            except (pa.ArrowException, OverflowError, UnicodeError):
                raise ShardwrightError(
                    f"{self.where(self.source.shown, min(rows), max(rows))}: no one type holds the values of "
                    f"{quote(name)}. Leave it out with {option('drop')}."
                ) from None
        positions = np.array(list(rows), np.int64)
        return RowBatch(
            columns, positions, bad, untyped=frozenset([CLASS]) & columns.keys(), row_names=frozenset([_KEY])
        )


def _add_field(row: dict[str, Any], field: str, data: bytes | None) -> None:
    """`jpg` gives the column `image`, `left.jpg` gives `left`, and `json` gives one for each of its keys."""
    if data is None:
        raise ValueError(f"it is larger than {limits.megabytes(limits.RECORD_BYTES)}")
    stem, _, extension = field.rpartition(".")
    if kind := media_kind(f".{extension}"):
        values: dict[str, Any] = {stem or kind: data}
    elif extension == "json":
        values = dict(_flattened(field, json.loads(data)))
    elif extension in _TEXT_FIELDS:
        text = data.decode("utf-8-sig")
        values = {field: text.strip() if extension == CLASS else text}
    else:
        values = {field: data}
    if twice := row.keys() & values.keys():
        raise ValueError(f"the row has a second {quote(min(twice))}")
    row |= values


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(f"{name}.{key}", inner)
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        for key in dict.fromkeys(key for item in value for key in item):
            yield from _flattened(f"{name}.{key}", [item.get(key) for item in value])
    else:
        yield name, value
