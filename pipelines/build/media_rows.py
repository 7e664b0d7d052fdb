"""Giving a batch's images and clips their stored values, and making their boxes and masks fit those."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.pipelines.build import image_targets
from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.core.names import ANNOTATED_SIZE
from shardwright.pipelines.readers.media.listing import NoSuchFileError, read_named
from shardwright.schemas import media
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.row_batch import FIX_THE_ROW, BadRow
from shardwright.schemas.errors import option, quote
from shardwright.schemas.features.conversion import files_column
from shardwright.schemas.features.files import FileType, Target
from shardwright.schemas.features.registry import of_type
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.formatting import counted
from shardwright.schemas.io.store import map_requests
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.media.codecs import MediaError
from shardwright.schemas.media.frames import Frame
from shardwright.schemas.text.cells import fold_name

Note = Callable[[str, str, int], object]
"""Takes the arguments of `RowCounter.note`."""
_File = tuple[int, bytes | MediaError, str | None]
"""A row's index, its file, and any name of that."""


class _Stored(NamedTuple):
    value: bytes
    frame: Frame | None
    changes: list[str]


def convert(rows: SourceRows, schema: Schema, plan: RowPlan, note: Note | None, threads: int = 1) -> None:
    """Decode every file, and move the rows of those that fail to `bad`.

    Args:
        note: Is told of each change to a file. If it is None, the files are only checked, and `typed` keeps its values.
    """
    batch, targets = _Batch(rows, schema, plan, note), of_type(Target, schema.features)
    frames: dict[int, Frame] = {}
    for name, kind in of_type(FileType, schema.features).items():
        frames |= {} if name in targets else batch.store_files(name, kind, threads)
    for name, target in targets.items():
        batch.place(name, target, frames)
    batch.drop_steps()
    if batch.bad:
        good = np.delete(np.arange(len(rows.batch)), list(batch.bad))
        rows.batch.bad = [*rows.batch.bad, *batch.bad.values()]
        rows.batch.keep(good)
        rows.typed = rows.typed.take(good)
    if note and targets:
        sizes = [frames[row].stored_size for row in sorted(frames.keys() - batch.bad.keys())]
        rows.typed.columns |= image_targets.copies_of(rows.typed.columns, schema, sizes)


