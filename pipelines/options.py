"""What the user asked for, as frozen values. Code below the command line sees only these."""

import codecs
import math
import re
from dataclasses import dataclass, field
from typing import Literal

from shardwright.schemas.errors import UsageError, flag, quote
from shardwright.schemas.format import naming
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.text.tokenizer import Tokenizer

Share = int | float | Literal["rest"]
"""Of a split: a count, a fraction, or whatever the other splits leave."""


class Options(Stored):
    """Every option that shapes the data. It holds no path, so the manifest can record it."""

    # Reading
    format: str | None = None
    input_compression: Literal["none", "gzip", "bz2", "zstd"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    quotes: bool = True
    unwrap: bool = False
    sentences: bool = False
    documents: Literal["file", "blank-line", "line"] = "file"
    on_bad_row: Literal["stop", "skip"] = "stop"
    max_bad_share: float = 0.05
    # Features
    label: str | None = None
    label_from_name: Literal["file", "folder"] | None = None
    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    join: tuple[tuple[str, tuple[str, ...]], ...] = ()
    types: tuple[tuple[str, str], ...] = ()
    text: tuple[str, ...] = ()
    max_length: int | None = None
    pad_to: int | None = None
    # Vocabulary
    vocab: Literal["auto", "given"] | None = None
    vocab_format: Literal["tokens", "counts"] | None = None
    tokenizer: Literal["word", "whitespace", "char"] | None = None
    keep_case: bool = False
    max_size: int | None = None
    min_count: int = 1
    # Splits and order
    split: tuple[tuple[str, Share], ...] = ()
    split_by: Literal["row", "stretch", "document"] | None = None
    stratify: bool = False
    group: str | None = None
    shuffle: bool = False
    seed: int = 0
    # Shards
    shard_size: int = 128 << 20
    compression: Literal["gzip"] | None = None

    @property
    def rules(self) -> Tokenizer:
        return Tokenizer(name=self.tokenizer or "word", lowercase=not self.keep_case)

    def given(self) -> dict:
        """The options that differ from their defaults."""
        return {name: value for name, value in self if value != Options.model_fields[name].default}

    def check(self) -> None:
        """Refuse options that contradict each other."""
        ways = [flag(name) for name in ("stratify", "group", "split_by") if getattr(self, name)]
        if ways and not self.split:
            raise UsageError(f"{ways[0]} says how to split. Add --split, as in --split train=0.8,dev=0.2.")
        if len(ways) > 1:
            raise UsageError(f"{ways[0]} and {ways[1]} are two ways to split. Choose one.")
        if self.group and any(isinstance(share, int) for _, share in self.split):
            raise UsageError("Whole groups cannot meet exact counts. With --group, give --split fractions.")
        if self.vocab != "auto" and (self.max_size or self.min_count > 1):
            raise UsageError("--max-size and --min-count shape a new vocabulary. Add --vocab auto.")
        if not self.vocab and (self.text or self.tokenizer or self.keep_case):
            raise UsageError("Tokens need a vocabulary. Add --vocab auto, or --vocab FILE.")
        if self.max_length and self.pad_to and self.max_length > self.pad_to:
            raise UsageError("--pad-to cuts longer sequences, so --max-length cannot exceed it.")
        if self.delimiter is not None and not re.fullmatch(r"[\x01-\x09\x0b\x0c\x0e-!#-~]", self.delimiter):
            raise UsageError("--delimiter takes one ASCII character, or the word tab.")
        try:
            codecs.getincrementaldecoder(self.encoding or "utf-8")().decode(b"") + ""
        except (LookupError, TypeError):
            raise UsageError(f"--encoding {quote(self.encoding)} is no text encoding. Try cp1252.") from None


@dataclass(frozen=True)
class Request:
    """One command: the files that it names, and its options."""

    output: str
    inputs: tuple[str, ...] = ()
    split_inputs: tuple[tuple[str, str], ...] = ()
    options: Options = field(default_factory=Options)
    labels: tuple[str, ...] = ()
    split_file: str | None = None
    vocab_file: str | None = None
    embeddings: str | None = None
    schema: str | None = None
    like: str | None = None
    append: bool = False
    overwrite: bool = False
    typed: frozenset[str] = frozenset()
    """The options that were given a value, even if it is their default."""


@dataclass(frozen=True)
class Execution:
    """Where the work runs. None of this affects the data."""

    runner: str | None = None
    workers: int | None = None
    beam_arguments: tuple[str, ...] = ()
    wait: bool = True


def check_split_name(name: str) -> str:
    if not naming.is_split_name(name):
        raise UsageError(f"{quote(name)} cannot name a split. Use letters, digits and _, and not `all`.")
    return name


def parse_split(text: str) -> tuple[tuple[str, Share], ...]:
    """`train=0.8,dev=0.2`, `train=55000,dev=5000` or `train=rest,dev=5000`."""
    shares: dict[str, Share] = {}
    for part in text.split(","):
        name, _, value = (word.strip() for word in part.partition("="))
        if not re.fullmatch(r"rest|[0-9]+|[0-9]*\.[0-9]+", value) or name in shares:
            raise UsageError(
                f"--split cannot use {quote(part)}. Give each split once, with a fraction, a count or `rest`, "
                "as in train=0.8,dev=0.2."
            )
        shares[check_split_name(name)] = "rest" if value == "rest" else float(value) if "." in value else int(value)
    numbers = [share for share in shares.values() if share != "rest"]
    rests = len(shares) - len(numbers)
    if rests > 1 or 0 in numbers or len(set(map(type, numbers))) > 1:
        raise UsageError("--split takes all fractions or all counts, each above 0, and at most one `rest`.")
    if numbers and isinstance(numbers[0], float):
        total = sum(numbers)
        if total >= 1 if rests else not math.isclose(total, 1, abs_tol=1e-6):
            raise UsageError(f"The fractions in --split add up to {total:g}. With any `rest`, they must make 1.")
    return tuple(shares.items())


def parse_size(text: str) -> int:
    """Bytes from `64MB`, `1.5GiB` or `4096`. A kilobyte is 1,024 bytes, however it is spelled."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([kmg]?)i?b?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** " kmg".index(match[2] or " ")) if match else 0
    if size < 1:
        raise UsageError(f"{quote(text)} is no size. Give one like 64MB.")
    return size
