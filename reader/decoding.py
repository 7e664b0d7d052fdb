"""The compiled `tf.train.Example` decoder. `examples` is the plain reference that it must agree with.

One set of functions parses the wire format, and two loops use it to produce two forms of output:

- `decode_columns` needs no schema. It returns each feature as flat values with a count for each record.
- `RowDecoder` knows the features. It writes numbers straight into the rows of padded matrices, in one pass.

The loops release the GIL. They check every size in a record against the bytes that are present before using it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.examples import NO_EXAMPLE, SEQUENCE_EXAMPLE, ExampleError, ListKind
from shardwright.reader.matrices import MatrixLayout
from shardwright.schemas.errors import quote
from shardwright.schemas.format.features import Feature
from shardwright.schemas.kernels.compiled import byte_at, compiled, copy_bytes, inlined, prefetch
from shardwright.schemas.kernels.fields import BAD, body_at, field_at
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen, offsets_of
from shardwright.schemas.kernels.wire import FIELD_1, FIELD_2, FIELD_3, INTEGER_BYTES, ONE_FLOAT, ONE_INTEGER

_NO_LIST = 0
"""The kind of a Feature message that holds no list. Such a feature counts as absent."""


class BatchError(ExampleError):
    """One record of a batch cannot be decoded. `row` is its index in the batch."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def two_kinds(name: str, here: ListKind, before: ListKind) -> str:
    """The message for a feature that is stored in one kind of list here, and in another in an earlier record."""
    return f"{quote(name)} is {_with_article(here)} here, and {_with_article(before)} before"


def _with_article(kind: ListKind) -> str:
    return f"an {kind}" if kind == ListKind.INT64_LIST else f"a {kind}"


# Parsing the wire format. An entry is one name and its Feature message, in an Example's map of features.


@inlined
def _entry_at(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int]:
    """Return the start and stop of an entry's name, and of its Feature. The Feature's start is BAD if malformed."""
    start, entry_stop = field_at(data, at, stop, FIELD_1)
    name_start, name_stop = field_at(data, start, entry_stop, FIELD_1)
    start, stop = field_at(data, name_stop, entry_stop, FIELD_2)
    return name_start, name_stop, start if stop == entry_stop else BAD, entry_stop


