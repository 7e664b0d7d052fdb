"""The text of a row, for the stages that judge rows by it."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build.infer import INFERRED
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.core.names import TEXT
from shardwright.pipelines.dataset.drops import EXAMPLE_CHARACTERS
from shardwright.pipelines.engine.job import Job
from shardwright.schemas.columns import nesting
from shardwright.schemas.errors import UsageError, option, quote
from shardwright.schemas.formatting import listed
from shardwright.schemas.text.cells import fold_name

_OVERLAP_CHARACTERS = 1_024
"""Each part of a long document repeats so much of the one before it, which is more than any n-gram."""


class RowTexts:
    """The features of tokens, or else the strings named `text`, or else all strings that are inputs.

    Args:
        asked_by: The option that needs them.
        every: Whether to take all of these.
    """

    def __init__(self, job: Job, asked_by: str, every: bool = False) -> None:
        schema = INFERRED.load(job).schema
        inputs = {name: spec for name, spec in schema.features.items() if spec.input is not False}
        strings = [name for name, spec in inputs.items() if spec.dtype == "string" and name != schema.label]
        named = [name for name in strings if fold_name(name) == TEXT]
        self.names = [*schema.tokens, *strings] if every else schema.tokens or named or strings
        if not self.names:
            raise UsageError(
                f"{asked_by} looks at text, and no input of the model is text. Leave it out, or name a column with "
                f"{option('text', 'COLUMN')} and {option('vocab', 'auto')}."
            )
        columns = [quote(schema.features[name].columns(name)[0]) for name in self.names]
        is_a_choice = not every and (len(strings) + len(schema.tokens) > 1)
        self.notes = [f"{asked_by} looks at the text of {listed(columns, 8)}."] * is_a_choice

    def columns(self, rows: SourceRows) -> list[pa.Array]:
        """One string for each row and feature. A list's items have spaces between them."""
        columns = (rows.typed.columns[name] for name in self.names)
        return [pc.binary_join(each, _text(" ")) if nesting.is_list(each.type) else each for each in columns]

    def joined(self, rows: SourceRows) -> pa.Array:
        columns = self.columns(rows)
        return pc.binary_join_element_wise(*columns, _text("\n")) if columns[1:] else columns[0]

    def later_parts(self, rows: SourceRows) -> Iterator[pa.Array]:
        """The rest of a batch's only row, if that is a long document. Each array has one string."""
        before = self.joined(rows)[0].as_py() if rows.batch.rest else ""
        for part in rows.batch.rest or ():
            overlap = before[-_OVERLAP_CHARACTERS:]
            yield pa.array([overlap[overlap.find(" ") + 1 :] + part], pa.large_string())
            before = part

    def excerpt(self, rows: SourceRows, row: int) -> str:
        return self.joined(rows)[int(row)].as_py()[:EXAMPLE_CHARACTERS]


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, pa.large_string())
