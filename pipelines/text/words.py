"""Counting the words within which a BPE merges tokens."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.text.counts import SCHEMA, CountSum
from shardwright.pipelines.text.interning import PieceTable
from shardwright.pipelines.text.pieces import with_whitespace
from shardwright.pipelines.text.tokenizing import count_pieces, is_too_large
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import byte_at
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

_WORD = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+| ?\d+| ?(?:[^\s\w]|_)+|\s+(?!\S)|\s+")
"""How a byte-level tokenizer.json divides text before it merges. `re` differs only on signs such as ½."""
_LETTER, _DIGIT, _BLANK, _SIGN = range(4)
_KINDS = np.select(
    [[test(chr(code)) for code in range(128)] for test in (str.isalpha, str.isdigit, str.isspace)],
    [_LETTER, _DIGIT, _BLANK],
    _SIGN,
)
_SPACE, _APOSTROPHE, _S, _T, _M, _D, _R, _V, _E, _L = b" 'stmdrvel"


def words_of(text: str, end_token: str) -> list[str]:
    """The reference implementation, which also takes every piece that is not plain ASCII."""
    return [word for part in text.split(end_token) for word in _WORD.findall(part)]


class WordCounter:
    """Like a `TokenCounter`. It counts the pieces between spaces, and cuts only the distinct ones into words."""

    def __init__(self, end_token: str) -> None:
        self._end_token, self._pieces = end_token, PieceTable(with_whitespace)
        self.clear()

    @property
    def is_full(self) -> bool:
        return is_too_large(self._pieces)

    def clear(self) -> None:
        self._piece_counts, self._sum = np.zeros(0, np.int64), CountSum(min_rows=1 << 20)

    def add(self, array: pa.Array) -> None:
        if pa.types.is_large_list(array.type):  # The items of lists are words already.
            self._add_words(array.flatten(), np.ones(len(array.flatten()), np.int64))
            return
        pieces, _ = self._pieces.intern(*buffers.string_buffers(array))
        self._piece_counts = count_pieces(pieces, self._piece_counts, self._pieces.count)

    def _add_words(self, words: pa.Array, counts: Ints) -> None:
        self._sum.add(pa.table([words, counts], schema=SCHEMA))

    def take(self) -> pa.Table:
        """Return the counts since the last call, as the columns `token` and `count`."""
        seen = np.flatnonzero(self._piece_counts)
        pieces, counts = self._pieces.as_array().take(seen), self._piece_counts[seen]
        is_plain = buffers.numbers_of(
            pc.and_not(pc.string_is_ascii(pieces), pc.match_substring(pieces, self._end_token))
        )
        data, offsets = buffers.string_buffers(pieces.filter(is_plain))
        edges, sizes = _cut_ascii(data, offsets)
        self._add_words(buffers.strings_from(data, edges), counts[is_plain].repeat(sizes))
        others = [words_of(piece, self._end_token) for piece in pieces.filter(~is_plain).to_pylist()]
        words, offsets = buffers.list_parts(pa.array(others, pa.large_list(pa.large_string())))
        self._add_words(words, counts[~is_plain].repeat(np.diff(offsets)))
        total = self._sum.result()
        self.clear()
        return total


@inlined
def _word_end(data: Bytes, at: int, stop: int) -> int:
    if data[at] == _APOSTROPHE and at + 1 < stop:
        first, second = byte_at(data, at + 1), byte_at(data, at + 2) if at + 2 < stop else 0
        if first in (_S, _T, _M, _D):
            return at + 2
        if (second == _E and first in (_R, _V)) or (second == _L and first == _L):
            return at + 3
    end = at + (data[at] == _SPACE and at + 1 < stop)
    kind = _KINDS[data[end]]
    while end < stop and _KINDS[data[end]] == kind:
        end += 1
    # The last of several blanks is left for the next word.
    return end - (kind == _BLANK and end < stop and end - at > 1)


@compiled
def _cut_ascii(data: Bytes, offsets: Ints) -> tuple[Ints, Ints]:
    """The offsets of all the words of some strings, and the number of words in each string."""
    edges, sizes = np.empty(offsets[-1] - offsets[0] + 1, np.int64), np.zeros(len(offsets) - 1, np.int64)
    edges[0], count = offsets[0], 0
    for row in range(len(sizes)):
        while edges[count] < offsets[row + 1]:
            edges[count + 1] = _word_end(data, edges[count], offsets[row + 1])
            count += 1
            sizes[row] += 1
    return edges[: count + 1].copy(), sizes
