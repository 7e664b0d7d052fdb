"""A vocabulary: tokens by id, its two special ids, and the rules that turn text into those tokens."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from shardwright.schemas import checksums
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.manifest import Checksum, Dataset
from shardwright.schemas.stored import Stored
from shardwright.schemas.tokenizer import Tokenizer

PAD = "[PAD]"
UNK = "[UNK]"
SIDECAR_VERSION = 1


class Sidecar(Stored):
    """The file beside a vocabulary that says how it was made."""

    format_version: Literal[1]
    tokenizer: Tokenizer
    checksum: Checksum = Field(description="Of the tokens in UTF-8, with a line feed after each.")
    pad_id: NonNegativeInt
    unk_id: NonNegativeInt
    tokens_seen: NonNegativeInt | None = None
    counts: tuple[NonNegativeInt, ...] | None = Field(
        default=None, description="By id. The unknown token counts all that were left out."
    )


@dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    pad_id: int = 0
    unk_id: int = 1
    tokenizer: Tokenizer = Tokenizer()  # noqa: RUF009 - it is frozen
    counts: tuple[int, ...] | None = None
    tokenizer_json: str | None = None
    """The text of a Hugging Face tokenizer.json, which then does the tokenizing."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Vocabulary":
        """Read a dataset's own copy of its vocabulary."""
        stored = dataset.manifest.vocabulary
        if stored is None:
            raise ShardwrightError(
                f"{dataset.folder or '.'}: the dataset has no vocabulary. Prepare it with --vocab auto."
            )
        tokens = checksums.read_checked(dataset, stored).decode().split("\n")[:-1]
        sidecar = Sidecar.model_validate_json(checksums.read_checked(dataset, stored.sidecar))
        rules = checksums.read_checked(dataset, stored.tokenizer_json) if stored.tokenizer_json else b""
        return cls(
            tuple(tokens), stored.pad_id, stored.unk_id, stored.tokenizer, sidecar.counts, rules.decode() or None
        )

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """Ids by token. Padding is left out: text that spells it is unknown, and never taken for padding."""
        return {token: number for number, token in enumerate(self.tokens) if number != self.pad_id}

    @functools.cached_property
    def huggingface(self) -> Any:
        return parse_tokenizer_json(self.tokenizer_json or "")

    def encode(self, text: str) -> list[int]:
        """The ids of a text."""
        if self.tokenizer_json:
            found = self.huggingface.encode(text).ids
            return [self.unk_id if number == self.pad_id else number for number in found]
        return [self.ids.get(token, self.unk_id) for token in self.tokenizer.tokenize(text)]

    def text(self) -> bytes:
        """The vocabulary as a file."""
        return "".join(f"{token}\n" for token in self.tokens).encode()

    def sidecar(self) -> Sidecar:
        return Sidecar(
            format_version=1,
            tokenizer=self.tokenizer,
            checksum=checksums.named(checksums.crc32c(self.text())),
            pad_id=self.pad_id,
            unk_id=self.unk_id,
            tokens_seen=None if self.counts is None else sum(self.counts),
            counts=self.counts,
        )


def parse_tokenizer_json(text: str) -> Any:
    """A Hugging Face tokenizer that neither pads nor cuts, since `prep` does both and counts the cuts."""
    try:
        import tokenizers
    except ImportError:
        raise ShardwrightError(
            "A tokenizer.json needs the tokenizers extra. Install shardwright[tokenizers]."
        ) from None
    tokenizer = tokenizers.Tokenizer.from_str(text)
    tokenizer.padding = tokenizer.truncation = None
    return tokenizer.compile()
