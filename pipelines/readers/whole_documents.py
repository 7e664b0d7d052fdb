"""Reading a text file as one row, with every character that it has."""

import codecs
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import TEXT
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base, encodings
from shardwright.pipelines.readers.lines import LineReader
from shardwright.schemas.columns.rows import BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.tokenizer import PIECE, WHITESPACE

PART_CHARACTERS = 1 << 22
"""A longer document is read in parts of about this size, by the passes that can take it so."""


class _UndecodableError(ShardwrightError):
    """It ends the job only if it comes after the first part, when the row can no longer be skipped."""

    def __init__(self, shown: str, bad: BadRow) -> None:
        super().__init__(f"{bad.describe(f'{shown}:{bad.position}')}. {bad.remedy}, or leave out the file.")
        self.bad = bad


def read_document(reader: LineReader) -> RowBatch:
    parts = _parts(_decoded(reader))
    try:
        start = list(itertools.islice(parts, 2)) if reader.context.in_parts else [_whole(reader)]
    except _UndecodableError as error:
        return RowBatch({TEXT: pa.array([], pa.large_string())}, bad=[error.bad])
    if len(start) == 1:
        return _batch_of(start, np.ones(1, np.int64))
    column = pa.array(start[:1], pa.large_string())
    return RowBatch({TEXT: column}, np.ones(1, np.int64), rest=itertools.chain(start[1:], parts))


def read_small_documents(files: list[bytes], encoding: str | None, positions: Ints) -> list[RowBatch] | None:
    """One batch for several files, or None if one of them is not valid text."""
    try:
        return [_batch_of([data.decode(encoding or "utf-8") for data in files], positions)]
    except UnicodeDecodeError:
        return None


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
                f"{reader.source.shown}: the document is larger than {limits.megabytes(limits.LINE_BYTES)}, which is "
                f"the most for one row. {remedy}."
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
            problem = encodings.decoding_problem(error.object[start:], reader.encoding, before)
            assert problem is not None
            bad = BadRow(line + breaks, problem[0], remedy=problem[1])
            raise _UndecodableError(reader.source.shown, bad) from None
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
