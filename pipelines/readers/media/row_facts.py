"""Settling the split, the label and the metadata of each image or clip, once all of a job's files are known.

A file's label and split depend on all the other paths. So the files wait in a temporary file until they are listed, and
only their folders are kept in memory.
"""

import contextlib
import itertools
import posixpath
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from shardwright.pipelines.core.names import LABEL, PATH
from shardwright.pipelines.core.options import Options, ReadOptions
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.sources import FileRange, Listing, Source
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.guessing import media, splits
from shardwright.pipelines.readers.guessing.media import Folder
from shardwright.pipelines.readers.labels import LabelPattern
from shardwright.pipelines.readers.media import listing
from shardwright.pipelines.readers.media.listing import RENAMED, Entry
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format.manifest import Input
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import counted, listed
from shardwright.schemas.io import storage
from shardwright.schemas.text.cells import fold_name

ROLE = "metadata"
"""The role of such a table among a manifest's inputs."""
_FORMATS = {"metadata.csv": "csv", "metadata.jsonl": "jsonl", "metadata.parquet": "parquet"}
_FILE_NAME = "file_name"
_OPTIONS = ("encoding", "delimiter", "decimal", "quotes", "escape", "skip_rows", "on_bad_row")
File = tuple[str, int, int, int]
"""A file's path below the input's folder, its size, its stamp, and its offset in an archive."""

_FILES_AT_ONCE = 4096
_MEMORY_BYTES = 8 << 20
_DECODER = msgspec.json.Decoder(list[tuple[File, int]])
_DIGITS = re.compile("[0-9]")


def is_metadata_table(path: str) -> bool:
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
                    f"{table.display_path}: only metadata in CSV or JSON Lines is joined to a folder's files. Give "
                    f"this table as the input, with {option('types', {_FILE_NAME: 'image'})} or audio."
                )
            for bad in () if skips else sorted(batch.bad, key=lambda bad: bad.position):
                raise ShardwrightError(bad.explain(reader.where(table.display_path, bad.position)))
            names = batch.columns.pop(key).to_pylist() if key else [None] * len(batch)
            for name, position, values in zip(names, batch.positions.tolist(), self._values(batch), strict=True):
                where = reader.where(table.display_path, position)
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


class FoundFiles:
    """Iterating gives each file with the number of its pattern in `examples`."""

    def __init__(self, listing: Listing, split: str | None) -> None:
        self.listing, self.split = listing, split
        self.tables: dict[str, Source] = {}
        """The metadata tables, by their paths below the folder."""
        self.examples: list[tuple[str, str]] = []
        """A pattern for each group of files that have one label and one split, and the path of the first of them.

        It is their folder. For files whose names could name a split, it goes on with that name, with 0 for each digit.
        """
        self._spool = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115

    def fill(self, files: Iterable[File]) -> None:
        numbers: dict[str, int] = {}

        def numbered(file: File) -> tuple[File, int]:
            folder, slash, name = file[0].rpartition("/")
            pattern = folder + slash
            if splits.may_name_a_split(name):
                pattern += _DIGITS.sub("0", name)
            if (number := numbers.setdefault(pattern, len(numbers))) == len(self.examples):
                self.examples.append((pattern, file[0]))
            return file, number

        rest = map(numbered, files)
        while some := list(itertools.islice(rest, _FILES_AT_ONCE)):
            self._spool.write(msgspec.json.encode(some) + b"\n")

    def __iter__(self) -> Iterator[tuple[File, int]]:
        self._spool.seek(0)
        return itertools.chain.from_iterable(map(_DECODER.decode, self._spool))

    def close(self) -> None:
        self._spool.close()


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
        unsplit = dict(pair for found in inputs if found.split is None for pair in _paths(found).items())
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
            display_path = found.listing.display_folder + "/".join(names)
            folders.append(Folder(number, split, names, part if part in names else None, display_path))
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
        labels = media.labels_of(folders, self._model.classes)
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
        if not any(entry.num_files for entry in earlier) or any(entry.role == ROLE for entry in earlier):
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
            (folder, found.listing.display_folder + name)
            for found, folders in zip(self._inputs, self._folders, strict=True)
            for folder, (_, name) in zip(folders, found.examples, strict=True)
            if folder.split == TRAIN
        ]
        loose = next((display_path for folder, display_path in train if folder.innermost is None), None)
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
                    entry.lacking_table = table.display_path
            if self._options.label_from_name == "file":
                entry.label = posixpath.splitext(posixpath.basename(name))[0]
            elif self._options.label_from_name and "/" not in name:
                entry.label = storage.name(found.listing.folder)
            if self._pattern:
                named = self._pattern.match(name, found.listing.display_folder + name)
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
    return {found.listing.folder + pattern: found.listing.display_folder + name for pattern, name in found.examples}
