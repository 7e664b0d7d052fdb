"""Pretrained vectors, aligned to a vocabulary: GloVe, word2vec (text and binary), and EKLAVYA's pickle.

Files are streamed, and only the vocabulary's vectors are kept.
"""

import posixpath
import re
from collections.abc import Container, Iterator

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.core.names import TEXT
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import eklavya, streams
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.text import TextReader
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.text.vocabulary import Vocabulary

_Vectors = Iterator[tuple[str, str, NDArray]]
"""Yields each token, its location in the file, and its vector."""

_HEADER = re.compile(rb"([0-9]+) +([1-9][0-9]*) *\r?\n")
_TEXT_ROW = re.compile(rb"[^\n]*?( +[-+0-9.eE]+)+ *\r?(\n|\Z)")
_CHUNK_BYTES = 1 << 20
_MAX_TOKEN_LENGTH = 1 << 16
_FASTTEXT_MAGIC = (793_712_314).to_bytes(4, "little")


def check_is_not_a_model(source: Source) -> None:
    if streams.head(source, ReadOptions(), len(_FASTTEXT_MAGIC)) == _FASTTEXT_MAGIC:
        vectors = posixpath.splitext(streams.plain_name(source.display_path))[0] + ".vec"
        raise ShardwrightError(
            f"{source.display_path}: this is a fastText model, and not a list of vectors. Pass the .vec file that was "
            f"made with it, as in {option('embeddings', vectors)}."
        )


def align(source: Source, vocabulary: Vocabulary) -> tuple[NDArray[np.float32], int]:
    """A matrix with a row for each id, and the number of tokens that had a vector.

    If the file has several vectors for a token, the first is used.
    """
    wanted = dict(vocabulary.ids)
    matrix: NDArray[np.float32] | None = None
    for token, where, vector in _vectors(source, wanted):
        if matrix is None:
            matrix = np.zeros((len(vocabulary.tokens), vector.size), np.float32)
        if vector.shape != matrix.shape[1:] or not (np.abs(vector) <= np.finfo(np.float32).max).all():
            raise ShardwrightError(
                f"{where}: the vector of {quote(token)} is not {matrix.shape[1]} finite float32 numbers. Fix the file."
            )
        matrix[wanted.pop(token)] = vector
    if matrix is None:
        raise ShardwrightError(
            f"{source.display_path}: no token of the vocabulary has a vector in this file. Check "
            f"{option('embeddings')}."
        )
    return matrix, len(vocabulary.ids) - len(wanted)


def _vectors(source: Source, wanted: Container[str]) -> _Vectors:
    start = streams.head(source, ReadOptions(), _CHUNK_BYTES)
    if eklavya.is_pickle(source, start):
        return eklavya.read_vectors(source, wanted)
    if header := _HEADER.match(start):
        count, dimension = int(header[1]), int(header[2])
        row = _TEXT_ROW.match(start, header.end())
        if not row or len(row[0].split()) <= dimension:
            return _from_binary(source, wanted, header.end(), count, dimension)
    return _from_text(source, wanted)


def _from_text(source: Source, wanted: Container[str]) -> _Vectors:
    count, dimension, rows = None, 0, 0
    for batch in TextReader(source, ReadContext()).read(FileRange(source=0)):
        if batch.bad:
            raise ShardwrightError(
                f"{source.display_path}:{batch.bad[0].position}: {batch.bad[0].reason}. Save it as UTF-8."
            )
        for line, text in zip(batch.positions.tolist(), batch.columns[TEXT].to_pylist(), strict=True):
            text = text.replace("\t", " ").rstrip(" ")
            if not dimension:
                if header := _HEADER.fullmatch(f"{text}\n".encode()):
                    count, dimension = int(header[1]), int(header[2])
                    continue
                dimension = _count_trailing_numbers(text.split(" ")[1:])
            # A token may contain spaces, so the vector is taken from the end of the line.
            token, *fields = text.rsplit(" ", dimension) if text.count(" ") != dimension else text.split(" ", 1)
            rows += 1
            if not dimension or text.count(" ") < dimension:
                raise _bad_vector(source, line, dimension)
            if token in wanted:
                try:
                    yield token, f"{source.display_path}:{line}", np.array(" ".join(fields).split(" "), np.float64)
                except ValueError:
                    raise _bad_vector(source, line, dimension) from None
    if count not in (None, rows):
        raise ShardwrightError(
            f"{source.display_path}:1: the header counts {count:,} vectors, and {rows:,} follow. Copy the file again."
        )


def _count_trailing_numbers(fields: list[str]) -> int:
    for count, text in enumerate(reversed(fields)):
        try:
            float(text)
        except ValueError:
            return count
    return len(fields)


def _bad_vector(source: Source, line: int, dimension: int) -> ShardwrightError:
    return ShardwrightError(
        f"{source.display_path}:{line}: this is not a token and {dimension or 'some'} numbers. Fix the line."
    )


def _from_binary(source: Source, wanted: Container[str], start: int, count: int, dimension: int) -> _Vectors:
    with streams.open_stream(source, ReadOptions()) as stream:
        stream.skip_to(start)
        data, at = b"", 0
        for number in range(1, count + 1):
            if len(data) - at < _MAX_TOKEN_LENGTH + 4 * dimension:
                data, at = data[at:] + stream.read(_CHUNK_BYTES + 4 * dimension), 0
            space = data.find(b" ", at, at + _MAX_TOKEN_LENGTH)
            if space < 0 or space + 1 + 4 * dimension > len(data):
                raise ShardwrightError(
                    f"{source.display_path}: vector {number:,} of {count:,} is cut short or damaged. Copy the file "
                    "again."
                )
            # Some writers end each vector with a line feed, and some do not.
            token = data[at:space].removeprefix(b"\n").decode(errors="surrogateescape")
            if token in wanted:
                vector = np.frombuffer(data, "<f4", dimension, space + 1)
                yield token, f"{source.display_path}: vector {number:,}", vector
            at = space + 1 + 4 * dimension
        if (data[at:] + stream.read(_CHUNK_BYTES)).strip():
            raise ShardwrightError(f"{source.display_path}: more data follows its {count:,} vectors. Check its header.")
