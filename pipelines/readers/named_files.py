"""Reading the files that a column names."""

from collections.abc import Iterator

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.sources import Source
from shardwright.schemas.errors import UsageError
from shardwright.schemas.io import storage
from shardwright.schemas.media.codecs import MediaError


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
        place = Source(path=place, shown=place, name=place, num_bytes=info.num_bytes)
    if place.num_bytes > limits.RECORD_BYTES:
        return MediaError(f"the file is larger than {limits.megabytes(limits.RECORD_BYTES)}")
    return place.read_whole()