@inlined
def _list_at(data: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """Return a Feature's list kind (or BAD), where its values start, and 1 if each value has a tag or 0 if packed."""
    if at == stop:
        return _NO_LIST, at, 0
    kind = byte_at(data, at)
    start, end = body_at(data, at, stop)
    tagged = 1
    if end == stop and kind != FIELD_1 and start < stop and byte_at(data, start) == FIELD_1:
        start, end = body_at(data, start, stop)
        tagged = 0
    if end != stop or not (kind == FIELD_1 or kind == FIELD_2 or kind == FIELD_3):  # noqa: SIM109
        return BAD, at, 0
    return kind, start, tagged


@inlined
def _integer_at(data: Bytes, at: int, stop: int, tagged: int) -> tuple[int, int]:
    """Return one value of an int64 list and the position after it, which is BAD if malformed. Needs `at < stop`."""
    if tagged:
        if byte_at(data, at) != ONE_INTEGER or at + 1 == stop:
            return 0, BAD
        at += 1
    first, second = byte_at(data, at), byte_at(data, at + 1) if at + 1 < stop else 0x80
    if first & second < 0x80:
        # Token ids of one and of two bytes are mixed at random, so a branch between them would be mispredicted.
        is_long = first >> 7
        return first & 0x7F | (second << 7) & -is_long, at + 1 + is_long
    value = 0
    for count in range(INTEGER_BYTES):
        if at + count == stop:
            break
        byte = byte_at(data, at + count)
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            # Nine bytes hold 63 bits, so the tenth may hold only one.
            return value, BAD if count == INTEGER_BYTES - 1 and byte > 1 else at + count + 1
    return 0, BAD


@inlined
def _count_values(data: Bytes, kind: int, at: int, stop: int, tagged: int) -> int:
    """Check a list and return the number of its values, or BAD."""
    if kind == BAD:
        return BAD
    if kind == FIELD_2 and not tagged:
        return BAD if (stop - at) % 4 else (stop - at) // 4
    count = 0
    while at < stop:
        if kind == FIELD_1:
            at = field_at(data, at, stop, FIELD_1)[1]
        elif kind == FIELD_2:
            at = at + 5 if byte_at(data, at) == ONE_FLOAT else BAD
        else:
            at = _integer_at(data, at, stop, tagged)[1]
        if at < 0 or at > stop:
            return BAD
        count += 1
    return count


@inlined
def _copy_numbers(
    data: Bytes, kind: int, at: int, stop: int, tagged: int, words: Ints, memory: Bytes, to: int, capacity: int
) -> int:
    """Decode a list into `memory` at byte `to`. Return the bytes written, or BAD if malformed or over `capacity`.

    `words` is the same memory as int64. A bytes list must hold exactly one value, as the `raw` encoding does.
    """
    size = 0
    if kind == FIELD_3:
        while at < stop:
            value, at = _integer_at(data, at, stop, tagged)
            if at < 0 or size == capacity:
                return BAD
            words[np.uint64((to + size) >> 3)] = value
            size += 8
        return size
    if kind == FIELD_2 and tagged:
        while at < stop:
            if byte_at(data, at) != ONE_FLOAT or at + 5 > stop or size == capacity:
                return BAD
            copy_bytes(memory, to + size, data, at + 1, 4)
            at, size = at + 5, size + 4
        return size
    if kind == FIELD_1:
        at, end = field_at(data, at, stop, FIELD_1)
        if end != stop:
            return BAD
    if stop - at > capacity or (kind == FIELD_2 and (stop - at) % 4):
        return BAD
    copy_bytes(memory, to, data, at, stop - at)
    return stop - at


@inlined
def _compare(data: Bytes, start: int, stop: int, other: Bytes, other_start: int, other_stop: int) -> int:
    """Compare two byte strings. The result is negative, zero or positive, as that of `memcmp` is."""
    while start < stop and other_start < other_stop:
        if byte_at(data, start) != byte_at(other, other_start):
            return byte_at(data, start) - byte_at(other, other_start)
        start, other_start = start + 1, other_start + 1
    return (stop - start) - (other_stop - other_start)


# Decoding to columns. A first pass checks every record and fills a table with one row for each entry. Memory for
# the values is allocated only after that, from the counts that were found.

_ROW, _NAME_START, _NAME_STOP, _KIND, _START, _STOP, _TAGGED, _COUNT, _NUM_ENTRY_FIELDS = range(9)
_IS_SEQUENCE_EXAMPLE = BAD - 1
_TYPICAL_ENTRY_BYTES = 16
_MAX_GUESSED_ENTRIES = 1 << 18


@dataclass(frozen=True)
class FlatColumn:
    """One feature of a batch of records.

    Attributes:
        rows: The records that have the feature, in ascending order.
        counts: The number of values in each of those records.
        values: All the values, concatenated: int64, float32, or the bytes of the byte strings.
        string_offsets: For a bytes list, where each string starts in `values`, and where the last one ends.
    """

    name: str
    kind: ListKind
    rows: Ints
    counts: Ints
    values: NDArray
    string_offsets: Ints | None = None


def decode_columns(data: Bytes, starts: Ints, sizes: Ints, wanted: Callable[[str], bool]) -> Iterator[FlatColumn]:
    """Yield the wanted features of the Examples at some spans of `data`, in the order of their first appearance.

    Raises:
        BatchError: A record is malformed, or a wanted feature is stored in two kinds of list.
    """
    data = frozen(data)
    entries = _entry_table(data, frozen(starts), frozen(sizes))
    name_ids = _number_names(data, entries)
    edges = offsets_of(np.bincount(name_ids))
    order = np.argsort(name_ids.astype(np.min_scalar_type(len(edges))), kind="stable")  # Narrow keys sort faster.
    for name_id in range(len(edges) - 1):
        own = entries[order[edges[name_id] : edges[name_id + 1]]]
        try:
            name = data[own[0, _NAME_START] : own[0, _NAME_STOP]].tobytes().decode()
        except UnicodeDecodeError:
            raise BatchError(int(own[0, _ROW]), NO_EXAMPLE) from None
        is_last_in_record = np.diff(own[:, _ROW], append=-1) != 0
        if wanted(name) and (is_used := is_last_in_record & (own[:, _KIND] != _NO_LIST)).any():
            yield _column(name, data, own if is_used.all() else own[is_used])


def _entry_table(data: Bytes, starts: Ints, sizes: Ints) -> Ints:
    capacity = min(len(data) // _TYPICAL_ENTRY_BYTES, _MAX_GUESSED_ENTRIES)
    while True:
        entries = np.empty((capacity, _NUM_ENTRY_FIELDS), np.int64)
        count, row = _find_entries(data, starts, sizes, entries)
        if count < 0:
            raise BatchError(row, SEQUENCE_EXAMPLE if count == _IS_SEQUENCE_EXAMPLE else NO_EXAMPLE)
        if count <= capacity:
            return entries[:count]
        capacity = count


def _column(name: str, data: Bytes, entries: Ints) -> FlatColumn:
    kind, rows, counts = ListKind(entries[0, _KIND]), entries[:, _ROW].copy(), entries[:, _COUNT].copy()
    if (others := np.flatnonzero(entries[:, _KIND] != kind)).size:
        other = entries[others[0]]
        raise BatchError(int(other[_ROW]), two_kinds(name, ListKind(other[_KIND]), kind))
    total = int(counts.sum())
    if kind == ListKind.BYTES_LIST:
        return FlatColumn(name, kind, rows, counts, *_gather_strings(data, entries, total))
    dtype = np.dtype("<i8" if kind == ListKind.INT64_LIST else "<f4")
    words = np.empty(-(-total * dtype.itemsize // 8), np.int64)
    _gather_numbers(data, entries, words)
    return FlatColumn(name, kind, rows, counts, words.view(dtype)[:total])


@compiled
def _find_entries(data: Bytes, starts: Ints, sizes: Ints, entries: Ints) -> tuple[int, int]:
    """Fill `entries` as far as it has room. Return the number of entries, or a negative error code and its row."""
    found = 0
    for row in range(len(starts)):
        at, end = starts[row], starts[row] + sizes[row]
        if end > len(data):
            return BAD, row
        while at < end:
            tag = byte_at(data, at)
            at, features_stop = body_at(data, at, end)
            if at < 0 or tag != FIELD_1:
                return _IS_SEQUENCE_EXAMPLE if at >= 0 and tag == FIELD_2 else BAD, row
            while at < features_stop:
                name_start, name_stop, start, at = _entry_at(data, at, features_stop)
                if start < 0:
                    return BAD, row
                kind, start, tagged = _list_at(data, start, at)
                count = _count_values(data, kind, start, at, tagged)
                if count < 0:
                    return BAD, row
                if found < len(entries):
                    fields = (np.int64(row), name_start, name_stop, kind, start, at, tagged, count)
                    for field in range(_NUM_ENTRY_FIELDS):
                        entries[found, field] = fields[field]
                found += 1
    return found, 0


@compiled
def _number_names(data: Bytes, entries: Ints) -> Ints:
    """Give each entry the id of its name. Ids count from 0 in the order of first appearance."""
    num_slots = 1
    while num_slots <= 2 * len(entries):
        num_slots *= 2
    # A hash table with linear probing. A slot holds the first entry with some name, or BAD.
    slots, name_ids, num_names = np.full(num_slots, BAD, np.int32), np.empty(len(entries), np.int64), 0
    for entry in range(len(entries)):
        start, stop = entries[entry, _NAME_START], entries[entry, _NAME_STOP]
        slot = 0x811C9DC5
        for at in range(start, stop):
            slot = ((slot ^ byte_at(data, at)) * 0x01000193) & 0xFFFFFFFF  # FNV-1a
        while True:
            slot &= num_slots - 1
            first = slots[slot]
            if first == BAD:
                slots[slot], name_ids[entry] = entry, num_names
                num_names += 1
                break
            if _compare(data, start, stop, data, entries[first, _NAME_START], entries[first, _NAME_STOP]) == 0:
                name_ids[entry] = name_ids[first]
                break
            slot += 1
    return name_ids


@compiled
def _gather_numbers(data: Bytes, entries: Ints, words: Ints) -> None:
    memory, done = words.view(np.uint8), 0
    for entry in range(len(entries)):
        kind, start, stop = entries[entry, _KIND], entries[entry, _START], entries[entry, _STOP]
        done += _copy_numbers(data, kind, start, stop, entries[entry, _TAGGED], words, memory, done, len(memory) - done)


@compiled
def _gather_strings(data: Bytes, entries: Ints, total: int) -> tuple[Bytes, Ints]:
    capacity = 0
    for entry in range(len(entries)):
        capacity += entries[entry, _STOP] - entries[entry, _START]
    values, offsets, done = np.empty(capacity, np.uint8), np.zeros(total + 1, np.int64), 0
    for entry in range(len(entries)):
        at = entries[entry, _START]
        for _ in range(entries[entry, _COUNT]):
            start, at = body_at(data, at, entries[entry, _STOP])
            copy_bytes(values, offsets[done], data, start, at - start)
            offsets[done + 1] = offsets[done] + at - start
            done += 1
    return values[: offsets[total]], offsets


# Decoding to rows. The loop looks each entry's name up in a table of targets, which has one row for each feature
# of the dataset, sorted by name.

_PREFETCH_DISTANCE = 4
"""Shuffled records go to scattered rows, so the row of the record this far ahead is prefetched into the cache."""

_TARGET = np.dtype(
    [
        ("name_start", np.int64),
        ("name_stop", np.int64),
        ("kind", np.int64),  # _NO_LIST for a feature that is not wanted.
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
            targets.append((start, len(names), *wanted.get(name, (_NO_LIST, 0, 0, 0, 0, BAD, 0, 0))))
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
        order = _compare(data, start, stop, names, target.name_start, target.name_stop)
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
                name_start, name_stop, start, at = _entry_at(data, at, features_stop)
                if start < 0:
                    return record
                number = _find_target(data, name_start, name_stop, names, targets, number + 1)
                if number < 0:
                    continue
                target = targets[np.uint64(number)]
                if target.kind == _NO_LIST:
                    continue
                kind, start, tagged = _list_at(data, start, at)
                size = BAD
                if kind == target.kind:
                    to = matrix_starts[np.uint64(target.matrix)] + row * target.row_bytes + target.offset
                    prefetch(memory, to + prefetch_row_offset * target.row_bytes)
                    size = _copy_numbers(data, kind, start, at, tagged, words, memory, to, target.capacity)
                if size < 0 and _count_values(data, kind, start, at, tagged) < 0:
                    return record
                if target.length_column == BAD:
                    fits = size == target.capacity
                    num_filled += int(fits) - int(last_filled_by[np.uint64(number)] == record)
                    last_filled_by[np.uint64(number)] = record if fits else BAD
                elif kind == _NO_LIST:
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
