"""A list of image or audio files, which is one input of a job however many files it names.

The launcher writes it to the work folder, with a line of JSON for each file. A range of it is a range of bytes, and a
row's position is the offset of its line, plus one.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import LABEL, PATH
from shardwright.pipelines.core.sources import FileRange, Listing, Member, Source, map_sources
from shardwright.pipelines.readers import base
from shardwright.pipelines.readers.base import ReadContext, Reader
from shardwright.schemas.columns.row_batch import BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.io import storage
from shardwright.schemas.media.codecs import MediaError

FORMAT, WITH_METADATA = "files", "files with metadata"
RENAMED = "metadata."
"""What is put before the name of a column of metadata if the listing has a column of that name itself."""
_BATCH_ROWS = 256


class Entry(msgspec.Struct, array_like=True, omit_defaults=True):
    name: str
    """The path below the listing's folder."""
    num_bytes: int
    stamp: str
    """It is 0 for none. Its width is fixed, so that a copy of the files gives equal line lengths and partitions."""
    offset: int
    """Where its bytes start in the listing's archive, if there is one."""
    label: str | None
    columns: dict[str, str | None]
    """What the other groups of a label pattern matched."""
    row: dict[str, Any] | None = None
    """Its row of a metadata table."""
    delimiter: str = ""
    """That of the table, if its cells are text."""
    lacking_table: str = ""
    """The metadata table that should have a row for it, and has none."""

    def line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


_DECODER = msgspec.json.Decoder(Entry)


def stamp_text(stamp: int) -> str:
    return f"{stamp:020}"


def listed_file(listing: Listing, name: str, num_bytes: int, stamp: int, offset: int = 0) -> Source:
    """A file below a listing's folder. The arguments are as in `Entry`."""
    return Source(
        path=listing.folder + name,
        display_path=listing.display_folder + name,
        name=listing.prefix + name,
        num_bytes=num_bytes,
        stamp=stamp or None,
        member=Member(listing.archive, offset) if listing.archive else None,
    )


@dataclass
class _OpenListing:
    path: str
    file: IO[bytes]
    num_bytes: int = 0
    num_files: int = 0
    named_bytes: int = 0


class ListingWriter(contextlib.ExitStack):
    """Writes a listing of one folder for each split. `folder` gives the place for them."""

    def __init__(self, folder: Callable[[], str], name: str, described: Listing) -> None:
        super().__init__()
        self._folder, self._name, self._described = folder, name, described
        self._by_split: dict[str, _OpenListing] = {}

    def add(self, split: str, entry: Entry) -> None:
        if (opened := self._by_split.get(split)) is None:
            path = storage.join(self._folder(), f"{self._name}-{len(self._by_split)}")
            opened = self._by_split[split] = _OpenListing(path, self.enter_context(storage.create(path)))
        opened.num_bytes += opened.file.write(entry.line())
        opened.num_files += 1
        opened.named_bytes += entry.num_bytes

    def sources(self, format_name: str, is_split_given: bool) -> list[Source]:
        """They have no names yet."""
        return [
            Source(
                path=opened.path,
                display_path=self._described.display_folder or ".",
                name="",
                num_bytes=opened.num_bytes,
                format=format_name,
                split=split,
                is_split_given=is_split_given,
                is_staged=True,
                listing=self._described._replace(num_files=opened.num_files),
                named_bytes=opened.named_bytes,
            )
            for split, opened in self._by_split.items()
        ]


