"""Recognizing the files that a dataset already holds, in whole or in part.

The aim is that a build and then an append hold the same rows as one build of all the files. So each input that the
dataset has accounts for at most one of an append's files.
"""

import collections
import functools
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardwright.pipelines.core import digests
from shardwright.pipelines.core.names import LABEL
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import Partition, Source
from shardwright.pipelines.dataset.inputs import digest_first_rows
from shardwright.pipelines.readers import streams
from shardwright.pipelines.readers.staging import TABLE
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.features.registry import class_names
from shardwright.schemas.format.manifest import Input, Manifest
from shardwright.schemas.io import storage

_START_AGAIN = f"start again with {option('overwrite', True)} in place of {option('append', True)}"
_TABLE_NAME = re.compile(f"{TABLE}-[0-9a-f]{{8}}")


class Additions(NamedTuple):
    """How an append's sources divide into what is new and what the dataset has. Each dict is by source."""

    new: dict[int, Input]
    """The manifest's entries for what is new."""
    partitions: list[Partition]
    known: dict[int, list[Input]]
    """The earlier inputs that a source holds."""
    known_partitions: list[Partition]
    notes: list[str]


class EarlierInputs:
    """The data files of the dataset `base`. In its methods, `entry` describes `source` as the manifest would."""

    def __init__(self, inputs: list[Input], base: Manifest, options: Options) -> None:
        self._base, self._options = base, options
        self._by_name: dict[str, list[Input]] = collections.defaultdict(list)
        self._unclaimed: dict[str, dict[int, Input]] = collections.defaultdict(dict)
        """By digest, and then by identity, since two entries may be equal."""
        for entry in (entry for entry in inputs if entry.role == "data"):
            self._by_name[TABLE if _TABLE_NAME.fullmatch(entry.name) else entry.name].append(entry)
            self._unclaimed[entry.digest][id(entry)] = entry

    def claim_in_place(self, source: Source, entry: Input) -> Input | None:
        """The earlier input with a file's name and contents. Call this for every file before `claim_moved`."""
        return self._claim((old for old in self._named_like(source) if old.digest == entry.digest), entry)

    def claim_moved(self, source: Source, entry: Input) -> Input | None:
        """An earlier input that has since been moved or compressed to give this file, as when logs are rotated."""
        return self._claim(self._unclaimed.get(entry.digest, {}).values(), entry) or self._claim(
            (old for old, has_grown in self._compressed_into(source, entry) if not has_grown), entry
        )

    def last_namesake(self, source: Source) -> Input | None:
        return next(reversed(self._named_like(source)), None)

    def replaced_by(self, source: Source, entry: Input) -> list[Input]:
        """The earlier inputs with a new file's name, and other contents."""
        return [
            old for old in self._named_like(source) if self._has_same_path(old, entry) and old.digest != entry.digest
        ]

    def check_not_grown(self, source: Source, entry: Input) -> None:
        """Refuse a new file that starts as an earlier one of its name did, before any of it is converted."""
        for old in (old for old, has_grown in self._compressed_into(source, entry) if has_grown):
            raise overlap_error(source, f"its first {old.num_bytes:,} bytes")
        digest_of_first = functools.cache(lambda count: digest_first_rows(source, self._options, count))
        for old in self.replaced_by(source, entry):
            if (
                0 < old.num_bytes < source.num_bytes
                and not old.first_rows
                and digests.digest_of(source.replace(num_bytes=old.num_bytes)) == old.digest
            ):
                raise overlap_error(source, f"its first {old.num_bytes:,} bytes")
            if old.first_rows and digest_of_first(int(old.first_rows.partition(":")[0])) == old.first_rows:
                raise overlap_error(source, "its first rows")

    def check_none_superseded(self, paths: list[str]) -> None:
        """Refuse if the dataset holds a file that its folder's log has replaced. Such files have unique names."""
        names = set(map(storage.name, self._by_name)) if paths else set()
        for path in (path for path in paths if storage.name(path) in names):
            raise ShardwrightError(
                f"{path}: its rows are in the dataset, but its folder's log has since replaced the file. To leave "
                f"them out, {_START_AGAIN}."
            )

    def _named_like(self, source: Source) -> list[Input]:
        """An earlier job named a file by some ending of its path, which depended on that job's other inputs.

        Tables in memory have no names, so any of them may be an earlier state of another.
        """
        if source.format == TABLE:
            return self._by_name[TABLE]
        parts = (source.name if source.is_staged else source.path).split("/")
        return [old for start in range(len(parts)) for old in self._by_name.get("/".join(parts[start:]), ())]

    def _claim(self, candidates: Iterable[Input], entry: Input) -> Input | None:
        free = (old for old in candidates if id(old) in self._unclaimed[old.digest])
        found = next((old for old in free if self._has_same_path(old, entry)), None)
        return found and self._unclaimed[found.digest].pop(id(found))

    def _has_same_path(self, old: Input, entry: Input) -> bool:
        """Whether both paths give their rows the same label and columns."""
        values = entry.from_path or {}
        if old.from_path is not None:
            return old.from_path == values
        # Version 1 recorded no label, but the name shows it unless all the job's inputs were in one folder.
        part, (*folders, name) = self._base.options.get("label_from_name"), old.name.split("/")
        if part == "file":
            return values.get(LABEL) in streams.plain_name(name).rsplit(".", 1)
        if part == "folder":
            return values.get(LABEL) in (folders[-1:] or class_names(self._base.features[self._base.label or LABEL]))
        return True

    def _compressed_into(self, source: Source, entry: Input) -> Iterator[tuple[Input, bool]]:
        """The earlier inputs whose bytes a compressed file of their name starts with, and whether it has more."""
        is_compressed = streams.plain_name(source.name) != source.name
        plain = self._named_like(source.replace(path=streams.plain_name(source.path))) if is_compressed else []
        for old in (old for old in plain if old.num_bytes and self._has_same_path(old, entry)):
            starts = range(0, old.num_bytes, digests.CHUNK_BYTES)
            with streams.open_stream(source, self._options) as stream:
                chunks = (stream.read(min(digests.CHUNK_BYTES, old.num_bytes - start)) for start in starts)
                if digests.combine(hashlib.sha256(chunk).hexdigest() for chunk in chunks) == old.digest:
                    yield old, bool(stream.read(1))


def overlap_error(source: Source, part: str) -> ShardwrightError:
    return ShardwrightError(
        f"{source.display_path}: {part} are in the dataset already, and would be added twice. Pass "
        f"{option('dedupe', True)} to add only the rows that it lacks, or {option('allow_overlap', True)} to add them "
        f"all, or {_START_AGAIN}."
    )
