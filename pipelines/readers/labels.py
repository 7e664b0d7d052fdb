"""Labels that are not in a column: those in a file of their own, and those in a file's name."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core.declarations import check_split_name
from shardwright.pipelines.core.names import LABEL, PATH
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.base import ReadContext, Reader
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.cells import fold_name

GROUP, _SPLIT = "group", "split"
_EXAMPLE = option("label_pattern", "^([a-z]+)_")


def labelled_batches(reader: Reader, file_range: FileRange) -> Iterator[RowBatch]:
    """Yield the batches of a range, with the columns that come from outside the rows."""
    source = reader.source
    cursor = _LabelsCursor(source, source.labels, reader.context) if source.labels else None
    for batch in reader.read(file_range):
        if cursor:
            _check_has_no_label(batch, source)
            cursor.attach(batch, by_position=reader.counts == "row")
        add_path_columns(batch, reader, [source], np.zeros(len(batch), np.int64))
        yield batch
    if cursor and file_range.stop is None:
        cursor.check_end()


def add_path_columns(batch: RowBatch, reader: Reader, sources: list[Source], of_row: Ints) -> None:
    """Add the label and the paths' columns. `of_row` indexes `sources`, whose paths all give the same columns."""
    first = sources[0]
    own = set(map(fold_name, batch.columns)) if first.path_columns else ()
    for place, (key, _) in enumerate(first.path_columns):
        if fold_name(key) not in own and reader.wants(key):
            column = {key: pa.array([source.path_columns[place][1] for source in sources]).take(of_row)}
            batch.columns = column | batch.columns if reader.options.label == "last" else batch.columns | column
    if first.label is not None:
        _check_has_no_label(batch, first)
        batch.columns[LABEL] = pa.array([source.label for source in sources], pa.large_string()).take(of_row)


def _check_has_no_label(batch: RowBatch, source: Source) -> None:
    if LABEL in map(fold_name, batch.columns):
        given = option("labels" if source.labels else "label_from_name")
        raise ShardwrightError(
            f"{source.display_path}: the file already has a column `label`. Leave out {given}, and pass "
            f"{option('label', LABEL)} to use it."
        )


class _LabelsCursor:
    """Reads a labels file in step with its data file. Label N belongs to row N, even if that row is bad."""

    def __init__(self, data: Source, labels: Source, context: ReadContext) -> None:
        self._data, self._labels = data, labels
        shared = {name: getattr(context.options, name) for name in ("encoding", "decimal")}
        self._arrays = self._read(ReadContext(ReadOptions(**shared), has_known_length=True))
        self._buffered: list[pa.Array] = []
        self._buffer_start = self._rows_seen = 0
        self._untyped = False

    def _read(self, context: ReadContext) -> Iterator[pa.Array]:
        line = 1
        for batch in registry.reader_for(self._labels, context).read(FileRange(source=0)):
            if batch.bad:
                bad = min(batch.bad)
                raise ShardwrightError(f"{self._labels.display_path}:{bad.position}: {bad.reason}. {bad.remedy}.")
            if not len(batch):
                continue
            array = self._only_column(batch)
            if self._labels.format == "text":
                # A blank line is a missing label. Skipping it would shift all the labels after it.
                indices = np.full(batch.positions[-1] + 1 - line, -1)
                indices[batch.positions - line] = np.arange(len(batch))
                array = pc.utf8_trim_whitespace(array).take(pa.array(indices, mask=indices < 0))
                line = batch.positions[-1] + 1
            self._untyped = self._labels.format == "text" or bool(batch.untyped)
            yield array

    def _only_column(self, batch: RowBatch) -> pa.Array:
        named = [array for name, array in batch.columns.items() if fold_name(name) == LABEL or len(batch.columns) == 1]
        if len(named) != 1:
            raise ShardwrightError(
                f"{self._labels.display_path}: the labels file has several columns. Name one of them `label`."
            )
        array = named[0]
        return array.flatten() if pa.types.is_fixed_size_list(array.type) and array.type.list_size == 1 else array

    def attach(self, batch: RowBatch, by_position: bool) -> None:
        all_positions = np.sort(np.concatenate([batch.positions, [bad.position for bad in batch.bad]]))
        if not len(all_positions):
            return
        first = int(all_positions[0]) - 1 if by_position else self._rows_seen
        self._rows_seen = first + len(all_positions)
        while self._buffer_start + sum(map(len, self._buffered)) < self._rows_seen:
            if (array := next(self._arrays, None)) is None:
                raise self._count_mismatch(f"row {self._buffer_start + sum(map(len, self._buffered)) + 1:,} has none")
            self._buffered.append(array)
            while self._buffered and self._buffer_start + len(self._buffered[0]) <= first:
                self._buffer_start += len(self._buffered.pop(0))
        labels = self._buffered[0] if len(self._buffered) == 1 else pa.concat_arrays(self._buffered)
        batch.columns[LABEL] = labels.take(first - self._buffer_start + np.searchsorted(all_positions, batch.positions))
        batch.untyped |= {LABEL} if self._untyped else set()
        self._buffered, self._buffer_start = [labels.slice(self._rows_seen - self._buffer_start)], self._rows_seen

    def check_end(self) -> None:
        self._buffered += self._arrays
        if any(map(len, self._buffered)):
            raise self._count_mismatch(f"it has {self._rows_seen:,} rows")

    def _count_mismatch(self, cause: str) -> ShardwrightError:
        count = self._buffer_start + sum(map(len, self._buffered))
        return ShardwrightError(
            f"{self._labels.display_path}: there are {count:,} labels for {self._data.display_path}, and {cause}. "
            "Pass the labels file that belongs to this input."
        )


