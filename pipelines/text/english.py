"""Cutting English into words and punctuation, much as spaCy does.

Gopher's rules count words. datatrove, whose results users compare ours with, counts each mark of punctuation as one.
So marks are taken off both ends of each run between whitespace, and the rest is cut at hyphens and the like.
"""

import functools
import string
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.ndarrays import Ints, frozen

Characters = NDArray[np.uint32]
Traits = NDArray[np.uint16]
"""Some of these bits for each character."""
SPACE, LETTER, PUNCTUATION, _LOWER, _UPPER, _DIGIT, _QUOTE, _OPENS, _CLOSES, _UNIT, _JOINS, _ICON = (
    1 << bit for bit in range(12)
)
TABLE_SIZE = 0x20000

_QUOTES = "'\"`´‘’‚“”„«»「」『』（）〔〕【】《》〈〉"
_MARKS = "…,:;!?¿¡()[]{}<>_#*&—–。？！，、；：～·"
_ABBREVIATIONS = """
    Mr. Mrs. Ms. Messrs. Dr. Prof. Rev. Gen. Gov. Sen. Rep. St. Mt. Jr. Bros. Co. co. Corp. Inc. Ltd. vs. e.g. i.e. E.g.
    I.e. a.m. p.m. Ph.D. Jan. Feb. Mar. Apr. Jun. Jul. Aug. Sep. Sept. Oct. Nov. Dec. and/or 's 'd 'll 'em 'cause
"""
_PRONOUNS = "i you he she it we they who what when where why how there that this these those"
_AUXILIARIES = "ca could do does did had has have may might must need ought sha should wo would ai are is was were dare"
ODD = np.uint64(0x9E3779B97F4A7C15)
_MAX_SPECIAL_LENGTH = 10
_POINT, _COMMA, _HYPHEN, _PLUS, _COLON, _SLASH, _S = map(ord, ".,-+:/s")
_ARITHMETIC = tuple(map(ord, "+-*^"))
_APOSTROPHE, _CURLY_APOSTROPHE, _ELLIPSIS = map(ord, "'’…")


def _traits_of(character: str) -> int:
    category = unicodedata.category(character)
    is_loose = character in _QUOTES or character in _MARKS or category == "So"
    return (
        SPACE * character.isspace()
        | LETTER * character.isalpha()
        | PUNCTUATION * (category[0] == "P" or character in string.punctuation)
        | _LOWER * (character.isalpha() and not character.isupper())
        | _UPPER * (character.isalpha() and not character.islower())
        | _DIGIT * (character in string.digits)
        | _QUOTE * (character in _QUOTES)
        | _OPENS * (is_loose or category == "Sc" or character in "§%=")
        | _CLOSES * is_loose
        | _UNIT * (category == "Sc" or character in "%+")
        | _JOINS * (character in "-–—~:<>=/")
        | _ICON * (category == "So" or character == "…")
    )


@functools.cache
def trait_table() -> Traits:
    return frozen(np.array(list(map(_traits_of, map(chr, range(TABLE_SIZE)))), np.uint16))


def hash_of(word: str) -> int:
    """As `hash_at`."""
    return functools.reduce(lambda state, character: (state * int(ODD) + ord(character)) % (1 << 64), word, 0)


@functools.cache
def special_cases() -> tuple[NDArray[np.uint64], Ints]:
    """The sorted hashes of abbreviations and contractions, and the length of each one's first word."""
    cases = {word: len(word) for word in [*_ABBREVIATIONS.split(), *(f"{each}." for each in string.ascii_lowercase)]}
    parts = [(host, ending) for host in _PRONOUNS.split() for ending in ("'ll", "'d", "'ve", "'re", "'m")]
    parts += [*((host, "n't") for host in _AUXILIARIES.split()), ("can", "not")]
    cases |= {start + ending: len(host) for host, ending in parts for start in (host, host.capitalize())}
    cases |= {word.replace("'", "’"): length for word, length in cases.items()}
    hashes, lengths = zip(*sorted((hash_of(word), length) for word, length in cases.items()), strict=True)
    return frozen(np.array(hashes, np.uint64)), frozen(np.array(lengths))


@inlined
def hash_at(text: Characters, start: int, stop: int) -> Any:
    state = np.uint64(0)
    for at in range(start, stop):
        state = state * ODD + np.uint64(text[np.uint64(at)])
    return state


