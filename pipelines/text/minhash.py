"""Sketches of texts, from which near-duplicates are found and their similarity is measured.

The similarity of two texts is the Jaccard index of their sets of word 5-grams. A sketch has two parts:

- *Bands* find candidates. Each is a hash of a few of 128 MinHash values, so like texts share one.
- *Bins* verify them, by one-permutation hashing. The 5-grams are hashed into 512 bins, and each bin keeps seven bits
  of its smallest. Empty bins are left out, so a short text has a small sketch, and a nearly exact similarity.

A sketch is a run of 64-bit words: a header, the bands, and the bins, four to a word. Datasets store them.
"""

import functools
import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.text.words import words_of
from shardwright.schemas.format.permutation import scramble
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.hashing import Hashes, hash_padded, mix
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen

SHINGLE_WORDS = 5
NUMBER, LOCATION, _NUM_BINS, HEADER_WORDS = range(4)
"""The header's words. The first two are the caller's."""
_NUM_MINIMA, _BINS, _VALUE_BITS = 128, 512, 7
MAX_WORDS = HEADER_WORDS + _NUM_MINIMA + 1 + _BINS // 4
_MIN_RECALL = 0.98
"""The least chance that two texts of just the wanted similarity share a band."""
_EMPTY = 0xFFFFFFFF
_FACTORS = frozen((scramble(np.arange(_NUM_MINIMA), 1) | np.uint64(1)).astype(np.uint32))
_TERMS = frozen(scramble(np.arange(_NUM_MINIMA), 2).astype(np.uint32))
_MAX_SHINGLES = 1 << 20
"""A document that is read in parts is known by its smallest hashes, up to this many."""


