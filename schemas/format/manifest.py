"""The manifest: everything that can be known about a dataset without opening a shard."""

import functools
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal

import google_crc32c
import pydantic
from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from shardwright.schemas.errors import ShardwrightError, quote, suggest
from shardwright.schemas.format import naming
from shardwright.schemas.format.features import Feature, companions, variable_names
from shardwright.schemas.format.statistics import Packing, Statistics
from shardwright.schemas.io import storage, stored
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.text.tokenizer import Tokenizer
from shardwright.schemas.text.vocabulary import ChatFormat

FORMAT_VERSION: Final = 3
"""Version 3 adds chats, boxes, masks and a feature's `type`. Others stay version 2, which installed readers open."""
LISTED_INPUTS = 256
"""The manifest lists at most this many inputs, so that it stays small however many files there were."""
SOURCE = "source"
"""The feature that a mixture adds: the place of each record's dataset among its sources."""
MAX_TOTAL_WEIGHT, MAX_MIXED_EXAMPLES = 1 << 20, 1 << 42
"""The product of the two fits a 64-bit integer."""
RELEASE, APPENDS, JOB_FILES = "release", "appends", "job_files"
"""Keys among a manifest's options: Shardwright's version, each append's options, and what a job left for later ones."""
LABEL_CONFLICTS = "label_conflicts"
"""Another: the number of rows that `dedupe` kept because their label differs from that of a row with equal inputs."""
DAMAGE_REMEDY = "Restore it from a copy, or prepare the dataset again."

InputType = Literal["bool", "int64", "float64", "string"]

Checksum = Annotated[str, Field(pattern=r"^crc32c:[0-9a-f]{8}$")]


class File(Stored):
    """A file that belongs to the dataset."""

    path: str = Field(min_length=1, description="Relative to the manifest's folder.")
    num_bytes: NonNegativeInt
    checksum: Checksum = Field(description="The CRC32C of the whole file, as it is stored.")


