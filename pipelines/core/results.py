"""What the public functions return."""

from dataclasses import dataclass, field

from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage


@dataclass(frozen=True)
class DatasetResult:
    """What `to_tfrecord` or `WriteDataset` made.

    Attributes:
        manifest_path: The path to give to `load_dataset` and to `trainer run --manifest`.
        num_examples: The number of examples in each split. It is empty if the job has not finished.
        notes: The job's remarks and warnings, such as a column of numbers that had to be kept as text.
        is_finished: False if the job was only submitted.
    """

    manifest_path: str
    num_examples: dict[str, int]
    notes: list[str] = field(repr=False)
    is_finished: bool = field(repr=False)


def dataset_result(folder: str, notes: list[str], is_finished: bool = True) -> DatasetResult:
    path = storage.join(folder, naming.MANIFEST)
    splits = Dataset.open(path).manifest.splits if is_finished else {}
    return DatasetResult(path, {name: split.num_examples for name, split in splits.items()}, notes, is_finished)


@dataclass(frozen=True)
class VocabularyResult:
    """What `build_vocab` made. It can itself be used as a path, as in `to_tfrecord(..., vocab=result)`.

    Attributes:
        path: The vocabulary's file. Its sidecar lies beside it.
        size: The number of ids, counting [PAD] and [UNK]. It is 0 if the job has not finished.
        notes: The job's remarks and warnings.
        is_finished: False if the job was only submitted.
    """

    path: str
    size: int
    notes: list[str] = field(repr=False)
    is_finished: bool = field(repr=False)

    def __fspath__(self) -> str:
        return self.path
