"""Text to token numbers, fast: intern the pieces, tokenize each distinct piece once, and gather.

The tokenizing itself is done by the definition in `schemas.tokenizer`, so the two cannot disagree.
"""

import itertools
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.text.interning import Numbers, Pieces
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, prefetch
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.tokenizer import Tokenizer
from shardwright.schemas.text.vocabulary import Vocabulary

_MAX_PIECES = 1_000_000
_MAX_PIECE_BYTES = 32 << 20
"""Past either of these the known pieces are forgotten, which holds their memory to about 150 MB."""
_MAX_HELD_TOKENS = 400_000
"""In a counter, where each takes about 200 bytes."""
_LEARNT_AT_ONCE = 10_000
_AHEAD = 32
"""A piece's entry is fetched into the processor's cache this many pieces before it is needed."""


class _Numberer:
    """Knows the pieces of text seen so far, and the numbers that `number` gives to their tokens."""

    def __init__(self, tokenizer: Tokenizer, number: Callable[[list[str]], Iterable[int]]) -> None:
        self._tokenizer, self._number = tokenizer, number
        self._pieces = Pieces()
        self.entries = np.zeros((0, 4), np.int32)
        """For each piece: its count of tokens, the first two, and where all of them are in `tokens`."""
        self.tokens, self._num_tokens = np.zeros(0, np.int32), 0
        self.between = next(iter(number([tokenizer.separator]))) if tokenizer.separator else -1
        """The token between two pieces of a row, if there is one."""

    @property
    def is_full(self) -> bool:
        return self._pieces.count > _MAX_PIECES or self._pieces.num_bytes > _MAX_PIECE_BYTES

    def pieces_of(self, strings: pa.Array) -> tuple[Numbers, Ints]:
        """All rows' pieces, and each row's offset in them."""
        known = self._pieces.count
        pieces, offsets = self._pieces.intern(*buffers.string_buffers(strings))
        for first in range(known, self._pieces.count, _LEARNT_AT_ONCE):
            self._learn(first, self._tokenizer.tokenize_pieces(self._pieces.spelled(first, first + _LEARNT_AT_ONCE)))
        return pieces, offsets

    def _learn(self, known: int, pieces: list[list[str]]) -> None:
        counts = np.fromiter(map(len, pieces), np.int32)
        numbers = np.fromiter(self._number(list(itertools.chain.from_iterable(pieces))), np.int32)
        firsts = ndarrays.offsets_of(counts)[:-1]
        entries: list[np.ndarray] = [counts, numbers[firsts], numbers[firsts + (counts > 1)], firsts + self._num_tokens]
        self.entries = _extended(self.entries, known, np.stack(entries, axis=1))
        self.tokens = _extended(self.tokens, self._num_tokens, numbers)
        self._num_tokens += len(numbers)


def _extended(array: Numbers, used: int, more: np.ndarray) -> Numbers:
    if len(array) < used + len(more):
        array = np.resize(array, (2 * (used + len(more)), *array.shape[1:]))
    array[used : used + len(more)] = more
    return array


def _coded(lists: pa.Array) -> tuple[list[str], np.ndarray, Ints]:
    """The distinct tokens of some lists, every token's place among them, and each list's offset."""
    tokens, offsets = buffers.list_parts(lists)
    coded = pc.dictionary_encode(tokens)
    return coded.dictionary.to_pylist(), coded.indices.to_numpy(), offsets


@compiled
def _gather(
    pieces: Numbers, rows: Ints, entries: Numbers, tokens: Numbers, between: int, numbers: Ints, offsets: Ints
) -> bool:
    """Fill in the rows' tokens and offsets. False if `numbers` has too little room."""
    at, one = np.uint64(0), np.uint64(1)
    for row in range(len(rows) - 1):
        for position in range(rows[row], rows[row + 1]):
            prefetch(entries, 4 * np.int64(pieces[np.uint64(min(position + _AHEAD, len(pieces) - 1))]))
            piece = np.uint32(pieces[np.uint64(position)])
            count = entries[piece, 0]
            if np.int64(at) + count + 2 > len(numbers):
                return False
            if between >= 0 and position > rows[row]:
                numbers[at] = between
                at += one
            # Nearly every piece has one token or two. Writing two either way spares a mispredicted branch.
            numbers[at], numbers[at + one] = entries[piece, 1], entries[piece, 2]
            if count > 2:
                for extra in range(2, count):
                    numbers[at + np.uint64(extra)] = tokens[entries[piece, 3] + extra]
            at += np.uint64(count)
        offsets[row + 1] = at
    return True


