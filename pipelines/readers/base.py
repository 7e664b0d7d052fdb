"""The interface of every reader: it says how a file can be divided, and yields Arrow batches for a range of it."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import pyarrow as pa

from shardwright.pipelines.core.limits import COLUMNS
from shardwright.pipelines.core.names import FEATURES, LABEL_POSITIONS, TOOLS
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, RangeScan, Source
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, UsageError, one_line, option, quote
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.io import storage
from shardwright.schemas.text.cells import fold_name

BATCH_BYTES = 4 << 20
"""The input in one batch: enough to hide Python's overhead, and little enough to stay in the CPU's cache."""
JSON_VALUES = pa.json_(pa.large_string())
_WIDE_BATCH_ROWS, _WIDE_BATCH_CELLS, _WIDE_BATCH_BYTES = 512, 8 << 20, 64 << 20


def batch_bytes(num_columns: int, row_bytes: int) -> int:
    """The input in one batch of a table.

    Each column costs some Python for each batch. So a wide table gets batches of 512 rows, as far as memory allows,
    and its time then grows with its size and not with the square of its width.
    """
    rows = min(_WIDE_BATCH_ROWS, _WIDE_BATCH_CELLS // max(num_columns, 1))
    return max(BATCH_BYTES, min(rows * row_bytes, _WIDE_BATCH_BYTES) if num_columns > _WIDE_BATCH_ROWS else 0)


@dataclass(frozen=True)
class ReadContext:
    """What a reader may know besides its file."""

    options: ReadOptions = field(default_factory=ReadOptions)
    wanted: Callable[[str], bool] = lambda column: True
    """A reader need not yield the columns for which this is false."""
    schema: Schema | None = None
    """As much of the schema as is known."""
    split_file: Source | None = None
    for_transform: bool = False
    """Whether the rows go to a user's function first. Then nested objects are kept whole, and none is refused."""
    is_label_in_path: bool = False
    in_parts: bool = False
    """Whether the caller takes a long document in parts, from its batch's `rest`."""
    coded: tuple[str, ...] = ()
    """Patterns of the columns that are best given as dictionary arrays."""
    only_counts: bool = False
    """Whether the rows are only counted, and a bad one stops the job. Costly values may then be left for later."""
    has_known_length: bool = False
    """Whether the caller knows how many rows the file must have, and so would notice a row taken for a header."""


