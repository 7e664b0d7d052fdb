"""WebDataset tars, in which adjacent members with one name up to its first dot are the fields of one row."""

import contextlib
import itertools
import json
import tarfile
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import media_kind
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import base, streams
from shardwright.pipelines.readers.base import Reader
from shardwright.pipelines.readers.guessing import left_out, splits
from shardwright.schemas.columns.row_batch import BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote

FORMAT = "webdataset"
CLASS, _KEY = "cls", "key"
_TEXT_FIELDS = (CLASS, "txt", "json")
_FIRST_MEMBERS, _MAX_FIRST_BYTES = 8, 32 << 20
_MAX_BATCH_ROWS = 1024
_MAX_FIELDS = 256
"""More members than this with one key, as `img.1.jpg`, `img.1.txt`, `img.2.jpg` and so on, are not held at once."""


class _Member(NamedTuple):
    key: str
    field: str
    data: bytes | None
    """None if there is too much."""


def _members(source: Source, options: ReadOptions, max_bytes: int) -> Iterator[_Member]:
    try:
        with streams.open_stream(source, options) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:  # type: ignore[call-overload]
            while entry := tar.next():
                tar.members.clear()  # It would keep every header.
                folder, slash, name = entry.name.removeprefix("./").rpartition("/")
                key, _, field = name.partition(".")
                if entry.isdir() or not field or left_out.is_left_out(folder + slash + name):
                    continue
                if not entry.isfile():
                    raise ShardwrightError(
                        f"{source.display_path}: {entry.name} is a link, so its row would lack it. Pack the files "
                        "again, and have tar follow both symbolic and hard links."
                    )
                data = tar.extractfile(entry).read() if entry.size <= max_bytes else None
                yield _Member(folder + slash + key, field, data)
            # `tarfile` takes a damaged header, or the end of a file that was cut between members, for the end.
            has_end = tar.fileobj.tell() >= tar.offset + tarfile.BLOCKSIZE
            if not has_end or any(rest.strip(b"\0") for rest in iter(lambda: tar.fileobj.read(1 << 20), b"")):
                raise tarfile.ReadError(f"there is neither a member nor the end at byte {tar.offset:,}")
    except tarfile.TarError as error:
        raise ShardwrightError(
            f"{source.display_path}: the archive is damaged or cut short ({error}). Copy or download it again."
        ) from None


def is_webdataset(source: Source) -> bool:
    """Whether one of a tar's first rows has an image or a clip, and a class, a caption or JSON."""
    fields: dict[str, set[str]] = {}
    with contextlib.suppress(ShardwrightError):  # Unpacking it reports any damage.
        for key, field, data in itertools.islice(_members(source, ReadOptions(), _MAX_FIRST_BYTES), _FIRST_MEMBERS):
            if data is None:
                break
            fields.setdefault(key, set()).add(field.lower())
    return any(
        row.intersection(_TEXT_FIELDS) and any(media_kind(f".{field}") for field in row) for row in fields.values()
    )


def are_rows(names: Collection[str]) -> bool:
    """Whether most of the images or clips among all of a tar's members have a class, a caption or JSON."""
    described = {stem for stem, _, end in (name.rpartition(".") for name in names) if end.lower() in _TEXT_FIELDS}
    media = [name.rpartition(".")[0] for name in names if media_kind(name)] if described else []
    return 2 * sum(stem in described for stem in media) > len(media)


def _rows(members: Iterable[_Member]) -> Iterator[list[_Member]]:
    held: list[_Member] = []
    for member in members:
        is_full = len(held) >= _MAX_FIELDS and _stem(member) != _stem(held[-1]) and _own_keys(held)
        if held and (member.key != held[0].key or is_full):
            yield from _by_whole_keys(held)
            held = []
        held.append(member)
    yield from _by_whole_keys(held) if held else ()


def _stem(member: _Member) -> str:
    return member.field.rpartition(".")[0]


