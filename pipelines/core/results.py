"""What the public functions report while they run, and what they return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shardwright.schemas.errors import printable, quote, spell_options
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.formatting import counted
from shardwright.schemas.io import storage


@dataclass(frozen=True)
class DatasetResult:
    """What `to_tfrecord` or `WriteDataset` made.

    Attributes:
        manifest_path: The path to give to `load_dataset` and to `trainer run --manifest`.
        num_examples: The number of examples in each split. It is empty if the job has not finished.
        notes: The job's remarks and warnings, such as rows that were rejected or values that were rounded.
        is_finished: False if the job was only submitted.
    """

    manifest_path: str
    num_examples: dict[str, int]
    notes: list[str] = field(repr=False)
    is_finished: bool = field(repr=False)


def dataset_result(folder: str, notes: list[str], is_finished: bool = True) -> DatasetResult:
    path = storage.join(folder, naming.MANIFEST)
    if not is_finished:
        return DatasetResult(path, {}, notes, is_finished)
    dataset = Dataset.open(path)
    counts = {name: split.num_examples for name, split in dataset.manifest.splits.items()}
    return DatasetResult(path, counts, [*notes, *_losses(dataset)], is_finished)


def _losses(dataset: Dataset) -> Iterator[str]:
    """What was rejected or rounded. A command prints it in its summary, which a caller in Python never sees."""
    manifest = dataset.manifest
    if manifest.rejects:
        yield f"Skipped {counted(manifest.rows.rejected, 'bad row')}. See {dataset.path(manifest.rejects[0])}."
    if conflicts := manifest.label_conflicts:
        yield f"{conflicts:,} rows are kept that have the inputs of another row, and a different label."
    rounded = [
        name
        for name in manifest.features
        if any(split.statistics_of(name).narrowed for split in manifest.splits.values())
    ]
    if rounded:
        more = f" and {counted(len(rounded) - 1, 'other feature')}" if rounded[1:] else ""
        yield f"Values of {quote(rounded[0])}{more} were rounded to fit their type. To choose another, pass types."


@dataclass(frozen=True)
class VocabularyResult:
    """What `build_vocab` made. It can itself be used as a path, as in `to_tfrecord(..., vocab=result)`.

    Attributes:
        path: The vocabulary's file. Its sidecar lies beside it, unless it is a tokenizer.json.
        size: The number of ids, counting special tokens. It is 0 if the job has not finished.
        notes: The job's remarks and warnings.
        is_finished: False if the job was only submitted.
    """

    path: str
    size: int
    notes: list[str] = field(repr=False)
    is_finished: bool = field(repr=False)

    def __fspath__(self) -> str:
        return self.path


@dataclass(frozen=True)
class Progress:
    """One report from a running job: how far a step has come, or a note. `str()` gives it as one line.

    Attributes:
        done: The step's finished tasks. It is None for a note.
        total: All of the step's tasks. It is None for a note.
    """

    template: str
    done: int | None = None
    total: int | None = None

    @property
    def message(self) -> str:
        """The step's title, or the text of the note."""
        return printable(spell_options(self.template))

    def __str__(self) -> str:
        return self.message if self.total is None else f"{self.message}: {self.done:,} of {self.total:,} tasks done"


ProgressCallback = Callable[[Progress], object]