@functools.cache
def band_width(similarity: float) -> int:
    """The MinHash values in a band. Wider bands are fewer, and give fewer false candidates."""
    widths = range(1, 33)
    return max(width for width in widths if 1 - (1 - similarity**width) ** (_NUM_MINIMA // width) >= _MIN_RECALL)


def num_bands(similarity: float) -> int:
    """The last is a hash of all the others, so that equal texts meet however many like ones share those."""
    return _NUM_MINIMA // band_width(similarity) + 1


def shingles_of(texts: pa.Array) -> tuple[Hashes, Ints]:
    """A hash of each 5-gram, and the index of each text's first. A shorter text has one, unless it has no word."""
    words = words_of(texts)
    return _shingles(words.letters, words.edges, words.rows)


def merged(first: Hashes, second: Hashes) -> Hashes:
    """The 5-grams of two parts of a document."""
    both = np.concatenate([first, second])
    return np.unique(both * _ODD)[:_MAX_SHINGLES] * _INVERSE if len(both) > _MAX_SHINGLES else both


_ODD = np.uint64(0x9E3779B97F4A7C15)
_INVERSE = np.uint64(pow(int(_ODD), -1, 1 << 64))
"""Hashes are ranked by their product with an odd number. By their own order, those that stay would fill few bins."""


def sketch(shingles: Hashes, offsets: Ints, similarity: float) -> tuple[Hashes, Ints]:
    """The sketches end to end, and where each text's starts. One with no word has none."""
    return _sketch(frozen(shingles), frozen(offsets), _FACTORS, _TERMS, band_width(similarity))


def starts_in(words: Hashes, similarity: float) -> Ints:
    """Where each whole sketch at the start of `words` begins, and where the last one ends."""
    return _starts_in(frozen(words), HEADER_WORDS + num_bands(similarity))


def compare(
    first: Hashes, first_starts: Ints, second: Hashes, second_starts: Ints, similarity: float
) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    """Whether each pair of sketches is as similar as wanted, and the estimate of how similar it is."""
    halves = (frozen(words).view(np.uint16) for words in (first, second))
    skipped = HEADER_WORDS + num_bands(similarity)
    equal, filled = _compare(*halves, frozen(first_starts), frozen(second_starts), skipped).T
    return equal >= _needed_matches(similarity)[filled], (equal / filled).astype(np.float32)


@functools.cache
def _needed_matches(similarity: float) -> Ints:
    """By the number of bins that either text fills. A pair gets the benefit of one standard error."""
    needed = [0]
    for filled in range(1, _BINS + 1):
        shingles = math.log1p(-filled / _BINS) / math.log1p(-1 / _BINS) if filled < _BINS else math.inf
        variance = filled * similarity * (1 - similarity) * max(1 - filled / shingles, 0)
        needed.append(math.ceil(round(filled * similarity - math.sqrt(variance), 6)))
    return np.array(needed)


@compiled
def _shingles(letters: Bytes, edges: Ints, rows: Ints) -> tuple[Hashes, Ints]:
    hashes, offsets, count = np.empty(len(edges) - 1, np.uint64), np.zeros(len(rows), np.int64), 0
    for word in range(len(hashes)):
        hashes[np.uint64(word)] = hash_padded(letters, edges[np.uint64(word)], edges[np.uint64(word + 1)])
    for row in range(len(rows) - 1):
        length = min(rows[row + 1] - rows[row], SHINGLE_WORDS)
        for first in range(rows[row], rows[row + 1] - length + 1 if length else 0):
            state = np.uint64(0)
            for word in range(first, first + length):
                state = state * _ODD + hashes[np.uint64(word)]
            hashes[np.uint64(count)] = mix(state)  # No later 5-gram needs the word that this replaces.
            count += 1
        offsets[row + 1] = count
    return hashes[:count], offsets


@compiled
def _sketch(shingles: Hashes, offsets: Ints, factors: NDArray, terms: NDArray, width: int) -> tuple[Hashes, Ints]:
    bands = _NUM_MINIMA // width
    words = np.zeros((len(offsets) - 1) * (HEADER_WORDS + bands + 2) + len(shingles) // 4, np.uint64)
    halves, starts, at = words.view(np.uint16), np.zeros(len(offsets), np.int64), 0
    minima, bins = np.empty(_NUM_MINIMA, np.uint32), np.empty(_BINS, np.uint32)
    lows = shingles.astype(np.uint32)
    for row in range(len(offsets) - 1):
        if offsets[row] < offsets[row + 1]:
            own = lows[offsets[row] : offsets[row + 1]]
            for number in range(_NUM_MINIMA):
                factor, term, least = factors[number], terms[number], np.uint32(_EMPTY)
                for place in range(len(own)):
                    least = min(least, np.uint32(own[place] * factor + term))
                minima[number] = least
            whole = np.uint64(0)
            for band in range(bands):
                state = np.uint64(band + 1)
                for number in range(band * width, (band + 1) * width):
                    state = mix(state ^ np.uint64(minima[number]) << np.uint64(32))
                words[at + HEADER_WORDS + band], whole = state, mix(whole ^ state)
            words[at + HEADER_WORDS + bands] = whole
            bins[:] = _EMPTY
            for shingle in shingles[offsets[row] : offsets[row + 1]]:
                which = shingle >> np.uint64(55)
                bins[which] = min(bins[which], np.uint32(shingle >> np.uint64(24) & np.uint64(_EMPTY >> 1)))
            first = filled = 4 * (at + HEADER_WORDS + bands + 1)
            for number in range(_BINS):
                if bins[number] != _EMPTY:
                    halves[filled] = number << _VALUE_BITS | np.int64(bins[number]) & (1 << _VALUE_BITS) - 1
                    filled += 1
            words[at + _NUM_BINS], at = filled - first, (filled + 3) // 4
        starts[row + 1] = at
    return words[:at], starts


@compiled
def _starts_in(words: Hashes, fixed: int) -> Ints:
    starts, count = np.zeros(len(words) // fixed + 2, np.int64), 0
    while starts[count] + fixed <= len(words):
        end = starts[count] + fixed + (np.int64(words[starts[count] + _NUM_BINS]) + 3) // 4
        if end > len(words):
            break
        count += 1
        starts[count] = end
    return starts[: count + 1]


@compiled
def _compare(first: NDArray, second: NDArray, first_starts: Ints, second_starts: Ints, skipped: int) -> Ints:
    counts = np.zeros((len(first_starts), 2), np.int64)
    for pair in range(len(counts)):
        ours = first[4 * (first_starts[pair] + skipped) :][: first[4 * (first_starts[pair] + _NUM_BINS)]]
        theirs = second[4 * (second_starts[pair] + skipped) :][: second[4 * (second_starts[pair] + _NUM_BINS)]]
        here = there = equal = steps = 0
        while here < len(ours) and there < len(theirs):
            our, their = int(ours[np.uint64(here)]), int(theirs[np.uint64(there)])
            equal, steps = equal + (our == their), steps + 1
            here += our >> _VALUE_BITS <= their >> _VALUE_BITS
            there += our >> _VALUE_BITS >= their >> _VALUE_BITS
        counts[pair, 0], counts[pair, 1] = equal, steps + len(ours) - here + len(theirs) - there
    return counts