@inlined
def _special_length(text: Characters, start: int, stop: int, hashes: NDArray, lengths: Ints) -> int:
    """The length of the first word of a special case, or 0 if the run is none."""
    if not 1 < stop - start <= _MAX_SPECIAL_LENGTH:
        return 0
    wanted, low, size = hash_at(text, start, stop), 0, len(hashes)
    while size > 1:
        low += size // 2 * (hashes[np.uint64(low + size // 2)] <= wanted)
        size -= size // 2
    return lengths[low] if hashes[low] == wanted else 0


@inlined
def _points_from(text: Characters, at: int, limit: int, step: int) -> int:
    count = 0
    while at != limit and text[at] == _POINT:
        at, count = at + step, count + 1
    return count


@inlined
def _prefix_length(text: Characters, traits: Traits, start: int, stop: int) -> int:
    points = _points_from(text, start, stop, 1)
    if points > 1:
        return points
    is_plus = text[start] == _PLUS and not (start + 1 < stop and traits[start + 1] & _DIGIT)
    return 1 if traits[start] & _OPENS or is_plus else 0


@inlined
def _suffix_length(text: Characters, traits: Traits, start: int, stop: int) -> int:
    if stop - start < 2:
        return 0
    points = _points_from(text, stop - 1, start - 1, -1)
    if points > 1:
        return points
    last, before = traits[stop - 1], traits[stop - 2]
    if points:
        is_acronym = stop - start > 2 and before & traits[stop - 3] & _UPPER
        return 1 if before & (_LOWER | _DIGIT | _CLOSES | _UNIT) or text[stop - 2] == _HYPHEN or is_acronym else 0
    if text[stop - 1] | 0x20 == _S and (text[stop - 2] == _APOSTROPHE or text[stop - 2] == _CURLY_APOSTROPHE):
        return 2
    return 1 if last & _CLOSES or (last & _UNIT and before & _DIGIT) else 0


@inlined
def _infix_length(text: Characters, traits: Traits, at: int, stop: int) -> int:
    """`at` is not the start of its run."""
    points = _points_from(text, at, stop, 1)
    if points > 1 or traits[at] & _ICON:
        return max(points, 1)
    end = at + 1
    while text[at] == _HYPHEN and end < min(stop, at + 3) and text[end] == _HYPHEN:
        end += 1
    if end == stop:
        return 0
    before, after, mark = traits[at - 1], traits[end], text[at]
    if before & _DIGIT and after & _DIGIT:
        return end - at if mark in _ARITHMETIC else 0
    if mark == _POINT:
        return 1 if before & (_LOWER | _QUOTE) and after & (_UPPER | _QUOTE) else 0
    if mark == _COMMA:
        return 1 if before & after & LETTER else 0
    return end - at if traits[at] & _JOINS and before & (LETTER | _DIGIT) and after & LETTER else 0


@compiled
def split(text: Characters, traits: Traits, hashes: NDArray, lengths: Ints, starts: Ints, stops: Ints) -> int:
    """Fill in where each word starts and stops, and return how many there are. `traits` are those of the text."""
    count = end = 0
    while end < len(text):
        start, common = end, LETTER
        while end < len(text) and not traits[np.uint64(end)] & SPACE:
            common &= traits[np.uint64(end)]
            end += 1
        if start == end:
            end += 1
            continue
        if common and end - start != len("cannot"):
            starts[count], stops[count], count = start, end, count + 1
            continue
        # The suffixes wait at the far end of `starts`, since they follow the rest.
        stop, waiting, special = end, 0, 0
        while start < stop:
            special = _special_length(text, start, stop, hashes, lengths)
            prefix, suffix = _prefix_length(text, traits, start, stop), _suffix_length(text, traits, start, stop)
            if special or not (prefix or suffix):
                break
            if prefix:
                starts[count], stops[count], count, start = start, start + prefix, count + 1, start + prefix
            else:
                stop, waiting = stop - suffix, waiting + 1
                starts[len(starts) - waiting] = stop
        at = start + 1
        if start < stop and special:
            starts[count], stops[count], count, start, at = start, start + special, count + 1, start + special, stop
        for place in range(at, stop - 2):
            if text[place] == _COLON and text[place + 1] == _SLASH and text[place + 2] == _SLASH:
                at = stop  # An address is one word.
        while at < stop:
            length = 0 if traits[at] & LETTER else _infix_length(text, traits, at, stop)
            if length:
                starts[count], stops[count], count = start, at, count + (start < at)
                starts[count], stops[count], count, start = at, at + length, count + 1, at + length
            at += max(length, 1)
        starts[count], stops[count], count = start, stop, count + (start < stop)
        for suffix in range(len(starts) - waiting, len(starts)):
            starts[count], stops[count] = starts[suffix], starts[suffix + 1] if suffix + 1 < len(starts) else end
            count += 1
    return count