class NameParts(NamedTuple):
    label: str | None
    split: str | None
    columns: dict[str, str | None]


class LabelPattern:
    """The label is the group named `label`, or else the first group that has no name."""

    def __init__(self, text: str) -> None:
        try:
            self._regex = regex = re.compile(text)
        except re.error as error:
            raise UsageError(
                f"{option('label_pattern')} is not a regular expression: {error}. Try {_EXAMPLE}."
            ) from None
        if not regex.groups:
            raise UsageError(f"{option('label_pattern')} needs parentheses around the label, as in {_EXAMPLE}.")
        for name in sorted(regex.groupindex.keys() & {PATH, "image", "audio"}):
            raise UsageError(f"{option('label_pattern')} names a group {quote(name)}, as a column is. Rename it.")
        unnamed = (number for number in range(1, regex.groups + 1) if number not in regex.groupindex.values())
        self._label_group = regex.groupindex.get(LABEL) or next(unnamed, None)
        self._sees_folders = "/" in text.replace("[^/]", "")
        self.has_label = self._label_group is not None
        self.has_split = _SPLIT in regex.groupindex
        self.columns = [name for name in regex.groupindex if name not in (LABEL, _SPLIT)]

    def match(self, path: str, display_path: str) -> NameParts:
        """Search a file's name, or its whole `path` if the pattern has a slash."""
        searched = path if self._sees_folders else path.rpartition("/")[2]
        if not (found := self._regex.search(searched)):
            raise ShardwrightError(
                f"{display_path}: {option('label_pattern')} does not match {quote(searched)}. Change the pattern, or "
                "give a glob that leaves the file out."
            )
        split = found.groupdict().get(_SPLIT)
        split = TRAIN if split and split.lower() in (TRAIN, "training") else split
        return NameParts(
            (found[self._label_group] or None) if self._label_group else None,
            check_split_name(split) if split else None,
            {name: found[name] for name in self.columns},
        )

    def apply(self, source: Source) -> Source:
        """Give all the rows of an ordinary file what its name says."""
        label, split, columns = self.match(source.name, source.display_path)
        return source.replace(
            label=label or source.label,
            split=split or source.split,
            is_split_given=source.is_split_given or split is not None,
            path_columns=(*source.path_columns, *columns.items()),
        )
