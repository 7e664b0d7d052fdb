"""The options that shape the data, in groups, so that each layer sees only the group that concerns it.

Its declaration gives an option a flag, a keyword, and a place in the fingerprint and the manifest. `make docs` adds it
to the manual, and to the stub that editors read.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from shardwright.pipelines.core import declarations as forms
from shardwright.pipelines.core import limits
from shardwright.pipelines.core.declarations import EXAMPLE_SPLIT, Command, Form, declare
from shardwright.pipelines.core.names import IDS
from shardwright.schemas.errors import option

if TYPE_CHECKING:
    from shardwright.schemas.format.manifest import Manifest

SplitShare = int | float | Literal["rest"]
"""The size of a split: a count, a fraction, or whatever the other splits leave."""

DATASETS = Command.TO_TFRECORD | Command.WRITE_DATASET
FILE_JOBS = Command.TO_TFRECORD | Command.BUILD_VOCAB | Command.INFER_SCHEMA
FILE_SCHEMAS = Command.TO_TFRECORD | Command.INFER_SCHEMA
SCHEMAS = DATASETS | Command.INFER_SCHEMA
VOCABULARIES = DATASETS | Command.BUILD_VOCAB
ROW_JOBS = DATASETS | FILE_JOBS

WAYS_TO_SPLIT = ("stratify", "group", "time", "split_by")
"""Only one of these options may be given."""

FILES = "Files"
OWN_CODE = "Your own code"
FEATURES = "Features"
MEDIA = "Images and audio"
VOCABULARY = "Vocabulary"
DOCUMENTS = "Documents"
CHATS = "Chats"
SERIES = "Time series"
CURATING = "Dropping rows"
SPLITS = "Splits and order"
READING = "Reading (detected unless given)"
RUNNING = "Running (any Beam pipeline option is accepted too)"
HEADINGS = (FILES, OWN_CODE, FEATURES, MEDIA, VOCABULARY, DOCUMENTS, CHATS, SERIES, CURATING, SPLITS, READING, RUNNING)


@dataclass(frozen=True, kw_only=True)
class _Group:
    __pydantic_config__ = {"allow_inf_nan": False}  # noqa: RUF012

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class ReadOptions(_Group):
    """How files become rows."""

    format: str | None = declare(
        None, READING, FILE_JOBS, "The format of the inputs.", metavar="NAME")
    input_compression: Literal["none", "gzip", "bz2", "xz", "zstd"] | None = declare(
        None, READING, FILE_JOBS, "How the inputs are compressed.")
    encoding: str | None = declare(
        None, READING, FILE_JOBS, "The encoding of text that is not UTF-8 and has no byte order mark, such as cp1252.",
        metavar="NAME")
    delimiter: str | None = declare(
        None, READING, FILE_JOBS, "The character between the cells of a CSV file, or the word tab.",
        metavar="CHAR", form=forms.DELIMITER)
    decimal: Literal[".", ","] | None = declare(
        None, READING, FILE_JOBS, "The decimal mark.")
    header: bool | None = declare(
        None, READING, FILE_JOBS, "Whether the first row of a CSV file holds names.")
    quotes: bool | None = declare(
        None, READING, FILE_JOBS, "Whether quotes in a CSV file enclose cells. Otherwise they are plain text.")
    escape: Literal["quote", "backslash"] = declare(
        "quote", READING, FILE_JOBS, "What stands before a quote inside a quoted cell.")
    skip_rows: int | None = declare(
        None, READING, FILE_JOBS, "Leave out this many lines at the top of each file. No title is then looked for.",
        ge=0)
    sheet: tuple[str, ...] = declare(
        (), READING, FILE_JOBS, "The sheets to read, of a workbook that has several, or * for all.",
        metavar="NAME", form=forms.NAMES)
    on_bad_row: Literal["stop", "skip"] = declare(
        "stop", READING, ROW_JOBS, "Stop at the first bad row, or skip bad rows and list them in a file.")
    max_bad_share: float = declare(
        0.05, READING, ROW_JOBS, "Fail if more than this share of the rows is skipped as bad.", ge=0, le=1)
    label: str | None = declare(
        None, FEATURES, ROW_JOBS | Command.ADOPT, "The column to predict: a name, or the word first or last.",
        metavar="COLUMN")
    label_from_name: Literal["file", "folder"] | None = declare(
        None, FEATURES, FILE_SCHEMAS, "Label rows by the name of their file, or of its folder.")
    label_pattern: str | None = declare(
        None, FEATURES, FILE_SCHEMAS,
        "A regular expression whose first group finds the label in a file's name. Groups named label, split and group "
        "give those, and any other named group gives a column.", metavar="REGEX")
    unwrap: bool = declare(
        False, DOCUMENTS, FILE_SCHEMAS, "Join the lines of hard-wrapped text, up to each blank line.")
    sentences: bool = declare(
        False, DOCUMENTS, FILE_SCHEMAS, "Split each line of text into sentences.")
    documents: Literal["file", "blank-line", "line"] = declare(
        "file", DOCUMENTS, Command.TO_TFRECORD, "What ends a document in plain text.")
    whole_documents: bool = declare(
        False, DOCUMENTS, FILE_JOBS, "Make a row of each document of plain text, with all its whitespace.")
    chat: tuple[str, ...] = declare(
        (), CHATS, DATASETS,
        "A column of conversations, which become ids with a loss mask. Name two for preference pairs.",
        metavar="A[,B]", form=forms.COLUMN_LIST)
    prompt: str | None = declare(
        None, CHATS, DATASETS,
        f"A column that comes before each {option('chat')} or {option('text')}, and is not learned.", metavar="COLUMN")


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(_Group):
    """How columns become features."""

    columns: tuple[str, ...] = declare(
        (), FEATURES, SCHEMAS, "Use only these columns. Names may be globs.", metavar="A,B", form=forms.COLUMN_LIST)
    drop: tuple[str, ...] = declare(
        (), FEATURES, SCHEMAS | Command.ADOPT, "Leave these columns out. Names may be globs.",
        metavar="A,B", form=forms.COLUMN_LIST)
    join: tuple[tuple[str, tuple[str, ...]], ...] = declare(
        (), FEATURES, SCHEMAS, f"Make one vector of several columns, as in {option('join', {'at': ['x', 'y']})}.",
        metavar="NAME=A,B", form=forms.mapping({"x": ["a", "b", "c"]}))
    types: tuple[tuple[str, str], ...] = declare(
        (), FEATURES, SCHEMAS | Command.ADOPT,
        f"The type of a feature, such as image or float64[null,12], as in {option('types', {'zip': 'string'})}.",
        metavar="NAME=TYPE", form=forms.mapping({"zip": "string"}))
    text: tuple[str, ...] = declare(
        (), FEATURES, ROW_JOBS | Command.ADOPT, "A column of text, or of lists of tokens, that becomes token ids.",
        metavar="COLUMN", form=forms.NAMES)
    categorical: tuple[str, ...] = declare(
        (), FEATURES, SCHEMAS, "The columns whose values, or lists of values, become ids in a vocabulary of their own.",
        metavar="A,B", form=forms.COLUMN_LIST)
    keep: tuple[str, ...] = declare(
        (), FEATURES, SCHEMAS, "The columns, such as ids, that are copied to predictions and are no inputs of a model.",
        metavar="A,B", form=forms.COLUMN_LIST)
    separators: tuple[tuple[str, str], ...] = declare(
        (), FEATURES, SCHEMAS, f"Read a column's cells as lists, as in {option('separators', {'genres': '|'})}.",
        metavar="NAME=TEXT", form=forms.mapping({"genres": "|"}))
    max_length: int | None = declare(
        None, FEATURES, SCHEMAS, "Cut sequences to this length. The cuts are counted in the manifest.", ge=1)
    pad_to: int | None = declare(
        None, FEATURES, SCHEMAS, "Store every sequence at this length, with a mask.", ge=1)
    pack: int | None = declare(
        None, DOCUMENTS, DATASETS, "Pack the documents' tokens into rows of this length, as the feature ids.",
        ge=2, le=limits.PACKED_TOKENS)
    packing: Literal["concat", "best-fit"] = declare(
        "concat", DOCUMENTS, DATASETS, "concat cuts a document wherever a row is full, and best-fit cuts only one that "
        "is longer than a row.")
    window: int | None = declare(
        None, SERIES, Command.TO_TFRECORD,
        f"Make a record of every so many consecutive rows, in the order of {option('time')}. {option('group')} tells "
        "several series apart.", ge=1)
    horizon: int | None = declare(
        None, SERIES, Command.TO_TFRECORD, "The number of values of the label that follow each window.",
        default_text="1", ge=1)
    resize: int | tuple[int, int] | None = declare(
        None, MEDIA, SCHEMAS, "Shrink images until their shorter side is this long, or crop and resize them to a "
        "height and a width.", metavar="N|HxW", form=forms.IMAGE_SIZE)
    image_codec: Literal["keep", "jpeg", "png", "raw"] = declare(
        "keep", MEDIA, SCHEMAS, "How images are stored. keep leaves a file that needs no change as it is.")
    pixel_range: tuple[float, float] | None = declare(
        None, MEDIA, SCHEMAS, "The values that become 0 and 255, in images of more than 8 bits.",
        metavar="LOW,HIGH", form=forms.NUMBER_RANGE, default_text="measured from the images")
    sample_rate: int | None = declare(
        None, MEDIA, SCHEMAS, "Resample audio to this many hertz.",
        default_text="the most common rate of the clips", ge=1_000, le=384_000)


@dataclass(frozen=True, kw_only=True)
class VocabularyOptions(_Group):
    """How text becomes token ids, and how many categories have ids of their own."""

    vocab: Literal["auto", "given"] | None = declare(
        None, VOCABULARY, DATASETS | Command.ADOPT,
        "A vocabulary file, a tokenizer.json, a model's folder or hf://OWNER/MODEL, or the word auto to build a "
        "vocabulary from the train split.",
        metavar="FILE|auto", form=Form("FilePath", lambda _, value: "auto" if value == "auto" else "given"))
    vocab_format: Literal["tokens", "counts"] | None = declare(
        None, VOCABULARY, DATASETS, "Whether the lines of that file end in a count.", default_text="detected")
    tokenizer: Literal["word", "whitespace", "char", "byte", "bpe", "wordpiece"] | None = declare(
        None, VOCABULARY, VOCABULARIES | Command.ADOPT,
        "How text is split into tokens. byte needs no vocabulary, bpe learns subwords, and the ids of both decode to "
        "the exact text. wordpiece is for a BERT vocab.txt.", default_text='"word"')
    keep_case: bool = declare(
        False, VOCABULARY, VOCABULARIES | Command.ADOPT, "Do not convert text to lower case.")
    max_size: int | None = declare(
        None, VOCABULARY, VOCABULARIES,
        "The most ids in a new vocabulary, counting its special tokens, and the most known values of a categorical "
        "column.", default_text="no limit for words, 32,000 for a BPE and 100,000 for categories", ge=3)
    min_count: int = declare(
        1, VOCABULARY, VOCABULARIES, "Leave tokens and categories that appear fewer times out of a new vocabulary.",
        ge=1)
    hash_buckets: int | None = declare(
        None, VOCABULARY, DATASETS, "The number of ids that a categorical column's rare and new values share.",
        default_text="one for every ten rare values, up to 10,000", ge=1, le=(1 << 31) - 1)
    eos: str | None = declare(
        None, VOCABULARY, VOCABULARIES,
        "A token to put after each text, such as <|endoftext|>. A new vocabulary gets it too.", metavar="TOKEN")
    # A new dataset's default is chosen when it is planned. This is the value of a manifest that records none.
    special_tokens: Literal["text", "parse"] = declare(
        "parse", VOCABULARY, DATASETS, "Whether a special token's name in a text stays text, or becomes that token.",
        default_text=f'"text" for chats and with {option("eos")} or {option("pack")}, and otherwise "parse"')

    @property
    def counts_tokens(self) -> bool:
        """Whether the job builds its vocabulary from the text."""
        return self.vocab == "auto" and self.tokenizer != "byte"


@dataclass(frozen=True, kw_only=True)
class LayoutOptions(_Group):
    """How records are divided into splits and shards, and in what order."""

    dedupe: bool = declare(
        False, CURATING, DATASETS,
        "Drop the rows whose inputs, label and time equal another row's. A held-out row stays, or else the first.")
    near_dedupe: bool = declare(
        False, CURATING, DATASETS,
        "Drop the rows whose text is nearly that of a row that stays. A held-out row stays, or else the first.")
    similarity: float = declare(
        0.8, CURATING, DATASETS, "Two texts are near-duplicates if they share this much of all their word 5-grams.",
        ge=0.3, le=1)
    filter: Literal["gopher"] | None = declare(
        None, CURATING, DATASETS, "Drop the English documents that break Gopher's rules on quality and repetition.")
    split: tuple[tuple[str, SplitShare], ...] = declare(
        (), SPLITS, DATASETS | Command.ADOPT,
        f"Divide the rows of train, as in {option('split', EXAMPLE_SPLIT)} or "
        f"{option('split', {'train': 'rest', 'dev': 5000})}.", metavar="NAME=N,...", form=forms.SHARES)
    split_by: Literal["row", "stretch", "document", "cluster"] | None = declare(
        None, SPLITS, Command.TO_TFRECORD, "What stays together in a split. A stretch is up to 1,000 adjacent rows, "
        "and a cluster is a text with all its near-duplicates.",
        default_text='"stretch" for ordered text, and otherwise "row"')
    stratify: bool = declare(
        False, SPLITS, DATASETS, "Give each split the same shares of the classes.")
    group: str | None = declare(
        None, SPLITS, DATASETS, "Keep all rows that have the same value in this column in one split.", metavar="COLUMN")
    time: str | None = declare(
        None, SPLITS, DATASETS, "Split by this column of numbers or dates: train is the earliest, and test the latest.",
        metavar="COLUMN")
    date_order: Literal["dmy", "mdy", "ymd"] | None = declare(
        None, SPLITS, DATASETS, "The order of day, month and year in that column, if none of its dates shows it.")
    shuffle: bool = declare(
        False, SPLITS, DATASETS, "Shuffle each split as a whole.")
    seed: int = declare(
        0, SPLITS, DATASETS | Command.ADOPT, "The seed for splitting and shuffling.")
    shard_size: int = declare(
        128 << 20, SPLITS, DATASETS, "The maximum size of a shard before compression.",
        metavar="SIZE", form=forms.BYTE_SIZE, default_text="128MB", ge=1)
    compression: Literal["gzip"] | None = declare(
        None, SPLITS, DATASETS, "How shards are compressed.",
        metavar="[none|gzip]", form=forms.COMPRESSION, default_text='"none"')
# fmt: on


@dataclass(frozen=True, kw_only=True)
class Options(LayoutOptions, VocabularyOptions, FeatureOptions, ReadOptions):
    """Every option that shapes the data. It holds no path, so the manifest can record it."""

    @classmethod
    def validated(cls, values: dict[str, Any]) -> "Options":
        """Names that are no options are ignored. Raises `pydantic.ValidationError`."""
        return _validator().validate_python(values)

    @classmethod
    def recorded_in(cls, manifest: "Manifest") -> "Options":
        """The options that a dataset was made with."""
        options = cls.validated(manifest.options)
        # In version 1 this was the default, and could not be given.
        return options.replace(quotes=None) if manifest.format_version == 1 and options.quotes else options

    @property
    def has_documents(self) -> bool:
        """Whether each row is a document, whose whitespace matters."""
        return self.whole_documents or self.pack is not None

    @property
    def has_split_counts(self) -> bool:
        return any(isinstance(share, int) for _, share in self.split)

    @property
    def chat_features(self) -> tuple[str, ...]:
        """The names of the features that have a loss mask."""
        return self.chat if self.chat[1:] else (IDS,) * bool(self.chat or self.prompt)

    @staticmethod
    def spelled(name: str, value: Any) -> str:
        """An option with a value as it is held here, for a message."""
        if value is None or value == () or (value is False and getattr(Options, name) is False):
            return f"no {option(name)}"
        are_pairs = isinstance(value, tuple) and isinstance(value[0], tuple)
        return option(name, dict(value) if are_pairs else "tab" if value == "\t" else value)

    def non_defaults(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {name: value for name, value in vars(self).items() if value != getattr(Options, name)}


@functools.cache
def _validator() -> Any:
    import pydantic

    return pydantic.TypeAdapter(Options)
