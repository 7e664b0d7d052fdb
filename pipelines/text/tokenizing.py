"""The fast path from text to token ids: intern the pieces, tokenize each distinct piece once, and gather.

The pieces are tokenized by the reference implementation: the rules in `schemas.text.tokenizer`, or Hugging Face's
library.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.text.interning import Indices, PieceTable, count_pieces, with_room
from shardwright.pipelines.text.library_tokenizers import piece_rule
from shardwright.pipelines.text.pieces import Pieces, between_whitespace, with_whitespace
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.intrinsics import prefetch
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.text.tokenizer import Tokenizer
from shardwright.schemas.text.vocabulary import Vocabulary

_MAX_COUNTER_TOKENS = 400_000
"""The limit on the distinct tokens in a `TokenCounter`, where each takes about 200 bytes."""
_TOKENIZE_BATCH_PIECES = 10_000
_PREFETCH_DISTANCE = 32
"""A piece's entry is prefetched into the CPU's cache this many pieces before it is needed."""
_ANY_LENGTH = 1 << 62
_CONTEXT_CHARACTERS = 200
"""A part of a long text is tokenized after this much of the part before it."""


class _PieceCache:
    """Caches the token ids of each piece seen so far.

    Args:
        encode: Gives the number of tokens in each of some pieces, and all their ids.
        separator_id: The id of the token that goes between two pieces of a row, or -1 if there is none.
    """

    def __init__(
        self,
        encode: Callable[[list[str]], tuple[Ints, Ints]],
        find: Callable[[Bytes, Ints], Pieces],
        separator_id: int = -1,
    ) -> None:
        self._encode, self.separator_id = encode, separator_id
        self.table = PieceTable(find)
        self.entries = np.zeros((0, 4), np.int32)
        """For each piece: its number of tokens, its first two ids, and the offset of all its ids in `tokens`."""
        self.tokens, self._num_tokens = np.zeros(0, np.int32), 0

    @classmethod
    def of(cls, rules: Tokenizer, to_ids: Callable[[list[str]], Iterable[int]]) -> "_PieceCache":
        """`to_ids` maps tokens to their ids."""

        def encode(pieces: list[str]) -> tuple[Ints, Ints]:
            tokenized = rules.tokenize_pieces(pieces)
            ids = to_ids(list(itertools.chain.from_iterable(tokenized)))
            return np.fromiter(map(len, tokenized), np.int64), np.fromiter(ids, np.int64)

        find = with_whitespace if rules.keeps_whitespace else between_whitespace
        return cls(encode, find, next(iter(to_ids([rules.separator]))) if rules.separator else -1)

    def pieces_of(self, strings: pa.Array) -> tuple[Indices, Ints]:
        """The indices of all the rows' pieces, and each row's offset among them. New pieces are tokenized."""
        num_cached = self.table.count
        pieces, offsets = self.table.intern(*buffers.string_buffers(strings))
        for first in range(num_cached, self.table.count, _TOKENIZE_BATCH_PIECES):
            self._add_entries(first, *self._encode(self.table.strings(first, first + _TOKENIZE_BATCH_PIECES)))
        return pieces, offsets

    def _add_entries(self, num_cached: int, counts: Ints, ids: Ints) -> None:
        firsts, padded = ndarrays.offsets_of(counts)[:-1], np.pad(ids, (0, 2))
        entries = [counts, padded[firsts], padded[firsts + 1], firsts + self._num_tokens]
        self.entries = _extended(self.entries, num_cached, np.stack(entries, axis=1))
        self.tokens = _extended(self.tokens, self._num_tokens, ids)
        self._num_tokens += len(ids)


def _extended(array: Indices, used: int, more: np.ndarray) -> Indices:
    if len(array) < used + len(more):
        array = np.resize(array, (2 * (used + len(more)), *array.shape[1:]))
    array[used : used + len(more)] = more
    return array


def _dictionary_encode(lists: pa.Array) -> tuple[list[str], np.ndarray, Ints]:
    """The distinct tokens of some lists, the index of every token among those, and each list's offset."""
    tokens, offsets = buffers.list_parts(lists)
    encoded = pc.dictionary_encode(tokens)
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy(), offsets


