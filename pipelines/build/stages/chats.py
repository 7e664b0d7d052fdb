"""Turning the rows of `chat` and `prompt` into texts whose learned parts are marked. Their features tokenize those."""

import zlib
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.stage import Map
from shardwright.pipelines.core.names import FIRST_QUESTION, rendered_column
from shardwright.pipelines.core.row_counts import NOTHING_TO_LEARN
from shardwright.pipelines.readers.base import JSON_VALUES, ReadContext
from shardwright.pipelines.text.messages import without_nulls
from shardwright.schemas.columns.row_batch import BadRow
from shardwright.schemas.errors import UsageError, option, suggest
from shardwright.schemas.text.cells import fold_name, is_among


class Chats(Map):
    reasons = (NOTHING_TO_LEARN,)

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return bool(plan.options.chat_features)

    @classmethod
    def fingerprint(cls, plan: RowPlan) -> list[object]:
        chat = plan.vocabulary and plan.vocabulary.chat
        if not chat or (plan.options.chat and not chat.template):
            raise UsageError(
                f"The dataset was not made with {option('chat' if plan.options.chat else 'prompt')}, so it takes no "
                "such rows. Prepare them as a dataset of their own."
            )
        return [chat.model_dump(mode="json")]

    def apply(self, partition: int, batches: Iterator[SourceRows], context: ReadContext) -> Iterator[SourceRows]:
        from shardwright.pipelines.text.conversations import BadValueError, Renderer  # It loads Jinja.

        renderer = Renderer(self.plan.vocabulary, self.plan.options, context.only_counts)
        for rows in batches:
            if not len(rows.batch):
                yield rows
                continue
            rendered, bad = [], []
            for number, cells in enumerate(zip(*(_values_of(rows.column(c)) for c in renderer.columns), strict=True)):
                try:
                    rendered.append(renderer.render(dict(zip(renderer.columns, cells, strict=True))))
                except BadValueError as error:
                    bad.append(number)
                    rows.batch.bad.append(_bad_row(rows, number, error.column, error.reason, error.remedy))
            self._remove_columns(rows, renderer.columns)
            if bad:
                rows.keep(np.delete(np.arange(len(rows.batch)), bad))
            for place, name in enumerate(self.plan.options.chat_features):
                texts = [each.texts[place] if each.texts else "" for each in rendered]
                rows.batch.columns[rendered_column(name)] = pa.array(texts, pa.large_string())
            questions = [zlib.crc32(each.question.strip().encode(errors="replace")) for each in rendered]
            rows.batch.columns[FIRST_QUESTION] = pa.array(questions, pa.int64())
            rows.drop(np.flatnonzero([not each.texts for each in rendered]), NOTHING_TO_LEARN)
            yield rows

    def _remove_columns(self, rows: SourceRows, names: list[str]) -> None:
        """One that is also to be kept, or grouped by, becomes text."""
        options, columns = self.plan.options, rows.batch.columns
        for column in [column for column in columns if fold_name(column) in map(fold_name, names)]:
            array = columns.pop(column)
            if is_among(column, [*options.keep, options.group or ""]):
                columns[column] = pa.array(map(_as_text, _values_of(array)), pa.large_string())


def _values_of(column: pa.Array) -> list[Any]:
    """A column of any type as Python values."""
    values = column.to_pylist()
    if column.type == JSON_VALUES:
        return [value and msgspec.json.decode(value) for value in values]
    return without_nulls(values) if pa.types.is_nested(column.type) else values


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode()


def _bad_row(rows: SourceRows, row: int, column: str, reason: str, remedy: str) -> BadRow:
    common = "" if "," in remedy else f"Check the columns that {option('chat')} and {option('prompt')} name"
    if fold_name(column) not in map(fold_name, rows.batch.columns):
        reason = "there is no such column"
        common = suggest(column, [*rows.reader.unread, *rows.batch.columns]).rstrip(".")
    return BadRow(int(rows.batch.positions[row]), reason, column, None, remedy, common)