def _own_keys(members: list[_Member]) -> set[str]:
    """The middle parts of names that belong to the key, as in `v1.5.jpg`, and name no field, as in `v1.left.jpg`."""
    extensions: dict[str, set[str]] = {}
    for member in members:
        extensions.setdefault(_stem(member), set()).add(member.field.rpartition(".")[2].lower())
    whole = {
        stem
        for stem, ends in extensions.items()
        if ends.intersection(_TEXT_FIELDS) and any(media_kind(f".{end}") for end in ends)
    }
    if "" in extensions:
        return {stem for stem in whole if stem[:1].isdigit()} if "" in whole else set()
    if not whole and not all(stem[:1].isdigit() for stem in extensions):
        return set()
    return whole | {stem for stem in extensions if not any(stem.startswith(f"{other}.") for other in whole)}


def _by_whole_keys(members: list[_Member]) -> Iterable[list[_Member]]:
    """Divide adjacent members whose names are alike up to the first dot into rows."""
    if not any("." in member.field for member in members) or not (stems := _own_keys(members)):
        return [members]
    rows: dict[str, list[_Member]] = {}
    for key, field, data in members:
        if stem := max((stem for stem in stems if field.startswith(f"{stem}.")), key=len, default=""):
            key, field = f"{key}.{stem}", field[len(stem) + 1 :]
        rows.setdefault(key, []).append(_Member(key, field, data))
    return rows.values()


class WebDatasetReader(Reader):
    same_columns = False
    decimal_numbers = True

    def may_hold_media(self) -> bool:
        return True

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        rows: dict[int, dict[str, Any]] = {}
        bad, num_bytes = [], 0
        seen: dict[str, frozenset[str]] = {}
        kinds: dict[frozenset[str], frozenset[str]] = {}  # Rows with the same fields share one set of them.
        for position, members in enumerate(_rows(_members(self.source, self.options, limits.RECORD_BYTES)), 1):
            key, fields = members[0].key, frozenset(member.field for member in members)
            # Tars that were joined may repeat the keys of whole rows.
            if seen.setdefault(key, kinds.setdefault(fields, fields)).isdisjoint(fields):
                raise self._unsorted_error(f"{key}.{min(seen[key])}", f"{key}.{min(fields)}")
            row: dict[str, Any] = {}
            try:
                for _, field, data in members:
                    num_bytes += len(data or b"")
                    _add_field(row, field.lower(), data)
                rows[position] = {name: value for name, value in (row | {_KEY: key}).items() if self.wants(name)}
            except (ValueError, RecursionError) as error:
                bad.append(BadRow(position, f"{quote(f'{key}.{field}')}: {error}"))
            if num_bytes >= base.BATCH_BYTES or len(rows) >= _MAX_BATCH_ROWS:
                yield self._batch(rows, bad)
                rows, bad, num_bytes = {}, [], 0
        if not self.source.is_split_given:
            splits.check_one_split({key.rpartition("/")[0] for key in seen}, self.source.display_path)
        yield self._batch(rows, bad)

    def _unsorted_error(self, first: str, second: str) -> ShardwrightError:
        return ShardwrightError(
            f"{self.source.display_path}: {first} and {second} are one row, but other members lie between them. Unpack "
            "the files, and pack them in order with `tar --sort=name -cf sorted.tar FOLDER`."
        )

    def _batch(self, rows: dict[int, dict[str, Any]], bad: list[BadRow]) -> RowBatch:
        columns = {}
        for name in dict.fromkeys(name for row in rows.values() for name in row):
            try:
                columns[name] = pa.array([row.get(name) for row in rows.values()])
            except (pa.ArrowException, OverflowError, UnicodeError):
                raise ShardwrightError(
                    f"{self.where(self.source.display_path, min(rows), max(rows))}: no one type holds the values of "
                    f"{quote(name)}. Leave it out with {option('drop')}."
                ) from None
        positions, untyped = np.array(list(rows), np.int64), frozenset([CLASS]) & columns.keys()
        return RowBatch(columns, positions, bad, untyped=untyped, row_names=frozenset([_KEY]))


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
