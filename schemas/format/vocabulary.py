"""A vocabulary as it is stored: its sidecar file, and the copy that a dataset keeps."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import Checksum, Dataset
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.text.tokenizer import Tokenizer
from shardwright.schemas.text.vocabulary import Vocabulary

SIDECAR_VERSION = 2
"""Version 2 adds some tokenizers, and may lack `unk_id`. Any other sidecar is written as version 1."""
_NEWER_TOKENIZERS = ("wordpiece", "exact-char", "byte")


class Sidecar(Stored):
    """The file beside a vocabulary that says how it was made."""

    format_version: Literal[1, 2]
    tokenizer: Tokenizer
    checksum: Checksum = Field(description="The CRC32C of the tokens in UTF-8, with a line feed after each.")
    pad_id: NonNegativeInt
    unk_id: NonNegativeInt | None = None
    tokens_seen: NonNegativeInt | None = None
    counts: tuple[NonNegativeInt, ...] | None = Field(
        default=None, description="Each id's count. That of the unknown token covers all tokens that were left out."
    )

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "Sidecar":
        return cls(
            format_version=2 if vocabulary.unk_id is None or vocabulary.tokenizer.name in _NEWER_TOKENIZERS else 1,
            tokenizer=vocabulary.tokenizer,
            checksum=checksums.checksum_of(vocabulary.text()),
            pad_id=vocabulary.pad_id,
            unk_id=vocabulary.unk_id,
            tokens_seen=None if vocabulary.counts is None else sum(vocabulary.counts),
            counts=vocabulary.counts,
        )


def load_vocabulary(dataset: Dataset) -> Vocabulary:
    """Read a dataset's own copy of its vocabulary."""
    stored = dataset.manifest.vocabulary
    if stored is None:
        advice = f"Prepare it with {option('vocab', 'auto')}."
        raise ShardwrightError(f"{dataset.display_path}: the dataset has no vocabulary. {advice}")
    tokens = checksums.read_checked(dataset, stored).decode().split("\n")[:-1]
    sidecar = Sidecar.model_validate_json(checksums.read_checked(dataset, stored.sidecar))
    rules = checksums.read_checked(dataset, stored.tokenizer_json) if stored.tokenizer_json else b""
    return Vocabulary(
        tuple(tokens),
        stored.pad_id,
        stored.unk_id,
        stored.tokenizer,
        sidecar.counts,
        rules.decode() or None,
        stored.eos_id,
        "text" if dataset.manifest.options.get("special_tokens") == "text" else "parse",
        stored.chat,
    )
