"""The plans of the three jobs that read raw rows."""

import math
from dataclasses import dataclass, field

from shardwright.pipelines.build.boundaries import Boundaries
from shardwright.pipelines.columns import selection
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.dataset import output_folder
from shardwright.pipelines.dataset.input_plan import CommitPlan, InputPlan
from shardwright.pipelines.readers.base import ReadContext
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.features.registry import holds_files
from shardwright.schemas.features.schema import Schema, parse_type
from shardwright.schemas.format import naming
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import MediaKind
from shardwright.schemas.format.manifest import Dataset, Manifest, Transform
from shardwright.schemas.io import storage
from shardwright.schemas.text.cells import fold_name


@dataclass(frozen=True)
class MediaColumn:
    """What the first rows show of a column that holds images or audio, or their names."""

    kind: MediaKind
    names_files: bool
    is_guessed: bool
    """Whether it becomes a feature of that kind without being given the type."""
    as_bytes: bool
    file_bytes: int
    """The mean size of a file, or 0 if none was found."""
    usual_form: tuple[int, ...]
    """The first image's height and width. It is empty for audio, and if no file tells."""


@dataclass(frozen=True, kw_only=True)
class RowPlan(InputPlan):
    """What all three share."""

    split_file: Source | None = None
    superseded: list[str] = field(default_factory=list)
    """The files of the input folders that a log has replaced."""
    transform: Transform | None = None
    has_transform_version: bool = False
    """Whether the user vouches that the transform gives the same rows whenever it runs."""
    format_schema: Schema | None = None
    """With a transform, the schema that the input's format would have had. Its columns keep their meaning."""
    carried: Schema | None = None
    """If the input is a dataset, its features. A column keeps its feature as long as its values fit."""
    id_columns: dict[str, list[str]] = field(default_factory=dict)
    """For rows that come from a dataset, the columns of ids and of any loss mask beside each column of text."""
    has_schema_file: bool = False
    is_inherited: bool = False
    """Whether the schema is an existing dataset's, and so is final."""
    label_is_optional: bool = False
    """Whether the input may lack the schema's label, as new data to predict on does."""
    train_classes: list[str] | None = None
    """The classes in the train split of the dataset that this one is to be like."""
    media: dict[str, MediaColumn] = field(default_factory=dict)
    media_folder: str | None = None
    boundaries: Boundaries | None = None
    """Where an earlier job divided the groups or the times."""
    stage_fingerprint: list[object] = field(default_factory=list)

    def more_fingerprint_facts(self) -> list[object]:
        return self.stage_fingerprint + ([self.id_columns] if self.id_columns else [])

    def shared_paths(self) -> list[tuple[str, str]]:
        return super().shared_paths() + [(folder, folder) for folder in [self.media_folder] if folder]

    @property
    def is_small(self) -> bool:
        return not self.transform and super().is_small  # A transform may take any time.

    @property
    def checks_transform(self) -> bool:
        """Whether only running the transform can tell which rows it gives now."""
        return self.transform is not None and not self.has_transform_version

    @property
    def named_row_bytes(self) -> int:
        """Roughly how much larger a record is than its row, for the files that the row names or for raw pixels."""
        if self.options.image_codec == "raw" and (size := self.options.resize):
            return 3 * (size**2 if isinstance(size, int) else size[0] * size[1])
        if self.options.image_codec == "raw":
            return sum(3 * math.prod(each.usual_form) for each in self.media.values() if each.kind == "image")
        return sum(each.file_bytes for each in self.media.values() if each.names_files and self.sources[0].named_bytes)

    def transform_context(self) -> ReadContext:
        """For the passes that read the files for a transform, which is given every column."""
        return ReadContext(
            self.options, schema=self.schema or self.format_schema, split_file=self.split_file, for_transform=True
        )

    def read_context(self, schema: Schema | None = None) -> ReadContext:
        """The wanted columns are the same in every pass, so that all passes find the same rows bad.

        Args:
            schema: The complete schema, in the passes that have it.
        """
        is_chosen, ids = selection.column_filter(self.options, self.schema), set().union(*self.id_columns.values())
        wanted = (lambda column: schema is not None if column in ids else is_chosen(column)) if ids else is_chosen
        return ReadContext(
            self.options,
            wanted,
            schema or self.schema,
            self.split_file,
            is_label_in_path=self._is_label_in_path,
            in_parts=self.reads_in_parts,
            coded=() if self.options.shuffle else self.options.categorical,  # Piles are planned by the columns' sizes.
        )

    @property
    def reads_in_parts(self) -> bool:
        """Whether no pass needs all of a long document at once."""
        return self.options.pack is not None

    def other_files(self) -> list[tuple[str, Source]]:
        return [("split-file", self.split_file)] if self.split_file else []

    @property
    def _is_label_in_path(self) -> bool:
        return any(fold_name(key) == fold_name(self.options.label or "") for key, _ in self.sources[0].path_columns)

    @property
    def is_text(self) -> bool:
        return self.sources[0].format in ("text", "fasttext")

    @property
    def split_by(self) -> str:
        """What stays together in a split: `row`, `stretch`, `document`, `group`, `time`, or `label` for strata."""
        options = self.options
        if options.time:
            return "time"
        if options.stratify or options.group or options.split_by == "cluster":
            return "label" if options.stratify else "group"
        if options.has_documents and (options.whole_documents or not self.is_text or not options.split_by):
            return "stretch" if options.split_by == "stretch" else "row"
        return options.split_by or ("stretch" if self.is_text and not (self.label or options.shuffle) else "row")

    @property
    def needs_counts(self) -> bool:
        """Whether rows must be counted before they can be assigned to splits, shuffled, or numbered as documents."""
        return bool(self.options.split or self.options.shuffle or self.options.pack)


