"""A vocabulary: tokens by id, its special ids, and the rules that turn text into those tokens."""

import datetime
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.text.huggingface import LibraryTokenizer
from shardwright.schemas.text.tokenizer import BYTE_TOKENS, ESCAPED_BREAKS, Tokenizer

PAD = "[PAD]"
UNK = "[UNK]"
END_OF_TEXT = "<|endoftext|>"
PAD_NAMES = (PAD, "<pad>", "<PAD>", "[pad]", "_PAD", "<|pad|>", "<blank>", "@@PADDING@@")
UNK_NAMES = (UNK, "<unk>", "<UNK>", "[unk]", "_UNK", "<|unk|>", "<oov>", "<OOV>", "@@UNKNOWN@@")
"""What other tools call these two tokens."""

SpecialTokens = Literal["text", "parse"]
"""Whether a special token's name in a text stays text, or becomes that token."""


class ChatFormat(Stored):
    """How a model writes conversations and completions."""

    template: str | None = Field(default=None, description="The Jinja template. Plain completions have none.")
    special_tokens: dict[str, str] = Field(description="The template's variables, such as `bos_token`.")
    end_tokens: tuple[str, ...] = Field(description="The tokens that end a reply.")
    markup: tuple[str, ...] = Field(description="Further tokens that no message may spell, besides the special ones.")
    date: datetime.date = Field(default=datetime.date(2025, 1, 1), description="What the template takes for today.")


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
    special_tokens: SpecialTokens = "parse"
    chat: ChatFormat | None = None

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
    def ids_in_text(self) -> dict[str, int]:
        """Like `ids`, for the tokens that our own rules find in a text."""
        end = "" if self.eos_id is None else self.tokens[self.eos_id]
        # One character, such as a line break, is an ordinary token that was chosen to end texts too.
        if self.special_tokens == "parse" or len(end) < 2 or self.tokenizer.keeps_whitespace:
            return self.ids
        return {token: number for token, number in self.ids.items() if token != end}

    @functools.cached_property
    def huggingface(self) -> LibraryTokenizer:
        end_token = None if self.eos_id is None else self.tokens[self.eos_id]
        return LibraryTokenizer(self.tokenizer_json or "", self.special_tokens == "parse", end_token)

    def ids_of(self, tokens: list[str], in_text: bool = False) -> Iterable[int]:
        ids = self.ids_in_text if in_text else self.ids
        if self.unk_id is None and (absent := [token for token in tokens if token not in ids]):
            raise ShardwrightError(
                f"The token {quote(absent[0])} is not in the tokenizer, which has no id for unknown tokens. Give it "
                "whole texts, and not lists of tokens."
            )
        return map(ids.get, tokens, itertools.repeat(self.unk_id or 0))

    def encode(self, text: str, max_length: int | None = None) -> list[int]:
        """Tokenize a text and return its ids."""
        if self.tokenizer_json:
            return self.huggingface.encode(text, max_length)
        return [self.ids_in_text.get(token, self.unk_id or 0) for token in self.tokenizer.tokenize(text)][:max_length]

    def decode(self, ids: Sequence[int]) -> str:
        """The text of some ids, with any special tokens spelled out. Only a lossless tokenizer gives it exactly."""
        if self.tokenizer_json:
            return self.huggingface.decode(ids)
        if self.tokenizer.name == "byte":
            parts = (bytes([number]) if number < len(BYTE_TOKENS) else self.tokens[number].encode() for number in ids)
            return b"".join(parts).decode(errors="replace")
        tokens = [self.tokens[number] for number in ids]
        if self.tokenizer.name == "exact-char":
            breaks = {token: character for character, token in ESCAPED_BREAKS.items()}
            return "".join(map(breaks.get, tokens, tokens))
        return ("" if self.tokenizer.separator else " ").join(tokens)

    def text_of(self, ids: list[int]) -> str:
        """The text of a stored row, without the special tokens around it. An unknown word becomes U+FFFD."""
        ids = ids[:-1] if ids[-1:] == [self.eos_id] and self.ending else ids
        start = len(self.opening) * (ids[: len(self.opening)] == self.opening)
        stop = len(ids) - len(self.closing) * (ids[len(ids) - len(self.closing) :] == self.closing)
        return self._with_marked_unknown.decode(ids[start:stop])

    @functools.cached_property
    def opening(self) -> list[int]:
        """The special tokens that the tokenizer itself puts before every text."""
        special = self.encode("")
        return special[: len(special) - len(self.closing)]

    @functools.cached_property
    def _with_marked_unknown(self) -> "Vocabulary":
        """Our own rules would take the name of the unknown token for a word in brackets."""
        if self.unk_id is None or self.tokenizer_json:
            return self
        return replace(self, tokens=(*self.tokens[: self.unk_id], "\ufffd", *self.tokens[self.unk_id + 1 :]))

    def text(self) -> bytes:
        """Return the contents of the vocabulary's file, with one token on each line."""
        return "".join(f"{token}\n" for token in self.tokens).encode()
