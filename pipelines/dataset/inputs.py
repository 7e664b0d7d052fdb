"""A dataset's list of inputs, and the digests by which an append knows one that has grown.

A plain text file that grows keeps its first bytes. A compressed or binary file does not, and a table in memory has not
even a name, so those get a digest of their first rows.
"""

import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from shardwright.pipelines.core import digests
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source, map_sources
from shardwright.pipelines.readers import registry, streams
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.lines import LineReader
from shardwright.pipelines.readers.media.listing import Entry, ListingReader
from shardwright.pipelines.readers.staging import TABLE
from shardwright.schemas.columns import nesting
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.manifest import LISTED_INPUTS, Dataset, Input, InputList
from shardwright.schemas.io import storage

_ROWS = 16
_MAX_COLUMNS, _MAX_VALUES = 64, 1024
_FILES_AT_ONCE = 1024


def all_inputs(dataset: Dataset) -> list[Input]:
    manifest = dataset.manifest
    lines = checksums.read_checked(dataset, manifest.more_inputs).splitlines() if manifest.more_inputs else []
    return [*manifest.inputs, *map(Input.model_validate_json, lines)]


def stage_inputs(inputs: list[Input], folder: str, fingerprint: str) -> tuple[list[Input], InputList | None]:
    """The inputs for the manifest, and the file of the rest, which is written to `folder` under its final name."""
    if not (rest := inputs[LISTED_INPUTS:]):
        return inputs, None
    lines = b"".join(entry.model_dump_json(exclude_none=True).encode() + b"\n" for entry in rest)
    file = checksums.write_checked(folder, naming.input_list(fingerprint, len(rest)), lines)
    return inputs[:LISTED_INPUTS], InputList(**dict(file), num_inputs=len(rest))


def _keeps_its_first_bytes(source: Source, options: ReadOptions) -> bool:
    reader = registry.reader_class(source.format)
    return issubclass(reader, LineReader) and reader.counts == "line" and not streams.compression_of(source, options)


def describe_first_rows(source: Source, options: ReadOptions) -> str | None:
    """The `first_rows` of a source's entry in the manifest."""
    if source.format not in (*registry.FORMATS, TABLE) or registry.reader_class(source.format).has_own_label:
        return None
    return None if _keeps_its_first_bytes(source, options) else digest_first_rows(source, options, _ROWS)


def digest_first_rows(source: Source, options: ReadOptions, max_rows: int) -> str | None:
    try:
        reader = registry.reader_for(source, ReadContext(options, in_parts=True))
        batch = next(filter(len, reader.read(FileRange(source=0))), None)
    except storage.StorageError:
        raise
    except ShardwrightError:
        return None  # A later pass reports the damage, in its turn among the other faults.
    if batch is None:
        return None
    found = hashlib.sha256()
    for name in sorted(batch.columns)[:_MAX_COLUMNS]:
        leaves = nesting.flatten(batch.columns[name].slice(0, max_rows), untyped=False).leaves[:_MAX_VALUES]
        if nesting.is_number(leaves):
            leaves = nesting.as_text(leaves)  # As text, 1 and 1.0 are equal, so the type may widen.
        if (nesting.is_text(leaves) or nesting.is_bytes(leaves)) and leaves.null_count < len(leaves):
            found.update(repr(leaves.to_pylist()).encode())
    return f"{min(len(batch), max_rows)}:{found.hexdigest()[:16]}"


@dataclass(frozen=True)
class ListingDigest:
    total: str = "0"
    """In hexadecimal."""
    first_file: str | None = None
    """The `first_rows` of the listing's entry in the manifest. It digests the first file's bytes alone."""
    contents: tuple[str, ...] = ()
    """For an append, the digests of all the files' bytes, in order. Each string has many, with spaces between them."""

    def __add__(self, later: "ListingDigest") -> "ListingDigest":
        total = total_of([int(self.total, 16), int(later.total, 16)])
        return ListingDigest(total, self.first_file or later.first_file, self.contents + later.contents)

    def describe(self, source: Source) -> Input:
        assert source.listing is not None
        described = digests.describe(source, "data", f"sha256-sum:{self.total}", self.first_file)
        return described.replace(num_files=source.listing.num_files)


def term_of(entry: Entry, contents: str) -> int:
    """What one file adds to the sum. `contents` is the digest of its bytes."""
    facts = [entry.name, entry.label, entry.columns, contents, *([entry.row] if entry.row else [])]
    return int.from_bytes(hashlib.sha256(msgspec.json.encode(facts)).digest())


def total_of(terms: Iterable[int]) -> str:
    return f"{sum(terms) % (1 << 256):064x}"


def as_first_file(contents: str) -> str:
    return f"1:{contents[:16]}"


def digest_range(source: Source, file_range: FileRange, keeps_contents: bool) -> ListingDigest:
    reader, result = ListingReader(source, ReadContext()), ListingDigest()
    entries = (entry for _, entry in reader.entries(file_range))
    while some := list(itertools.islice(entries, _FILES_AT_ONCE)):
        contents = [digest[-64:] for digest in map_sources(digests.digest_of, list(map(reader.file_of, some)))]
        kept = (" ".join(contents),) if keeps_contents else ()
        result += ListingDigest(total_of(map(term_of, some, contents)), as_first_file(contents[0]), kept)
    return result
