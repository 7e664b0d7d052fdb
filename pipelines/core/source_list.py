"""A plan's sources. Those after the first few wait in a file, so that a worker loads only the ones that it reads."""

import dataclasses
import functools
from collections.abc import Iterator

import pydantic

from shardwright.pipelines.core.digests import CHUNK_BYTES
from shardwright.pipelines.core.sources import Source
from shardwright.schemas.io import storage

_PAGE_SOURCES = 512


@dataclasses.dataclass(frozen=True, kw_only=True)
class SourceList:
    """A sequence of sources, with the facts about all of them that workers need."""

    held: list[Source]
    """All of them in the launcher, and the first page of them in a stored plan."""
    count: int
    num_bytes: int
    formats: list[str]
    splits: list[str]
    has_labels_files: bool
    large: list[int]
    """The indices of those that have more than one chunk to digest, or whose labels do."""
    pages_path: str = ""
    page_offsets: tuple[int, ...] = ()
    """The offset of each page after the first, and of the end."""

    @classmethod
    def of(cls, sources: list[Source]) -> "SourceList":
        return cls(
            held=sources,
            count=len(sources),
            num_bytes=sum(source.num_bytes for source in sources),
            formats=list(dict.fromkeys(source.format for source in sources)),
            splits=list(dict.fromkeys(source.split for source in sources)),
            has_labels_files=any(source.labels for source in sources),
            large=[index for index, source in enumerate(sources) if is_large(source)],
        )

    def paged(self, path: str) -> "SourceList":
        """The same list, with all but its first page written to `path`."""
        if len(self.held) <= _PAGE_SOURCES:
            return self
        offsets = [0]
        with storage.create(path) as file:
            for start in range(_PAGE_SOURCES, self.count, _PAGE_SOURCES):
                page = _adapter().dump_json(self.held[start : start + _PAGE_SOURCES], exclude_defaults=True)
                offsets.append(offsets[-1] + file.write(page))
        return dataclasses.replace(self, held=self.held[:_PAGE_SOURCES], pages_path=path, page_offsets=tuple(offsets))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Source:
        if index < len(self.held):
            return self.held[index]
        page, place = divmod(index, _PAGE_SOURCES)
        return _load_page(self.pages_path, *self.page_offsets[page - 1 : page + 1])[place]

    def __iter__(self) -> Iterator[Source]:
        return map(self.__getitem__, range(self.count))


def is_large(source: Source) -> bool:
    return not source.listing and max(source.num_bytes, source.labels.num_bytes if source.labels else 0) > CHUNK_BYTES


@functools.cache
def _adapter() -> pydantic.TypeAdapter[list[Source]]:
    return pydantic.TypeAdapter(list[Source])


@functools.lru_cache(maxsize=32)  # Each thread of a worker reads one page at a time.
def _load_page(path: str, start: int, stop: int) -> list[Source]:
    return _adapter().validate_json(storage.read(path, start, stop - start))