@compiled
def _gather(
    pieces: Indices,
    rows: Ints,
    entries: Indices,
    tokens: Indices,
    separator_id: int,
    opening: Indices,
    closing: Indices,
    room: int,
    ids: Indices,
    offsets: Ints,
    lengths: Ints,
) -> bool:
    """Fill in the rows' token ids, their offsets and their whole lengths. Returns False if `ids` is too small.

    A row keeps at most `room` ids between its `opening` and its `closing`.
    """
    at, one, limit = np.uint64(0), np.uint64(1), len(ids) - len(opening) - len(closing) - 2
    for row in range(len(rows) - 1):
        if np.int64(at) > limit:
            return False
        for token in opening:
            ids[at], at = token, at + one
        start = np.int64(at)
        for position in range(rows[row], rows[row + 1]):
            prefetch(entries, 4 * np.int64(pieces[np.uint64(min(position + _PREFETCH_DISTANCE, len(pieces) - 1))]))
            piece = np.uint32(pieces[np.uint64(position)])
            count = entries[piece, 0]
            if np.int64(at) + count > limit:
                return False
            if separator_id >= 0 and position > rows[row]:
                ids[at] = separator_id
                at += one
            # Nearly every piece has one or two tokens. Always writing two avoids a mispredicted branch.
            ids[at], ids[at + one] = entries[piece, 1], entries[piece, 2]
            if count > 2:
                for extra in range(2, count):
                    ids[at + np.uint64(extra)] = tokens[entries[piece, 3] + extra]
            at += np.uint64(count)
        lengths[row] = np.int64(at) - start + len(opening) + len(closing)
        at = np.uint64(min(np.int64(at), start + room))
        for token in closing:
            ids[at], at = token, at + one
        offsets[row + 1] = at
    return True


class TokenEncoder:
    """Turns strings, or lists of tokens, into lists of ids. One thread may use it at a time."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._piece_rule = piece_rule(vocabulary.tokenizer_json) if vocabulary.tokenizer_json else None
        self._cache = self._new_cache()
        self._ids_per_piece = 2
        """The ids to allocate for each piece. It adapts to the last batch, so that few batches are gathered twice."""

    def _new_cache(self) -> _PieceCache | None:
        vocabulary = self.vocabulary
        if not vocabulary.tokenizer_json:
            return _PieceCache.of(vocabulary.tokenizer, lambda tokens: vocabulary.ids_of(tokens, in_text=True))
        library, rule = vocabulary.huggingface, self._piece_rule
        if rule is None:
            return None
        return _PieceCache(lambda pieces: library.joined(library.encodings(pieces, wraps=False)), rule)

    def encode(self, array: pa.Array, max_length: int | None = None) -> tuple[pa.Array, Ints]:
        """The ids, and how many each row has when it is whole.

        Only a tokenizer.json cuts its rows to `max_length` here, because it keeps its special tokens in doing so.
        """
        if pa.types.is_large_list(array.type):
            tokens, indices, offsets = _dictionary_encode(array)
            ids = buffers.lists_from(np.fromiter(self.vocabulary.ids_of(tokens), np.int64)[indices], offsets)
        elif self.vocabulary.tokenizer.name == "byte":
            data, offsets = buffers.string_buffers(array)
            ids = buffers.lists_from(data[offsets[0] : offsets[-1]].astype(np.int64), offsets - offsets[0])
        else:
            if self._cache and self._cache.table.is_full:
                self._cache = self._new_cache()
            if self._cache:
                return self._by_pieces(self._cache, array, max_length if self._piece_rule else None)
            return self._by_huggingface(array.to_pylist(), max_length)
        return ids, np.diff(ids.offsets.to_numpy())

    def encode_parts(self, parts: Iterable[str]) -> Iterator[Ints]:
        """The ids of one long text, which comes in parts that were cut before whitespace where there was any."""
        closing, context = np.array(self.vocabulary.closing, np.int64), ""
        for part in parts:
            ids, known = (self._ids_of(text, len(closing)) for text in (context + part, context))
            if context and np.array_equal(ids[: len(known)], known):
                ids = ids[len(known) :]
            elif context:  # A token would span the cut.
                ids = self._ids_of(part, len(closing))[len(self._ids_of("", len(closing))) :]
            yield ids
            context = part[-_CONTEXT_CHARACTERS:]
        yield closing

    def _ids_of(self, text: str, num_closing: int) -> Ints:
        ids = buffers.numbers_of(self.encode(pa.array([text], pa.large_string()))[0].values)
        return ids[: len(ids) - num_closing]

    def _by_pieces(self, cache: _PieceCache, array: pa.Array, max_length: int | None) -> tuple[pa.Array, Ints]:
        pieces, rows = cache.pieces_of(array)
        around = (self.vocabulary.opening, self.vocabulary.closing) if self._piece_rule else ([], [])
        opening, closing = (np.array(each, np.int32) for each in around)
        room = max(max_length - len(opening) - len(closing), 0) if max_length else _ANY_LENGTH
        num_special = (len(opening) + len(closing)) * len(array)
        size = self._ids_per_piece * len(pieces) + num_special + len(opening) + len(closing) + 2
        ids, offsets, lengths = np.empty(size, np.int32), np.zeros(len(rows), np.int64), np.empty(len(array), np.int64)
        tables = cache.entries, cache.tokens, cache.separator_id
        while not _gather(pieces, rows, *tables, opening, closing, room, ids, offsets, lengths):
            ids = np.empty(4 * len(ids), np.int32)
        if max_length and lengths.max(initial=0) > max_length:
            self._check_room(max_length)
        self._ids_per_piece = max((int(lengths.sum()) - num_special) // max(len(pieces), 1) + 1, 2)
        return buffers.lists_from(ids[: offsets[-1]], offsets), lengths

    def _by_huggingface(self, texts: list[str], max_length: int | None) -> tuple[pa.Array, Ints]:
        library = self.vocabulary.huggingface
        rows = library.encodings(texts)
        lengths = np.fromiter(map(len, rows), np.int64)
        if max_length and (long := np.flatnonzero(lengths > max_length).tolist()):
            self._check_room(max_length)
            for row, cut in zip(long, library.encodings([texts[row] for row in long], max_length), strict=True):
                rows[row] = cut
        counts, ids = library.joined(rows)
        return buffers.lists_from(ids, ndarrays.offsets_of(counts)), lengths

    def _check_room(self, max_length: int) -> None:
        if (num_special := len(self.vocabulary.encode(""))) >= max_length:
            raise UsageError(
                f"The tokenizer adds {num_special} special tokens to each text, so a length of {max_length} leaves "
                f"no room for the text. Raise {option('max_length')} or {option('pad_to')}."
            )


@compiled
def _add_token_counts(piece_counts: Ints, entries: Indices, tokens: Indices, counts: Ints) -> None:
    """Add each piece's count to the count of each of its tokens."""
    for piece in np.flatnonzero(piece_counts):
        for token in tokens[entries[piece, 3] : entries[piece, 3] + entries[piece, 0]]:
            counts[token] += piece_counts[piece]


