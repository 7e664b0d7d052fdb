"""The images or clips of one input, between finding them and listing them.

A file's label and split depend on all the other paths. So the files wait in a temporary file, and only their folders
are kept in memory.
"""

import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator

import msgspec

from shardwright.pipelines.core.sources import Listing, Source
from shardwright.pipelines.readers.guessing import splits

File = tuple[str, int, int, int]
"""A file's path below the input's folder, its size, its stamp, and its offset in an archive."""

_FILES_AT_ONCE = 4096
_MEMORY_BYTES = 8 << 20
_DECODER = msgspec.json.Decoder(list[tuple[File, int]])
_DIGITS = re.compile("[0-9]")


class FoundFiles:
    """Iterating gives each file with the number of its pattern in `examples`."""

    def __init__(self, listing: Listing, split: str | None) -> None:
        self.listing, self.split = listing, split
        self.tables: dict[str, Source] = {}
        """The metadata tables, by their paths below the folder."""
        self.examples: list[tuple[str, str]] = []
        """A pattern for each group of files that have one label and one split, and the path of the first of them.

        It is their folder. For files whose names could name a split, it goes on with that name, with 0 for each digit.
        """
        self._spool = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115

    def fill(self, files: Iterable[File]) -> None:
        numbers: dict[str, int] = {}

        def numbered(file: File) -> tuple[File, int]:
            folder, slash, name = file[0].rpartition("/")
            pattern = folder + slash
            if splits.may_name_a_split(name):
                pattern += _DIGITS.sub("0", name)
            if (number := numbers.setdefault(pattern, len(numbers))) == len(self.examples):
                self.examples.append((pattern, file[0]))
            return file, number

        rest = map(numbered, files)
        while some := list(itertools.islice(rest, _FILES_AT_ONCE)):
            self._spool.write(msgspec.json.encode(some) + b"\n")

    def __iter__(self) -> Iterator[tuple[File, int]]:
        self._spool.seek(0)
        return itertools.chain.from_iterable(map(_DECODER.decode, self._spool))

    def close(self) -> None:
        self._spool.close()
