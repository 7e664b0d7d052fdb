"""Reading, decoding and encoding the images and audio of a batch. Until then, a row holds only a name or a file."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from shardwright.pipelines.build.plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.readers import base
from shardwright.pipelines.readers.named_files import NoSuchFileError, read_named
from shardwright.schemas import media
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.rows import FIX_THE_ROW, BadRow
from shardwright.schemas.errors import option, quote
from shardwright.schemas.features.base import FileType
from shardwright.schemas.features.conversion import files_column
from shardwright.schemas.features.registry import of_type
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.media.codecs import MediaError
from shardwright.schemas.text.cells import fold_name

_MAX_BATCH_ROWS = 256

Note = Callable[[str, str, int], object]
"""Takes the arguments of `RowLedger.note`."""


def in_small_batches(rows: SourceRows, row_bytes: int) -> Iterator[SourceRows]:
    """Cut a batch, whose names may stand for gigabytes. The first part carries the batch's counts and notes."""
    batch, size = rows.batch, min(base.BATCH_BYTES // row_bytes + 1, _MAX_BATCH_ROWS)
    for start in range(0, max(len(batch), 1), size):
        columns = {name: column.slice(start, size) for name, column in batch.columns.items()}
        part = dataclasses.replace(batch, columns=columns, positions=batch.positions[start : start + size])
        if start:
            part.bad, part.skipped, part.notes = [], {}, []
        yield dataclasses.replace(rows, batch=part, added=0 if start else rows.added)


def convert_media(rows: SourceRows, schema: Schema, plan: RowPlan, note: Note | None) -> None:
    """Decode every file, and move the rows of those that fail to `bad`.

    Args:
        note: Is told of each change to a file. If it is None, the files are only checked, and `typed` keeps its values.
    """
    bad: dict[int, BadRow] = {}
    for name, kind in of_type(FileType, schema.features).items():
        values = _stored_values(rows, name, kind, spec := schema.features[name], plan, note, bad)
        if note:
            rows.typed.columns[name] = files_column(values, spec)
    if bad:
        good = np.delete(np.arange(len(rows.batch)), list(bad))
        rows.batch.bad = [*rows.batch.bad, *bad.values()]
        rows.batch.keep(good)
        rows.typed = rows.typed.take(good)


def _stored_values(
    rows: SourceRows,
    name: str,
    kind: FileType,
    spec: FeatureSpec,
    plan: RowPlan,
    note: Note | None,
    bad: dict[int, BadRow],
) -> list[bytes]:
    batch, values = rows.batch, [b""] * len(rows.batch)
    column = next((each for each in batch.columns if fold_name(each) == fold_name(spec.columns(name)[0])), None)
    if column is None:
        return values
    nested = nesting.flatten(batch.columns[column], untyped=False)
    given, names_files = rows.typed.columns[name].to_pylist(), nesting.is_text(nested.leaves)
    present = np.flatnonzero(~nested.missing).tolist()
    files: Iterator[bytes | MediaError] = (given[row] for row in present)
    if names_files:
        files = read_named([rows.named_file(row, given[row].decode(), plan.media_folder) for row in present])
    for row, file in zip(present, files, strict=True):
        try:
            if isinstance(file, MediaError):
                raise file
            decoded = kind.open(file, spec, plan.options)
        except MediaError as error:
            bad.setdefault(row, _bad_row(rows, row, column, given[row].decode() if names_files else None, error, plan))
            continue
        if note:
            values[row] = decoded.encode()
            for change in decoded.changes:
                note(change, rows.where(row), 1)
    return values


def _bad_row(rows: SourceRows, row: int, column: str, name: str | None, error: MediaError, plan: RowPlan) -> BadRow:
    position, reason = int(rows.batch.positions[row]), f"{quote(name)}: " * (name is not None) + str(error)
    if isinstance(error, media.depth.RangeError):
        remedy = f"Give the values of black and white, as in {option('pixel_range', '0,4095')}"
        if plan.is_inherited:
            remedy = "Prepare these files and the dataset's in one job, so that they share a range"
        return BadRow(position, str(error) if rows.reader.source.listing else reason, None, None, remedy, remedy)
    if rows.reader.source.listing:
        return BadRow(position, str(error), None, None, "Replace or remove the file", "Check the files")
    if isinstance(error, NoSuchFileError):
        remedy = f"{FIX_THE_ROW}, name the files' folder with {option('media_folder')}"
    else:
        remedy = f"{FIX_THE_ROW}, keep the column as it is by giving it another type with {option('types')}"
    return BadRow(position, reason, column, name, remedy)
