"""Packing loses and repeats no token, and the compiled best fit equals a plain one."""

import itertools
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.text import packer
from shardwright.pipelines.text.packer import Packer

PAD = -1
documents = st.lists(st.integers(1, 12) | st.integers(1, 400), min_size=1, max_size=40)


def packed(lengths, row_length, is_best_fit, cuts=()):
    """Each row's ids and spans. The ids count all tokens, and `cuts` say where the calls divide them."""
    firsts = np.cumsum([0, *lengths])
    packer, batches = Packer(row_length, is_best_fit, PAD), []
    for low, high in itertools.pairwise(sorted({0, firsts[-1], *(cut % firsts[-1] for cut in cuts)})):
        edges = np.unique(firsts.clip(low, high))
        numbers = np.searchsorted(firsts, edges[:-1], "right") - 1
        batches += packer.add(
            np.arange(low, high), np.stack([np.diff(edges), numbers, edges[:-1] - firsts[numbers]], 1)
        )
    return [
        (row.tolist(), spans[start:stop].tolist())
        for ids, spans, offsets in [*batches, *packer.finish()]
        for row, start, stop in zip(ids, offsets, offsets[1:], strict=False)
    ]


@settings(max_examples=150)
@given(documents, st.integers(2, 130), st.booleans(), st.lists(st.integers(0, 10_000), max_size=8))
def test_every_token_is_stored_once_where_its_span_says_however_the_calls_divide_them(lengths, size, is_best_fit, cuts):
    with mock.patch.multiple(packer, WINDOW_TOKENS=1, MIN_WINDOW_ROWS=4, _YIELDED_TOKENS=50):
        rows = packed(lengths, size, is_best_fit)
        assert packed(lengths, size, is_best_fit, cuts) == rows
    firsts, by_document = np.cumsum([0, *lengths]), {}
    for ids, spans in rows:
        tokens = [firsts[document] + start + n for length, document, start in spans for n in range(length)]
        assert tokens and ids == tokens + [PAD] * (size - len(tokens))
        for length, document, start in spans:
            assert start == sum(by_document.setdefault(document, []))
            by_document[document].append(length)
    assert [sum(by_document[number]) for number in range(len(lengths))] == lengths
    if is_best_fit:
        assert all(set(segments[:-1]) <= {size} for segments in by_document.values())
    else:
        assert [token for ids, _ in rows for token in ids][: firsts[-1]] == list(range(firsts[-1]))


@given(documents, st.integers(2, 200))
def test_best_fit_leaves_the_room_that_the_plain_algorithm_leaves(lengths, size):
    rooms = []
    for length in sorted((min(size, total - at) for total in lengths for at in range(0, total, size)), reverse=True):
        room = min((room for room in rooms if room >= length), default=size)
        rooms += [room - length]
        if room < size:
            rooms.remove(room)
    assert sorted(ids.count(PAD) for ids, _ in packed(lengths, size, True)) == sorted(rooms)
