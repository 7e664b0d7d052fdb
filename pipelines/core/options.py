"""The options that shape the data, in groups, so that each layer sees only the group that concerns it.

The order of the fields is part of a dataset's generation. Add new fields anywhere, but never reorder these.
"""

import codecs
import re
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from shardwright.pipelines.core import limits
from shardwright.schemas.errors import UsageError, option, quote
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.text.tokenizer import BYTE_TOKENS, Tokenizer
from shardwright.schemas.text.vocabulary import END_OF_TEXT, PAD, UNK, SpecialTokens

SplitShare = int | float | Literal["rest"]
"""The size of a split: a count, a fraction, or whatever the other splits leave."""

TokenizerName = Literal["word", "whitespace", "char", "byte", "bpe", "wordpiece"]

DEFAULT_SHARD_SIZE = 128 << 20
EXAMPLE_SPLIT = {"train": 0.8, "dev": 0.2}
"""A value of `split` for messages to show."""


class ReadOptions(Stored):
    """How files become rows."""

    format: str | None = None
    input_compression: Literal["none", "gzip", "bz2", "xz", "zstd"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    quotes: bool | None = None
    escape: Literal["quote", "backslash"] = "quote"
    skip_rows: NonNegativeInt | None = None
    sheet: tuple[str, ...] = ()
    unwrap: bool = False
    sentences: bool = False
    documents: Literal["file", "blank-line", "line"] = "file"
    whole_documents: bool = False
    on_bad_row: Literal["stop", "skip"] = "stop"
    max_bad_share: float = Field(default=0.05, ge=0, le=1)
    label: str | None = None
    label_from_name: Literal["file", "folder"] | None = None
    label_pattern: str | None = None


class FeatureOptions(Stored):
    """How columns become features."""

    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    join: tuple[tuple[str, tuple[str, ...]], ...] = ()
    types: tuple[tuple[str, str], ...] = ()
    text: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    separators: tuple[tuple[str, Annotated[str, Field(min_length=1)]], ...] = ()
    max_length: PositiveInt | None = None
    pad_to: PositiveInt | None = None
    pack: int | None = Field(default=None, ge=2, le=limits.PACKED_TOKENS)
    packing: Literal["concat", "best-fit"] = "concat"
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    image_codec: Literal["keep", "jpeg", "png", "raw"] = "keep"
    pixel_range: tuple[FiniteFloat, FiniteFloat] | None = None
    sample_rate: int | None = Field(default=None, ge=1_000, le=384_000)

    @property
    def media_options(self) -> dict[str, str]:
        """The options for images or audio that were given, each with the kind that it is for."""
        kinds = {"resize": "image", "image_codec": "image", "pixel_range": "image", "sample_rate": "audio"}
        return {name: kind for name, kind in kinds.items() if getattr(self, name) not in (None, "keep")}


class VocabularyOptions(Stored):
    """How text becomes token ids, and how many categories have ids of their own."""

    vocab: Literal["auto", "given"] | None = None
    vocab_format: Literal["tokens", "counts"] | None = None
    tokenizer: TokenizerName | None = None
    keep_case: bool = False
    max_size: int | None = Field(default=None, ge=3)
    min_count: PositiveInt = 1
    hash_buckets: int | None = Field(default=None, ge=1, lt=1 << 31)
    eos: str | None = None
    special_tokens: SpecialTokens = "parse"
    """A new dataset's default is chosen when it is planned. This is the value of a manifest that records none."""

    @property
    def counts_tokens(self) -> bool:
        """Whether the job builds its vocabulary from the text."""
        return self.vocab == "auto" and self.tokenizer != "byte"


class LayoutOptions(Stored):
    """How records are divided into splits and shards, and in what order."""

    dedupe: bool = False
    split: tuple[tuple[str, SplitShare], ...] = ()
    split_by: Literal["row", "stretch", "document"] | None = None
    stratify: bool = False
    group: str | None = None
    time: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    shuffle: bool = False
    seed: int = 0
    shard_size: PositiveInt = DEFAULT_SHARD_SIZE
    compression: Literal["gzip"] | None = None


# Pydantic lists the fields of the last base first.
class Options(LayoutOptions, VocabularyOptions, FeatureOptions, ReadOptions):
    """Every option that shapes the data. It holds no path, so the manifest can record it."""

    @classmethod
    def recorded_in(cls, manifest: Manifest) -> "Options":
        """The options that a dataset was made with."""
        recorded = {name: value for name, value in manifest.options.items() if name in cls.model_fields}
        if manifest.format_version == 1 and recorded.get("quotes"):
            del recorded["quotes"]  # It was the default, and could not be given.
        return cls.model_validate(recorded)

    @property
    def has_documents(self) -> bool:
        """Whether each row is a document, whose whitespace matters."""
        return self.whole_documents or self.pack is not None

    @property
    def rules(self) -> Tokenizer:
        """The tokenizer of a vocabulary that does not state its own."""
        if self.tokenizer in ("byte", "bpe"):
            return Tokenizer(name="byte" if self.tokenizer == "byte" else "huggingface", lowercase=False)
        if self.tokenizer == "char" and self.has_documents:
            return Tokenizer(name="exact-char", lowercase=False)
        return Tokenizer(name=self.tokenizer or "word", lowercase=not self.keep_case)

    def non_defaults(self) -> dict:
        """The options that differ from their defaults."""
        return {name: value for name, value in self if value != Options.model_fields[name].default}

    def check(self, has_categories: bool = False) -> None:
        """Refuse options that contradict each other. `has_categories` says that a schema has such features."""
        self._check_split()
        self._check_vocabulary(has_categories or bool(self.categorical))
        self._check_documents()
        if self.max_length and self.pad_to and self.max_length > self.pad_to:
            raise UsageError(f"{option('pad_to')} cuts longer sequences, so {option('max_length')} cannot exceed it.")
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise UsageError(f"{option('pixel_range')} takes the lower value first.")
        if self.delimiter is not None and not re.fullmatch(r"[\x01-\x09\x0b\x0c\x0e-!#-~]", self.delimiter):
            raise UsageError(f"{option('delimiter')} takes one ASCII character, or the word tab.")
        try:
            codecs.getincrementaldecoder(self.encoding or "utf-8")().decode(b"") + ""
        except (LookupError, TypeError):
            raise UsageError(
                f"{option('encoding')} {quote(self.encoding)} is not a text encoding. Try cp1252."
            ) from None

    def _check_vocabulary(self, has_categories: bool) -> None:
        auto, from_file = option("vocab", "auto"), option("vocab", "FILE")
        if self.hash_buckets and not has_categories:
            raise UsageError(f"{option('hash_buckets')} is for rare categories. Add {option('categorical', 'COLUMN')}.")
        if not (self.counts_tokens or has_categories) and (self.max_size or self.min_count > 1):
            remedy = "The bytes are fixed, so leave them out" if self.tokenizer == "byte" else f"Add {auto}"
            raise UsageError(f"{option('max_size')} and {option('min_count')} shape a new vocabulary. {remedy}.")
        if not (self.vocab or self.tokenizer) and (self.pack or self.eos):
            raise UsageError(
                f"{option('pack' if self.pack else 'eos')} needs tokens. Add {option('vocab', 'tokenizer.json')}, or "
                f"{option('tokenizer', 'byte')}, which needs no file."
            )
        if not self.vocab and (self.text or self.tokenizer or self.keep_case):
            raise UsageError(f"Tokens need a vocabulary. Add {auto}, or {from_file}.")
        if self.vocab != "auto":
            return
        if self.tokenizer == "wordpiece":
            raise UsageError(
                f"{option('tokenizer', 'wordpiece')} uses a model's own vocab.txt, and cannot build one. Leave it "
                f"out, or pass {from_file}."
            )
        if self.eos is not None and (self.eos in (PAD, UNK, *BYTE_TOKENS) or not re.fullmatch("[!-~]{2,}", self.eos)):
            raise UsageError(
                f"{option('eos')} {quote(self.eos)} cannot name a new token. Use two or more ASCII characters with no "
                f"space, as in {option('eos', END_OF_TEXT)}."
            )
        smallest = len(BYTE_TOKENS) + 2 if self.tokenizer == "bpe" else 3 + bool(self.eos)
        if (self.max_size or smallest) < smallest:
            raise UsageError(f"{option('max_size')} leaves no room for a new token. Give {smallest} or more.")

    def _check_documents(self) -> None:
        if self.packing != "concat" and not self.pack:
            raise UsageError(
                f"{option('packing')} says how to pack. Add the rows' length, as in {option('pack', 1024)}."
            )
        conflicts = [
            ("pack", ("max_length", "pad_to"), "loses no token"),
            ("pack", ("label", "label_from_name", "label_pattern"), "puts several documents in a row"),
            ("pack", ("categorical",), "stores no inputs but tokens"),
            ("whole_documents", ("unwrap", "sentences", "skip_rows"), "keeps the text as it is"),
        ]
        for name, others, reason in conflicts:
            for other in (other for other in others if getattr(self, name) and getattr(self, other)):
                raise UsageError(f"{option(name)} {reason}, so it cannot go with {option(other)}. Leave that out.")

    def _check_split(self) -> None:
        ways = [option(name) for name in ("stratify", "group", "time", "split_by") if getattr(self, name)]
        if ways and not self.split:
            raise UsageError(
                f"{ways[0]} says how to split. Add {option('split')}, as in {option('split', EXAMPLE_SPLIT)}."
            )
        if len(ways) > 1:
            raise UsageError(f"{ways[0]} and {ways[1]} are two ways to split. Choose one.")
        if self.date_order and not self.time:
            raise UsageError(f"{option('date_order')} says how to read times. Add {option('time', 'COLUMN')}.")
        if self.group and any(isinstance(share, int) for _, share in self.split):
            raise UsageError(
                f"Whole groups cannot meet exact counts. With {option('group')}, give {option('split')} fractions."
            )
