"""Texts as words of folded letters, so that two can be compared whatever their case, accents and punctuation.

A word is a run of letters and digits. In a script that is written without spaces, each character is a word.
Datasets store hashes of these words for later appends, so changing the rules is a change of the dataset format.
"""

import functools
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.core.utf8 import character_at
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.intrinsics import byte_at
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints, frozen

_SEPARATOR, _LETTER, _UNSPACED, _MARK = range(4)
"""The kinds of character. A mark belongs to the word before it, and may fold to nothing."""
_UNSPACED_SCRIPTS = (
    range(0x0E00, 0x1000),  # Thai, Lao and Tibetan
    range(0x1000, 0x10A0),  # Myanmar
    range(0x1780, 0x1800),  # Khmer
    range(0x3005, 0x3130),  # Kana
    range(0x31F0, 0x3200),
    range(0x3400, 0xA4D0),  # Han and Yi
    range(0xF900, 0xFB00),
    range(0xFF66, 0xFFA0),
)
_TABLE_SIZE = 0x20000
"""The next two planes are Han, and what follows them is no text."""
_ACCENTS, _VARIATIONS = range(0x300, 0x370), range(0xFE00, 0xFE10)
_MAX_GROWTH = 3
"""A Hangul syllable of three bytes folds to nine. A character that would grow more is left as it is."""
PADDING = 16
"""The spare bytes after the letters, which let loops read past their end."""


class Words(NamedTuple):
    letters: Bytes
    """The UTF-8 of all words, with nothing between them."""
    edges: Ints
    """Where each word starts in `letters`, and where the last one ends."""
    rows: Ints
    """The index of each text's first word, and the number of words."""
    is_unspaced: Flags


def fold_character(character: str) -> tuple[int, str]:
    """A character's kind, and the letters that stand for it."""
    code, category = ord(character), unicodedata.category(character)
    if code in _ACCENTS or code in _VARIATIONS or (category == "Cf" and character != "\u200b"):
        return _MARK, ""
    if category[0] not in "LMN":
        return _SEPARATOR, ""
    folded = unicodedata.normalize("NFKD", character.casefold())
    if folded != character:
        parts = unicodedata.normalize("NFKD", folded.casefold())
        folded = "".join(each for each in parts if unicodedata.category(each)[0] in "LMN" and ord(each) not in _ACCENTS)
    folded = folded if 0 < len(folded.encode()) <= _MAX_GROWTH * len(character.encode()) else character
    if category[0] == "M":
        return _MARK, folded
    return _UNSPACED if any(code in script for script in _UNSPACED_SCRIPTS) else _LETTER, folded


@functools.cache
def _tables(size: int) -> tuple[NDArray[np.uint8], Bytes, Ints]:
    """The kind of each character below `size`, their folded bytes, and the offsets of those."""
    kinds, texts = zip(*map(fold_character, map(chr, range(size))), strict=True)
    folded = [text.encode() for text in texts]
    offsets = ndarrays.offsets_of(np.array(list(map(len, folded))))
    return frozen(np.array(kinds, np.uint8)), ndarrays.as_bytes(b"".join(folded)), frozen(offsets)


_ASCII = frozen(np.array([ord(chr(code).lower()) * chr(code).isalnum() for code in range(128)], np.uint8))


def words_of(texts: pa.Array) -> Words:
    data, offsets = buffers.string_buffers(texts)
    # The whole table takes a fifth of a second to make, and alphabets and their punctuation need only its start.
    size = 0x3000 if data[offsets[0] : offsets[-1]].max(initial=0) < 0xE3 else _TABLE_SIZE
    return Words(*map(frozen, _split(data, offsets, _ASCII, *_tables(size))))


@compiled
def _split(
    data: Bytes, offsets: Ints, ascii_letters: Bytes, kinds: Bytes, folded: Bytes, folded_at: Ints
) -> tuple[Bytes, Ints, Ints, Flags]:
    size = offsets[-1] - offsets[0]
    letters, edges = np.empty(_MAX_GROWTH * size + PADDING, np.uint8), np.empty(size + 2, np.int64)
    rows, is_unspaced = np.empty(len(offsets), np.int64), np.zeros(size + 1, np.bool_)
    num_bytes = num_words = 0
    for row in range(len(offsets) - 1):
        rows[row], at, stop, in_word = num_words, offsets[row], offsets[row + 1], 0
        while at < stop:
            byte = byte_at(data, at)
            if byte < 0x80:  # This path has no branch on where words end.
                letter = ascii_letters[np.uint64(byte)]
                is_letter = int(letter != 0)
                edges[np.uint64(num_words)], letters[np.uint64(num_bytes)] = num_bytes, letter
                num_words += is_letter & ~in_word
                num_bytes, in_word, at = num_bytes + is_letter, is_letter, at + 1
                continue
            code, following = character_at(data, at)
            kind = kinds[code] if code < len(kinds) else _UNSPACED if code < 2 * _TABLE_SIZE else _SEPARATOR
            if kind == _UNSPACED or (kind == _LETTER and not in_word):
                edges[num_words], is_unspaced[num_words] = num_bytes, kind == _UNSPACED
                num_words += 1
            if kind != _MARK:
                in_word = int(kind == _LETTER)
            if kind != _SEPARATOR and num_words > rows[row]:
                for each in folded[folded_at[code] : folded_at[code + 1]] if code < len(kinds) else data[at:following]:
                    letters[num_bytes] = each
                    num_bytes += 1
            at = following
    rows[-1], edges[num_words] = num_words, num_bytes
    letters[num_bytes : num_bytes + PADDING] = 0
    return letters[: num_bytes + PADDING], edges[: num_words + 1], rows, is_unspaced[:num_words]
