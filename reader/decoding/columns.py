"""Decoding Examples with no schema, to each feature's flat values and a count for each record.

A first pass checks every record and fills a table with one row for each entry. Memory for the values is allocated
only after that, from the counts that were found.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.decoding.parsing import NO_LIST, compare, copy_numbers, count_values, entry_at, list_at
from shardwright.reader.examples import NO_EXAMPLE, SEQUENCE_EXAMPLE, ExampleError, ListKind
from shardwright.schemas.errors import quote
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.intrinsics import byte_at, copy_bytes
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen, offsets_of
from shardwright.schemas.kernels.wire import BAD, FIELD_1, FIELD_2, body_at

_ROW, _NAME_START, _NAME_STOP, _KIND, _START, _STOP, _TAGGED, _COUNT, _NUM_ENTRY_FIELDS = range(9)
_IS_SEQUENCE_EXAMPLE = BAD - 1
_TYPICAL_ENTRY_BYTES = 16
_MAX_GUESSED_ENTRIES = 1 << 18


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
    for name, entries in _entries_by_name(data, starts, sizes, wanted):
        yield _column(name, data, entries)


def single_string_spans(name: str, data: Bytes, starts: Ints, sizes: Ints) -> Ints:
    """The start and stop in `data` of the one byte string that each of some records has under a name."""
    data, is_single = frozen(data), np.zeros(len(starts), np.bool_)
    for _, entries in _entries_by_name(data, starts, sizes, name.__eq__):
        is_single[entries[:, _ROW]] = (entries[:, _KIND] == ListKind.BYTES_LIST) & (entries[:, _COUNT] == 1)
        if is_single.all():
            return _first_bodies(data, entries)
    raise BatchError(int(is_single.argmin()), f"{quote(name)} is not one byte string")


def _entries_by_name(
    data: Bytes, starts: Ints, sizes: Ints, wanted: Callable[[str], bool]
) -> Iterator[tuple[str, Ints]]:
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
        if wanted(name) and (is_used := is_last_in_record & (own[:, _KIND] != NO_LIST)).any():
            yield name, own if is_used.all() else own[is_used]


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
                name_start, name_stop, start, at = entry_at(data, at, features_stop)
                if start < 0:
                    return BAD, row
                kind, start, tagged = list_at(data, start, at)
                count = count_values(data, kind, start, at, tagged)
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
            if compare(data, start, stop, data, entries[first, _NAME_START], entries[first, _NAME_STOP]) == 0:
                name_ids[entry] = name_ids[first]
                break
            slot += 1
    return name_ids


@compiled
def _gather_numbers(data: Bytes, entries: Ints, words: Ints) -> None:
    memory, done = words.view(np.uint8), 0
    for entry in range(len(entries)):
        kind, start, stop = entries[entry, _KIND], entries[entry, _START], entries[entry, _STOP]
        done += copy_numbers(data, kind, start, stop, entries[entry, _TAGGED], words, memory, done, len(memory) - done)


@compiled
def _first_bodies(data: Bytes, entries: Ints) -> Ints:
    spans = np.empty((len(entries), 2), np.int64)
    for entry in range(len(entries)):
        spans[entry, 0], spans[entry, 1] = body_at(data, entries[entry, _START], entries[entry, _STOP])
    return spans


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
