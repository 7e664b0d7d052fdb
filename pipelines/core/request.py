"""What the user asked for, as frozen values. Code below the API sees only these.

The options that are declared here name files or say how a job runs, so a manifest does not record them.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from shardwright.pipelines.core import declarations as forms
from shardwright.pipelines.core import options as groups
from shardwright.pipelines.core.declarations import Command, Form, Option, declare
from shardwright.pipelines.core.options import DATASETS, FILE_JOBS, FILES, OWN_CODE, ROW_JOBS, RUNNING, Options

if TYPE_CHECKING:
    from shardwright.pipelines.core.results import ProgressCallback
    from shardwright.pipelines.core.sources import Source
    from shardwright.pipelines.core.user_code import PackedTransform

_LAUNCHED = FILE_JOBS | Command.ADOPT | Command.VERIFY


class InputPattern(NamedTuple):
    """A file, a folder or a glob."""

    pattern: str
    split: str | None = None
    """None if the user named no split, which means train."""


class InputTable(NamedTuple):
    """An object with `__arrow_c_stream__`. It becomes a `Source` when it is staged, before the job is planned."""

    table: object
    split: str | None = None


# fmt: off
@dataclass(frozen=True)
class Request:
    """One call: the files that it names, and its options."""

    output: str
    inputs: "tuple[InputPattern | InputTable | Source, ...]" = ()
    options: Options = field(default_factory=Options)
    explicit: frozenset[str] = frozenset()
    """The options that were given a value, even if it is their default."""
    vocab_file: str | None = None

    schema: str | None = declare(
        None, FILES, DATASETS | Command.ADOPT, "A file from `prep infer-schema`, to use instead of inferring types.",
        metavar="FILE", form=forms.PATH)
    like: str | None = declare(
        None, FILES, DATASETS, "Another dataset, whose features, ids and way of splitting are to be used.",
        metavar="MANIFEST", form=forms.PATH)
    append: bool = declare(
        False, FILES, DATASETS, "Add the inputs that the dataset does not have yet.")
    allow_overlap: bool = declare(
        False, FILES, DATASETS, "Append an input even though it seems to repeat rows that the dataset has.")
    overwrite: bool = declare(
        False, FILES, groups.SCHEMAS | Command.ADOPT, "Replace the output if it is already there.")
    transform: "PackedTransform | None" = declare(
        None, OWN_CODE, ROW_JOBS,
        "A function from one pyarrow.RecordBatch to another, or several to apply in order. It may add, change or drop "
        "rows and columns, and the options that name columns refer to its output. A second parameter named file gets "
        "the path of the rows' file.",
        metavar="FILE.py:FUNCTION", form=Form("Transforms", is_repeated=True))
    transform_version: str | None = declare(
        None, OWN_CODE, ROW_JOBS,
        "Vouch that the transform gives the same rows for as long as this text is the same. Without it, a repeated "
        "job runs the transform again to see whether the dataset is current.", metavar="TEXT")
    labels: tuple[str, ...] = declare(
        (), groups.FEATURES, groups.FILE_SCHEMAS, "A file of labels for each input file, in order.",
        metavar="FILE", form=forms.PATHS)
    media_folder: str | None = declare(
        None, groups.MEDIA, groups.SCHEMAS, "The folder of the images or audio that a table names.",
        metavar="DIR", form=forms.PATH, default_text="the table's own")
    embeddings: str | None = declare(
        None, groups.VOCABULARY, DATASETS, "GloVe, word2vec or EKLAVYA vectors, to store with the dataset.",
        metavar="FILE", form=forms.PATH)
    chat_template: str | None = declare(
        None, groups.CHATS, DATASETS, "A Jinja template, to use in place of the model's own.",
        metavar="FILE", form=forms.PATH)
    decontaminate: tuple[str, ...] = declare(
        (), groups.CURATING, Command.TO_TFRECORD,
        "A benchmark's file, folder or dataset. Rows of train that share 13 words in a row with it are dropped.",
        metavar="INPUT", form=forms.PATHS)
    split_file: str | None = declare(
        None, groups.READING, FILE_JOBS, "EKLAVYA's list of train and test examples.", metavar="FILE", form=forms.PATH)

    @property
    def code(self) -> bytes:
        """The user's code that workers must run."""
        return self.transform.code if self.transform else b""


@dataclass(frozen=True)
class Execution:
    """Where the work runs. None of this affects the data."""

    runner: str | None = declare(
        None, RUNNING, _LAUNCHED, "DataflowRunner, DaskRunner, FlinkRunner, SparkRunner or PortableRunner.",
        metavar="NAME", default_text="this machine")
    workers: int | None = declare(
        None, RUNNING, _LAUNCHED, "The number of processes on this machine, or the most workers on a cluster.",
        default_text="a process for each core")
    beam_options: tuple[str, ...] = declare(
        (), RUNNING, _LAUNCHED, "Beam's own pipeline options, as in `['--project=my-project']`.",
        form=Form("Sequence[str]", has_flag=False))
    wait: bool = declare(
        True, RUNNING, FILE_JOBS | Command.ADOPT, "Wait for a Dataflow job to end.")
    progress: "ProgressCallback | None" = declare(
        None, RUNNING, _LAUNCHED, "A function that is called with each `Progress`, perhaps from another thread.",
        form=Form("Callable[[Progress], object]", has_flag=False))
# fmt: on


def options_for(command: Command) -> list[Option]:
    """The options that a command takes, in the order of their headings."""
    declared = (each for group in (Options, Request, Execution) for each in forms.options_of(group))
    return sorted(
        (each for each in declared if command in each.commands), key=lambda o: groups.HEADINGS.index(o.heading)
    )
