"""The `metadata.csv` and `metadata.jsonl` tables of Hugging Face's folders, which have a row for each image or clip."""

import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardwright.pipelines.core.names import LABEL
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.media.listing import RENAMED
from shardwright.schemas.columns.rows import RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.text.cells import fold_name

ROLE = "metadata"
"""The role of such a table among a manifest's inputs."""
_FORMATS = {"metadata.csv": "csv", "metadata.jsonl": "jsonl", "metadata.parquet": "parquet"}
_FILE_NAME = "file_name"
_OPTIONS = ("encoding", "delimiter", "decimal", "quotes", "escape", "skip_rows", "on_bad_row")


def is_table(path: str) -> bool:
    return path.rpartition("/")[2] in _FORMATS


class Row(NamedTuple):
    values: dict[str, Any]
    delimiter: str
    """It is empty unless the values are the text of cells."""
    where: str


class Metadata:
    """The rows of all the tables in one folder, by their files' paths below that folder.

    Args:
        taken: The folded names of the columns that the files have already.
    """

    def __init__(self, options: ReadOptions, for_transform: bool, taken: set[str]) -> None:
        shared = ReadOptions(header=True, **{name: getattr(options, name) for name in _OPTIONS})
        self._context, self._taken = ReadContext(shared, for_transform=for_transform), taken
        self.rows: dict[str, Row] = {}
        self.tables: dict[str, Source] = {}
        """By their paths below the folder."""
        self.has_label = False

    def add(self, path: str, table: Source) -> bool:
        """Read a table. Returns False if it has no column `file_name`, and so is some other table."""
        table = table.replace(format=_FORMATS[posixpath.basename(path)])
        for name, row in self._read(table):
            name = posixpath.normpath(posixpath.join(posixpath.dirname(path), name.replace("\\", "/")))
            if (earlier := self.rows.setdefault(name, row)) is not row:
                raise ShardwrightError(
                    f"{row.where}: {quote(name)} already has a row, at {earlier.where}. Keep one row for each file, or "
                    f"give the table as the input, with {option('types', {_FILE_NAME: 'image'})} or audio."
                )
            self.tables[path] = table
        table.check_unchanged()
        return path in self.tables

    def table_above(self, path: str) -> Source | None:
        """The innermost table that could have a row for a file."""
        above = (name for name in self.tables if path.startswith(name.removesuffix(posixpath.basename(name))))
        return self.tables.get(max(above, key=lambda name: name.count("/"), default=""))

    def _read(self, table: Source) -> Iterator[tuple[str, Row]]:
        reader = registry.reader_for(table, self._context)
        skips = self._context.options.on_bad_row == "skip"  # The row's file then has none, and is the bad row.
        is_ours = False
        for batch in reader.read(FileRange(source=0)):
            key = next((name for name in batch.columns if fold_name(name) == _FILE_NAME), None)
            if len(batch) and not (is_ours := is_ours or key is not None):
                return
            if table.format == "parquet":
                raise ShardwrightError(
                    f"{table.shown}: only metadata in CSV or JSON Lines is joined to a folder's files. Give this table "
                    f"as the input, with {option('types', {_FILE_NAME: 'image'})} or audio."
                )
            for bad in () if skips else sorted(batch.bad, key=lambda bad: bad.position):
                raise ShardwrightError(bad.explain(reader.where(table.shown, bad.position)))
            names = batch.columns.pop(key).to_pylist() if key else [None] * len(batch)
            for name, position, values in zip(names, batch.positions.tolist(), self._values(batch), strict=True):
                where = reader.where(table.shown, position)
                if isinstance(name, str) and name:
                    yield name, Row(values, (batch.delimiter or ",") if batch.untyped else "", where)
                elif not skips:
                    raise ShardwrightError(f"{where}: the row has no {_FILE_NAME}. Fill it in, or remove the row.")

    def _values(self, batch: RowBatch) -> Iterator[dict[str, Any]]:
        columns = {self._renamed(name): column.to_pylist() for name, column in batch.columns.items()}
        self.has_label |= LABEL in columns
        return ({name: values[row] for name, values in columns.items()} for row in range(len(batch)))

    def _renamed(self, column: str) -> str:
        folded = fold_name(column)
        return RENAMED + column if folded in self._taken else LABEL if folded == LABEL else column
