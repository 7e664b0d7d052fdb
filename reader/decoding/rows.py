"""Decoding known features straight into the rows of padded matrices, in one pass.

The loop looks each entry's name up in a table of targets, which has one row for each feature, sorted by name.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.decoding.parsing import NO_LIST, compare, copy_numbers, count_values, entry_at, list_at
from shardwright.reader.examples import ListKind
from shardwright.reader.matrices import MatrixLayout
from shardwright.schemas.format.features import Feature
from shardwright.schemas.kernels.compiled import compiled, inlined, prefetch
from shardwright.schemas.kernels.fields import BAD, field_at
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.kernels.wire import FIELD_1, FIELD_3

_PREFETCH_DISTANCE = 4
"""Shuffled records go to scattered rows, so the row of the record this far ahead is prefetched into the cache."""

_TARGET = np.dtype(
    [
        ("name_start", np.int64),
        ("name_stop", np.int64),
        ("kind", np.int64),  # NO_LIST for a feature that is not wanted.
        ("matrix", np.int64),
        ("offset", np.int64),  # In bytes, from the start of the matrix's row.
        ("row_bytes", np.int64),
        ("capacity", np.int64),  # The bytes that the feature takes in a row.
        ("length_column", np.int64),  # BAD for a feature of fixed shape.
        ("step_bytes", np.int64),
        ("padding", np.int64),
    ]
)


class RowDecoder:
    """Decodes numeric features into matrices with one row for each record. Threads may share one decoder.

    A feature of fixed shape must fill its columns exactly. A variable-length feature may be shorter, and is then
    padded: token ids with `pad_id`, and everything else with zeros. Features that are in no layout are skipped, and
    their lists are not checked.

    Attributes:
        variable_names: The decoded features that vary in length, in the order of the columns of `lengths`.
    """

    def __init__(self, features: Mapping[str, Feature], layouts: Sequence[MatrixLayout], pad_id: int = 0) -> None:
        """`features` are all the features of the dataset, and `layouts` name the ones to decode."""
        self.layouts = layouts
        self.variable_names = sorted(name for layout in layouts for name in layout.widths if features[name].is_variable)
        length_columns = {name: column for column, name in enumerate(self.variable_names)}
        wanted = {}
        for matrix, layout in enumerate(layouts):
            offset, row_bytes, itemsize = 0, layout.row_bytes, np.dtype(layout.dtype).itemsize
            for name, width in layout.widths.items():
                feature = features[name]
                where = matrix, offset, row_bytes, width * itemsize
                steps = length_columns.get(name, BAD), feature.width * itemsize, pad_id if feature.tokens else 0
                wanted[name] = ListKind.of(feature.encoding), *where, *steps
                offset += width * itemsize
        names, targets = bytearray(), []
        for name in sorted(features):
            start = len(names)
            names += name.encode()
            targets.append((start, len(names), *wanted.get(name, (NO_LIST, 0, 0, 0, 0, BAD, 0, 0))))
        self._names, self._targets = np.frombuffer(names, np.uint8), np.array(targets, _TARGET)
        self._variable_targets = self._targets[self._targets["length_column"] != BAD]
        self._num_fixed = len(wanted) - len(self.variable_names)

    def decode(
        self, data: bytes, starts: Ints, sizes: Ints, rows: Ints, words: Ints, matrix_starts: Ints, lengths: Ints
    ) -> int:
        """Decode records until one is malformed or does not fit, and return its index, or else `len(rows)`.

        Args:
            data: Holds the serialized Examples, at `starts` and with `sizes`.
            rows: The row that each record goes to. A record with a negative row is skipped. Bounds are not checked.
            words: The memory that holds all the matrices.
            matrix_starts: The byte at which each matrix starts in that memory, a multiple of its item size.
            lengths: Receives each row's length in steps, in one column for each of `variable_names`.
        """
        features = self._names, self._targets, self._variable_targets, self._num_fixed
        return _decode_rows(
            np.frombuffer(data, np.uint8), starts, sizes, rows, *features, words, matrix_starts, lengths
        )


@inlined
def _find_target(data: Bytes, start: int, stop: int, names: Bytes, targets: NDArray, guess: int) -> int:
    """Return the target with a name, or BAD. The binary search tries `guess` first, which suits sorted entries."""
    low, high, middle = 0, len(targets), min(guess, len(targets) - 1)
    while low < high:
        target = targets[np.uint64(middle)]
        order = compare(data, start, stop, names, target.name_start, target.name_stop)
        if order == 0:
            return middle
        low, high = (low, middle) if order < 0 else (middle + 1, high)
        middle = (low + high) // 2
    return BAD


@inlined
def _length_if_absent(kind: int) -> int:
    """An absent feature is an empty sequence, except in the `raw` encoding, which needs its one byte string."""
    return BAD if kind == FIELD_1 else 0


@compiled
def _decode_rows(
    data: Bytes,
    starts: Ints,
    sizes: Ints,
    rows: Ints,
    names: Bytes,
    targets: NDArray,
    variable_targets: NDArray,
    num_fixed: int,
    words: Ints,
    matrix_starts: Ints,
    lengths: Ints,
) -> int:
    # The last entry with a name wins, so an entry that does not fit is an error only if no later one replaces it.
    memory, last_filled_by = words.view(np.uint8), np.full(len(targets), BAD)
    for record in range(len(rows)):
        row, at, end = rows[record], starts[record], starts[record] + sizes[record]
        if row < 0:
            continue
        if end > len(data):
            return record
        for column in range(len(variable_targets)):
            lengths[row, column] = _length_if_absent(variable_targets[column].kind)
        num_filled, number = 0, BAD
        prefetch_row_offset = rows[np.uint64(min(record + _PREFETCH_DISTANCE, len(rows) - 1))] - row
        while at < end:
            at, features_stop = field_at(data, at, end, FIELD_1)
            if at < 0:
                return record
            while at < features_stop:
                name_start, name_stop, start, at = entry_at(data, at, features_stop)
                if start < 0:
                    return record
                number = _find_target(data, name_start, name_stop, names, targets, number + 1)
                if number < 0:
                    continue
                target = targets[np.uint64(number)]
                if target.kind == NO_LIST:
                    continue
                kind, start, tagged = list_at(data, start, at)
                size = BAD
                if kind == target.kind:
                    to = matrix_starts[np.uint64(target.matrix)] + row * target.row_bytes + target.offset
                    prefetch(memory, to + prefetch_row_offset * target.row_bytes)
                    size = copy_numbers(data, kind, start, at, tagged, words, memory, to, target.capacity)
                if size < 0 and count_values(data, kind, start, at, tagged) < 0:
                    return record
                if target.length_column == BAD:
                    fits = size == target.capacity
                    num_filled += int(fits) - int(last_filled_by[np.uint64(number)] == record)
                    last_filled_by[np.uint64(number)] = record if fits else BAD
                elif kind == NO_LIST:
                    lengths[row, target.length_column] = _length_if_absent(target.kind)
                else:
                    fits = size >= 0 and size % target.step_bytes == 0
                    lengths[row, target.length_column] = size // target.step_bytes if fits else BAD
        if num_filled != num_fixed:
            return record
        for column in range(len(variable_targets)):
            target = variable_targets[column]
            if lengths[row, column] < 0:
                return record
            to = matrix_starts[target.matrix] + row * target.row_bytes + target.offset
            start, stop = to + lengths[row, column] * target.step_bytes, to + target.capacity
            if target.kind == FIELD_3:
                for word in range(start >> 3, stop >> 3):
                    words[np.uint64(word)] = target.padding
            else:
                for byte in range(start, stop):
                    memory[np.uint64(byte)] = 0
    return len(rows)
