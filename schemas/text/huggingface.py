"""A tokenizer.json, as Hugging Face's `tokenizers` runs it. Its versions 0.2x and 1.x have different interfaces."""

import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.kernels.ndarrays import Ints

_SHORT_ENCODING = 32
"""Fewer ids than this are copied faster through a list than through an array."""
_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_NOT_IN_TEXT = "\uffff\U0010ffff"
"""Two of Unicode's noncharacters. No text spells a token whose name starts with them."""


def tokenizers_library() -> Any:
    try:
        import tokenizers
    except ImportError:
        raise ShardwrightError(
            "WordPiece, BPE and a tokenizer.json need the tokenizers extra. Install shardwright[tokenizers]."
        ) from None
    return tokenizers


def settings_of(text: str) -> dict[str, Any]:
    """The contents of a tokenizer.json, with None for the model's `vocab` and `merges`, which are nearly all of it."""
    fields = _RAW_FIELDS.decode(text)
    model = _RAW_FIELDS.decode(fields.pop("model"))
    small = {key: None if key in ("vocab", "merges") else json.loads(bytes(value)) for key, value in model.items()}
    return {key: json.loads(bytes(value)) for key, value in fields.items()} | {"model": small}


class LibraryTokenizer:
    """The file's own length and padding are not used, because `prep` has options for both, and counts the cuts.

    Args:
        text: The contents of the tokenizer.json.
        parses_special_tokens: Whether a special token's name in a text becomes that token.
        end_token: A token that is special even if the file does not say so.
    """

    def __init__(self, text: str, parses_special_tokens: bool = True, end_token: str | None = None) -> None:
        self._text, self._parses = text, parses_special_tokens
        self._text_for_encoding = text if parses_special_tokens else _without_special_names(text, end_token)
        self._encoder = self._load(self._text_for_encoding)
        self._cutting_encoders: dict[int, Any] = {}
        """Before version 1, the length at which to cut is a setting of the tokenizer, and not of a call."""

    def _load(self, text: str, max_length: int | None = None) -> Any:
        tokenizer = tokenizers_library().Tokenizer.from_str(text)
        self._is_version_1, stated = hasattr(tokenizer, "compile"), tokenizer.truncation
        if self._is_version_1:
            self._direction = stated.direction if stated else "right"
            return tokenizer.compile()
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if max_length:
            tokenizer.enable_truncation(max_length, direction=stated["direction"] if stated else "right")
        tokenizer.encode_special_tokens = not self._parses
        return tokenizer

    @functools.cached_property
    def _decoder(self) -> Any:
        return self._encoder if self._text_for_encoding is self._text else self._load(self._text)

    def _version_0_encoder(self, max_length: int | None) -> Any:
        if max_length and max_length not in self._cutting_encoders:
            self._cutting_encoders[max_length] = self._load(self._text_for_encoding, max_length)
        return self._cutting_encoders[max_length] if max_length else self._encoder

    def ids_by_token(self) -> dict[str, int]:
        return self._decoder.get_vocab()

    def encode(self, text: str, max_length: int | None = None) -> list[int]:
        """Truncation is the library's own, which keeps the special tokens that it adds."""
        if self._is_version_1:
            return self.encodings([text], max_length)[0].ids
        return self._version_0_encoder(max_length).encode(text).ids  # A batch would start threads in the caller.

    def encodings(self, texts: list[str], max_length: int | None = None, wraps: bool = True) -> list[Any]:
        """As `encode`, on all cores. Each result has a length, and `joined` gives the ids.

        Args:
            wraps: Whether the tokenizer adds its special tokens around each text.
        """
        if not self._is_version_1:
            return self._version_0_encoder(max_length).encode_batch_fast(texts, add_special_tokens=wraps)
        cut = tokenizers_library().Truncation(max_length, direction=self._direction) if max_length else None
        return self._encoder.encode_batch(
            texts, add_special_tokens=wraps, encode_special_tokens=not self._parses, padding=None, truncation=cut
        )

    def joined(self, encodings: list[Any]) -> tuple[Ints, Ints]:
        """The lengths of some encodings, and all their ids."""
        counts = np.fromiter(map(len, encodings), np.int64)
        if not self._is_version_1 or counts.sum() < _SHORT_ENCODING * len(counts):
            return counts, np.fromiter(itertools.chain.from_iterable(each.ids for each in encodings), np.int64)
        arrays = [np.from_dlpack(each.ids_dlpack) for each in encodings]
        return counts, np.concatenate([np.zeros(0, np.int64), *arrays], dtype=np.int64)

    def decode(self, ids: Sequence[int], skip_special_tokens: bool = False) -> str:
        return self._decoder.decode(list(ids), skip_special_tokens=skip_special_tokens)


def _without_special_names(text: str, end_token: str | None) -> str:
    """The same tokenizer, for which no text spells a special token. It is `text` itself if nothing needs to change.

    The library's `encode_special_tokens` only passes such text on to the model. A BPE then spells it in parts, but the
    other models find it in their own vocabulary, as T5's finds </s>. So there the tokens get other names.
    """
    brief = settings_of(text)
    is_unmarked = any(each["content"] == end_token and not each["special"] for each in brief.get("added_tokens") or ())
    if "merges" in brief["model"] and not is_unmarked:
        return text
    settings = json.loads(text)
    model, added = settings["model"], settings.get("added_tokens") or ()
    for token in added:
        token["special"] |= token["content"] == end_token
    if "merges" in model:
        return json.dumps(settings)
    names = {token["content"]: _NOT_IN_TEXT + token["content"] for token in added if token["special"]}
    names.pop(model.get("unk_token"), None)
    for token in added:
        token["content"] = names.get(token["content"], token["content"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(token, token): number for token, number in model["vocab"].items()}
    else:
        model["vocab"] = [[names.get(token, token), score] for token, score in model["vocab"]]
    return json.dumps(settings)