class TokenEncoder:
    """Turns strings, or lists of tokens, into lists of ids. One thread may use it at a time."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._numberer = _Numberer(vocabulary.tokenizer, self._number)
        self._room = 2
        """For the tokens of an average piece. It follows the last batch, so that few are gathered twice."""

    def _number(self, tokens: list[str]) -> Iterable[int]:
        return map(self.vocabulary.ids.get, tokens, itertools.repeat(self.vocabulary.unk_id))

    def __call__(self, array: pa.Array) -> pa.Array:
        if pa.types.is_large_list(array.type):
            tokens, places, offsets = _coded(array)
            return buffers.lists_from(np.fromiter(self._number(tokens), np.int64)[places], offsets)
        return self._by_huggingface(array) if self.vocabulary.tokenizer_json else self._by_pieces(array)

    def _by_pieces(self, array: pa.Array) -> pa.Array:
        if self._numberer.is_full:
            self._numberer = _Numberer(self.vocabulary.tokenizer, self._number)
        known = self._numberer
        pieces, rows = known.pieces_of(array)
        ids, offsets = np.empty(self._room * len(pieces) + 2, np.int64), np.zeros(len(rows), np.int64)
        while not _gather(pieces, rows, known.entries, known.tokens, known.between, ids, offsets):
            ids = np.empty(4 * len(ids), np.int64)
        self._room = max(int(offsets[-1]) // max(len(pieces), 1) + 1, 2)
        return buffers.lists_from(ids[: offsets[-1]], offsets)

    def _by_huggingface(self, array: pa.Array) -> pa.Array:
        vocabulary = self.vocabulary
        rows = [encoding.ids for encoding in vocabulary.huggingface.encode_batch(array.to_pylist())]
        ids = np.concatenate([np.zeros(0, np.int64), *rows], dtype=np.int64, casting="unsafe")
        ids[ids == vocabulary.pad_id] = vocabulary.unk_id
        return buffers.lists_from(ids, ndarrays.offsets_of(np.fromiter(map(len, rows), np.int64)))


@compiled
def _tally(pieces: Numbers, counts: Ints) -> None:
    for piece in pieces:
        counts[np.uint32(piece)] += 1


@compiled
def _spread(piece_counts: Ints, entries: Numbers, tokens: Numbers, counts: Ints) -> None:
    """Add each piece's count to each of its tokens'."""
    for piece in np.flatnonzero(piece_counts):
        for token in tokens[entries[piece, 3] : entries[piece, 3] + entries[piece, 0]]:
            counts[token] += piece_counts[piece]


def _padded(counts: Ints, size: int) -> Ints:
    return counts if len(counts) >= size else np.pad(counts, (0, 2 * size - len(counts)))


class TokenCounter:
    """Counts the tokens of strings, or of lists of tokens. One thread may use it at a time.

    It counts pieces, and only in the end their tokens.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._numbers: dict[str, int] = {}
        self._numberer = _Numberer(tokenizer, self._number)
        self._counts, self._piece_counts = np.zeros(0, np.int64), np.zeros(0, np.int64)

    @property
    def is_full(self) -> bool:
        """Whether it is time to take the counts and go on with a new counter, to bound the memory."""
        return self._numberer.is_full or len(self._numbers) > _MAX_HELD_TOKENS

    def _number(self, tokens: list[str]) -> list[int]:
        numbers = self._numbers
        return [numbers.setdefault(token, len(numbers)) for token in tokens]

    def add(self, array: pa.Array) -> None:
        if pa.types.is_large_list(array.type):
            tokens, places, _ = _coded(array)
            self._add(self._number(tokens), np.bincount(places, minlength=len(tokens)))
            return
        pieces, rows = self._numberer.pieces_of(array)
        self._piece_counts = _padded(self._piece_counts, len(self._numberer.entries))
        _tally(pieces, self._piece_counts)
        if self._numberer.between >= 0:
            self._add([self._numberer.between], len(pieces) - int(np.count_nonzero(np.diff(rows))))

    def _add(self, distinct: list[int], counts: Ints | int) -> None:
        self._counts = _padded(self._counts, len(self._numbers))
        self._counts[distinct] += counts

    def clear(self) -> None:
        self._counts, self._piece_counts = np.zeros(0, np.int64), np.zeros(0, np.int64)

    def take(self) -> pa.Table:
        """The counts since the last call, as columns `token` and `count`. Known pieces stay known."""
        counts = _padded(self._counts, len(self._numbers))
        _spread(self._piece_counts, self._numberer.entries, self._numberer.tokens, counts)
        self.clear()
        seen = np.flatnonzero(counts)
        return pa.table({"token": pa.array(self._numbers.keys(), pa.large_string()).take(seen), "count": counts[seen]})
