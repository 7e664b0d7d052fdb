"""Text to token numbers, fast: intern the pieces, tokenize each distinct piece once, and gather.

The tokenizing itself is done by the definition in `schemas.tokenizer`, so the two cannot disagree.
"""

import itertools
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines import buffers
from shardwright.pipelines.buffers import Ints
from shardwright.pipelines.text.interning import Numbers, Pieces
from shardwright.schemas.compiled import compiled
from shardwright.schemas.tokenizer import Tokenizer
from shardwright.schemas.vocabulary import Vocabulary

_MOST_PIECES = 2_000_000
_MOST_PIECE_BYTES = 64 << 20
"""Past either of these the known pieces are forgotten, which holds their memory to about 200 MB."""


class _Numberer:
    """Turns strings, or lists of tokens, into lists of the numbers that `number` gives to tokens."""

    def __init__(self, tokenizer: Tokenizer, number: Callable[[list[str]], Iterable[int]]) -> None:
        self._tokenizer, self._number = tokenizer, number
        self._forget()

    def _forget(self) -> None:
        self._pieces = Pieces()
        self._entries = np.zeros((0, 4), np.int32)
        """For each piece: its count of tokens, the first two, and where all of them are in `_tokens`."""
        self._tokens, self._num_tokens = np.zeros(0, np.int32), 0

    def __call__(self, array: pa.Array) -> tuple[Ints, Ints]:
        """All rows' numbers, and each row's offset in them."""
        if pa.types.is_large_list(array.type):
            tokens, offsets = buffers.list_parts(array)
            coded = pc.dictionary_encode(tokens)
            numbers = np.fromiter(self._number(coded.dictionary.to_pylist()), np.int64)
            return numbers[coded.indices.to_numpy()], offsets
        if self._pieces.count > _MOST_PIECES or self._pieces.num_bytes > _MOST_PIECE_BYTES:
            self._forget()
        known = self._pieces.count
        pieces, offsets = self._pieces.intern(*buffers.string_buffers(array))
        if new := self._tokenizer.tokenize_pieces(self._pieces.since(known)):
            self._learn(known, new)
        separator = self._tokenizer.separator
        between = next(iter(self._number([separator]))) if separator else -1
        return _gather(pieces, offsets, self._entries, self._tokens, between)

    def _learn(self, known: int, pieces: list[list[str]]) -> None:
        counts = np.fromiter(map(len, pieces), np.int32)
        numbers = np.fromiter(self._number(list(itertools.chain.from_iterable(pieces))), np.int32)
        firsts = buffers.offsets_of(counts)[:-1]
        entries: list[np.ndarray] = [counts, numbers[firsts], numbers[firsts + (counts > 1)], firsts + self._num_tokens]
        self._entries = _extended(self._entries, known, np.stack(entries, axis=1))
        self._tokens = _extended(self._tokens, self._num_tokens, numbers)
        self._num_tokens += len(numbers)


def _extended(array: Numbers, used: int, more: np.ndarray) -> Numbers:
    if len(array) < used + len(more):
        array = np.resize(array, (2 * (used + len(more)), *array.shape[1:]))
    array[used : used + len(more)] = more
    return array


@compiled
def _gather(pieces: Numbers, rows: Ints, entries: Numbers, tokens: Numbers, between: int) -> tuple[Ints, Ints]:
    total = len(pieces) if between >= 0 else 0
    for piece in pieces:
        total += entries[np.uint32(piece), 0]
    numbers, offsets = np.empty(total + 1, np.int64), np.zeros(len(rows), np.int64)
    at, one = np.uint64(0), np.uint64(1)
    for row in range(len(rows) - 1):
        for position in range(rows[row], rows[row + 1]):
            if between >= 0 and position > rows[row]:
                numbers[at] = between
                at += one
            piece = np.uint32(pieces[np.uint64(position)])
            # Nearly every piece has one token or two. Writing two either way spares a mispredicted branch.
            count, numbers[at], numbers[at + one] = entries[piece, 0], entries[piece, 1], entries[piece, 2]
            if count > 2:
                for extra in range(2, count):
                    numbers[at + np.uint64(extra)] = tokens[entries[piece, 3] + extra]
            at += np.uint64(count)
        offsets[row + 1] = at
    return numbers[:at], offsets


class TokenEncoder:
    """Turns strings, or lists of tokens, into lists of ids. One thread may use it at a time."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        unknown = itertools.repeat(vocabulary.unk_id)
        self._numberer = _Numberer(vocabulary.tokenizer, lambda tokens: map(vocabulary.ids.get, tokens, unknown))

    def __call__(self, array: pa.Array) -> pa.Array:
        vocabulary = self.vocabulary
        if not vocabulary.tokenizer_json or pa.types.is_large_list(array.type):
            return buffers.lists_from(*self._numberer(array))
        rows = [encoding.ids for encoding in vocabulary.huggingface.encode_batch(array.to_pylist())]
        ids = np.concatenate([np.zeros(0, np.int64), *rows], dtype=np.int64, casting="unsafe")
        ids[ids == vocabulary.pad_id] = vocabulary.unk_id
        return buffers.lists_from(ids, buffers.offsets_of(np.fromiter(map(len, rows), np.int64)))


class TokenCounter:
    """Counts the tokens of strings, or of lists of tokens. One thread may use it at a time."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._numbers: dict[str, int] = {}
        self._numberer = _Numberer(tokenizer, self._number)
        self._counts = np.zeros(0, np.int64)

    def __len__(self) -> int:
        """The distinct tokens that are held in memory."""
        return len(self._numbers)

    def _number(self, tokens: list[str]) -> list[int]:
        numbers = self._numbers
        return [numbers.setdefault(token, len(numbers)) for token in tokens]

    def add(self, array: pa.Array) -> None:
        counts = np.bincount(self._numberer(array)[0], minlength=len(self._numbers))
        counts[: len(self._counts)] += self._counts
        self._counts = counts

    def clear(self) -> None:
        self._counts = np.zeros(0, np.int64)

    def take(self) -> pa.Table:
        """The counts since the last call, as columns `token` and `count`. Known pieces stay known."""
        counts, self._counts = self._counts, np.zeros(0, np.int64)
        seen = np.flatnonzero(counts)
        return pa.table({"token": pa.array(self._numbers.keys(), pa.large_string()).take(seen), "count": counts[seen]})