class Reader(ABC):
    """Reads one file. A damaged file raises `ShardwrightError`, and a bad row is reported in its batch."""

    extensions: ClassVar[tuple[str, ...]] = ()
    magic: ClassVar[tuple[bytes, ...]] = ()
    """The bytes with which such a file may start."""
    counts: ClassVar[Literal["line", "row"]] = "row"
    """What a row's position counts."""
    has_positions: ClassVar[bool] = True
    """Whether a row's position means anything to the user."""
    decimal_numbers: ClassVar[bool] = False
    """Whether its numbers were parsed from text, so that their Arrow types say nothing of their precision."""
    needs_decimal_mark: ClassVar[bool] = False
    """Whether its cells can be read as numbers only once the decimal mark is known."""
    same_columns: ClassVar[bool] = True
    """Whether every row has every column, so that a file without one is probably the wrong file."""
    mixes_with_others: ClassVar[bool] = True
    """Whether one dataset may have files of this format and of others."""
    has_own_label: ClassVar[bool] = False
    """Whether the reader interprets the `label` option itself, and always yields a column named `label`."""

    def __init__(self, source: Source, context: ReadContext) -> None:
        self.source = source
        self.context = context
        self.options = context.options
        self.unread: dict[str, None] = {}
        """The columns that the file has, and that were not wanted."""

    @classmethod
    def recognizes(cls, source: Source, start: bytes) -> bool:
        """Whether a file that starts with these bytes, after decompression, is surely of this format."""
        return start.startswith(cls.magic)

    @classmethod
    def fixed_schema(cls, options: ReadOptions, label: str | None, tokenized: bool) -> Schema | None:
        """The schema of a format whose columns are always the same. None means that it must be inferred.

        Args:
            label: The label's column, if the dataset has a label.
            tokenized: Whether the dataset has a vocabulary.
        """
        return None

    @classmethod
    def schema_for(cls, first: Source, options: ReadOptions, label: str | None, tokenized: bool) -> Schema | None:
        """The same, for a format whose columns depend on the first input. `columns` and `drop` choose among them."""
        return None

    @classmethod
    def default_group(cls, first: Source, options: ReadOptions) -> str | None:
        """A column whose rows should stay in one split, unless the user chooses another way to split."""
        return None

    @classmethod
    def check_split_file(cls, split_file: Source, sources: list[Source]) -> None:
        """Refuse a split file that does not fit the sources."""
        raise UsageError(
            f"{sources[0].display_path} looks like {sources[0].format}, which takes no {option('split_file')}. "
            f"Leave it out, or name the {option('format')}."
        )

    def wants(self, column: str) -> bool:
        if not (wanted := self.context.wanted(column)) and len(self.unread) < COLUMNS:
            self.unread[column] = None
        return wanted

    def keeps_whole(self, column: str) -> bool:
        """Whether a column's objects must not become columns of their own. It may then have the type `JSON_VALUES`."""
        names = (*self.options.chat, self.options.prompt or "", TOOLS) if self.options.chat else ()
        return not self.context.for_transform and fold_name(column) in map(fold_name, filter(None, names))

    def extent(self) -> int:
        """Ranges of the file may start at any number below this. It is 1 if the file must be read whole."""
        return 1

    def first_cut(self) -> int:
        """No range but the first may start before this."""
        return 0

    def batch_bytes(self) -> int:
        """Roughly the input in one batch. No partition is planned to be smaller."""
        return BATCH_BYTES

    def notes(self) -> list[str]:
        """What was guessed about the file or left out of it, as sentences that follow its name."""
        return []

    def may_hold_media(self) -> bool:
        """Whether a look at the first rows could find images or audio, or their names."""
        return False

    def origin(self, position: int) -> tuple[Source, int]:
        """The file of the row at a position, and the row's position in that file."""
        return self.source, position

    def named_file(self, position: int, name: str, folder: str | None) -> Source | str:
        """The file that a row names, or its path. A relative name starts in `folder`, or else beside this file."""
        return storage.join(folder or ("" if self.source.is_staged else storage.parent(self.source.path)), name)

    def scan(self, file_range: FileRange) -> RangeScan:
        return RangeScan()

    @abstractmethod
    def read(self, file_range: FileRange) -> Iterator[RowBatch]: ...

    @classmethod
    def where(cls, display_path: str, position: int, last: int = 0) -> str:
        """A row's location as messages give it, or that of the rows from it to `last`."""
        if not cls.has_positions:
            return display_path
        rows = f"{position}-{last}" if last > position else position
        if cls.counts == "line":
            return f"{display_path}:{rows}"
        return f"{display_path}: {'rows' if last > position else 'row'} {rows}"


@contextlib.contextmanager
def reporting_damage(
    source: Source, format_name: str, *errors: type[Exception], remedy: str = "Copy or write the file again"
) -> Iterator[None]:
    """Turn the `errors` that a format's library raises in the block into ours."""
    try:
        yield
    except ShardwrightError:
        raise
    except errors as error:
        cause = one_line(error).rstrip(".") or "it ends too soon"
        raise ShardwrightError(
            f"{source.display_path}: cannot read this as {format_name}: {cause}. {remedy}."
        ) from None


def label_index(context: ReadContext, width: int, may_have_header: bool = False) -> int | None:
    """The index of the label among a matrix's columns, or None if it has no label."""
    label, matrix = context.options.label, context.schema.features.get(FEATURES) if context.schema else None
    is_made_later = label not in LABEL_POSITIONS and (context.for_transform or context.is_label_in_path)
    if label is None or is_made_later or (matrix and matrix.shape == (width,)):
        return None
    if label not in LABEL_POSITIONS or width < 2:
        header = f", or {option('header', True)} if the first row holds names" * may_have_header
        raise UsageError(
            f"{option('label')} {quote(label)} does not fit a matrix of {width:,} columns with no names. Give "
            f"{option('label', 'last')} or {option('label', 'first')}{header}."
        )
    return 0 if label == "first" else width - 1
