"""Plain text. A row is a line that is not blank. The options can make it a run of such lines, or a whole file."""

import codecs
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import FASTTEXT_PREFIX, IDS, LABEL, TEXT
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base, streams
from shardwright.pipelines.readers.lines import LineReader
from shardwright.schemas.columns.row_batch import BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.tokenizer import PIECE, WHITESPACE

_LEADING = "first"
"""The value of the `label` option that makes each line's first word its label."""
PART_CHARACTERS = 1 << 22
"""A longer document is read in parts of about this size, by the passes that can take it so."""


class TextReader(LineReader):
    mixes_with_others = False
    marks_labels = False

    @classmethod
    def fixed_schema(cls, options: ReadOptions, label: str | None, tokenized: bool) -> Schema:
        if label not in (None, LABEL, _LEADING):
            raise UsageError(
                f"Plain text has no columns for {option('label')}. If each line starts with its label, pass "
                f"{option('label', _LEADING)}. Otherwise use {option('labels')} or {option('label_from_name')}."
            )
        if options.label == _LEADING and _has_whole_files(options):
            raise UsageError(
                f"{option('label', _LEADING)} takes a label from each line, and each row here is a whole file. Use "
                f"{option('label_from_name')} instead."
            )
        ids = FeatureSpec(dtype="int64", shape=(None,), column=TEXT, tokens=True, missing="never")
        features = {IDS: ids} if tokenized else {TEXT: FeatureSpec(dtype="string", shape=(), missing="never")}
        return Schema(label=label and LABEL, features=features | ({LABEL: FeatureSpec()} if label else {}))

    def extent(self) -> int:
        return 1 if _has_paragraphs(self.options) or _has_whole_files(self.options) else super().extent()

    @classmethod
    def join_key(cls, data: bytes, options: ReadOptions) -> object:
        return None if _has_paragraphs(options) else ()

    def read_joined(self, files: list[bytes], first_lines: Ints) -> list[RowBatch] | None:
        if not _has_whole_files(self.options):
            return super().read_joined(files, first_lines)
        try:
            return [_batch_of([data.decode(self.encoding or "utf-8") for data in files], first_lines[:-1])]
        except UnicodeDecodeError:
            return None

    def batches(self, file_range: FileRange) -> Iterator[RowBatch]:
        if _has_whole_files(self.options):
            return iter([_read_document(self)])
        lines = (self.text_batch(block, TEXT) for block in self.blocks(file_range))
        batches = self._paragraphs(lines) if _has_paragraphs(self.options) else lines
        if self.options.label != _LEADING:
            return batches
        return (_with_leading_labels(batch, self.marks_labels) for batch in batches)

    def _paragraphs(self, batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """Join lines into paragraphs. A batch's last paragraph may continue in the next batch, so it is held back."""
        pending, positions = pa.array([], pa.large_string()), np.zeros(0, np.int64)
        unwraps = self.options.unwrap
        separator, cause = (" ", option("unwrap")) if unwraps else ("\n", option("documents", "blank-line"))
        for batch in batches:
            lines = batch.columns[TEXT]
            lines = pa.concat_arrays([pending, pc.ascii_trim_whitespace(lines) if unwraps else lines])
            positions = np.concatenate([positions, batch.positions])
            starts = np.flatnonzero(np.diff(positions, prepend=-1) > 1) if len(lines) else np.zeros(1, np.int64)
            batch.columns[TEXT], batch.positions = _join_lines(lines, starts, separator), positions[starts[:-1]]
            yield batch
            pending, positions = lines.slice(starts[-1]), positions[starts[-1] :]
            if pending.nbytes > limits.LINE_BYTES:
                raise ShardwrightError(
                    f"{self.source.display_path}:{positions[0]}: no blank line follows within "
                    f"{limits.megabytes(limits.LINE_BYTES)}. Put one between paragraphs, or leave out {cause}."
                )
        if len(pending):
            yield RowBatch({TEXT: _join_lines(pending, np.array([0, len(pending)]), separator)}, positions[:1])


class FastTextReader(TextReader):
    """Text whose labels are marked, so that a line with no mark has no label."""

    marks_labels = True


def _has_whole_files(options: ReadOptions) -> bool:
    return options.whole_documents and options.documents == "file"


def _has_paragraphs(options: ReadOptions) -> bool:
    return options.unwrap or (options.whole_documents and options.documents == "blank-line")


def _with_leading_labels(batch: RowBatch, are_marked: bool) -> RowBatch:
    lines = pc.ascii_ltrim_whitespace(batch.columns[TEXT])
    words = pc.ascii_split_whitespace(lines, max_splits=1)
    starts, lengths = words.offsets.to_numpy()[:-1], buffers.numbers_of(pc.list_value_length(words))
    labels, texts = words.values.take(starts), words.values.take(starts + lengths - 1)
    has_label = buffers.numbers_of(pc.starts_with(lines, FASTTEXT_PREFIX if are_marked else ""))
    labels, texts = pc.if_else(has_label, labels, None), pc.if_else(has_label, texts, batch.columns[TEXT])
    is_empty = (lengths < 2) | buffers.numbers_of(pc.equal(texts, ""))
    problems = {
        "the line has a label, and no text after it": has_label & is_empty,
        "the line has more than one label": buffers.numbers_of(pc.starts_with(texts, FASTTEXT_PREFIX)),
    }
    batch.columns = {TEXT: texts, LABEL: pc.replace_substring_regex(labels, f"^{FASTTEXT_PREFIX}", "")}
    batch.untyped, is_good = frozenset([LABEL]), np.ones(len(batch), np.bool_)
    common = f"Give each line one label, a space and its text, or leave out {option('label')}"
    for reason, is_bad in problems.items():
        for row in np.flatnonzero(is_bad & is_good).tolist():
            position, text = int(batch.positions[row]), lines[row].as_py()[:200]
            batch.bad.append(BadRow(position, reason, text=text, common_remedy=common))
        is_good &= ~is_bad
    if not is_good.all():
        batch.keep(np.flatnonzero(is_good))
    return batch


def _join_lines(lines: pa.Array, offsets: np.ndarray, separator: str) -> pa.Array:
    return pc.binary_join(buffers.lists_from(lines, offsets), pa.scalar(separator, lines.type))


class _UndecodableError(ShardwrightError):
    """It ends the job only if it comes after the first part, when the row can no longer be skipped."""

    def __init__(self, display_path: str, bad: BadRow) -> None:
        super().__init__(f"{bad.describe(f'{display_path}:{bad.position}')}. {bad.remedy}, or leave out the file.")
        self.bad = bad


def _read_document(reader: LineReader) -> RowBatch:
    parts = _parts(_decoded(reader))
    try:
        start = list(itertools.islice(parts, 2)) if reader.context.in_parts else [_whole(reader)]
    except _UndecodableError as error:
        return RowBatch({TEXT: pa.array([], pa.large_string())}, bad=[error.bad])
    if len(start) == 1:
        return _batch_of(start, np.ones(1, np.int64))
    column = pa.array(start[:1], pa.large_string())
    return RowBatch({TEXT: column}, np.ones(1, np.int64), rest=itertools.chain(start[1:], parts))


def _batch_of(texts: list[str], positions: Ints) -> RowBatch:
    rows = [row for row, text in enumerate(texts) if PIECE.search(text)]
    skipped = {"blank file": len(texts) - len(rows)} if len(rows) < len(texts) else {}
    return RowBatch({TEXT: pa.array([texts[row] for row in rows], pa.large_string())}, positions[rows], [], skipped)


def _whole(reader: LineReader) -> str:
    texts, size = [], 0
    for text in _decoded(reader):
        texts.append(text)
        if (size := size + len(text.encode())) > limits.LINE_BYTES:
            remedy = "Divide the file" if reader.context.for_transform else f"Divide the file, or pass {option('pack')}"
            raise ShardwrightError(
                f"{reader.source.display_path}: the document is larger than {limits.megabytes(limits.LINE_BYTES)}, "
                f"which is the most for one row. {remedy}."
            )
    return "".join(texts)


def _decoded(reader: LineReader) -> Iterator[str]:
    decoder, line, characters_in_line = codecs.getincrementaldecoder("utf-8")(), 1, 0
    for chunk in itertools.chain(reader.chunks(FileRange(source=0), base.BATCH_BYTES), [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            breaks, start = error.object.count(b"\n", 0, error.start), error.object.rfind(b"\n", 0, error.start) + 1
            before = 0 if breaks else characters_in_line
            problem = streams.decoding_problem(error.object[start:], reader.encoding, before)
            assert problem is not None
            bad = BadRow(line + breaks, problem[0], remedy=problem[1])
            raise _UndecodableError(reader.source.display_path, bad) from None
        line += (breaks := text.count("\n"))
        characters_in_line = len(text) - 1 - text.rfind("\n") + (0 if breaks else characters_in_line)
        yield text


def _parts(texts: Iterator[str]) -> Iterator[str]:
    """Cut a text just before whitespace, where there is any. The cuts do not depend on how it was read."""
    pending = ""
    for text in texts:
        pending += text
        while len(pending) > PART_CHARACTERS:
            last_blank = max(pending.rfind(blank, 0, PART_CHARACTERS) for blank in " \t\n\r")
            part = pending[: max(last_blank, 0)].rstrip(WHITESPACE) or pending[:PART_CHARACTERS]
            pending = pending[len(part) :]
            yield part
    yield pending
