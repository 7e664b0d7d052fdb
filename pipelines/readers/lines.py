"""Reading text files as blocks of whole lines, converted to UTF-8 and line feeds whatever the file uses.

A range of a file holds the lines that start within it, so a range may start or end at any byte.
"""

import codecs
import contextlib
import functools
import io
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import MEDIA_NAME
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, RangeScan
from shardwright.pipelines.readers import base, streams
from shardwright.pipelines.readers.base import Reader
from shardwright.pipelines.readers.line_blocks import LineBlock, block_of, nonblank_lines
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

_SEARCH_BYTES = 64 << 10


class LineReader(Reader):
    """The base of all readers of text formats."""

    counts: ClassVar[Literal["line", "row"]] = "line"
    decimal_numbers = True
    has_named_columns: ClassVar[bool] = False
    has_independent_lines: ClassVar[bool] = True
    """Whether a file may be divided between lines, or joined to other files."""
    _joined: bytes | None = None
    """The bytes of several small files, to be read in place of the source, which is the first of them."""

    @functools.cached_property
    def encoding(self) -> str | None:
        """The file's encoding, or None for UTF-8, which needs no conversion."""
        return streams.detect_encoding(self.source, self.options)

    def extent(self) -> int:
        # In other encodings and in compressed files, the next line cannot be found from an arbitrary offset. A labels
        # file is matched by counting rows from the start.
        whole = not self.has_independent_lines or self.encoding or self.source.labels
        return 1 if whole or streams.compression_of(self.source, self.options) else self.source.num_bytes

    def may_hold_media(self) -> bool:
        if not self.has_named_columns:
            return False
        return MEDIA_NAME.search(streams.head(self.source, self.options, _SEARCH_BYTES)) is not None

    def first_cut(self) -> int:
        # In the file, each skipped line may end in a CRLF, and the first may start with a byte order mark.
        lines, num_bytes = self._skipped_top
        return lines and num_bytes + lines + len(codecs.BOM_UTF8)

    def notes(self) -> list[str]:
        return [f"read as {self.encoding}."] if self.encoding and not self.options.encoding else []

    def scan(self, file_range: FileRange) -> RangeScan:
        return RangeScan(lines=self.num_skipped(file_range) + sum(map(len, self.blocks(file_range))))

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        if count := self.num_skipped(file_range):
            yield RowBatch(skipped={"line at the top": count})
        yield from self.batches(file_range)

    @abstractmethod
    def batches(self, file_range: FileRange) -> Iterator[RowBatch]:
        """The rows of a range, after any lines that the `skip_rows` option leaves out."""

    @classmethod
    def join_key(cls, data: bytes, options: ReadOptions) -> object:
        """Small files that have equal keys may be read as one. None means that this one must be read alone."""
        return ()

    def read_joined(self, files: list[bytes], first_lines: Ints) -> list[RowBatch] | None:
        """Read several files as one, with lines counted from the first. None means that they must be read singly.

        Args:
            first_lines: The line at which each file starts, followed by the line after the last.
        """
        _ = self.encoding  # That of the first file.
        self._joined = b"".join(data if data.endswith(b"\n") else data + b"\n" for data in files)
        whole = FileRange(source=0)
        # A lone carriage return would end a line that `first_lines` does not count.
        if sum(map(len, self.blocks(whole))) != first_lines[-1] - 1:
            return None
        batches = list(self.batches(whole))
        return None if any(batch.bad for batch in batches) else batches

    def num_skipped(self, file_range: FileRange) -> int:
        return 0 if file_range.start else self._skipped_top[0]

    @functools.cached_property
    def _skipped_top(self) -> tuple[int, int]:
        """The number and the size of the lines that the `skip_rows` option leaves out."""
        wanted = self.options.skip_rows or 0
        lines = num_bytes = 0
        for block in self._all_blocks(FileRange(source=0), _SEARCH_BYTES) if wanted else ():
            count = min(len(block), wanted - lines)
            lines, num_bytes = lines + count, num_bytes + int(block.offsets[count])
            if lines == wanted:
                break
        return lines, num_bytes

    def blocks(self, file_range: FileRange, size: int | None = None) -> Iterator[LineBlock]:
        first_kept = self.num_skipped(file_range) + 1
        for block in self._all_blocks(file_range, size or base.BATCH_BYTES):
            if block.first_line >= first_kept:
                yield block
            elif (skipped := first_kept - block.first_line) < len(block):
                yield block.slice(int(block.offsets[skipped]), len(block.data))

    def _all_blocks(self, file_range: FileRange, size: int) -> Iterator[LineBlock]:
        line = file_range.first_line
        pending: list[bytes] = []
        for chunk in self.chunks(file_range, size):
            # A carriage return at the very end may be the first half of a CRLF.
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            if end:
                block = block_of(b"".join([*pending, memoryview(chunk)[:end]]), line)
                line += len(block)
                pending = []
                yield block
            pending.append(chunk[end:])
            if sum(map(len, pending)) > limits.LINE_BYTES:
                raise ShardwrightError(
                    f"{self.where(self.source.display_path, line)}: the {self.counts} is longer than "
                    f"{limits.megabytes(limits.LINE_BYTES)}. Split it into shorter lines, or check {option('format')}."
                )
        if any(pending):
            yield block_of(b"".join([*pending, b"\n"]), line)

    def text_batch(self, block: LineBlock, column: str) -> RowBatch:
        """A block's lines as one column, without the lines that are blank or undecodable."""
        bad = block.undecodable(self.encoding)
        keep = np.ones(len(block), np.bool_)
        keep[list(bad)] = False
        data, offsets, rows = nonblank_lines(block.data, block.offsets, keep)
        blank = len(block) - len(rows) - len(bad)
        return RowBatch(
            {column: buffers.strings_from(data, offsets)},
            rows + block.first_line,
            list(bad.values()),
            {"blank line": blank} if blank else {},
        )

    def too_many_values(self, line: int) -> ShardwrightError:
        return ShardwrightError(
            f"{self.where(self.source.display_path, line)}: the row has more than {limits.ROW_VALUES:,} values. Put "
            "each example on a line of its own, and save very long arrays as .npy or Parquet."
        )

    def chunks(self, file_range: FileRange, size: int) -> Iterator[bytes]:
        """The text of a range as UTF-8, in parts that may end anywhere."""
        joined = None if self._joined is None else streams.Stream(self.source.display_path, io.BytesIO(self._joined))
        with contextlib.nullcontext(joined) if joined else streams.open_stream(self.source, self.options) as stream:
            chunks = self._read_range(stream, file_range, size)
            if self.encoding:
                chunks = streams.to_utf8(chunks, self.encoding)
            try:
                for number, chunk in enumerate(filter(None, chunks)):
                    yield chunk.removeprefix(codecs.BOM_UTF8) if number == file_range.start == 0 else chunk
            except UnicodeDecodeError as error:
                byte = stream.position - len(error.object) + error.start
                raise ShardwrightError(
                    f"{self.source.display_path}: byte {byte:,} is not valid {self.encoding}. Fix the file, or pass "
                    f"the right {option('encoding')}."
                ) from None

    @staticmethod
    def _read_range(stream: streams.Stream, file_range: FileRange, size: int) -> Iterator[bytes]:
        if file_range.start:
            start = file_range.start - 1
            stream.skip_to(start)
            while (chunk := stream.read(_SEARCH_BYTES)) and b"\n" not in chunk:
                start = stream.position
                if file_range.stop is not None and start >= file_range.stop:
                    return
            stream.skip_to(start + chunk.find(b"\n") + 1)
        if file_range.stop is None:
            yield from iter(lambda: stream.read(size), b"")
            return
        # The range's last line is the one that holds its last byte. The first read must include all of a byte order
        # mark.
        chunk = b"\n"
        while stream.position < file_range.stop and (
            chunk := stream.read(min(size, file_range.stop - stream.position))
        ):
            if stream.position >= file_range.stop and not chunk.endswith(b"\n"):
                chunk += _rest_of_line(stream, _SEARCH_BYTES)
            yield chunk
        while chunk and not chunk.endswith(b"\n"):
            yield (chunk := _rest_of_line(stream, size))


def _rest_of_line(stream: streams.Stream, max_bytes: int) -> bytes:
    return b"".join(stream.read(max_bytes).partition(b"\n")[:2])