class _Batch:
    def __init__(self, rows: SourceRows, schema: Schema, plan: RowPlan, note: Note | None) -> None:
        self._rows, self._specs, self._plan, self._note = rows, schema.features, plan, note
        self.bad: dict[int, BadRow] = {}
        self._kept_steps: dict[str, dict[int, np.ndarray]] = {}

    def _files(self, name: str) -> Iterator[_File]:
        """Of each row that has one."""
        rows, column = self._rows, self._specs[name].columns(name)[0]
        nested, given = nesting.flatten(rows.column(column), untyped=False), rows.typed.columns[name].to_pylist()
        present = np.flatnonzero(~nested.missing).tolist()
        if not nesting.is_text(nested.leaves):
            return ((row, given[row], None) for row in present)
        names = [given[row].decode() for row in present]
        places = [rows.named_file(row, each, self._plan.media_folder) for row, each in zip(present, names, strict=True)]
        return zip(present, read_named(places), names, strict=True)

    def store_files(self, name: str, kind: FileType, threads: int) -> dict[int, Frame]:
        """Returns the frames of an image that has targets."""
        spec, values, frames = self._specs[name], [b""] * len(self._rows.batch), {}

        def store(given: _File) -> tuple[int, str | None, _Stored | MediaError]:
            row, file, file_name = given
            try:
                if isinstance(file, MediaError):
                    raise file
                decoded = kind.open(file, spec, self._plan.options)
            except MediaError as error:
                return row, file_name, error
            return row, file_name, _Stored(decoded.encode() if self._note else b"", decoded.frame, decoded.changes)

        for row, file_name, stored in map_requests(store, self._files(name), threads):
            if isinstance(stored, MediaError):
                self._reject(row, name, file_name, stored)
                continue
            values[row] = stored.value
            if stored.frame:
                frames[row] = stored.frame
            if self._note:
                for change in stored.changes:
                    self._note(change, self._rows.where(row), 1)
        if self._note:
            self._rows.typed.columns[name] = files_column(values, spec)
        for row in (row for row in range(len(values)) if spec.followers and row not in frames):
            self._reject(row, name, None, MediaError("the image is missing, and its boxes or masks need one"))
        return frames

    def place(self, name: str, kind: Target, frames: dict[int, Frame]) -> None:
        typed, values = self._rows.typed, [None] * len(self._rows.batch)
        sizes = self._rows.column(ANNOTATED_SIZE).to_pylist()
        counts = {n: np.diff(buffers.list_parts(typed.columns[n])[1]) for n in self._specs[name].followers or ()}
        given: Iterator[tuple[int, Any, str | None]] = (
            self._files(name)
            if isinstance(kind, FileType)
            else ((row, value, None) for row, value in enumerate(typed.columns[name].to_pylist()))
        )
        for row, value, file_name in (each for each in given if each[0] not in self.bad):
            try:
                if isinstance(value, MediaError):
                    raise value
                for other in (n for n in counts if counts[n][row] != len(value) // 4 * self._width(n)):
                    raise MediaError(
                        f"{quote(other)} does not have one value for each of its {counted(len(value) // 4, 'box')}"
                    )
                placed = kind.placed(value, _for_annotations(frames[row], sizes[row]))
            except MediaError as error:
                self._reject(row, name, file_name, error, is_target=True)
                continue
            values[row] = placed.value
            if placed.is_kept is not None:
                self._kept_steps.setdefault(name, {})[row] = placed.is_kept
            for change in placed.changes if self._note else ():
                self._note(change, self._rows.where(row), 1)  # type: ignore[misc]
        if self._note:
            typed.columns[name] = kind.column_of(values)

    def _width(self, name: str) -> int:
        return int(np.prod([size or 1 for size in self._specs[name].shape or ()]))

    def drop_steps(self) -> None:
        """Take the boxes that were left out from the lists that follow them."""
        typed = self._rows.typed
        for name, kept in self._kept_steps.items() if self._note else ():
            typed.left_out[name] = np.zeros(len(self._rows.batch), np.int64)
            typed.left_out[name][list(kept)] = [np.count_nonzero(~flags) for flags in kept.values()]
            for other in self._specs[name].followers or ():
                for column in other, *[f"{other}_present"] * self._specs[other].has_missing_steps:
                    typed.columns[column] = _with_kept_steps(typed.columns[column], kept, self._width(other))

    def _reject(self, row: int, name: str, file_name: str | None, error: MediaError, is_target: bool = False) -> None:
        position, is_listed = int(self._rows.batch.positions[row]), self._rows.reader.source.listing is not None
        wanted = fold_name(self._specs[name].columns(name)[0])
        column = next((each for each in self._rows.batch.columns if fold_name(each) == wanted), name)
        reason = f"{quote(file_name)}: " * (file_name is not None) + str(error)
        if isinstance(error, media.depth.RangeError):
            remedy = f"Give the values of black and white, as in {option('pixel_range', '0,4095')}"
            if self._plan.is_inherited:
                remedy = "Prepare these files and the dataset's in one job, so that they share a range"
            bad = BadRow(position, str(error) if is_listed else reason, None, None, remedy, remedy)
        elif is_listed:
            remedy = "Correct the annotations" if is_target else "Replace or remove the file"
            bad = BadRow(position, str(error), None, None, remedy, "Check the files")
        elif isinstance(error, NoSuchFileError):
            remedy = f"{FIX_THE_ROW}, name the files' folder with {option('media_folder')}"
            bad = BadRow(position, reason, column, file_name, remedy)
        elif is_target and self._specs[name].is_variable:
            remedy = f"{FIX_THE_ROW}, make each box ymin, xmin, ymax and xmax from 0 to 1 in a {option('transform')}"
            bad = BadRow(position, reason, column, None, remedy)
        else:
            remedy = f"{FIX_THE_ROW}, keep the column as it is by giving it another type with {option('types')}"
            bad = BadRow(position, reason, column, file_name, remedy)
        self.bad.setdefault(row, bad)


def _for_annotations(frame: Frame, size: list[float] | None) -> Frame:
    """`size` is that of the picture which was annotated, if it is known. Zeros say that it was upright."""
    if size is None:
        return frame
    return frame.annotated_at(size[0], size[1], "it was annotated as") if any(size) else frame._replace(orientation=1)


def _with_kept_steps(column: pa.Array, kept: dict[int, np.ndarray], width: int) -> pa.Array:
    values, offsets = buffers.list_parts(column)
    is_kept = np.ones(len(values), np.bool_)
    for row, flags in kept.items():
        if offsets[row + 1] > offsets[row]:
            is_kept[offsets[row] : offsets[row + 1]] = flags.repeat(width)
    return buffers.lists_from(values.filter(is_kept), ndarrays.offsets_of(is_kept)[offsets])
