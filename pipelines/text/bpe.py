"""Learning a byte-level BPE (Sennrich et al., 2016; Radford et al., 2019) from words and their counts.

The most frequent pair of adjacent tokens is merged, again and again. Of two that are equally frequent, the one with the
lower ids is merged first, so the result depends only on the counts.
"""

import heapq
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.text.counts import SCHEMA, StringCounter
from shardwright.pipelines.text.interning import PieceTable, count_pieces
from shardwright.pipelines.text.pieces import with_whitespace
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import byte_at
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.text.tokenizer import Tokenizer
from shardwright.schemas.text.vocabulary import Vocabulary

NUM_BYTES = 256
_UNPRINTABLE = [byte for byte in range(NUM_BYTES) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
_BYTE_CHARACTERS = [chr(NUM_BYTES + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256)]
"""How a tokenizer.json spells each byte."""

_TOKEN, _BEFORE, _AFTER, _PAIR = range(4)
"""The columns of `places`, which has a row for each byte: its token, its neighbours, and the pair that starts there."""
_LEFT, _RIGHT, _COUNT, _FIRST, _LAST = range(5)
"""The columns of `pairs`. The last two are the ends of the pair's linked list in `occurrences`."""
_PLACE, _NEXT = range(2)
_WORD = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+| ?\d+| ?(?:[^\s\w]|_)+|\s+(?!\S)|\s+")
"""How a byte-level tokenizer.json divides text before it merges. `re` differs only on signs such as ½."""
_LETTER, _DIGIT, _BLANK, _SIGN = range(4)
_KINDS = np.select(
    [[test(chr(code)) for code in range(128)] for test in (str.isalpha, str.isdigit, str.isspace)],
    [_LETTER, _DIGIT, _BLANK],
    _SIGN,
)
_SPACE, _APOSTROPHE, _S, _T, _M, _D, _R, _V, _E, _L = b" 'stmdrvel"


def learn_merges(data: Bytes, offsets: Ints, counts: Ints, max_merges: int, min_count: int) -> Ints:
    """The two ids of each merge, in order. Ids below 256 are bytes, and merge N makes the id 256 + N.

    Args:
        data: The words, none of which is empty.
        min_count: No pair that is rarer than this is merged.
    """
    data, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    places = np.empty((len(data), 4), np.int32)
    places[:, _TOKEN], places[:, _PAIR] = data, -1
    places[:, _BEFORE], places[:, _AFTER] = np.arange(len(data)) - 1, np.arange(len(data)) + 1
    places[offsets[:-1], _BEFORE] = places[offsets[1:] - 1, _AFTER] = -1
    # Each place starts one pair. Each merge at a place removes that of its neighbour, and makes at most two new ones.
    pairs, occurrences = np.empty((3 * len(data), 5), np.int64), np.empty((3 * len(data), 2), np.int32)
    weights = np.repeat(counts, np.diff(offsets))
    return _merge(places, weights, pairs, occurrences, min(max_merges, len(data)), min_count)


@inlined
def _note_pair(places: Any, place: int, weight: int, known: Any, key: int, pairs: Any, nodes: Any, used: Any) -> None:
    """Count the pair that starts at a place. `known[key]` is its number, if it was made since pair `used[2]`."""
    if known[key] < used[2]:
        known[key] = new = used[0]
        pairs[new, _LEFT], pairs[new, _RIGHT] = places[place, _TOKEN], places[places[place, _AFTER], _TOKEN]
        pairs[new, _COUNT], pairs[new, _FIRST], pairs[new, _LAST] = 0, used[1], used[1]
        used[0] += 1
    pair, node = known[key], used[1]
    nodes[pairs[pair, _LAST], _NEXT] = node
    nodes[node, _PLACE], nodes[node, _NEXT] = place, -1
    places[place, _PAIR], pairs[pair, _LAST] = pair, node
    pairs[pair, _COUNT] += weight
    used[1] += 1


@compiled
def _merge(places: Any, weights: Ints, pairs: Ints, occurrences: Any, max_merges: int, min_count: int) -> Ints:
    # The pairs and the occurrences that are in use, and the first pair that is not on the heap yet.
    used = np.zeros(3, np.int64)
    of_bytes = np.full(NUM_BYTES * NUM_BYTES, -1, np.int64)
    for place in range(len(places)):
        if places[place, _AFTER] >= 0:
            key = places[place, _TOKEN] * NUM_BYTES + places[place + 1, _TOKEN]
            _note_pair(places, place, weights[place], of_bytes, key, pairs, occurrences, used)
    # Every new pair holds the newest token, so its other token is enough to find it.
    by_left, by_right = np.full(NUM_BYTES + max_merges, -1, np.int64), np.full(NUM_BYTES + max_merges, -1, np.int64)
    merges, count = np.empty((max_merges, 2), np.int64), 0
    heap = [(0, 0, 0, 0)][:0]
    while count < max_merges:
        for pair in range(used[2], used[0]):
            heapq.heappush(heap, (-pairs[pair, _COUNT], pairs[pair, _LEFT], pairs[pair, _RIGHT], pair))
        used[2] = used[0]
        if not heap or -heap[0][0] < min_count:
            break
        stated, left, right, pair = heapq.heappop(heap)
        if -stated != pairs[pair, _COUNT]:  # Counts only fall, so an entry is corrected when it comes to the top.
            heapq.heappush(heap, (-pairs[pair, _COUNT], left, right, pair))
            continue
        node = pairs[pair, _FIRST]
        while node >= 0:
            place, node = occurrences[node, _PLACE], occurrences[node, _NEXT]
            if places[place, _PAIR] != pair:
                continue
            second, weight = places[place, _AFTER], weights[place]
            before, after = places[place, _BEFORE], places[second, _AFTER]
            places[place, _TOKEN], places[place, _AFTER], places[place, _PAIR] = NUM_BYTES + count, after, -1
            if before >= 0:
                pairs[places[before, _PAIR], _COUNT] -= weight
                _note_pair(places, before, weight, by_left, places[before, _TOKEN], pairs, occurrences, used)
            if after >= 0:
                pairs[places[second, _PAIR], _COUNT] -= weight
                places[second, _PAIR], places[after, _BEFORE] = -1, place
                _note_pair(places, place, weight, by_right, places[after, _TOKEN], pairs, occurrences, used)
        merges[count, 0], merges[count, 1] = left, right
        count += 1
    return merges[:count]


def as_vocabulary(merges: Ints, end_token: str) -> Vocabulary:
    """The bytes, the merged tokens, and last the end token, which is also the padding."""
    tokens = list(_BYTE_CHARACTERS)
    for left, right in merges.tolist():
        tokens.append(tokens[left] + tokens[right])
    end_id = len(tokens)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    matching = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    model = {
        "type": "BPE",
        "vocab": {token: number for number, token in enumerate([*tokens, end_token])},
        "merges": [f"{tokens[left]} {tokens[right]}" for left, right in merges.tolist()],
    }
    settings = {
        "version": "1.0",
        "added_tokens": [{"id": end_id, "content": end_token, **matching}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": model,
    }
    text, rules = json.dumps(settings, ensure_ascii=False), Tokenizer(name="huggingface", lowercase=False)
    return Vocabulary((*tokens, end_token), end_id, None, rules, tokenizer_json=text + "\n")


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
        return self._pieces.is_full

    def clear(self) -> None:
        self._piece_counts, self._sum = np.zeros(0, np.int64), StringCounter()

    def add(self, array: pa.Array) -> None:
        if pa.types.is_large_list(array.type):  # The items of lists are words already.
            self._add_words(array.flatten(), np.ones(len(array.flatten()), np.int64))
            return
        pieces, _ = self._pieces.intern(*buffers.string_buffers(array))
        self._piece_counts = count_pieces(pieces, self._piece_counts, self._pieces.count)

    def _add_words(self, words: pa.Array, counts: Ints) -> None:
        self._sum.add_table(pa.table([words, counts], schema=SCHEMA))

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
