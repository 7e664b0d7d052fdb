"""Decoding known features straight into the rows of padded batches, in one pass.

The loop looks each entry's name up in a table of targets, which has one row for each feature, sorted by name.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.decoding.parsing import (
    NO_LIST,
    compare,
    copy_numbers,
    copy_strings,
    count_values,
    entry_at,
    list_at,
)
from shardwright.reader.examples import ListKind
from shardwright.reader.layout import BatchLayout
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.features import Feature, names_by_key
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import CACHE_LINE, prefetch
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen
from shardwright.schemas.kernels.wire import BAD, FIELD_1, field_at

_PREFETCH_DISTANCE = 4
"""Shuffled records are scattered over their window, so the record this far ahead is prefetched into the cache."""
_MAX_PREFETCH_BYTES = 1024

_TARGET = np.dtype(
    [
        ("name_start", np.int64),
        ("name_stop", np.int64),
        ("kind", np.int64),  # NO_LIST for a feature that is not wanted.
        ("is_string", np.int64),
        ("group", np.int64),
        ("member", np.int64),  # The feature's place in its group.
        ("step_bytes", np.int64),
        ("sequence", np.int64),  # The feature's row in `lengths`, or BAD for a feature of fixed shape.
        ("padding", np.int64),
    ]
)


class Destination(NamedTuple):
    """The memory of some batches that all have `num_rows` rows. Rows are numbered on from one batch to the next.

    Attributes:
        group_starts: For each batch and group, where its array starts in `memory`. Each is a multiple of 8.
        steps: For each batch and group, the padded length, or 1 for a fixed shape.
        lengths: The true length of each row, for each of the layout's variable-length features.
        text: Receives the bytes of all strings. The size of the records is always enough.
        text_size: One number: how much of `text` is used.
    """

    num_rows: int
    memory: Bytes
    group_starts: Ints
    steps: Ints
    lengths: Ints
    text: Bytes
    text_size: Ints


class RowDecoder:
    """Decodes the features of a layout. Threads may share one decoder.

    Every feature must have exactly its shape, or the length that the index gave. Token ids are padded with `pad_id`,
    and everything else with zeros. Other features are skipped, and their lists are not checked.
    """

    def __init__(self, features: Mapping[str, Feature], layout: BatchLayout) -> None:
        wanted, num_sequences = {}, 0
        for number, group in enumerate(layout.groups):
            if not group.is_stored:
                continue
            feature = group.feature
            sequence = num_sequences if feature.is_variable else BAD
            num_sequences += feature.is_variable
            for member, name in enumerate(group.names):
                where = number, member, group.step_bytes, sequence, type_of(feature).padding(layout.pad_id)
                wanted[name] = ListKind.of(feature.encoding), not feature.is_numeric, *where
        names, targets = bytearray(), []
        for key, name in sorted(names_by_key(features).items()):
            start = len(names)
            names += key.encode()
            targets.append((start, len(names), *wanted.get(name, (NO_LIST, 0, 0, 0, 0, BAD, 0))))
        self._names, self._targets = frozen(np.frombuffer(names, np.uint8)), np.array(targets, _TARGET)
        self._sequences = np.sort(self._targets[self._targets["sequence"] != BAD], order="sequence")
        self._num_fixed = len(wanted) - num_sequences

    def decode(self, data: Bytes, starts: Ints, sizes: Ints, to: Destination, first_row: int = 0) -> int | None:
        """Decode the Examples at some spans of `data` into consecutive rows, whose bounds are not checked.

        Returns the index of the first record that is malformed or lacks the wanted features, or None.
        """
        features = self._names, self._targets, self._sequences, self._num_fixed
        done = _decode_rows(frozen(data), starts, sizes, *features, to, first_row)
        return done if done < len(starts) else None

    def plan_for_one(self, to: Destination) -> Bytes:
        """All that `decode_one` needs, for a destination of one row. Each argument costs a call as much as decoding."""
        tables = self._targets.view(np.int64), self._sequences.view(np.int64), to.group_starts, to.steps, to.lengths
        sizes = np.array([self._num_fixed, len(to.memory), *(table.size for table in tables)])
        return np.concatenate([each.ravel().view(np.uint8) for each in (sizes, *tables, self._names)])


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
def _size_if_absent(target: np.void) -> int:
    """An absent feature is an empty sequence, except in the `raw` encoding, which needs its one byte string."""
    return BAD if target["kind"] == FIELD_1 and not target["is_string"] else 0


@inlined
def _pad(words: Ints, memory: Bytes, start: int, stop: int, padding: int) -> None:
    if (start | stop) & 7 == 0:
        for word in range(start >> 3, stop >> 3):
            words[np.uint64(word)] = padding
    else:
        for byte in range(start, stop):
            memory[np.uint64(byte)] = 0


@compiled
def _decode_rows(
    data: Bytes,
    starts: Ints,
    sizes: Ints,
    names: Bytes,
    targets: NDArray,
    sequences: NDArray,
    num_fixed: int,
    destination: Destination,
    first_row: int,
) -> int:
    num_rows, memory, group_starts, steps, lengths, text, text_size = destination
    words = memory.view(np.int64)
    # The last entry with a name wins, so an entry that does not fit is an error only if no later one replaces it.
    last_filled_by, sequence_sizes = np.full(len(targets), BAD), np.empty(len(sequences), np.int64)
    batch, row = np.uint64(first_row // num_rows), first_row % num_rows
    for record in range(len(starts)):
        at, end = starts[record], starts[record] + sizes[record]
        if end > len(data):
            return record
        ahead = np.uint64(min(record + _PREFETCH_DISTANCE, len(starts) - 1))
        for line in range(0, min(sizes[ahead] + CACHE_LINE, _MAX_PREFETCH_BYTES), CACHE_LINE):
            prefetch(data, starts[ahead] + line)
        for sequence in range(len(sequences)):
            sequence_sizes[sequence] = _size_if_absent(sequences[sequence])
        num_filled, number = 0, BAD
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
                size, capacity = BAD, steps[batch, np.uint64(target.group)] * target.step_bytes
                to = group_starts[batch, np.uint64(target.group)] + (target.member * num_rows + row) * capacity
                if kind == target.kind and target.is_string:
                    size, text_size[0] = copy_strings(data, start, at, words, to, capacity, text, text_size[0])
                elif kind == target.kind:
                    size = copy_numbers(data, kind, start, at, tagged, words, memory, to, capacity)
                if size < 0 and count_values(data, kind, start, at, tagged) < 0:
                    return record
                if target.sequence == BAD:
                    fits = size == capacity
                    num_filled += int(fits) - int(last_filled_by[np.uint64(number)] == record)
                    last_filled_by[np.uint64(number)] = record if fits else BAD
                else:
                    sequence_sizes[np.uint64(target.sequence)] = _size_if_absent(target) if kind == NO_LIST else size
        if num_filled != num_fixed:
            return record
        for sequence in range(len(sequences)):
            target = sequences[sequence]
            if sequence_sizes[sequence] != lengths[sequence, first_row + record] * target.step_bytes:
                return record
            capacity = steps[batch, target.group] * target.step_bytes
            to = group_starts[batch, target.group] + row * capacity
            _pad(words, memory, to + sequence_sizes[sequence], to + capacity, target.padding)
        row += 1
        if row == num_rows:
            batch, row = batch + np.uint64(1), 0
    return len(starts)


@compiled
def decode_one(framed: bytes, plan: Bytes, memory: Bytes) -> bool:
    """Return whether one framed record fits. `memory` is that of the plan's destination, and then room for the text."""
    words = plan[: len(plan) // 8 * 8].view(np.int64)
    num_fixed, num_bytes, edges = words[0], words[1], np.empty(6, np.int64)
    edges[0] = 7
    for table in range(5):
        edges[table + 1] = edges[table] + words[table + 2]
    targets, sequences = words[edges[0] : edges[1]].view(_TARGET), words[edges[1] : edges[2]].view(_TARGET)
    group_starts, steps = words[edges[2] : edges[3]].reshape(1, -1), words[edges[3] : edges[4]].reshape(1, -1)
    lengths = words[edges[4] : edges[5]].reshape(edges[5] - edges[4], 1)
    numbers = np.array([FRAMING_BEFORE, len(framed) - FRAMING, 0])
    to = Destination(1, memory[:num_bytes], group_starts, steps, lengths, memory[num_bytes:], numbers[2:])
    data, names = np.frombuffer(framed, np.uint8), plan[8 * edges[5] :]
    return _decode_rows(data, numbers[:1], numbers[1:2], names, targets, sequences, num_fixed, to, 0) == 1
