"""The digest of a listing: the sum of its files' digests, so that it does not depend on how tasks divide them."""

import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from shardwright.pipelines.core import digests
from shardwright.pipelines.core.sources import FileRange, Source, map_sources
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.media.listing import Entry, ListingReader
from shardwright.schemas.format.manifest import Input

_FILES_AT_ONCE = 1024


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
