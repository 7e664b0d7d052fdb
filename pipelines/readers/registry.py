"""The input formats. A new format is one reader class, and one line in `_READERS`."""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `prep --help` lists the formats, and should not wait for Arrow to load.
    from shardwright.pipelines.core.sources import Source
    from shardwright.pipelines.readers.base import ReadContext, Reader

_READERS = {
    "text": "text.TextReader",
    "fasttext": "text.FastTextReader",
    "csv": "csv.CsvReader",
    "tsv": "csv.TsvReader",
    "matrix": "matrix.MatrixReader",
    "jsonl": "json_lines.JsonLinesReader",
    "json": "json_array.JsonArrayReader",
    "parquet": "parquet.ParquetReader",
    "arrow": "ipc.ArrowReader",
    "orc": "orc.OrcReader",
    "avro": "avro.AvroReader",
    "xlsx": "xlsx.XlsxReader",
    "npy": "npy.NpyReader",
    "npz": "npy.NpzReader",
    "idx": "idx.IdxReader",
    "conll": "conll.ConllReader",
    "eklavya": "eklavya.EklavyaReader",
}
FORMATS = tuple(_READERS)
"""The formats that users' files may have."""

FOLDER_FORMATS = ("coco", "voc", "yolo")
"""The layouts that a folder of annotated images may have."""

_OTHER_READERS = {
    **dict.fromkeys(FOLDER_FORMATS, "media.annotations.listing.AnnotatedReader"),
    "table": "staging.TableReader",
    "collection": "staging.CollectionReader",
    "dataset": "datasets.DatasetReader",
    "files": "media.listing.ListingReader",
    "files with metadata": "media.listing.MetadataListingReader",
    "webdataset": "webdataset.WebDatasetReader",
}
"""These formats are settled when an input is found."""


@functools.cache
def reader_class(format_name: str) -> type[Reader]:
    module, _, name = (_READERS | _OTHER_READERS)[format_name].rpartition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


def reader_for(source: Source, context: ReadContext) -> Reader:
    return reader_class(source.format)(source, context)
