"""Settling the split, the label and the metadata of each image or clip, once all of a job's files are known."""

import contextlib
import posixpath
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from shardwright.pipelines.core.names import LABEL, PATH
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.readers.guessing import class_folders, splits
from shardwright.pipelines.readers.guessing.class_folders import Folder
from shardwright.pipelines.readers.label_patterns import LabelPattern
from shardwright.pipelines.readers.media import listing, metadata
from shardwright.pipelines.readers.media.found_files import FoundFiles
from shardwright.pipelines.readers.media.listing import Entry
from shardwright.pipelines.readers.media.metadata import Metadata
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format.manifest import Input
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import counted, listed
from shardwright.schemas.io import storage
from shardwright.schemas.text.cells import fold_name


class Model(NamedTuple):
    """What is known of the dataset or the schema that the rows must fit."""

    has_label: bool | None
    """None if there is neither."""
    classes: Collection[str]
    earlier: Sequence[Input]
    """The first inputs of a dataset that is appended to."""


class RowFacts:
    """Gives the entries of the listings. `context` is None if no path is to give a split."""

    def __init__(
        self,
        inputs: list[FoundFiles],
        request: Request,
        options: Options,
        context: splits.SplitContext | None,
        model: Model,
    ) -> None:
        self._inputs, self._options, self._model = inputs, options, model
        self._pattern = LabelPattern(options.label_pattern) if options.label_pattern else None
        self._is_label_given = bool(options.label_from_name or (self._pattern and self._pattern.has_label))
        unsplit = {path: shown for found in inputs if found.split is None for path, shown in _paths(found).items()}
        self._named = splits.splits_of(unsplit, context, are_media=True) if context else {}
        self.notes = splits.notes_on(self._named)
        self._folders = [self._folders_of(number, found) for number, found in enumerate(inputs)]
        self._labels = self._class_folders(min_classes=1 if model.has_label or request.append else 2)
        self.metadata = [self._metadata_of(found, request.transform is not None) for found in inputs]
        self.has_labels = self._has_labels()

    def _folders_of(self, number: int, found: FoundFiles) -> list[Folder]:
        """The folder of each of an input's `examples`."""
        named = self._named
        if found.split is not None or not named:
            named = {}
            if not self._is_label_given:  # Even if the splits are chosen another way, their folders are no classes.
                with contextlib.suppress(ShardwrightError):
                    named = splits.splits_of(_paths(found), splits.SplitContext(Options()), are_media=True)
        folders, only_train = [], self._only_train_folder(found)
        for pattern, _ in found.examples:
            path, names = found.listing.folder + pattern, tuple(pattern.split("/")[:-1])
            split = found.split or (self._named[path].split if path in self._named else TRAIN)
            part = named[path].part if path in named else only_train
            shown = found.listing.shown_folder + "/".join(names)
            folders.append(Folder(number, split, names, part if part in names else None, shown))
        return folders

    def _only_train_folder(self, found: FoundFiles) -> str | None:
        """The name of train's folder if it is the input's only one, and so is no class."""
        top, *others = {pattern.partition("/")[0] for pattern, _ in found.examples} or {""}
        is_split = not (others or found.split or top in self._model.classes) and splits.plain_split(top) == TRAIN
        return top if is_split else None

    def _class_folders(self, min_classes: int) -> dict[Folder, str | None]:
        """The label of each folder. It is empty if the folders are not to be taken for classes."""
        options, has_label = self._options, self._model.has_label
        if self._is_label_given or options.label not in (None, LABEL) or LABEL in options.drop or has_label is False:
            return {}
        folders = dict.fromkeys(folder for of_input in self._folders for folder in of_input)
        labels = class_folders.labels_of(folders, self._model.classes)
        train = {label for folder, label in labels.items() if folder.split == TRAIN} or set(labels.values()) - {None}
        return labels if None not in train and len(train) >= min_classes else {}

    def _metadata_of(self, found: FoundFiles, for_transform: bool) -> Metadata:
        taken = {found.listing.kind, PATH, *map(fold_name, self._pattern.columns if self._pattern else ())}
        joined = Metadata(self._options, for_transform, taken | ({LABEL} if self._is_label_given else set()))
        for path, table in found.tables.items() if self._takes_metadata() else ():
            joined.add(path, table)
        return joined

    def _takes_metadata(self) -> bool:
        """A dataset of files that had no metadata goes on without it, unless nothing else gives the labels."""
        earlier, classes = self._model.earlier, self._model.classes
        if not any(entry.num_files for entry in earlier) or any(entry.role == metadata.ROLE for entry in earlier):
            return True
        has_classes = any(label in classes for label in self._labels.values())
        return bool(self._model.has_label) and not (self._is_label_given or has_classes)

    def _has_labels(self) -> bool:
        options = self._options
        if options.label not in (None, LABEL):
            return False
        if any(each.has_label for each in self.metadata):
            self._labels = {}
            return True
        if self._is_label_given or LABEL in options.drop:
            return True
        if self._labels:
            classes = listed(sorted(set(filter(None, self._labels.values()))))
            self.notes.append(
                f"Took each file's label from its folder: {classes}. To leave it out, pass {option('drop', LABEL)}."
            )
        elif self._model.has_label is None:
            ways = f"{option('label_from_name', 'folder')} or {option('label_pattern')}"
            self.notes.append(
                f"The files have no labels{self._why_no_labels()}. To take them from their paths, pass {ways}."
            )
        return bool(self._labels)

    def _why_no_labels(self) -> str:
        train = [
            (folder, found.listing.shown_folder + name)
            for found, folders in zip(self._inputs, self._folders, strict=True)
            for folder, (_, name) in zip(folders, found.examples, strict=True)
            if folder.split == TRAIN
        ]
        loose = next((shown for folder, shown in train if folder.innermost is None), None)
        has_folders = any(folder.innermost for folder, _ in train)
        return f", because {loose} lies in no class's folder" if loose and has_folders else ""

    def entries(self, number: int) -> Iterator[tuple[str, Entry]]:
        """Yield the split and the entry of each file of an input."""
        found, folders, joined = self._inputs[number], self._folders[number], self.metadata[number]
        labels = [self._labels.get(folder, folder.innermost) for folder in folders]
        described = self._splits_with_rows(number) if joined.rows else set()
        for (name, num_bytes, stamp, offset), example in found:
            split, label = folders[example].split, labels[example]
            entry = Entry(name, num_bytes, listing.stamp_text(stamp), offset, None if joined.has_label else label, {})
            if split in described:
                if row := joined.rows.get(name):
                    entry.row, entry.delimiter = row.values, row.delimiter
                elif table := joined.table_above(name):
                    entry.lacking_table = table.shown
            if self._options.label_from_name == "file":
                entry.label = posixpath.splitext(posixpath.basename(name))[0]
            elif self._options.label_from_name and "/" not in name:
                entry.label = storage.name(found.listing.folder)
            if self._pattern:
                named = self._pattern.match(name, found.listing.shown_folder + name)
                entry.label = named.label if self._pattern.has_label else entry.label
                split, entry.columns = named.split or split, named.columns
            yield split, entry

    def _splits_with_rows(self, number: int) -> set[str]:
        """The splits whose files the metadata describes. A row whose file is not there is refused."""
        found, folders, joined = self._inputs[number], self._folders[number], self.metadata[number]
        unused, described = dict(joined.rows), set()
        for (name, *_), example in found:
            if unused.pop(name, None):
                described.add(folders[example].split)
        for name, row in unused.items():
            fault = f"{row.where}: {quote(name)} is not among the input's {found.listing.kind} files"
            if self._options.on_bad_row == "stop":
                raise ShardwrightError(f"{fault}. Fix the row, or pass {option('on_bad_row', 'skip')}.")
            self.notes.append(f"Left out {counted(len(unused), 'row')} of metadata. The first: {fault}.")
            break
        return described or {folder.split for folder in folders}


def _paths(found: FoundFiles) -> dict[str, str]:
    return {found.listing.folder + pattern: found.listing.shown_folder + name for pattern, name in found.examples}
