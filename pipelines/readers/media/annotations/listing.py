"""Recognizing a folder of annotated images, listing its images with their annotations, and reading that list."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.names import ANNOTATED_SIZE, PATH, SOURCE_ID, media_kind
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers.finding import single_file
from shardwright.pipelines.readers.guessing.splits import SplitContext
from shardwright.pipelines.readers.media.annotations import coco, voc, yolo
from shardwright.pipelines.readers.media.annotations.folder import IMAGE, AnnotatedImage, Annotations, Classes, Folder
from shardwright.pipelines.readers.media.listing import Entry, ListingReader, ListingWriter, stamp_text
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.row_batch import BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.features.boxes import Boxes
from shardwright.schemas.features.mask import Mask, ObjectMasks
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.formatting import counted
from shardwright.schemas.io import storage
from shardwright.schemas.media.frames import IGNORED

_READERS: dict[str, Callable[[Folder], Iterator[AnnotatedImage]]] = {
    "coco": coco.read,
    "voc": voc.read,
    "yolo": yolo.read,
}
_BOXES, _LABELS, _OBJECT_MASKS, _MASK = "boxes", "boxes_label", "boxes_mask", "mask"
_MAX_CLUES = 8
_VOC_START = re.compile(rb"<annotation[ >].*<(size|object)>", re.DOTALL)
_YOLO_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[0-9]+([ \t]+-?[01]?\.?[0-9]+(e-[0-9]+)?){4,}")
_SPEC = FeatureSpec(shape=(None,), missing="never")
_SPECS = {
    IMAGE: FeatureSpec(media="image"),
    _BOXES: Boxes.declaration.replace(missing="never"),
    _LABELS: _SPEC.replace(dtype="int64"),
    **{f"{_BOXES}_{flag}": _SPEC.replace(dtype="int64") for flag in ("crowd", "difficult", "truncated")},
    _OBJECT_MASKS: _SPEC.replace(dtype="bytes", type=ObjectMasks.name),
    _MASK: Mask.declaration,
    **dict.fromkeys([PATH, SOURCE_ID], FeatureSpec(dtype="string", shape=(), input=False)),
}


class Clues:
    """Watches the walk through a folder for the files that show a layout."""

    def __init__(self) -> None:
        self._paths: dict[str, list[str]] = {".json": [], ".xml": [], ".txt": []}
        self._has_images = self._has_masks = False

    def see(self, path: str, num_bytes: int) -> None:
        if media_kind(path) == IMAGE:
            self._has_images, self._has_masks = True, self._has_masks or f"{voc.MASKS}/" in path
        elif num_bytes:
            paths = self._paths.get(posixpath.splitext(path)[1].lower())
            if paths is not None and len(paths) < _MAX_CLUES:
                paths.append(path)

    def format_in(self, root: str) -> str | None:
        def files(extension: str) -> list[Source]:
            paths = (path for path in self._paths[extension] if self._has_images or "annotations/" in path.lower())
            return [single_file(root + path) for path in paths]

        if any(map(coco.is_coco, files(".json"))):
            return "coco"
        if self._has_masks or any(_VOC_START.search(each.read(0, 4096)) for each in files(".xml")):
            return "voc"
        is_yolo = self._has_images and any(_YOLO_LINE.match(each.read(0, 4096)) for each in files(".txt"))
        return "yolo" if is_yolo else None


class AnnotationLister:
    """Gives a source for each folder and split.

    Args:
        folder: Gives the folder for the listings.
    """

    def __init__(self, folder: Callable[[], str], context: SplitContext | None, is_ours: Callable[[str], bool]) -> None:
        self._folder, self._context, self._is_ours = folder, context, is_ours
        self._classes = Classes()
        self._columns = {IMAGE, PATH}
        self._sources: list[Source] = []
        self.notes: list[str] = []

    def take(self, pattern: str, split: str | None, format_name: str) -> None:
        folder = Folder(pattern, split, self._context, self._classes, self._is_ours)
        with contextlib.closing(folder.database):
            self._write(folder, _READERS[format_name](folder), format_name)
            count, first = folder.unused_images()
        if count:
            self.notes.append(f"Left out {counted(count, 'image')} with no annotations or no split, such as {first}.")

    def take_coco_file(self, file: Source, split: str | None, media_folder: str | None) -> None:
        """Its images are in its own folder, or beside that if it is named `annotations`."""
        own = storage.parent(file.display_path) or "."
        is_beside = storage.name(file.path.rpartition("/")[0]) == "annotations"
        root = media_folder or (storage.parent(storage.absolute(own)) if is_beside else own)
        folder = Folder(root, split, self._context, self._classes, self._is_ours)
        with contextlib.closing(folder.database):
            self._write(folder, coco.read(folder, [file]), "coco")

    def _write(self, folder: Folder, images: Iterable[AnnotatedImage], format_name: str) -> None:
        with ListingWriter(self._folder, f"annotated-{len(self._sources)}", folder.listing) as writer:
            for path, split, found in images:
                file = folder.source(path)
                folder.use(path)
                self._columns |= _columns_of(found, format_name)
                size, stamp = (file.num_bytes, file.stamp or 0) if file else (0, 0)
                writer.add(split, Entry(path, size, stamp_text(stamp), 0, None, {}, msgspec.to_builtins(found)))
        if not (sources := writer.sources(format_name, folder.given_split is not None)):
            raise ShardwrightError(
                f"{folder.display_path}: it has no images with annotations. Check {option('format')}."
            )
        self._sources += sources
        self.notes += folder.notes

    def sources(self) -> list[Source]:
        classes, notes = self._classes.names()
        self.notes += notes
        if _OBJECT_MASKS in self._columns and len(classes) > IGNORED:
            self._columns.discard(_MASK)
            self.notes.append(f"A mask has room for {IGNORED - 1} classes, so each object has only its own.")
        facts: dict[str, Any] = {"classes": classes, "columns": tuple(name for name in _SPECS if name in self._columns)}
        return [each.replace(listing=each.listing._replace(**facts)) for each in self._sources if each.listing]


def _columns_of(found: Annotations, format_name: str) -> set[str]:
    names = {f"{_BOXES}_{flag}" for flag in found.flags} | ({SOURCE_ID} if found.source_id else set())
    names |= {_BOXES, _LABELS} if found.flags or format_name == "yolo" else set()
    return names | ({_MASK, _OBJECT_MASKS} if found.shapes is not None else {_MASK} if found.mask else set())


class AnnotatedReader(ListingReader):
    same_columns = False

    @classmethod
    def schema_for(cls, first: Source, options: ReadOptions, label: str | None, tokenized: bool) -> Schema:
        assert first.listing is not None
        specs = _SPECS | {_LABELS: _SPECS[_LABELS].replace(classes=first.listing.classes)}
        if label not in (None, *first.listing.columns):
            raise UsageError(f"The labels of annotated images are their boxes and masks. Leave out {option('label')}.")
        return Schema(label=label, features={name: specs[name] for name in first.listing.columns})

    def origin(self, position: int) -> tuple[Source, int]:
        """A message names the annotations too."""
        file, line = super().origin(position)
        entry = self._batch_entries.get(position)
        if entry and entry.row and entry.row["file"] != entry.name:
            file = file.replace(display_path=f"{file.display_path} ({entry.row['file']})")
        return file, line

    def _batch(self, entries: list[Entry], positions: np.ndarray) -> RowBatch:
        found = [msgspec.convert(entry.row, Annotations) for entry in entries]
        remedies = "Correct the annotations", f"Check {option('format')} and {option('media_folder')}"
        bad = [
            BadRow(int(at), each.problem, None, None, *remedies)
            for at, each in zip(positions, found, strict=True)
            if each.problem
        ]
        if not (good := [row for row, each in enumerate(found) if not each.problem]):
            return RowBatch(bad=bad)
        batch = super()._batch([entries[row] for row in good], positions[good])
        names = [name for name in (*self._listing.columns, ANNOTATED_SIZE) if name not in (IMAGE, PATH)]
        batch.columns |= {name: self._column(name, [found[row] for row in good]) for name in names if self.wants(name)}
        batch.bad, batch.row_names = bad, batch.row_names | {SOURCE_ID, ANNOTATED_SIZE}
        return batch

    def _column(self, name: str, found: list[Annotations]) -> pa.Array:
        if name == _BOXES:
            return pa.array([each.boxes for each in found], pa.large_list(pa.list_(pa.float32(), 4)))
        if name == _LABELS:
            return nesting.lists_of([each.labels for each in found], "large_string")
        if name == ANNOTATED_SIZE:
            return nesting.lists_of([each.size for each in found], "float64")
        if name == SOURCE_ID:
            return pa.array([each.source_id for each in found], pa.large_string())
        if name == _OBJECT_MASKS:
            shapes = [(each, each.shapes or ["null"] * len(each.boxes)) for each in found]
            drawings = [[_drawing(each, [(1, one)]) for one in own] for each, own in shapes]
            return nesting.lists_of(drawings, "large_binary")
        if name == _MASK:
            return pa.array(map(self._mask, found), pa.large_binary())
        flag = name.removeprefix(f"{_BOXES}_")
        return nesting.lists_of([each.flags.get(flag, [0] * len(each.boxes)) for each in found], "int64")

    def _mask(self, found: Annotations) -> bytes | None:
        if found.mask:
            return storage.read(self._listing.folder + found.mask[0])
        if found.shapes is None:
            return None
        spec = self.context.schema.features.get(_LABELS) if self.context.schema else None
        classes = (spec and spec.classes) or self._listing.classes
        numbers = (classes.index(label) if label in classes else IGNORED for label in found.labels)
        return _drawing(found, zip(numbers, found.shapes, strict=True))


def _drawing(found: Annotations, shapes: Iterable[tuple[int, str]]) -> bytes:
    """A mask that is drawn only when it is stored."""
    pairs = ",".join(f"[{number},{shape}]" for number, shape in shapes)
    return f"[{found.size[0]:.0f},{found.size[1]:.0f},[{pairs}]]".encode()
