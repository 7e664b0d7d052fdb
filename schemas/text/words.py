"""Cutting the words of tagged sentences into a subword tokenizer's pieces."""

import json
from collections.abc import Iterable

from shardwright.schemas.text.vocabulary import Vocabulary

TOKENS, TAGS, WORD_STARTS = "tokens", "tags", "word_starts"
"""The features of a tagged sentence. With subwords, the last is true on each word's first piece, which has its tag."""


class WordCutter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._opening = [vocabulary.tokens[number] for number in vocabulary.opening]
        self._closing = [vocabulary.tokens[number] for number in vocabulary.closing]
        splitting = json.dumps(json.loads(vocabulary.tokenizer_json or "")["pre_tokenizer"])
        # Such a tokenizer tells a word from the middle of one by the space before it.
        self._prefix = " " * ('"ByteLevel"' in splitting and '"add_prefix_space": true' not in splitting)

    def cut(self, sentences: Iterable[list[str]]) -> tuple[list[list[str]], list[list[bool]]]:
        """Each sentence's pieces with the tokenizer's special tokens, and which of them start a word."""
        known: dict[str, list[str]] = {}
        all_pieces, all_starts = [], []
        for words in sentences:
            pieces, starts = list(self._opening), [False] * len(self._opening)
            for word in words:
                own = known.get(word) or known.setdefault(word, self._pieces_of(word))
                pieces += own
                starts += [True] + [False] * (len(own) - 1)
            all_pieces.append(pieces + self._closing)
            all_starts.append(starts + [False] * len(self._closing))
        return all_pieces, all_starts

    def _pieces_of(self, word: str) -> list[str]:
        """A word that the tokenizer would drop keeps its place, for the sake of its tag."""
        vocabulary, ids = self._vocabulary, self._vocabulary.encode(self._prefix + word)
        ids = ids[len(self._opening) : len(ids) - len(self._closing)]
        return [vocabulary.tokens[number] for number in ids or [vocabulary.unk_id or vocabulary.pad_id]]
