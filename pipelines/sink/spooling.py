"""Writing the rows of one bundle to files, in the order in which they arrive.

A file counts only once the runner has passed on its result. The files of a bundle that failed are never read.
"""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardwright.pipelines.readers import arrow_batches, base, staging
from shardwright.schemas.columns import python_values
from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.io import storage

FILE_BYTES = 32 << 20
"""A bundle holds about this much in memory before it writes a file."""
_FIRST_BATCH_ROWS, _MAX_BATCH_ROWS = 16, 8192


@dataclass(frozen=True)
class SpooledFile:
    """The result for a file of rows. The first column of each of its frames holds the rows' hashes."""

    split: str
    name: str
    num_bytes: int
    num_rows: int
    content_bytes: int
    """The sum of the rows' sizes. Like `hash_sum`, it does not depend on how the rows were divided into bundles."""
    hash_sum: int
    schema: pa.Schema
    """A schema that holds the rows of every frame."""
    column_ranks: dict[str, int]


def display_name(split: str, is_only_split: bool) -> str:
    """What messages call a split's rows."""
    return "PCollection" if is_only_split else f"PCollection for {split}"


def rows_deleted(folder: str) -> ShardwrightError:
    """A pipeline takes the output's lease only once its rows are computed, so another writer may come first."""
    return ShardwrightError(
        f"{folder}: this pipeline's rows are gone, because another writer used the output meanwhile, or because the "
        "workers do not share this folder. Run one writer at a time, in a folder that they share."
    )


def unify(first: pa.Schema, second: pa.Schema, display_path: str) -> pa.Schema:
    """A schema with the columns of both, in which each type is wide enough for both."""
    if first == second:
        return first
    for name in set(first.names) & set(second.names):
        types = [first.field(name).type, second.field(name).type]
        if arrow_batches.common_type(types) is None:
            raise ShardwrightError(
                f"{display_path}: column {quote(name)} holds both {' and '.join(sorted(map(str, types)))}. Give the "
                "column one type before WriteDataset, or leave it out."
            )
    return pa.unify_schemas([first, second], promote_options="permissive")


class Spooler:
    """Collects the elements of one bundle."""

    def __init__(self, folder: str, split: str, display_path: str) -> None:
        self._folder, self._split, self._display_path = folder, split, display_path
        self._rows: list[Mapping] = []
        self._batch_rows = _FIRST_BATCH_ROWS
        self._batches: list[pa.RecordBatch] = []
        self._ranks: dict[str, int] = {}
        self._num_bytes = 0

    def add(self, element: Any) -> list[SpooledFile]:
        """Returns the results of any files that became full."""
        if (row := python_values.as_mapping(element)) is not None:
            self._rows.append(row)
            return list(self._convert_rows()) if len(self._rows) >= self._batch_rows else []
        if not hasattr(element, "__arrow_c_stream__"):
            raise ShardwrightError(
                f"{self._display_path}: an element has the type {type(element).__name__}. WriteDataset takes dicts, "
                "Beam rows, named tuples or Arrow batches. For lines of text, put "
                "beam.Map(lambda line: {'text': line}) before it."
            )
        files: list[SpooledFile] = []
        for batch in arrow_batches.even_batches(arrow_batches.batches_of(element, self._display_path)):
            files += self._hold(batch, {name: index for index, name in enumerate(batch.schema.names)})
        return files

    def finish(self) -> list[SpooledFile]:
        files = list(self._convert_rows()) if self._rows else []
        return [*files, self._write()] if self._batches else files

    def _convert_rows(self) -> Iterator[SpooledFile]:
        rows, self._rows = self._rows, []
        batch = arrow_batches.plain_batch(python_values.to_batch(rows, self._display_path))
        self._batch_rows = min(base.BATCH_BYTES * len(rows) // max(batch.nbytes, 1) + 1, 4 * len(rows), _MAX_BATCH_ROWS)
        return self._hold(batch, python_values.column_ranks(rows))

    def _hold(self, batch: pa.RecordBatch, ranks: dict[str, int]) -> Iterator[SpooledFile]:
        self._batches.append(batch)
        self._ranks = earliest_ranks(self._ranks, ranks)
        self._num_bytes += batch.nbytes
        if self._num_bytes >= FILE_BYTES:
            yield self._write()

    def _write(self) -> SpooledFile:
        batches, schema, name = self._batches, pa.schema([]), uuid.uuid4().hex
        for batch in batches:
            schema = unify(schema, batch.schema, self._display_path)
        hashes = [arrow_batches.row_hashes(batch) for batch in batches]
        with_hashes = (batch.add_column(0, "", pa.array(each)) for batch, each in zip(batches, hashes, strict=True))
        try:
            staged = staging.write_frames(storage.join(self._folder, name), with_hashes)
        except storage.MissingFileError:
            raise rows_deleted(self._folder) from None
        content_bytes = sum(int(arrow_batches.row_sizes(batch).sum()) for batch in batches)
        hash_sum = sum(int(each.sum()) for each in hashes)
        ranks, self._ranks = self._ranks, {}
        self._batches, self._num_bytes = [], 0
        return SpooledFile(self._split, name, staged.num_bytes, staged.num_rows, content_bytes, hash_sum, schema, ranks)


def earliest_ranks(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return first | {name: min(rank, first.get(name, rank)) for name, rank in second.items()}
