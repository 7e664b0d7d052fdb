"""A vocabulary: tokens by id, its special ids, and the rules that turn text into those tokens."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.text.tokenizer import BYTE_TOKENS, ESCAPED_BREAKS, Tokenizer

PAD = "[PAD]"
UNK = "[UNK]"
END_OF_TEXT = "<|endoftext|>"
PAD_NAMES = (PAD, "<pad>", "<PAD>", "[pad]", "_PAD", "<|pad|>", "<blank>", "@@PADDING@@")
UNK_NAMES = (UNK, "<unk>", "<UNK>", "[unk]", "_UNK", "<|unk|>", "<oov>", "<OOV>", "@@UNKNOWN@@")
"""What other tools call these two tokens."""


@dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    pad_id: int = 0
    unk_id: int | None = 1
    """None for a tokenizer that can spell any text, and so has no unknown token."""
    tokenizer: Tokenizer = Tokenizer()  # noqa: RUF009 - it is frozen
    counts: tuple[int, ...] | None = None
    tokenizer_json: str | None = None
    """The text of a Hugging Face tokenizer.json, which then does the tokenizing."""
    eos_id: int | None = None
    """The token that a dataset has after each of its texts, if it has one. `encode` does not add it."""

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """Maps tokens to ids. Our own rules give the unknown id to text that spells the padding token."""
        left_out = None if self.tokenizer_json else self.pad_id
        return {token: number for number, token in enumerate(self.tokens) if number != left_out}

    @functools.cached_property
    def ending(self) -> list[int]:
        """What a dataset adds to the ids of each text: the end token, unless the tokenizer adds that itself."""
        return [] if self.eos_id is None or self.closing[-1:] == [self.eos_id] else [self.eos_id]

    @functools.cached_property
    def closing(self) -> list[int]:
        """The special tokens that the tokenizer itself puts after every text."""
        special, whole = self.encode(""), self.encode("a")
        return special[next((at for at, token in enumerate(special) if token != whole[at]), len(special)) :]

    @functools.cached_property
    def _library_tokenizer(self) -> Any:
        return parse_tokenizer_json(self.tokenizer_json or "")

    @functools.cached_property
    def huggingface(self) -> Any:
        """The compiled tokenizer."""
        return self._library_tokenizer.compile()

    def library_encodings(self, texts: list[str], max_length: int | None = None) -> list[Any]:
        """What the tokenizer.json gives. Truncation is the library's own, which keeps special tokens.

        The file's own length and padding are not used, because `prep` has options for both, and counts the cuts.
        """
        tokenizers, stated = tokenizers_library(), self._library_tokenizer.truncation
        cut = (
            tokenizers.Truncation(max_length, direction=stated.direction if stated else "right") if max_length else None
        )
        return self.huggingface.encode_batch(texts, padding=None, truncation=cut)

    def encode(self, text: str, max_length: int | None = None) -> list[int]:
        """Tokenize a text and return its ids."""
        if self.tokenizer_json:
            return self.library_encodings([text], max_length)[0].ids
        return [self.ids.get(token, self.unk_id or 0) for token in self.tokenizer.tokenize(text)][:max_length]

    def decode(self, ids: Sequence[int]) -> str:
        """The text of some ids, with any special tokens spelled out. Only a lossless tokenizer gives it exactly."""
        if self.tokenizer_json:
            return self.huggingface.decode(list(ids), skip_special_tokens=False)
        if self.tokenizer.name == "byte":
            parts = (bytes([number]) if number < len(BYTE_TOKENS) else self.tokens[number].encode() for number in ids)
            return b"".join(parts).decode(errors="replace")
        tokens = [self.tokens[number] for number in ids]
        if self.tokenizer.name == "exact-char":
            breaks = {token: character for character, token in ESCAPED_BREAKS.items()}
            return "".join(map(breaks.get, tokens, tokens))
        return ("" if self.tokenizer.separator else " ").join(tokens)

    def text(self) -> bytes:
        """Return the contents of the vocabulary's file, with one token on each line."""
        return "".join(f"{token}\n" for token in self.tokens).encode()


def parse_tokenizer_json(text: str) -> Any:
    """Load a Hugging Face tokenizer."""
    return tokenizers_library().Tokenizer.from_str(text)


def tokenizers_library() -> Any:
    try:
        import tokenizers
    except ImportError:
        raise ShardwrightError(
            "WordPiece, BPE and a tokenizer.json need the tokenizers extra. Install shardwright[tokenizers]."
        ) from None
    return tokenizers
