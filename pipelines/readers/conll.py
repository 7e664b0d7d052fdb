"""CoNLL and CoNLL-U: a token on each line with its tags, and a blank line after each sentence, which is a row."""

import collections
import re
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.names import DOCUMENT, LABEL
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import streams
from shardwright.pipelines.readers.lines import LineReader
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.row_batch import BadRow, RowBatch
from shardwright.schemas.errors import UsageError, option, quote, suggest
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.text.words import TAGS, TOKENS

_UNIVERSAL = ("id", TOKENS, "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_MARKER = re.compile(r"-DOCSTART-|# ?(newdoc|begin document)\b")
_ENTITY_TAG = re.compile(r"O|[BIESLU]-\S+")
_HEAD_BYTES = 1 << 20
_MIN_LINES, _MIN_DOCUMENTS = 4, 10


class _Layout(NamedTuple):
    separator: str | None
    names: tuple[str, ...]
    """Of the columns. The last of a plain file's is `tags`."""
    has_entities: bool

    @classmethod
    def of(cls, text: str) -> "_Layout":
        lines = [line.strip(" \t") for line in re.split("\r\n?|\n", text)[:2000]]
        lines = [line for line in lines if line and not line.startswith(("#", "-DOCSTART-"))]
        separator = "\t" if sum("\t" in line for line in lines) > len(lines) / 2 else None
        rows = [_cells(line, separator) for line in lines] or [["", ""]]
        width = collections.Counter(map(len, rows)).most_common(1)[0][0]
        if width == len(_UNIVERSAL) and rows[0][0][:1] == "1":
            return cls(separator, _UNIVERSAL, False)
        names = TOKENS, *(f"column_{number}" for number in range(2, width)), *[TAGS] * (width > 1)
        tags = [row[-1] for row in rows if len(row) == width and _ENTITY_TAG.fullmatch(row[-1])]
        return cls(separator, names, width > 1 and len(tags) > 0.9 * len(rows) and set(tags) != {"O"})

    def is_comment(self, line: str, cells: list[str]) -> bool:
        """A token may start with # too."""
        is_token = len(cells) == len(self.names) and (not self.has_entities or _ENTITY_TAG.fullmatch(cells[-1]))
        return line.startswith("#") and (not is_token or " = " in line or self.names == _UNIVERSAL)

    def tag_column(self, label: str | None) -> str | None:
        default = "upos" if self.names == _UNIVERSAL else TAGS if self.names[1:] else None
        if label not in (None, TAGS, LABEL, "last", *self.names):
            raise UsageError(f"{option('label')} {quote(label)} is not a column. {suggest(label or '', self.names)}")
        return label if label in self.names and label != TAGS else default


def _cells(line: str, separator: str | None) -> list[str]:
    """Only ASCII spaces separate, since a token may be a no-break space."""
    return [cell.strip(" ") for cell in line.split(separator)] if separator else re.split("[ \t]+", line)


def _head(source: Source, options: ReadOptions) -> str:
    data = streams.head(source, options, _HEAD_BYTES)
    return data.decode(streams.detect_encoding(source, options) or "utf-8", errors="replace").removeprefix("\ufeff")


class ConllReader(LineReader):
    extensions: ClassVar[tuple[str, ...]] = (".conll", ".conllu", ".iob", ".iob2", ".bio")
    mixes_with_others = has_independent_lines = False

    @classmethod
    def recognizes(cls, source: Source, start: bytes) -> bool:
        text = start[: _HEAD_BYTES // 16].decode(errors="replace").removeprefix("\ufeff")
        has_sentences = text.count("\n") > _MIN_LINES and re.search(r"\n[ \t\r]*\n", text) is not None
        return text.startswith("-DOCSTART-") or (has_sentences and _Layout.of(text).has_entities)

    @classmethod
    def schema_for(cls, first: Source, options: ReadOptions, label: str | None, tokenized: bool) -> Schema:
        tokens = FeatureSpec(
            dtype="int64" if tokenized else "string", shape=(None,), tokens=tokenized or None, missing="never"
        )
        if _Layout.of(_head(first, options)).tag_column(options.label) is None:
            return Schema(features={TOKENS: tokens})
        return Schema(label=TAGS, features={TOKENS: tokens, TAGS: FeatureSpec(categorical=True, shape=(None,))})

    @classmethod
    def default_group(cls, first: Source, options: ReadOptions) -> str | None:
        """The sentences of one document name the same entities."""
        return DOCUMENT if len(_MARKER.findall(_head(first, options))) >= _MIN_DOCUMENTS else None

    def batches(self, file_range: FileRange) -> Iterator[RowBatch]:
        layout = _Layout.of(_head(self.source, self.options))
        sentences = _Sentences(layout)
        for block in self.blocks(file_range):
            lines = self.text_batch(block, "")
            numbered = dict(zip(lines.positions.tolist(), lines.columns[""].to_pylist(), strict=True))
            numbered |= {bad.position: bad for bad in lines.bad}
            for number, line in sorted(numbered.items()):
                sentences.add(number, line)
            yield self._batch(sentences, layout)
        sentences.end()
        yield self._batch(sentences, layout)

    def _batch(self, sentences: "_Sentences", layout: _Layout) -> RowBatch:
        done, bad = sentences.take()
        places = {name: place for place, name in enumerate(layout.names) if name not in ("id", TAGS)}
        if tags := layout.tag_column(self.options.label):
            places[TAGS] = layout.names.index(tags)
        columns = {
            name: nesting.lists_of([[cells[place] for cells in each.rows] for each in done], "large_string")
            for name, place in places.items()
            if self.wants(name)
        }
        if self.wants(DOCUMENT):
            columns[DOCUMENT] = pa.array([f"{self.source.name}:{each.document}" for each in done], pa.large_string())
        return RowBatch(columns, np.array([each.line for each in done], np.int64), bad, row_names=frozenset([DOCUMENT]))


class _Sentence(NamedTuple):
    line: int
    document: int
    """The line at which its document starts."""
    rows: list[list[str]]


class _Sentences:
    """Gathers lines that are not blank. A gap in their numbers ends a sentence."""

    def __init__(self, layout: _Layout) -> None:
        self._layout, self._document, self._last = layout, 1, 0
        self._open: _Sentence | None = None
        self._fault: BadRow | None = None
        self._done: list[_Sentence] = []
        self._bad: list[BadRow] = []

    def add(self, number: int, line: str | BadRow) -> None:
        if number > self._last + 1:
            self.end()
        self._last = number
        if isinstance(line, BadRow):
            self._fault = self._fault or line
            return
        layout, cells = self._layout, _cells(line.strip(" \t"), self._layout.separator)
        if _MARKER.match(line):
            self.end()
            self._document = number
        elif layout.is_comment(line, cells) and (self._open is None or line.startswith("#end document")):
            return
        elif len(cells) != len(layout.names) or not all(cells):
            reason = f"{quote(line)} does not have the {len(layout.names)} columns of the other lines"
            self._fault = self._fault or BadRow(number, reason, None, line[:200], "Fix the line")
        # CoNLL-U also has lines for a contraction, such as 1-2, and for a word that is only implied, such as 8.1.
        elif layout.names != _UNIVERSAL or cells[0].isdigit():
            self._open = self._open or _Sentence(number, self._document, [])
            self._open.rows.append(cells)

    def end(self) -> None:
        if self._fault:
            self._bad.append(self._fault)
        elif self._open:
            self._done.append(self._open)
        self._open = self._fault = None

    def take(self) -> tuple[list[_Sentence], list[BadRow]]:
        taken, self._done, self._bad = (self._done, self._bad), [], []
        return taken