class Shard(File):
    """A TFRecord file, with its index."""

    num_examples: PositiveInt
    index: File
    block_records: PositiveInt = Field(description="The number of records in every block except the last.")
    record_bytes: PositiveInt = Field(description="The size of the framed records before compression.")
    compression: Literal["gzip", "zlib"] | None = None
    sequential: Literal[True] | None = Field(
        default=None, description="The shard is one compressed stream, so it can be read only from its start."
    )
    continues_document: Literal[True] | None = Field(
        default=None, description="The first record continues the last document of the previous shard."
    )

    @property
    def num_blocks(self) -> int:
        return -(-self.num_examples // self.block_records)


class Part(Stored):
    """What a mixture's split takes from one source: the first shards of one of its splits."""

    source: NonNegativeInt = Field(description="An index into the manifest's sources.")
    split: str
    num_examples: PositiveInt
    num_shards: PositiveInt
    record_bytes: PositiveInt


class Phase(Stored):
    """The weights of a mixture's parts, from one position of an epoch until the next phase."""

    start: NonNegativeInt
    weights: tuple[NonNegativeInt, ...]


class Split(Stored):
    num_examples: PositiveInt
    num_documents: PositiveInt | None = Field(
        default=None, description="Absent if adjacent records are unrelated, as in a shuffled dataset."
    )
    shards: tuple[Shard, ...]
    parts: tuple[Part, ...] | None = Field(
        default=None, min_length=1, description="A mixture has these in place of shards. Version 2."
    )
    phases: tuple[Phase, ...] | None = Field(
        default=None, min_length=1, description="Without them, each part of a mixture is read once. Version 2."
    )
    statistics: dict[str, Statistics]

    @pydantic.model_validator(mode="after")
    def _check(self) -> "Split":
        if self.parts and self.shards:
            raise ValueError("there are both shards and parts")
        if self.phases:
            self._check_phases(self.phases)
        elif (total := sum(each.num_examples for each in self.parts or self.shards)) != self.num_examples:
            raise ValueError(f"num_examples is {self.num_examples}, but the shards hold {total}")
        return self

    def _check_phases(self, phases: tuple[Phase, ...]) -> None:
        starts = [*(phase.start for phase in phases), self.num_examples]
        if starts[0] or starts != sorted(set(starts)) or self.num_examples > MAX_MIXED_EXAMPLES:
            raise ValueError("the phases must start at 0, and ascend within the epoch")
        if any(len(p.weights) != len(self.parts or ()) or not 0 < sum(p.weights) <= MAX_TOTAL_WEIGHT for p in phases):
            raise ValueError(f"a phase needs a weight for each part, and a sum from 1 to {MAX_TOTAL_WEIGHT}")

    @property
    def num_bytes(self) -> int:
        return sum(shard.num_bytes for shard in self.shards)

    @property
    def packing(self) -> Packing | None:
        return next((part.packing for part in self.statistics.values() if part.packing), None)

    @property
    def num_rows(self) -> int:
        """The rows of the input that it holds. Packed rows are its documents, and not its examples."""
        return packing.documents if (packing := self.packing) else self.num_examples

    def statistics_of(self, name: str) -> Statistics:
        """Return a feature's statistics. They are empty for a companion feature, or if none were collected."""
        return self.statistics.get(name) or Statistics()


class Embeddings(File):
    """A `.npy` matrix of float32 with one row for each token id. A token that had no vector has a row of zeros."""

    dimension: PositiveInt
    found: NonNegativeInt = Field(description="The number of tokens that had a vector.")


class StoredVocabulary(File):
    """The dataset's own copy of its vocabulary. It has one token on each line, and ids count lines from 0."""

    size: PositiveInt
    pad_id: NonNegativeInt
    unk_id: NonNegativeInt | None = Field(default=None, description="Absent if the tokenizer has no unknown token.")
    eos_id: NonNegativeInt | None = Field(default=None, description="The token that ends every text. Version 2.")
    sidecar: File
    tokenizer: Tokenizer
    tokenizer_json: File | None = Field(default=None, description="Present for huggingface and wordpiece.")
    embeddings: Embeddings | None = None
    chat: ChatFormat | None = Field(default=None, description="Version 3.")

    def with_paths(self, moved: Callable[[str], str]) -> "StoredVocabulary":
        files = {name: file.replace(path=moved(file.path)) for name, file in self if isinstance(file, File)}
        return self.replace(path=moved(self.path), **files)


class MixedSource(Stored):
    """One of the datasets that a mixture is made of."""

    name: str
    path: str = Field(min_length=1, description="Its manifest, relative to the mixture's folder if it can be.")
    generation: str


class Input(Stored):
    name: str = Field(description="Relative to the deepest folder that holds all inputs of its command.")
    num_bytes: NonNegativeInt
    digest: str = Field(pattern=r"^sha256-(16m|sum):[0-9a-f]{64}$")
    num_files: PositiveInt | None = Field(
        default=None, description="The entry stands for this many image or audio files. Version 2."
    )
    role: str = Field(default="data", description="`data`, or the option that named the file.")
    split: str | None = Field(default=None, description="The split that the whole file was assigned to.")
    from_path: dict[str, int | str | None] | None = Field(
        default=None, description="The label and the partitions that its path gave to its rows. Version 2."
    )
    first_rows: str | None = Field(
        default=None,
        pattern=r"^[0-9]+:[0-9a-f]{16}$",
        description="A count of rows and their digest, by which an append knows a file that has grown. Version 2.",
    )


class InputList(File):
    """The inputs that the manifest has no room for, as JSON Lines."""

    num_inputs: PositiveInt


class Transform(Stored):
    """The user's functions that made the rows. Their code is not stored, and opening a dataset never runs them."""

    name: str = Field(description="The names of the functions, for people to read.")
    fingerprint: str = Field(description="A digest of their code and data, or the version that the user stated.")
    input_types: dict[str, InputType] | None = Field(
        default=None, description="The types in which they were given the columns of CSV or JSON inputs."
    )


class RowCounts(Stored):
    read: NonNegativeInt = Field(description="The input's rows, and any that a transform added.")
    added: NonNegativeInt | None = Field(default=None, description="The rows that a transform added. Version 2.")
    written: NonNegativeInt
    rejected: NonNegativeInt = Field(description="Bad rows, which are listed in the rejects files.")
    skipped: NonNegativeInt = Field(
        description="Rows that hold nothing, that repeat another, or that a transform dropped."
    )
    skipped_because: dict[str, PositiveInt] = Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _check(self) -> "RowCounts":
        if self.read != self.written + self.rejected + self.skipped:
            raise ValueError("read is not written + rejected + skipped")
        return self


class Manifest(Stored):
    """A Shardwright dataset. docs/format.md gives the meaning of each field."""

    format_version: Literal[1, 2, 3]
    checksum: Checksum | None = Field(default=None, description="The CRC32C of all the other fields. Version 2.")
    generation: str = Field(
        pattern=f"^{naming.FINGERPRINT_PATTERN}$",
        description="The fingerprint of the inputs and options, which is in the name of each file.",
    )
    features: dict[str, Feature] = Field(min_length=1)
    label: str | None = Field(default=None, description="The feature that is to be predicted.")
    splits: dict[Annotated[str, Field(pattern=f"^{naming.SPLIT_PATTERN}$")], Split] = Field(min_length=1)
    vocabulary: StoredVocabulary | None = None
    categories: File | None = Field(default=None, description="The values of the categorical features. Version 2.")
    rows: RowCounts
    rejects: tuple[File, ...] = ()
    adopted: Literal[True] | None = Field(
        default=None, description="Another program wrote the shards, and Shardwright never deletes them."
    )
    transform: Transform | None = Field(default=None, description="Version 2.")
    sources: tuple[MixedSource, ...] | None = Field(
        default=None, min_length=1, description="The manifest is a mixture, and owns no file. Version 2."
    )
    options: dict[str, JsonValue] = Field(description="The options that shaped the data.")
    inputs: tuple[Input, ...]
    more_inputs: InputList | None = Field(default=None, description="Version 2.")

    @pydantic.model_validator(mode="after")
    def _check(self) -> "Manifest":
        followers = (name for feature in self.features.values() for name in feature.followers or ())
        named = [self.label, *companions(self.features), *followers]
        if unknown := [name for name in named if name is not None and name not in self.features]:
            raise ValueError(f"there is no feature {quote(unknown[0])}")
        if self.vocabulary is None and any(f.tokens for f in self.features.values()):
            raise ValueError("a feature holds token ids, but there is no vocabulary")
        if self.categories is None and any(f.categories for f in self.features.values()):
            raise ValueError("a feature holds category ids, but there is no file of categories")
        if self.rows.written != sum(split.num_rows for split in self.splits.values()):
            raise ValueError("rows.written is not the sum of the splits' num_examples, or of their packed documents")
        if self.format_version < 2 and (self.transform or self.rows.added is not None):
            raise ValueError("a transform needs format version 2")
        splits, sources = self.splits.values(), self.sources or ()
        if any(bool(split.parts) != bool(sources) for split in splits) or (sources and SOURCE not in self.features):
            raise ValueError(f"a mixture must have sources, parts in every split, and the feature {quote(SOURCE)}")
        if any(part.source >= len(sources) for split in splits for part in split.parts or ()):
            raise ValueError("a part names a source that is not listed")
        return self

    def to_json(self) -> bytes:
        fields = self.model_dump(mode="json", exclude_none=True)
        return Stored.to_json(self.replace(checksum=_checksum_of(fields) if self.format_version > 1 else None))

    @property
    def num_examples(self) -> int:
        return sum(split.num_examples for split in self.splits.values())

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def main_features(self) -> list[str]:
        """The names of all features except the companions, which only mark places in another."""
        added = companions(self.features)
        return [name for name in self.features if name not in added]

    @property
    def non_inputs(self) -> set[str]:
        """The features that a model is given only if it asks for them, with their companions."""
        marked = {name: feature for name, feature in self.features.items() if feature.input is False}
        return (marked.keys() | companions(marked)) - {self.label}

    @property
    def jobs(self) -> list[dict[str, Any]]:
        """The options of the job that built the dataset, and then those of each append."""
        appends: Any = self.options.get(APPENDS, [])
        return [self.options, *appends]

    @property
    def label_conflicts(self) -> int:
        return next((job[LABEL_CONFLICTS] for job in reversed(self.jobs) if LABEL_CONFLICTS in job), 0)

    def own_files(self) -> list[File]:
        """Return every file that Shardwright wrote for this dataset, except the manifest."""
        files: list[File | None] = [*self.rejects, self.more_inputs, *(shard.index for shard in self.shards)]
        if not self.adopted:
            files += self.shards
        if (vocabulary := self.vocabulary) and not self.sources:
            files += [vocabulary, vocabulary.sidecar, vocabulary.tokenizer_json, vocabulary.embeddings]
        if not self.sources:
            files.append(self.categories)
        for job in self.jobs:
            files += (File.model_validate(file) for kind in job.get(JOB_FILES, {}).values() for file in kind)
        return [file for file in files if file is not None]


@dataclass(frozen=True)
class Dataset:
    """A manifest, and the folder that its paths are relative to."""

    folder: str
    manifest: Manifest
    name: str = naming.MANIFEST
    """The name of the manifest's file."""

    @classmethod
    def open(cls, location: str | os.PathLike[str], read: Callable[[str], Manifest] | None = None) -> "Dataset":
        """Read the manifest at `location`, which may also be its folder. No other file is opened.

        `read` takes the place of `read_manifest`.
        """
        path = os.fspath(location)
        if not storage.exists(path) and storage.exists(storage.join(path, naming.MANIFEST)):
            path = storage.join(path, naming.MANIFEST)
        try:
            return cls(storage.parent(path), (read or read_manifest)(path), storage.name(path))
        except storage.StorageError as error:
            if storage.exists(path):
                raise
            raise storage.MissingFileError(
                f"{path}: no manifest here. Give the manifest.json that `prep to-tfrecord` wrote."
            ) from error

    @property
    def location(self) -> str:
        return storage.join(self.folder, self.name)

    @property
    def display_path(self) -> str:
        """How a message names it."""
        return self.location if self.manifest.sources else self.folder or "."

    @property
    def title(self) -> str:
        """What people call it: the name of its folder, or of a mixture's file."""
        return self.name.removesuffix(".json") if self.manifest.sources else storage.name(storage.absolute(self.folder))

    @functools.cached_property
    def variable_names(self) -> list[str]:
        return variable_names(self.manifest.features)

    def path(self, file: File) -> str:
        return storage.join(self.folder, file.path)

    def split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            advice = suggest(name, self.manifest.splits)
            raise ShardwrightError(f"{self.display_path}: there is no split {quote(name)}. {advice}")
        return self.manifest.splits[name]


def version_for(features: Mapping[str, Feature]) -> Literal[2, 3]:
    return 3 if any(feature.type or feature.loss_mask or feature.key for feature in features.values()) else 2


def read_manifest(path: str) -> Manifest:
    fields = stored.read_fields(path, what="manifest", newest=FORMAT_VERSION, remedy=DAMAGE_REMEDY)
    if "checksum" in fields and fields["checksum"] != _checksum_of(fields):
        raise ShardwrightError(
            f"{path}: the manifest does not match its checksum. If you edited it on purpose, delete its first "
            f'"checksum" line. Otherwise it is damaged. {DAMAGE_REMEDY}'
        )
    return stored.validate(Manifest, fields, path, what="manifest", remedy=DAMAGE_REMEDY)


def _checksum_of(fields: dict[str, JsonValue]) -> str:
    """It covers the values and their order, and not the spacing, which editors and version control may change."""
    text = json.dumps({name: value for name, value in fields.items() if name != "checksum"}, separators=(",", ":"))
    return f"crc32c:{google_crc32c.value(text.encode()):08x}"


def json_schema() -> str:
    """Return the text of the published file schemas/manifest.schema.json."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Manifest.model_json_schema()
    return json.dumps(schema, indent=2) + "\n"
