"""Compares our CSV and JSON Lines readers with Arrow's, on one core, from a file to typed columns."""

import json
import os
import statistics
import timeit
from pathlib import Path

import corpora
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
from harness import MB, Bench, agree, report

from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers.base import BATCH_BYTES, ReadContext
from shardwright.pipelines.readers.registry import reader_for
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.features import FeatureSpec

_DTYPES = {pa.float32(): "float32", pa.int64(): "int64", pa.large_string(): "string"}


def rates(bench: Bench) -> None:
    lines = corpora.prose(bench.data / "novels/train").decode().splitlines() * bench.size(4)
    tables = {
        "40 numbers": corpora.columns(bench.size(300_000)),
        "a line of text": _labelled(lines),
        "100 lines of text": _labelled(["\n".join(lines[at : at + 100]) for at in range(0, len(lines), 100)]),
    }
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    for name, table in tables.items():
        for extension in "csv", "jsonl":
            _compare(bench, name, table, bench.fresh(f"table.{extension}"))
    os.sched_setaffinity(0, cores)


def _labelled(texts: list[str]) -> pa.Table:
    return pa.table({"text": pa.array(texts, pa.large_string()), "label": [len(text) % 10 for text in texts]})


def _compare(bench: Bench, name: str, table: pa.Table, path: Path) -> None:
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist()))
    schema, has_newlines = corpora.narrowed(table).schema, name.startswith("100 lines")
    agree("columns", _ours(path, schema).equals(_arrow(path, schema, has_newlines)), True)
    ours, theirs = [], []
    for _ in range(bench.repeats):
        ours.append(timeit.timeit(lambda: _ours(path, schema), number=1))
        theirs.append(timeit.timeit(lambda: _arrow(path, schema, has_newlines), number=1))
    mine, other = (path.stat().st_size / MB / statistics.median(times) for times in (ours, theirs))
    report(
        f"{path.suffix[1:]}, rows of {name}, Arrow", f"ours {mine:,.0f} MB/s, theirs {other:,.0f} MB/s", mine / other
    )


def _ours(path: Path, schema: pa.Schema) -> pa.Table:
    source = Source(
        path=str(path), display_path="", name=path.name, num_bytes=path.stat().st_size, format=path.suffix[1:]
    )
    specs = {field.name: FeatureSpec(dtype=_DTYPES[field.type]) for field in schema}
    batches = [
        pa.record_batch({n: type_of(spec).cast(rows.columns[n], spec, ".").values for n, spec in specs.items()})
        for rows in reader_for(source, ReadContext()).read(FileRange(source=0))
    ]
    return pa.Table.from_batches(batches)


def _arrow(path: Path, schema: pa.Schema, has_newlines: bool) -> pa.Table:
    """Arrow is told the types, and looks for line breaks in values only if there are any."""
    if path.suffix == ".csv":
        return pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=BATCH_BYTES),
            pyarrow.csv.ParseOptions(newlines_in_values=has_newlines),
            pyarrow.csv.ConvertOptions(column_types=schema),
        )
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=BATCH_BYTES)
    return pyarrow.json.read_json(path, reading, pyarrow.json.ParseOptions(explicit_schema=schema))
