"""Recognizing the files that a dataset already holds, in whole or in part.

The aim is that a build and then an append hold the same rows as one build of all the files. So each input that the
dataset has accounts for at most one of an append's files.
"""

import collections
import hashlib
from collections.abc import Iterable

from shardwright.pipelines.core import digests
from shardwright.pipelines.core.names import LABEL
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.dataset import first_rows
from shardwright.pipelines.readers import streams
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format.manifest import Input, Manifest
from shardwright.schemas.io import storage

_START_AGAIN = f"start again with {option('overwrite', True)} in place of {option('append', True)}"


class EarlierInputs:
    """The data files of the dataset `base`. In its methods, `entry` describes `source` as the manifest would."""

    def __init__(self, inputs: list[Input], base: Manifest, options: Options) -> None:
        self._base, self._options = base, options
        self._by_name: dict[str, list[Input]] = collections.defaultdict(list)
        self._unclaimed: dict[str, dict[int, Input]] = collections.defaultdict(dict)
        """By digest, and then by identity, since two entries may be equal."""
        for entry in (entry for entry in inputs if entry.role == "data"):
            self._by_name[entry.name].append(entry)
            self._unclaimed[entry.digest][id(entry)] = entry

    def claim_in_place(self, source: Source, entry: Input) -> Input | None:
        """The earlier input with a file's name and contents. Call this for every file before `claim_moved`."""
        return self._claim((old for old in self._named_like(source) if old.digest == entry.digest), entry)

    def claim_moved(self, source: Source, entry: Input) -> Input | None:
        """An earlier input that has since been moved or compressed to give this file, as when logs are rotated."""
        is_compressed = streams.plain_name(source.name) != source.name
        plain = self._named_like(source.replace(path=streams.plain_name(source.path))) if is_compressed else []
        return self._claim(self._unclaimed.get(entry.digest, {}).values(), entry) or self._claim(
            (old for old in plain if self._has_same_path(old, entry) and self._unpacks_to(source, old)), entry
        )

    def check_namesakes(self, source: Source, entry: Input) -> bool:
        """Refuse a new file that grew from an earlier one. Returns whether an earlier one has its name."""
        namesakes = [old for old in self._named_like(source) if self._has_same_path(old, entry)]
        for old in (old for old in namesakes if old.digest != entry.digest):
            is_larger = 0 < old.num_bytes < source.num_bytes
            if is_larger and digests.digest_of(source.replace(num_bytes=old.num_bytes)) == old.digest:
                raise _grown_error(source, f"first {old.num_bytes:,} bytes")
            if old.first_rows and first_rows.starts_with(source, self._options, old.first_rows):
                raise _grown_error(source, "first rows")
            if is_larger and not old.first_rows and streams.plain_name(old.name) != old.name:
                raise ShardwrightError(
                    f"{source.shown}: a smaller file of this name is in the dataset, and nothing was recorded that "
                    f"shows whether this one repeats its rows. If it does not, rename it. Otherwise {_START_AGAIN}."
                )
        return any(old.digest != entry.digest for old in namesakes)

    def check_none_superseded(self, paths: list[str]) -> None:
        """Refuse if the dataset holds a file that its folder's log has replaced. Such files have unique names."""
        names = set(map(storage.name, self._by_name)) if paths else set()
        for path in (path for path in paths if storage.name(path) in names):
            raise ShardwrightError(
                f"{path}: its rows are in the dataset, but its folder's log has since replaced the file. To leave "
                f"them out, {_START_AGAIN}."
            )

    def _named_like(self, source: Source) -> list[Input]:
        """An earlier job named a file by some ending of its path, which depended on that job's other inputs."""
        parts = (source.name if source.is_staged else source.path).split("/")
        return [old for start in range(len(parts)) for old in self._by_name.get("/".join(parts[start:]), ())]

    def _claim(self, candidates: Iterable[Input], entry: Input) -> Input | None:
        free = (old for old in candidates if id(old) in self._unclaimed[old.digest])
        found = next((old for old in free if self._has_same_path(old, entry)), None)
        return found and self._unclaimed[found.digest].pop(id(found))

    def _has_same_path(self, old: Input, entry: Input) -> bool:
        """Whether both paths give their rows the same label and partitions."""
        values = entry.from_path or {}
        if old.from_path is not None:
            return old.from_path == values
        # Version 1 recorded no label, but the name shows it unless all the job's inputs were in one folder.
        part, (*folders, name) = self._base.options.get("label_from_name"), old.name.split("/")
        if part == "file":
            return values.get(LABEL) in streams.plain_name(name).rsplit(".", 1)
        if part == "folder":
            return values.get(LABEL) in (folders[-1:] or self._base.features[self._base.label or LABEL].classes or ())
        return True

    def _unpacks_to(self, source: Source, old: Input) -> bool:
        sizes = (min(digests.CHUNK_BYTES, old.num_bytes - at) for at in range(0, old.num_bytes, digests.CHUNK_BYTES))
        with streams.open_stream(source, self._options) as stream:
            digest = digests.combine(hashlib.sha256(stream.read(size)).hexdigest() for size in sizes)
            starts_alike = old.num_bytes > 0 and digest == old.digest
            if starts_alike and stream.read(1):
                raise _grown_error(source, f"first {old.num_bytes:,} bytes")
        return starts_alike


def _grown_error(source: Source, part: str) -> ShardwrightError:
    return ShardwrightError(
        f"{source.shown}: its {part} are in the dataset already, and would be added twice. Put the new rows in a file "
        f"of their own, or {_START_AGAIN}."
    )
