"""The rules on quality and repetition of Rae et al. (2021), who trained the model Gopher."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.core.utf8 import character_at
from shardwright.pipelines.text import english
from shardwright.pipelines.text.english import LETTER, ODD, PUNCTUATION, SPACE, Characters, Traits, hash_at, split
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.hashing import Hashes, mix
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

RULES = (
    "under 50 words",
    "over 100,000 words",
    "short words",
    "long words",
    "many hash signs",
    "many ellipses",
    "mostly bullet points",
    "lines that trail off",
    "few words with letters",
    "few stop words",
    "repeated paragraphs",
    "much text in repeated paragraphs",
    "repeated lines",
    "much text in repeated lines",
    *(f"one frequent {n}-gram" for n in (2, 3, 4)),
    *(f"repeated {n}-grams" for n in range(5, 11)),
)
(
    _FEW_WORDS, MANY_WORDS, _SHORT_WORDS, _LONG_WORDS, _HASHES, _ELLIPSES, _BULLETS, _TRAILING, _NO_LETTERS,
    _NO_STOP_WORDS, _PARAGRAPHS, _, _LINES, _, _BIGRAM,
) = range(15)  # fmt: skip
PASSES = -1

_MAX_GRAM_SHARES = np.array([0.20, 0.18, 0.16, 0.15, 0.14, 0.13, 0.12, 0.11, 0.10])
"""Shares of the characters, for n from 2 to 10. Up to 4 they limit the most frequent n-gram, and then all repeats."""
_STOP_WORDS = np.array(list(map(english.hash_of, ["the", "be", "to", "of", "and", "that", "have", "with"])), np.uint64)
_LF, _CR, _HASH, _POINT, _ELLIPSIS, _HYPHEN, _BULLET = map(ord, "\n\r#.…-•")


def broken_rules(texts: pa.Array) -> Ints:
    """For each text, the index of the first rule that it breaks, or `PASSES`."""
    return _judge(*buffers.string_buffers(texts), english.trait_table(), *english.special_cases())


@compiled
def _judge(data: Bytes, offsets: Ints, table: Traits, special_hashes: Hashes, special_lengths: Ints) -> Ints:
    size = np.diff(offsets).max() + 2 if len(offsets) > 1 else 0
    all_text, all_traits = np.empty(size, np.uint32), np.empty(size, np.uint16)
    starts, stops, hashes = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.uint64)
    keys, counts = np.empty(4 * size, np.uint64), np.empty(4 * size, np.int32)
    rules = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(rules)):
        at, length = offsets[row], 0
        while at < offsets[row + 1]:
            code, at = character_at(data, at)
            length -= code == _LF and length > 0 and all_text[length - 1] == _CR
            all_text[np.uint64(length)] = code
            all_traits[np.uint64(length)] = table[code] if code < len(table) else LETTER
            length += 1
        text, traits = all_text[:length], all_traits[:length]
        count = split(text, traits, special_hashes, special_lengths, starts, stops)
        rule = _quality(text, traits, starts[:count], stops[:count], hashes)
        if rule == PASSES:
            rule = _repeated_parts(text, 2, _PARAGRAPHS, keys, counts)
        if rule == PASSES:
            rule = _repeated_parts(text, 1, _LINES, keys, counts)
        if rule == PASSES:
            rule = _repeated_grams(hashes[:count], stops[:count] - starts[:count], length, keys, counts)
        rules[row] = rule
    return rules


@compiled
def _quality(text: Characters, traits: Traits, starts: Ints, stops: Ints, hashes: Hashes) -> int:
    """This also hashes the words."""
    words = characters = with_letters = stop_words = 0
    for word in range(len(starts)):
        in_any, in_all = 0, PUNCTUATION
        for at in range(starts[word], stops[word]):
            in_any, in_all = in_any | traits[np.uint64(at)], in_all & traits[np.uint64(at)]
        words, characters = words + (not in_all), characters + (not in_all) * (stops[word] - starts[word])
        with_letters += in_any & LETTER != 0
        state = hash_at(text, starts[word], stops[word])
        for number in range(len(_STOP_WORDS)):
            stop_words |= (state == _STOP_WORDS[number]) << number
        hashes[word] = mix(state)
    if not 50 <= words <= 100_000:
        return _FEW_WORDS if words < 50 else MANY_WORDS
    if not 3 * words <= characters <= 10 * words:
        return _SHORT_WORDS if characters < 3 * words else _LONG_WORDS
    signs, ellipses, lines, bullets, trailing = _count_marks(text, traits)
    if signs > 0.1 * len(starts) or ellipses > 0.1 * len(starts):
        return _HASHES if signs > 0.1 * len(starts) else _ELLIPSES
    if bullets / lines > 0.9 or trailing / lines > 0.3:
        return _BULLETS if bullets / lines > 0.9 else _TRAILING
    if with_letters / len(starts) < 0.8:
        return _NO_LETTERS
    return PASSES if stop_words & (stop_words - 1) else _NO_STOP_WORDS


@inlined
def _count_marks(text: Characters, traits: Traits) -> tuple[int, int, int, int, int]:
    """The hash signs, the ellipses, the lines, and the lines that start with a bullet or end with an ellipsis."""
    signs = ellipses = lines = bullets = trailing = points = start = 0
    for at in range(len(text)):
        points = (points + 1) * (text[at] == _POINT)
        signs, ellipses = signs + (text[at] == _HASH), ellipses + (text[at] == _ELLIPSIS) + (points == 3)
        points *= points < 3
        if text[at] == _LF or at == len(text) - 1:
            last = at
            while start < at and traits[start] & SPACE:
                start += 1
            while last > start and traits[last] & SPACE:
                last -= 1
            bullets += text[start] == _HYPHEN or text[start] == _BULLET
            has_points = last - start >= 2 and text[last] == text[last - 1] == text[last - 2] == _POINT
            lines, trailing, start = lines + 1, trailing + (has_points or text[last] == _ELLIPSIS), at + 1
    return signs, ellipses, lines, bullets, trailing


@inlined
def _cleared(counts: NDArray, num_items: int) -> int:
    """Empty a hash table that has room for so many, and return the mask for its slots."""
    size = 4
    while size < 2 * num_items:
        size *= 2
    for slot in range(size):
        counts[slot] = 0
    return size - 1


@inlined
def _add(keys: Hashes, counts: NDArray, mask: int, key: Any) -> int:
    """Count a key in a hash table, and return its count."""
    slot = key >> np.uint64(32) & np.uint64(mask)
    while counts[slot] and keys[slot] != key:
        slot = slot + np.uint64(1) & np.uint64(mask)
    keys[slot] = key
    counts[slot] += 1
    return counts[slot]


@compiled
def _repeated_parts(text: Characters, breaks: int, rule: int, keys: Hashes, counts: NDArray) -> int:
    """The two rules on the parts of a text that at least so many line breaks divide."""
    ends = np.flatnonzero(text == _LF)
    mask, parts, repeats, repeated, start = _cleared(counts, len(ends) + 1), 0, 0, 0, 0
    for number in range(len(ends) + 1):
        stop = ends[number] if number < len(ends) else len(text)
        if stop + 1 >= len(text) or start == stop or breaks == 1 or text[stop + 1] == _LF:
            if start < stop:
                is_repeat = _add(keys, counts, mask, mix(hash_at(text, start, stop))) > 1
                parts, repeats, repeated = parts + 1, repeats + is_repeat, repeated + is_repeat * (stop - start)
            start = stop + 1
    return rule if repeats / parts > 0.3 else rule + 1 if repeated / len(text) > 0.2 else PASSES


@compiled
def _repeated_grams(hashes: Hashes, lengths: Ints, num_characters: int, keys: Hashes, counts: NDArray) -> int:
    grams, before = hashes.copy(), np.concatenate((np.zeros(1, np.int64), np.cumsum(lengths)))
    for n in range(2, 2 + len(_MAX_GRAM_SHARES)):
        num_grams = len(hashes) - n + 1
        mask, most, covered, first = _cleared(counts, num_grams), 0, 0, 0
        for word in range(num_grams):
            grams[word] = grams[word] * ODD + hashes[word + n - 1]
        while first < num_grams:
            count, characters = _add(keys, counts, mask, grams[first]), before[first + n] - before[first]
            if n <= 4 and count > most:
                most, covered = count, count * (characters + n - 1)
            elif n > 4 and count > 1:
                covered, first = covered + characters, first + n - 1
            first += 1
        if covered / num_characters > _MAX_GRAM_SHARES[n - 2]:
            return _BIGRAM + n - 2
        if most == 1 or not covered:  # Then no longer n-gram repeats either.
            break
    return PASSES