class TokenCounter:
    """Counts the tokens of strings, or of lists of tokens. One thread may use it at a time.

    It counts pieces, and converts those counts to counts of tokens only in `take`.
    """

    def __init__(self, rules: Tokenizer) -> None:
        self._ids: dict[str, int] = {}
        self._cache = _PieceCache.of(rules, self._to_ids)
        self._counts, self._piece_counts = np.zeros(0, np.int64), np.zeros(0, np.int64)

    @property
    def is_full(self) -> bool:
        """Whether the caller should take the counts and start a new counter, to bound the memory."""
        return self._cache.table.is_full or len(self._ids) > _MAX_COUNTER_TOKENS

    def _to_ids(self, tokens: list[str]) -> list[int]:
        ids = self._ids
        return [ids.setdefault(token, len(ids)) for token in tokens]

    def add(self, array: pa.Array) -> None:
        if pa.types.is_large_list(array.type):
            tokens, indices, _ = _dictionary_encode(array)
            self._add(self._to_ids(tokens), np.bincount(indices, minlength=len(tokens)))
            return
        pieces, rows = self._cache.pieces_of(array)
        self._piece_counts = count_pieces(pieces, self._piece_counts, len(self._cache.entries))
        if self._cache.separator_id >= 0:
            self._add([self._cache.separator_id], len(pieces) - int(np.count_nonzero(np.diff(rows))))

    def _add(self, distinct: list[int], counts: Ints | int) -> None:
        self._counts = with_room(self._counts, len(self._ids))
        self._counts[distinct] += counts

    def clear(self) -> None:
        self._counts, self._piece_counts = np.zeros(0, np.int64), np.zeros(0, np.int64)

    def take(self) -> pa.Table:
        """Return the counts since the last call, as the columns `token` and `count`. Cached pieces stay cached."""
        counts = with_room(self._counts, len(self._ids))
        _add_token_counts(self._piece_counts, self._cache.entries, self._cache.tokens, counts)
        self.clear()
        seen = np.flatnonzero(counts)
        return pa.table({"token": pa.array(self._ids.keys(), pa.large_string()).take(seen), "count": counts[seen]})
