"""Cutting CoNLL's words into subwords. Each word's tag goes to its first piece, and the other pieces have none."""

from collections.abc import Iterator

from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.stage import Map
from shardwright.pipelines.readers.base import ReadContext
from shardwright.schemas.columns import nesting
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.text.words import TAGS, TOKENS, WORD_STARTS, WordCutter


class WordPieces(Map):
    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        if plan.sources[0].format != "conll":
            return False
        if plan.options.counts_tokens and plan.options.tokenizer == "bpe":
            raise UsageError(f"Tags are aligned to a tokenizer that is known. Give {option('vocab')} a tokenizer.json.")
        return bool(plan.vocabulary and plan.vocabulary.tokenizer_json)

    @classmethod
    def with_features(cls, schema: Schema) -> Schema:
        specs = schema.features | {WORD_STARTS: schema.features[TOKENS].replace(dtype="bool", tokens=None, input=False)}
        if TAGS in specs:
            specs[TAGS] = specs[TAGS].replace(missing="elements")
        return schema.replace(features=specs)

    def apply(self, partition: int, batches: Iterator[SourceRows], context: ReadContext) -> Iterator[SourceRows]:
        cutter = WordCutter(self.plan.vocabulary)
        for rows in batches:
            if TOKENS in (columns := rows.batch.columns):
                pieces, starts = cutter.cut(columns[TOKENS].to_pylist())
                columns[TOKENS] = nesting.lists_of(pieces, "large_string")
                columns[WORD_STARTS] = nesting.lists_of(starts, "bool")
            if TOKENS in columns and TAGS in columns:
                pairs = zip(map(iter, columns[TAGS].to_pylist()), starts, strict=True)
                spread = [[next(tags, None) if is_first else None for is_first in own] for tags, own in pairs]
                columns[TAGS] = nesting.lists_of(spread, "large_string")
            yield rows
