"""The digest of a listing: the sum of its files' digests, so that it does not depend on how tasks divide them."""

import hashlib
import itertools
from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from shardwright.pipelines.core import digests
from shardwright.pipelines.core.sources import FileRange, Source, map_sources
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.media.listing import ListingReader
from shardwright.schemas.format.manifest import Input

_FILES_AT_ONCE = 1024


@dataclass(frozen=True)
class ListingDigest:
    total: str = "0"
    """In hexadecimal."""
    first_file: str | None = None
    """The `first_rows` of the listing's entry in the manifest. It digests the first file's bytes alone."""
    repeated: str | None = None
    """One of its files that was the first of an earlier listing."""

    def __add__(self, later: "ListingDigest") -> "ListingDigest":
        total = (int(self.total, 16) + int(later.total, 16)) % (1 << 256)
        return ListingDigest(f"{total:064x}", self.first_file or later.first_file, self.repeated or later.repeated)

    def describe(self, source: Source) -> Input:
        assert source.listing is not None
        described = digests.describe(source, "data", f"sha256-sum:{self.total}", self.first_file)
        return described.replace(num_files=source.listing.num_files)


def digest_range(source: Source, file_range: FileRange, earlier_first_files: Collection[str | None]) -> ListingDigest:
    reader, result = ListingReader(source, ReadContext()), ListingDigest()
    entries = (entry for _, entry in reader.entries(file_range))
    while some := list(itertools.islice(entries, _FILES_AT_ONCE)):
        files = list(map(reader.file_of, some))
        contents = [digest[-64:] for digest in map_sources(digests.digest_of, files)]
        facts = ([each.name, each.label, each.columns, digest] for each, digest in zip(some, contents, strict=True))
        total = sum(int.from_bytes(hashlib.sha256(msgspec.json.encode(each)).digest()) for each in facts)
        as_first = [f"1:{digest[:16]}" for digest in contents]
        repeated = (file.shown for file, digest in zip(files, as_first, strict=True) if digest in earlier_first_files)
        result += ListingDigest(f"{total:x}", as_first[0], next(repeated, None))
    return result
