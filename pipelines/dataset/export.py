"""`prep export`: one split as a Parquet, JSON Lines or CSV file, which appears whole or not at all."""

import base64
import csv
import hashlib
import io
import json
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.results import Progress, ProgressCallback
from shardwright.pipelines.readers.datasets import EXPORTED_FROM
from shardwright.reader.arrow import TableView
from shardwright.schemas.columns import nesting
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.features.registry import holds_files
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.formatting import csv_cell
from shardwright.schemas.io import storage
from shardwright.schemas.media.codecs import codec_of
from shardwright.schemas.text.cells import is_among

_ROW_GROUP_BYTES = 32 << 20


def export(dataset: Dataset, split: str, output: str, overwrite: bool, report: ProgressCallback) -> list[str]:
    """Returns lines that say what was written."""
    kind = output.rpartition(".")[2].lower()
    if kind not in ("parquet", "jsonl", "csv"):
        raise UsageError(f"{option('output', output)} names no format. End it with .parquet, .jsonl or .csv.")
    if storage.exists(output) and not overwrite:
        raise UsageError(f"{output} is there already. Pass {option('overwrite', True)}, or choose another name.")
    view, own, num_rows = TableView(dataset), dataset.split(split), 0
    columns = list(view.owners)

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal num_rows
        for batch in view.read(split, columns):
            yield batch
            num_rows += len(batch)
            report(Progress("Exporting", min(num_rows, own.num_rows), own.num_rows))

    files = [column for column in columns if holds_files(view.features[view.owners[column]]) and kind != "parquet"]
    folder = f"{output.rpartition('.')[0]}-files"
    with storage.create(output) as file:
        if kind == "parquet":
            schema = view.schema(columns).with_metadata({EXPORTED_FROM: dataset.manifest.generation})
            _write_parquet(file, schema, batches())
        else:
            write = _csv_writer(file, columns, dataset) if kind == "csv" else _json_writer(file, columns)
            for batch in batches():
                write([_saved(batch[name], folder) if name in files else _plain(batch[name]) for name in columns])
    lines = [f"Wrote {num_rows:,} rows of {split} to {output}"]
    return lines + [f"  The files that it names are in {folder}"] * bool(files)


def _write_parquet(file: BinaryIO, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
    held: list[pa.RecordBatch] = []
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batches:
            held.append(batch)
            if sum(each.nbytes for each in held) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(held))
                held = []
        if held:
            writer.write_table(pa.Table.from_batches(held))


def _plain(column: pa.Array) -> list[Any]:
    """Values that JSON can hold. A float has the fewest digits that give it back, and bytes are in base64."""

    def plain_leaves(leaves: pa.Array) -> pa.Array:
        if nesting.is_bytes(leaves):
            return nesting.map_distinct(leaves, lambda value: base64.b64encode(value).decode())
        return nesting.as_text(leaves).cast(pa.float64()) if leaves.type in (pa.float16(), pa.float32()) else leaves

    return nesting.map_leaves(column, plain_leaves).to_pylist()


def _saved(column: pa.Array, folder: str) -> list[str | None]:
    """Write images or clips to files that are named by their contents. Returns their paths from the table's folder."""

    def save(data: bytes | None) -> str | None:
        if not data:
            return None
        name = f"{hashlib.sha256(data).hexdigest()[:24]}.{codec_of(data) or 'bin'}"
        storage.write(storage.join(folder, name), data)
        return f"{storage.name(folder)}/{name}"

    return list(storage.map_files(save, column.to_pylist(), folder))


def _json_writer(file: BinaryIO, columns: list[str]) -> Callable[[list[list[Any]]], None]:
    encode = json.JSONEncoder(ensure_ascii=False).encode

    def write(values: list[list[Any]]) -> None:
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True))
        file.write("".join(f"{encode(row)}\n" for row in rows).encode())

    return write


def _csv_writer(file: BinaryIO, columns: list[str], dataset: Dataset) -> Callable[[list[list[Any]]], None]:
    """A list that was read from cells such as Drama|War is written so again."""
    given = Options.recorded_in(dataset.manifest).separators
    separators = [next((text for pattern, text in given if is_among(name, [pattern])), None) for name in columns]

    def cell(value: Any, separator: str | None) -> Any:
        return csv_cell(separator.join(map(str, value)) if separator and isinstance(value, list) else value)

    def write(values: list[list[Any]]) -> None:
        csv.writer(lines := io.StringIO()).writerows(map(cell, row, separators) for row in zip(*values, strict=True))
        file.write(lines.getvalue().encode())

    write([[name] for name in columns])
    return write
