"""The parts of a plan that are shared by the jobs that read input files, and by those that commit a dataset."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Self

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import Partition, Source, SourceList
from shardwright.pipelines.dataset import output_folder
from shardwright.pipelines.engine.plan import SMALL_JOB_BYTES, Plan
from shardwright.pipelines.readers import partitioning
from shardwright.pipelines.readers.base import ReadContext
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import LISTED_INPUTS, Input
from shardwright.schemas.formatting import counted, listed
from shardwright.schemas.io import storage
from shardwright.schemas.text.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class InputPlan(Plan):
    """The plan of a job that reads input files."""

    options: Options
    sources: SourceList
    partitions: list[Partition] = field(default_factory=list)
    schema: Schema | None = None
    """What is known of the schema before any row is read."""
    label: str | None = None
    """The label's column, or `first` or `last`."""
    vocabulary: Vocabulary | None = None
    """An existing vocabulary. It is None if there is none, or if the job builds one."""
    launcher_inputs: list[Input] = field(default_factory=list)
    """The inputs that only the launcher reads, such as that vocabulary."""
    notes: list[str] = field(default_factory=list)
    """What was guessed about the inputs, or left out of them."""

    @property
    def num_tasks(self) -> int:
        return len(self.partitions)

    @property
    def is_small(self) -> bool:
        return partitioning.is_within(self.sources, SMALL_JOB_BYTES)

    def read_context(self) -> ReadContext:
        return ReadContext(self.options)

    def for_workers(self, attachment: str) -> Self:
        return dataclasses.replace(self, sources=self.sources.paged(attachment))

    def other_files(self) -> list[tuple[str, Source]]:
        """The files that workers read besides the sources and their labels, each with its role in the manifest."""
        return []

    def files(self) -> Iterator[tuple[str, Source]]:
        """Every file that workers read, with its role. The data files come first."""
        yield from (("data", source) for source in self.sources)
        if self.sources.has_labels_files:
            yield from (("labels", source.labels) for source in self.sources if source.labels)
        yield from self.other_files()

    def more_fingerprint_facts(self) -> list[object]:
        """Whatever decides the output's bytes besides the fields here."""
        return []

    def opening_notes(self) -> list[str]:
        if listings := [source.listing for source in self.sources if source.listing]:
            kinds = " and ".join(sorted({listing.kind for listing in listings}))
            layout = f" as {self.sources[0].format}" * bool(listings[0].columns)
            files = counted(sum(each.num_files for each in listings), f"{kinds} file")
            return [f"Reading {files}{layout}", *self.notes]
        formats = [source.format for source in self.sources if not source.is_staged]
        reading = f"Reading {counted(len(formats), 'file')} as {', '.join(sorted(set(formats)))}"
        stored = [source.display_path for source in self.sources if source.stored_split]
        lines = [f"Reading {listed(stored)}"] * bool(stored) + [reading] * bool(formats)
        return [*lines, *self.notes] if lines else []

    def shared_paths(self) -> list[tuple[str, str]]:
        folders = [
            (source.display_path, each.archive or each.folder) for source in self.sources if (each := source.listing)
        ]
        return [*super().shared_paths(), *folders, *((file.display_path, file.stored_path) for _, file in self.files())]

    def worker_packages(self) -> list[str]:
        return ["tokenizers"] if self.vocabulary and self.vocabulary.tokenizer_json else []


@dataclass(frozen=True, kw_only=True)
class CommitPlan(InputPlan):
    """The plan of a job whose output is a dataset's folder."""

    takes_appends: ClassVar[bool] = False

    overwrite: bool = False

    def check_vacant(self) -> None:
        """Refuse at once if the folder holds a dataset of other inputs, and may not be overwritten."""
        checksum, live = output_folder.live_manifest(self.output)
        if checksum and not self.overwrite:
            # If the sizes agree, only the digests can tell whether this is the same job again.
            there = [entry.num_bytes for entry in live.inputs if entry.role == "data"] if live else []
            given = [self.sources[index].input_bytes for index in range(min(len(self.sources), LISTED_INPUTS))]
            if live is None or there != given:
                raise output_folder.occupied(self.display_output, self.takes_appends)

    def prepare_output(self) -> None:
        for name in (naming.MANIFEST, naming.TFDS_FEATURES, naming.TFDS_INFO):
            storage.delete_partial(storage.join(self.output, name))

    def delete_leftovers(self, folder: str) -> None:
        output_folder.delete_unless_live(self.output, folder)