@dataclass(frozen=True, kw_only=True)
class SchemaPlan(RowPlan):
    name = "schema"

    def prepare_output(self) -> None:
        storage.delete_partial(self.output)


@dataclass(frozen=True, kw_only=True)
class VocabularyPlan(RowPlan):
    name = "vocabulary"

    @property
    def reads_in_parts(self) -> bool:
        return True

    def prepare_output(self) -> None:
        for path in (self.output, naming.sidecar(self.output)):
            storage.delete_partial(path)


@dataclass(frozen=True, kw_only=True)
class DatasetPlan(RowPlan, CommitPlan):
    name = "dataset"
    takes_appends = True

    base: Manifest | None = None
    """The dataset that is appended to."""
    like: Dataset | None = None
    """The dataset that this one is to be like, if its rows are divided or de-duplicated together with that one's."""
    allow_overlap: bool = False
    stage_files: list[tuple[str, Source]] = field(default_factory=list)
    """The files that stages read besides the inputs, each with its role."""
    embeddings: Source | None = None
    embeddings_found: int | None = None
    """The number of tokens with a vector, if `embeddings` is another dataset's matrix and so is already aligned."""
    categories: Categories | None = None
    """Those of the dataset that is appended to, or that this one is to be like."""

    def more_fingerprint_facts(self) -> list[object]:
        facts = super().more_fingerprint_facts() + ([self.categories.model_dump()] if self.categories else [])
        return facts + ([self.like.manifest.to_json().decode()] if self.like else [])

    def shared_paths(self) -> list[tuple[str, str]]:
        return super().shared_paths() + ([(self.like.folder,) * 2] if self.like and self.drops_duplicates else [])

    @property
    def drops_duplicates(self) -> bool:
        return self.options.dedupe or self.options.near_dedupe

    @property
    def checks_overlap(self) -> bool:
        """Whether an append is refused if it repeats rows. With `dedupe` those rows are dropped instead."""
        return not (self.allow_overlap or self.drops_duplicates)

    @property
    def may_name_files(self) -> bool:
        """Whether rows may name images or audio, other than those of a folder, which are digested as inputs."""
        if self.sources[0].listing and not self.transform:
            return False
        declared = (
            self.schema.features.values() if self.schema else [parse_type(text) for _, text in self.options.types]
        )
        return any(each.names_files for each in self.media.values()) or any(map(holds_files, declared))

    @property
    def earlier(self) -> Dataset | None:
        """The dataset whose rows this job's rows join."""
        return Dataset(self.output, self.base) if self.base else self.like

    def other_files(self) -> list[tuple[str, Source]]:
        return super().other_files() + ([("embeddings", self.embeddings)] if self.embeddings else []) + self.stage_files

    def worker_packages(self) -> list[str]:
        return ["tokenizers"] if self.options.tokenizer == "bpe" else super().worker_packages()

    def check_vacant(self) -> None:
        if not self.base:
            super().check_vacant()

    def prepare_output(self) -> None:
        super().prepare_output()
        if self.base and self.base != output_folder.live_manifest(self.output)[1]:
            raise ShardwrightError(f"{self.display_output}: another job has just changed the dataset. Run again.")

    @property
    def is_ordered(self) -> bool:
        """Whether adjacent records will be neighbours in a document."""
        options = self.options
        keeps_neighbours = not options.split or self.split_by in ("stretch", "document")
        return self.is_text and keeps_neighbours and not (options.shuffle or options.has_documents)
