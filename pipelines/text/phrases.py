"""Finding a benchmark's phrases in texts, whatever their case, spacing and punctuation.

A phrase is 13 consecutive words of an item, or the whole of a shorter item. It is known by its letters alone, so
"e-mail" matches "email" and "3,000" matches "3000". A match starts and ends at a word's edge.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.text.words import words_of
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.hashing import Hashes, hash_padded, mix
from shardwright.schemas.kernels.intrinsics import load_word
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen

NGRAM_WORDS = 13
"""In a script without spaces, two characters count as a word."""
_MIN_WORDS, _PREFIX_BYTES = 4, 16
"""A shorter item, such as "yes" or "New York", is in many texts by chance. It matches only a text that it is all of."""
_MIN_WORDS_OF_A_PART = 8
"""A cell that is not its row's item counts only if it has this many words, since it may be an answer."""
_MAX_MATCH_WORDS = 4 * NGRAM_WORDS
_WHOLE = np.uint64(0x57484F4C45)
"""Tells the hash of such an item from that of a phrase."""

HASH, _PREFIX, _LENGTH, FILE, ITEM, WIDTH = range(6)
"""The words of a phrase's entry. Its file and its item are the caller's numbers."""


def phrases_of(cells: pa.Array, owners: Ints, columns: Ints) -> Hashes:
    """The entries of some cells, with each cell's index as `ITEM`. `owners` and `columns` say where each cell is.

    A row's item is its longest cell, its cell in the column whose cells are the longest, or any question.
    """
    words = words_of(cells)
    halves = ndarrays.offsets_of(2 - words.is_unspaced)
    sizes = np.diff(halves[words.rows])
    longest = np.zeros(owners.max(initial=0) + 1, np.int64)
    np.maximum.at(longest, owners, sizes)
    means = np.bincount(columns, sizes, 1) / np.bincount(columns, minlength=1).clip(1)
    is_question = buffers.numbers_of(pc.match_substring_regex(cells, "[?？]"))
    is_item = (sizes == longest[owners]) | (columns == means.argmax()) | is_question
    counts = np.flatnonzero((sizes > 0) & (is_item | (sizes >= 2 * _MIN_WORDS_OF_A_PART)))
    return _entries(words.letters, words.edges, words.rows, halves, counts)


class Matches(NamedTuple):
    """One for each text and each file that it matches, in the order of the texts."""

    texts: Ints
    files: Ints
    items: Ints
    words: Ints
    """The first word of the match, counted in its text."""


class PhraseIndex:
    def __init__(self, entries: Hashes) -> None:
        """`entries` are as `distinct` gives them."""
        self._hashes, self._files, self._items = (frozen(entries[:, column]) for column in (HASH, FILE, ITEM))
        # Most places in a text start no phrase, and one look into a table shows it. There, a phrase's first bytes set
        # a bit for its length. A second table spares most of the remaining places a search among the hashes.
        self._lengths = _bit_table(entries[:, _PREFIX], entries[:, _LENGTH], 4)
        self._known = _bit_table(entries[:, HASH], entries[:, HASH] >> np.uint64(58), 1)
        self._num_files = int(entries[:, FILE].max(initial=0)) + 1

    @staticmethod
    def distinct(entries: Hashes) -> Hashes:
        """Sorted by hash, with only each file's first item that has a phrase."""
        entries = entries[np.lexsort(entries[:, [ITEM, FILE, HASH]].T)]
        is_new = (entries[1:, [HASH, FILE]] != entries[:-1, [HASH, FILE]]).any(axis=1)
        return entries[np.append(True, is_new)[: len(entries)]]

    def find(self, texts: pa.Array) -> Matches:
        tables = self._lengths, self._known, self._hashes, self._files
        found = _find(*words_of(texts)[:3], *tables, self._num_files)
        rows, entries, places = np.array(found, np.int64).reshape(-1, 3).T
        return Matches(rows, self._files[entries].astype(np.int64), self._items[entries].astype(np.int64), places)


def _bit_table(keys: Hashes, bits: Hashes, words_per_key: int) -> Hashes:
    table = np.zeros(words_per_key << len(keys).bit_length(), np.uint64)
    np.bitwise_or.at(table, keys & len(table) - 1, np.uint64(1) << (bits & 63))
    return frozen(table)


@inlined
def _prefix_at(letters: Bytes, start: int) -> Any:
    return mix(mix(load_word(letters, start)) ^ load_word(letters, start + 8))


@compiled
def _entries(letters: Bytes, edges: Ints, rows: Ints, halves: Ints, cells: Ints) -> Hashes:
    entries, count = np.zeros((len(edges), WIDTH), np.uint64), 0
    for cell in cells:
        first, last, stop, before = rows[cell], rows[cell], rows[cell + 1], count
        while first < stop and (first == rows[cell] or last < stop):
            while last < stop and halves[last] - halves[first] < 2 * NGRAM_WORDS:
                last += 1
            start, end = edges[first], edges[last]
            is_whole = first == rows[cell] and halves[last] - halves[first] >= 2 * _MIN_WORDS
            if end - start >= _PREFIX_BYTES and (is_whole or halves[last] - halves[first] >= 2 * NGRAM_WORDS):
                entries[count, HASH] = hash_padded(letters, start, end)
                entries[count, _PREFIX] = _prefix_at(letters, start)
                entries[count, _LENGTH], entries[count, ITEM], count = end - start, cell, count + 1
            first += 1
        if count == before:
            entries[count, HASH] = hash_padded(letters, edges[rows[cell]], edges[stop]) ^ _WHOLE
            entries[count, ITEM], count = cell, count + 1
    return entries[:count]


@inlined
def _has_bit(table: Hashes, key: Any, bit: Any) -> Any:
    return table[key & np.uint64(len(table) - 1)] >> (np.uint64(bit) & np.uint64(63)) & np.uint64(1)


@compiled
def _find(
    letters: Bytes,
    edges: Ints,
    rows: Ints,
    lengths: Hashes,
    known: Hashes,
    hashes: Hashes,
    files: Hashes,
    num_files: int,
) -> list[tuple[int, int, int]]:
    found, last_matched = [(0, 0, 0)][:0], np.full(num_files, -1)

    def look_up(key: Any, row: int, word: int) -> None:
        entry = np.searchsorted(hashes, key) if _has_bit(known, key, key >> np.uint64(58)) else len(hashes)
        while entry < len(hashes) and hashes[entry] == key:
            if last_matched[files[entry]] != row:
                last_matched[files[entry]] = row
                found.append((row, np.int64(entry), word - rows[row]))  # type: ignore[arg-type]
            entry += 1

    for row in range(len(rows) - 1):
        first, stop = rows[row], rows[row + 1]
        if 0 < stop - first <= _MAX_MATCH_WORDS:
            look_up(hash_padded(letters, edges[first], edges[stop]) ^ _WHOLE, row, first)
        for word in range(first, stop):
            start = edges[np.uint64(word)]
            prefix = _prefix_at(letters, start)
            if lengths[prefix & np.uint64(len(lengths) - 1)]:
                for last in range(word + 1, min(word + _MAX_MATCH_WORDS, stop) + 1):
                    if _has_bit(lengths, prefix, edges[last] - start):
                        look_up(hash_padded(letters, start, edges[last]), row, word)
    return found