class ListingReader(Reader):
    """Its column of images or audio holds names, which `named_file` turns into files. A transform gets their bytes."""

    def __init__(self, source: Source, context: ReadContext) -> None:
        super().__init__(source, context)
        assert source.listing is not None
        self._listing: Listing = source.listing
        self._batch_entries: dict[int, Entry] = {}

    def extent(self) -> int:
        return self.source.num_bytes

    def may_hold_media(self) -> bool:
        return True

    def entries(self, file_range: FileRange) -> Iterator[tuple[int, Entry]]:
        """Yield the position and the entry of each line that starts in a range."""
        with self.source.open() as file:
            at = file.seek(max(file_range.start - 1, 0))
            at += len(file.readline()) if file_range.start else 0
            while at < (file_range.stop or self.source.num_bytes) and (line := file.readline()):
                yield at + 1, _DECODER.decode(line)
                at += len(line)

    def file_of(self, entry: Entry) -> Source:
        return listed_file(self._listing, entry.name, entry.num_bytes, int(entry.stamp), entry.offset)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        entries, num_rows = self.entries(file_range), _BATCH_ROWS
        if self.context.for_transform:
            num_rows = min(base.BATCH_BYTES * self._listing.num_files // max(self.source.named_bytes, 1) + 1, num_rows)
        while some := dict(itertools.islice(entries, num_rows)):
            self._batch_entries = some
            yield self._batch(list(some.values()), np.array(list(some)))

    def _batch(self, entries: list[Entry], positions: np.ndarray) -> RowBatch:
        listing = self._listing
        texts: dict[str, list] = {listing.kind: [entry.name for entry in entries]}
        if listing.has_labels:
            texts[LABEL] = [entry.label for entry in entries]
        texts[PATH] = [listing.prefix + entry.name for entry in entries]
        texts |= {name: [entry.columns[name] for entry in entries] for name in entries[0].columns}
        columns = {name: pa.array(values, pa.large_string()) for name, values in texts.items() if self.wants(name)}
        if self.context.for_transform:
            files = map_sources(Source.read_whole, list(map(self.file_of, entries)))
            columns[listing.kind] = pa.array(list(files), pa.large_binary())
        return RowBatch(columns, positions, row_names=frozenset([PATH, *entries[0].columns]))

    def origin(self, position: int) -> tuple[Source, int]:
        if position < 1:
            return self.source, position
        entry = self._batch_entries.get(position) or next(self.entries(FileRange(source=0, start=position - 1)))[1]
        return self.file_of(entry), 0

    def named_file(self, position: int, name: str, folder: str | None) -> Source | str:
        if (entry := self._batch_entries.get(position)) and entry.name == name:
            return self.file_of(entry)
        return storage.join(folder or self._listing.folder, name)

    @classmethod
    def where(cls, display_path: str, position: int, last: int = 0) -> str:
        return display_path


class MetadataListingReader(ListingReader):
    """A listing whose files have rows in metadata tables. Their values are typed like those of any CSV or JSON file."""

    same_columns = False
    decimal_numbers = needs_decimal_mark = True

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        for batch in super().read(file_range):
            for _, some in itertools.groupby(enumerate(self._batch_entries.values()), lambda pair: pair[1].delimiter):
                yield self._with_metadata(batch, dict(some))

    def _with_metadata(self, whole: RowBatch, entries: dict[int, Entry]) -> RowBatch:
        good = {row: entry.row or {} for row, entry in entries.items() if not entry.lacking_table}
        batch = RowBatch(whole.columns, whole.positions, delimiter=next(iter(entries.values())).delimiter)
        batch.keep(np.array(list(good), np.int64))
        remedy = "Add its row, remove the file, give the table itself as the input"
        common = "Write each path from the table's own folder"
        batch.bad = [
            BadRow(int(whole.positions[row]), f"{entry.lacking_table} has no row for it", None, None, remedy, common)
            for row, entry in entries.items()
            if entry.lacking_table
        ]
        names = list(filter(self.wants, dict.fromkeys(name for row in good.values() for name in row)))
        for name in names:
            values = [row.get(name) for row in good.values()]
            try:
                batch.columns[name] = pa.array(values, pa.large_string() if batch.delimiter else None)
            except (pa.ArrowException, OverflowError):
                raise ShardwrightError(
                    f"{self.source.display_path}: the metadata's column {quote(name)} has values of several types. "
                    f"Write them alike, or leave it out with {option('drop')}."
                ) from None
        batch.untyped = frozenset(names if batch.delimiter else ())
        batch.row_names = whole.row_names | {name for name in names if name.startswith(RENAMED)}
        return batch


class NoSuchFileError(MediaError):
    """A table names a file that is not there."""


def read_named(places: list[Source | str]) -> Iterator[bytes | MediaError]:
    """Yield each file's bytes, or why it has none. A place is a file that was listed, or a path from a table."""
    paths = [place if isinstance(place, str) else place.stored_path for place in places]
    return storage.map_files(_read, places, next(filter(storage.is_remote, paths), ""))


def _read(place: Source | str) -> bytes | MediaError:
    if isinstance(place, str):
        try:
            info = storage.info(place)
        except (UsageError, ValueError):  # It is a web address, or has a character that no path can.
            return MediaError("this is no local path, and none on gs:// or s3://")
        if info is None or not info.is_regular:
            return NoSuchFileError(f"there is no file {place}")
        place = Source(path=place, display_path=place, name=place, num_bytes=info.num_bytes)
    if place.num_bytes > limits.RECORD_BYTES:
        return MediaError(f"the file is larger than {limits.megabytes(limits.RECORD_BYTES)}")
    return place.read_whole()
