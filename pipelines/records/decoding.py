"""A batch of framed Examples to columns, in compiled loops. `examples` is the plain definition.

One walk checks every record and lists its entries. Only then is anything allocated for values, by counts of
what is really there, so no size inside a record is ever taken on trust.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.reader.examples import NO_EXAMPLE, SEQUENCE_EXAMPLE, ExampleError, ListKind
from shardwright.schemas.errors import quote
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, copy_bytes, inlined
from shardwright.schemas.kernels.fields import BAD, body_at, field_at
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen
from shardwright.schemas.kernels.wire import FIELD_1, FIELD_2, FIELD_3, INTEGER_BYTES, ONE_FLOAT, ONE_INTEGER

# What the walk notes of an entry. A list's span is that of its elements, and _TAGGED says if each has a tag.
_ROW, _NAME_START, _NAME_STOP, _KIND, _START, _STOP, _TAGGED, _COUNT, _NOTES = range(9)
_SEQUENCE = BAD - 1
_USUAL_ENTRY_BYTES = 16


class BatchError(ExampleError):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True)
class Column:
    """One feature, in the records of a batch that have it."""

    name: str
    kind: ListKind
    rows: Ints
    counts: Ints
    """Of the values in each of those rows."""
    values: pa.Array
    """End to end: int64, float32 or large binary."""

    def row_of(self, value: int) -> int:
        return int(self.rows[np.searchsorted(np.cumsum(self.counts), value, "right")])

    def as_numbers(self, dtype: str) -> "Column":
        """The numbers in a feature that is stored `raw`."""
        element = np.dtype(dtype).newbyteorder("<")
        if (wrong := np.flatnonzero(self.counts != 1)).size:
            problem = f"{quote(self.name)} has {self.counts[wrong[0]]:,} byte strings, and {dtype} takes one"
            raise BatchError(int(self.rows[wrong[0]]), problem)
        data, cuts = buffers.string_buffers(self.values)
        sizes = np.diff(cuts)
        if (wrong := np.flatnonzero(sizes % element.itemsize)).size:
            problem = f"the {sizes[wrong[0]]:,} bytes of {quote(self.name)} are no whole number of {dtype}"
            raise BatchError(int(self.rows[wrong[0]]), problem)
        numbers = pa.array(data[cuts[0] : cuts[-1]].view(element))
        return Column(self.name, self.kind, self.rows, sizes // element.itemsize, numbers)


def decode(data: Bytes, offsets: Ints, wanted: Callable[[str], bool]) -> Iterator[Column]:
    """The wanted features of some framed records, one at a time. Raises `BatchError`."""
    data, offsets = frozen(data), frozen(offsets)
    entries = _entries(data, offsets)
    coded = pc.dictionary_encode(buffers.strings_from(*_names(data, entries)).view(pa.large_binary()))
    codes = buffers.numbers_of(coded.indices)
    order, edges = np.argsort(codes, kind="stable"), ndarrays.offsets_of(np.bincount(codes))
    for code, spelled in enumerate(coded.dictionary.to_pylist()):
        own = entries[order[edges[code] : edges[code + 1]]]
        try:
            name = spelled.decode()
        except UnicodeDecodeError:
            raise BatchError(int(own[0, _ROW]), NO_EXAMPLE) from None
        is_last = np.diff(own[:, _ROW], append=-1) != 0
        if wanted(name) and (counts := is_last & (own[:, _KIND] != 0)).any():
            yield _column(name, data, own if counts.all() else own[counts])


def two_kinds(name: str, here: ListKind, before: ListKind) -> str:
    return f"{quote(name)} is {_a(here)} here, and {_a(before)} before"


def _a(kind: ListKind) -> str:
    return f"an {kind}" if kind == ListKind.INT64_LIST else f"a {kind}"


def _entries(data: Bytes, offsets: Ints) -> Ints:
    room = min((offsets[-1] - offsets[0]) // _USUAL_ENTRY_BYTES, 1 << 18)
    while True:
        entries = np.empty((room, _NOTES), np.int64)
        count, row = _walk(data, offsets, entries)
        if count < 0:
            raise BatchError(row, SEQUENCE_EXAMPLE if count == _SEQUENCE else NO_EXAMPLE)
        if count <= room:
            return entries[:count]
        room = count


def _column(name: str, data: Bytes, entries: Ints) -> Column:
    kind, counts = ListKind(entries[0, _KIND]), entries[:, _COUNT].copy()
    if (others := np.flatnonzero(entries[:, _KIND] != kind)).size:
        other = entries[others[0]]
        raise BatchError(int(other[_ROW]), two_kinds(name, ListKind(other[_KIND]), kind))
    if kind == ListKind.INT64_LIST:
        values = pa.array(_integers(data, entries, counts.sum()))
    elif kind == ListKind.FLOAT_LIST:
        values = pa.array(_floats(data, entries, counts.sum()).view("<f4"))
    else:
        values = buffers.strings_from(*_strings(data, entries, counts.sum())).view(pa.large_binary())
    return Column(name, kind, entries[:, _ROW].copy(), counts, values)


@inlined
def _count(data: Bytes, kind: int, at: int, stop: int, tagged: int) -> int:
    """The elements of a list, or BAD."""
    if kind == FIELD_2 and not tagged:
        return BAD if (stop - at) % 4 else (stop - at) // 4
    count = 0
    while at < stop:
        if kind == FIELD_1:
            at = field_at(data, at, stop, FIELD_1)[1]
        elif kind == FIELD_2:
            at = at + 5 if data[at] == ONE_FLOAT else BAD
        elif tagged and data[at] != ONE_INTEGER:
            at = BAD
        else:
            at += tagged
            last = at + INTEGER_BYTES - 1
            while at < stop and at < last and data[at] >= 0x80:
                at += 1
            at = BAD if at >= stop or (at == last and data[at] > 1) else at + 1
        if at < 0 or at > stop:
            return BAD
        count += 1
    return count


@inlined
def _list(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int]:
    """A Feature's kind, where its elements start, whether each has a tag, and their count."""
    if at == stop:
        return 0, at, 0, 0
    kind = np.int64(data[at])
    start, end = body_at(data, at, stop)
    tagged = 1
    if end == stop and kind != FIELD_1 and start < stop and data[start] == FIELD_1:
        start, end = body_at(data, start, stop)
        tagged = 0
    if end != stop or kind not in (FIELD_1, FIELD_2, FIELD_3):
        return 0, at, 0, BAD
    return kind, start, tagged, _count(data, kind, start, stop, tagged)  # type: ignore[return-value]


