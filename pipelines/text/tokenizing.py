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
from shardwright.pipelines.compiled import compiled
from shardwright.pipelines.text.interning import Numbers, Pieces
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
        self._starts = np.zeros(1, np.int32)
        self._tokens = np.zeros(0, np.int32)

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
            ends = self._starts[-1] + np.cumsum(np.fromiter(map(len, new), np.int32), dtype=np.int32)
            numbers = np.fromiter(self._number(list(itertools.chain.from_iterable(new))), np.int32)
            self._starts = np.concatenate([self._starts, ends])
            self._tokens = np.concatenate([self._tokens, numbers])
        separator = self._tokenizer.separator
        between = next(iter(self._number([separator]))) if separator else -1
        return _gather(pieces, offsets, self._starts, self._tokens, between)


@compiled
def _gather(pieces: Numbers, rows: Ints, starts: Numbers, tokens: Numbers, between: int) -> tuple[Ints, Ints]:
    total = len(pieces) if between >= 0 else 0
    for piece in pieces:
        total += starts[piece + 1] - starts[piece]
    numbers, offsets = np.empty(total + 1, np.int64), np.zeros(len(rows), np.int64)
    at = 0
    for row in range(len(rows) - 1):
        for position in range(rows[row], rows[row + 1]):
            if between >= 0 and position > rows[row]:
                numbers[at] = between
                at += 1
            first, stop = starts[pieces[position]], starts[pieces[position] + 1]
            # Nearly every piece has one token or two. Writing two either way spares a mispredicted branch.
            numbers[at], numbers[at + 1] = tokens[first], tokens[min(first + 1, stop - 1)]
            for extra in range(2, stop - first):
                numbers[at + extra] = tokens[first + extra]
            at += stop - first
        offsets[row + 1] = at
    return numbers[:at], offsets


class TokenEncoder:
    """Turns strings, or lists of tokens, into lists of ids. One thread may use it at a time."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        unknown = itertools.repeat(vocabulary.unk_id)
        self._numberer = _Numberer(
            vocabulary.tokenizer, lambda tokens: map(vocabulary.ids.get, tokens, unknown)
        )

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
        return pa.table(
            {"token": pa.array(self._numbers.keys(), pa.large_string()).take(seen), "count": counts[seen]}
        )
