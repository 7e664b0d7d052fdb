"""Splitting paragraphs into sentences, in one compiled loop.

`schemas.text.sentences` is the reference implementation.
"""

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.utf8 import SPACES, character_at, character_set, is_in, skip_over
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import copy_bytes
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.text import sentences as rules

_STOPS = character_set(rules.STOPS)
_WIDE_STOPS = character_set(rules.WIDE_STOPS)
_OPENERS = character_set(rules.OPENERS)
_CLOSERS = character_set(rules.CLOSERS)
_LOWERCASE = character_set(
    "".join(chr(code) for low, high in rules.LOWERCASE_RANGES for code in range(ord(low), ord(high) + 1))
)
_ALPHANUMERIC = np.array([bytes([byte]).isalnum() for byte in range(256)])
_STARTS_STOP = np.isin(np.arange(256), [stop.encode()[0] for stop in rules.STOPS + rules.WIDE_STOPS])
_FULL_STOP = ord(".")
_ABBREVIATIONS = np.sort([int.from_bytes(a.encode(), "little") for a in (*rules.ABBREVIATIONS, *rules.INITIALS)])
_MAX_ABBREVIATION_LENGTH = max(map(len, rules.ABBREVIATIONS))
assert _MAX_ABBREVIATION_LENGTH < 8, "an abbreviation must fit one integer"


def split_sentences(paragraphs: pa.Array) -> tuple[pa.Array, Ints]:
    """The sentences of all the paragraphs, and the index of the paragraph that each came from."""
    data, offsets, parents = _split(*buffers.string_buffers(paragraphs))
    return buffers.strings_from(data, offsets), parents


@inlined
def _is_abbreviated(data: Bytes, start: int, stop: int) -> bool:
    word = 0
    for at in range(stop - 1, max(stop - _MAX_ABBREVIATION_LENGTH, start) - 1, -1):
        if not (_ALPHANUMERIC[data[at]] or data[at] == _FULL_STOP):
            break
        word = (word << 8) | int(data[at])
        if at == start or not _ALPHANUMERIC[data[at - 1]]:
            for known in _ABBREVIATIONS:
                if known == word:
                    return True
    return False


@inlined
def _sentence_end(data: Bytes, start: int, at: int, stop: int) -> int:
    """The end of the sentence that includes offset `at`, in the paragraph from `start` to `stop`."""
    while at < stop:
        if not _STARTS_STOP[data[at]]:
            at += 1
            continue
        punctuation_at = at
        code, at = character_at(data, at)
        if is_in(_WIDE_STOPS, code):
            return skip_over(_CLOSERS, data, skip_over(_WIDE_STOPS, data, at, stop), stop)
        if not is_in(_STOPS, code):
            continue
        end = skip_over(_CLOSERS, data, at, stop)
        following = skip_over(SPACES, data, end, stop)
        if following == end:
            continue
        following = skip_over(_OPENERS, data, following, stop)
        if following < stop and is_in(_LOWERCASE, character_at(data, following)[0]):
            continue
        if not (code == _FULL_STOP and end == at and _is_abbreviated(data, start, punctuation_at)):
            return end
    return stop


@inlined
def _trim_end(data: Bytes, end: int) -> int:
    while True:
        last = end - 1
        while data[last] & 0xC0 == 0x80:
            last -= 1
        if not is_in(SPACES, character_at(data, last)[0]):
            return end
        end = last


@compiled
def _split(data: Bytes, rows: Ints) -> tuple[Bytes, Ints, Ints]:
    text = np.empty(rows[-1] - rows[0], np.uint8)
    # Every sentence except a paragraph's last takes at least two bytes: a terminator and a space, or a full-width
    # terminator.
    max_sentences = len(text) // 2 + len(rows)
    offsets, parents = np.empty(max_sentences + 1, np.int64), np.empty(max_sentences, np.int64)
    offsets[0] = count = 0
    for row in range(len(rows) - 1):
        stop = rows[row + 1]
        at = skip_over(SPACES, data, rows[row], stop)
        while at < stop:
            end = _sentence_end(data, rows[row], at, stop)
            size = _trim_end(data, end) - at
            copy_bytes(text, offsets[count], data, at, size)
            offsets[count + 1], parents[count] = offsets[count] + size, row
            count += 1
            at = skip_over(SPACES, data, end, stop)
    return text[: offsets[count]], offsets[: count + 1].copy(), parents[:count].copy()