@compiled
def _walk(data: Bytes, offsets: Ints, entries: Ints) -> tuple[int, int]:
    """Note as many entries as there is room for. Returns how many there are, or else a fault and its row."""
    found = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row] + FRAMING_BEFORE, offsets[row + 1] - (FRAMING - FRAMING_BEFORE)
        while at < end:
            tag = data[at]
            at, features_stop = body_at(data, at, end)
            if at < 0 or tag != FIELD_1:
                return _SEQUENCE if at >= 0 and tag == FIELD_2 else BAD, row
            while at < features_stop:
                start, at = field_at(data, at, features_stop, FIELD_1)
                name_start, name_stop = field_at(data, start, at, FIELD_1)
                start, stop = field_at(data, name_stop, at, FIELD_2)
                if start < 0 or stop != at:
                    return BAD, row
                kind, start, tagged, count = _list(data, start, stop)
                if count < 0:
                    return BAD, row
                if found < len(entries):
                    notes = (np.int64(row), name_start, name_stop, kind, start, stop, tagged, count)
                    for place in range(_NOTES):
                        entries[found, place] = notes[place]
                found += 1
    return found, 0


@compiled
def _names(data: Bytes, entries: Ints) -> tuple[Bytes, Ints]:
    cuts = np.zeros(len(entries) + 1, np.int64)
    for entry in range(len(entries)):
        cuts[entry + 1] = cuts[entry] + entries[entry, _NAME_STOP] - entries[entry, _NAME_START]
    names = np.empty(cuts[-1], np.uint8)
    for entry in range(len(entries)):
        copy_bytes(names, cuts[entry], data, entries[entry, _NAME_START], cuts[entry + 1] - cuts[entry])
    return names, cuts


@compiled
def _integers(data: Bytes, entries: Ints, total: int) -> Ints:
    values, done = np.empty(total, np.int64), 0
    for entry in range(len(entries)):
        at, tagged = entries[entry, _START], entries[entry, _TAGGED]
        for _ in range(entries[entry, _COUNT]):
            at += tagged
            value, shift = np.int64(data[at] & 0x7F), 7
            while data[at] >= 0x80:
                at += 1
                value |= np.int64(data[at] & 0x7F) << shift
                shift += 7
            values[done] = value
            at, done = at + 1, done + 1
    return values


@compiled
def _floats(data: Bytes, entries: Ints, total: int) -> Bytes:
    values, done = np.empty(4 * total, np.uint8), 0
    for entry in range(len(entries)):
        at, count = entries[entry, _START], entries[entry, _COUNT]
        if entries[entry, _TAGGED]:
            for value in range(count):
                copy_bytes(values, done + 4 * value, data, at + 5 * value + 1, 4)
        else:
            copy_bytes(values, done, data, at, 4 * count)
        done += 4 * count
    return values


@compiled
def _strings(data: Bytes, entries: Ints, total: int) -> tuple[Bytes, Ints]:
    room = 0
    for entry in range(len(entries)):
        room += entries[entry, _STOP] - entries[entry, _START]
    values, cuts, done = np.empty(room, np.uint8), np.zeros(total + 1, np.int64), 0
    for entry in range(len(entries)):
        at = entries[entry, _START]
        for _ in range(entries[entry, _COUNT]):
            start, at = body_at(data, at, entries[entry, _STOP])
            copy_bytes(values, cuts[done], data, start, at - start)
            cuts[done + 1] = cuts[done] + at - start
            done += 1
    return values, cuts
