"""A vocabulary: tokens by id, its two special ids, and the rules that turn text into those tokens."""

import functools
from dataclasses import dataclass
from typing import Any

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.text.tokenizer import Tokenizer

PAD = "[PAD]"
UNK = "[UNK]"


@dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    pad_id: int = 0
    unk_id: int = 1
    tokenizer: Tokenizer = Tokenizer()  # noqa: RUF009 - it is frozen
    counts: tuple[int, ...] | None = None
    tokenizer_json: str | None = None
    """The text of a Hugging Face tokenizer.json, which then does the tokenizing."""

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """Maps tokens to ids. The padding token is left out, so that the same text in the data gets the unknown id."""
        return {token: number for number, token in enumerate(self.tokens) if number != self.pad_id}

    @functools.cached_property
    def huggingface(self) -> Any:
        return parse_tokenizer_json(self.tokenizer_json or "")

    def encode(self, text: str) -> list[int]:
        """Tokenize a text and return its ids."""
        if self.tokenizer_json:
            found = self.huggingface.encode(text).ids
            return [self.unk_id if number == self.pad_id else number for number in found]
        return [self.ids.get(token, self.unk_id) for token in self.tokenizer.tokenize(text)]

    def text(self) -> bytes:
        """Return the contents of the vocabulary's file, with one token on each line."""
        return "".join(f"{token}\n" for token in self.tokens).encode()


def parse_tokenizer_json(text: str) -> Any:
    """Load a Hugging Face tokenizer with padding and truncation off. `prep` does both, and counts truncations."""
    try:
        import tokenizers
    except ImportError:
        raise ShardwrightError(
            "A tokenizer.json needs the tokenizers extra. Install shardwright[tokenizers]."
        ) from None
    tokenizer = tokenizers.Tokenizer.from_str(text)
    tokenizer.padding = tokenizer.truncation = None
    return tokenizer.compile()
