"""Marking the learned parts of a text, and tokenizing it so that each token knows whether it is learned.

The marks are noncharacters, which Unicode reserves for such uses. A rendered conversation is thus one string, which the
stages that compare and drop rows take like any other text.
"""

import dataclasses
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.pipelines.text.tokenizing import TokenEncoder
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.features.chat import LEARNED
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.huggingface import settings_of
from shardwright.schemas.text.vocabulary import Vocabulary

MARKS = _START, _STOP, ESCAPE, PLACEHOLDER, _ALIAS = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4"
"""The first two enclose a learned part, which ends with an end token. `ESCAPE` breaks up a special token's name."""
_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")


def any_of(names: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the names, as a tokenizer does."""
    return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")


def marked(text: str, spans: Sequence[tuple[int, int]]) -> str:
    parts: list[str] = []
    at = 0
    for start, stop in spans:
        parts += text[at:start], _START, text[start:stop], _STOP
        at = stop
    return "".join(parts) + text[at:]


def added_tokens(vocabulary: Vocabulary) -> list[dict[str, Any]]:
    """The entries of a tokenizer.json's added tokens, without those for whitespace and single characters."""
    entries = vocabulary.tokenizer_json and settings_of(vocabulary.tokenizer_json).get("added_tokens")
    return [each for each in entries or () if len(each["content"].strip()) > 2]


def special_names(vocabulary: Vocabulary) -> set[str]:
    """The tokens that only a template may give."""
    assert vocabulary.chat is not None
    return {each["content"] for each in added_tokens(vocabulary) if each["special"]} | {*vocabulary.chat.markup}


class MaskingEncoder:
    """Turns marked texts into ids, and adds `LEARNED` to those that have any character of a learned part.

    Version 1 of `tokenizers` gives no offsets. So a text is cut after each learned part, where an end token makes the
    cut harmless, and the given start of each chunk is also tokenized alone. The total width of its tokens then says
    where the learned ones begin, even if the tokenizer normalizes text or joins characters across the boundary.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, names = vocabulary, special_names(vocabulary)
        self._names = any_of(names)
        own = _with_aliases(vocabulary, names)
        self._encoder, ids = TokenEncoder(own), own.huggingface.ids_by_token()
        self._true_ids = np.arange(max(ids.values()) + 1, dtype=np.int32)
        self._true_ids[[ids[_ALIAS + name] for name in names]] = [ids[name] for name in names]
        self._widths = _widths_of(vocabulary)[self._true_ids]

    def encode(self, array: pa.Array, max_length: int | None = None) -> tuple[pa.Array, Ints]:
        """No row is cut."""
        chunks: list[str] = []
        given, firsts = [], []
        for text in array.to_pylist():
            firsts.append(len(chunks))
            *learned, last = self._names.sub(_aliased, text).replace(ESCAPE, "").split(_STOP)
            if not learned:
                raise UsageError(f"The dataset holds conversations. Name their column with {option('chat')}.")
            context = ""  # The token before a chunk may take its first spaces, or spare it a leading one.
            for chunk in learned:
                start, _, rest = chunk.partition(_START)
                given.append(context + start)
                chunks.append(context + start + rest)
                context = rest[rest.rfind(_ALIAS) :]
            chunks.append(context + last)
        (ids, offsets), (given_ids, given_offsets) = self._tokenized(chunks), self._tokenized(given)
        edges = np.array([*firsts, len(chunks)])
        turns = np.delete(np.arange(len(chunks)), edges[1:] - 1)
        self._check_ends(ids[offsets[turns + 1] - 1])
        widths = ndarrays.offsets_of(self._widths[ids])
        given_widths = np.diff(ndarrays.offsets_of(self._widths[given_ids])[given_offsets])
        starts = np.searchsorted(widths, widths[offsets[turns]] + given_widths, "right") - 1
        starts = np.clip(starts, offsets[turns] + 1, offsets[turns + 1])  # Nothing predicts a row's first token.
        stored = self._true_ids[ids]
        stored[ndarrays.expand_ranges(starts, offsets[turns + 1] - starts)] |= LEARNED
        row_offsets = offsets[edges] - (edges - np.arange(len(edges)))
        contexts = np.delete(offsets[:-1], firsts)
        return buffers.lists_from(np.delete(stored, contexts), row_offsets), np.diff(row_offsets)

    def _tokenized(self, texts: list[str]) -> tuple[Ints, Ints]:
        values, offsets = buffers.list_parts(self._encoder.encode(pa.array(texts, pa.large_string()))[0])
        return buffers.numbers_of(values), offsets

    def _check_ends(self, ids: Ints) -> None:
        for number in ids[self._true_ids[ids] == ids][:1].tolist():
            raise ShardwrightError(
                f"The tokenizer ends a reply with {quote(self.vocabulary.tokens[number])}, and not with its end token. "
                'Set "single_word" to false for the end token in its tokenizer.json.'
            )


def _aliased(name: re.Match[str]) -> str:
    return _ALIAS + name[0]


def _with_aliases(vocabulary: Vocabulary, names: set[str]) -> Vocabulary:
    """A tokenizer that adds no token itself, takes the special names as text, and has a new token for each alias."""
    settings = json.loads(vocabulary.tokenizer_json or "")
    special = [each for each in settings["added_tokens"] if each["content"] in names]
    for number, entry in enumerate(special, len(vocabulary.tokens)):
        alias = {"id": number, "content": _ALIAS + entry["content"], "special": False, "normalized": False}
        settings["added_tokens"].append(entry | alias)
        entry["special"] = True
    settings["post_processor"] = None
    return dataclasses.replace(vocabulary, tokenizer_json=json.dumps(settings), special_tokens="text", eos_id=None)


def _widths_of(vocabulary: Vocabulary) -> Ints:
    """A width for each token, such that all the ways to divide a text have the same sum."""
    model = settings_of(vocabulary.tokenizer_json or "")["model"]
    prefix, suffix = model.get("continuing_subword_prefix") or "", model.get("end_of_word_suffix") or ""
    bare = (token.removeprefix(prefix).removesuffix(suffix) for token in vocabulary.tokens)
    return np.array([1 if _BYTE_TOKEN.fullmatch(token) else max(len(token.encode()), 1) for token in bare], np.int64)
