"""What the user asked for, as frozen values. Code below the API sees only these."""

from dataclasses import dataclass, field
from typing import NamedTuple

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.core.user_code.packing import PackedTransform
from shardwright.schemas.errors import UsageError, quote
from shardwright.schemas.format import naming


class InputPattern(NamedTuple):
    """A file, a folder or a glob."""

    pattern: str
    split: str | None = None
    """None if the user named no split, which means train."""


class InputTable(NamedTuple):
    """An object with `__arrow_c_stream__`. It becomes a `Source` when it is staged, before the job is planned."""

    table: object
    split: str | None = None


@dataclass(frozen=True)
class Request:
    """One call: the files that it names, and its options."""

    output: str
    inputs: tuple[InputPattern | InputTable | Source, ...] = ()
    options: Options = field(default_factory=Options)
    transform: PackedTransform | None = None
    labels: tuple[str, ...] = ()
    split_file: str | None = None
    vocab_file: str | None = None
    embeddings: str | None = None
    media_folder: str | None = None
    schema: str | None = None
    like: str | None = None
    append: bool = False
    overwrite: bool = False
    allow_overlap: bool = False
    explicit: frozenset[str] = frozenset()
    """The options that were given a value, even if it is their default."""

    @property
    def code(self) -> bytes:
        """The user's code that workers must run."""
        return self.transform.code if self.transform else b""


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
