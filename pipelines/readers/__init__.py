"""One reader for each input format. A new format is a new file, and a line in `_READERS`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `prep --help` lists the formats, and should not wait for Arrow to load.
    from shardwright.pipelines.readers.base import Context, Reader, Source

_READERS = {
    "text": "text.TextReader",
    "csv": "delimited.CsvReader",
    "tsv": "delimited.TsvReader",
    "matrix": "matrix.MatrixReader",
    "jsonl": "jsonl.JsonLinesReader",
    "parquet": "parquet.ParquetReader",
    "npy": "npy.NpyReader",
    "npz": "npz.NpzReader",
    "idx": "idx.IdxReader",
    "eklavya": "eklavya.EklavyaReader",
}
FORMATS = tuple(_READERS)


def reader_class(format_name: str) -> type[Reader]:
    module, name = _READERS[format_name].split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def reader_for(source: Source, context: Context) -> Reader:
    return reader_class(source.format)(source, context)
