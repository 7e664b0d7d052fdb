"""A JSON file that is one array of objects. It is rewritten as JSON Lines while it is read, so memory is bounded."""

import re
from collections.abc import Iterator

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers.guessing.documents import SAVE_AS_RECORDS
from shardwright.pipelines.readers.jsonl import structure
from shardwright.pipelines.readers.jsonl.reader import JsonLinesReader
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.kernels import ndarrays

_START = re.compile(rb"\s*(\[\s*([{\]]|\Z)|\Z)")
_START_BYTES = 4096
_ONE_ON_EACH_LINE = f"If it has one object on each line, pass {option('format', 'jsonl')}"


class JsonArrayReader(JsonLinesReader):
    extensions = ()
    counts = "row"

    def extent(self) -> int:
        return 1

    @classmethod
    def join_key(cls, data: bytes, options: ReadOptions) -> object:
        return None

    def check_not_a_document(self) -> None:
        """Its elements are the rows, whatever they hold."""

    def chunks(self, file_range: FileRange, size: int) -> Iterator[bytes]:
        state, shown, start = structure.start_state(), self.source.shown, b""
        for chunk in super().chunks(file_range, size):
            start += chunk[: _START_BYTES - len(start)]
            if not _START.match(start):
                remedy = SAVE_AS_RECORDS if start.lstrip()[:1] == b"[" else _ONE_ON_EACH_LINE
                raise ShardwrightError(f"{shown}:1: this is not an array of objects. {remedy}.")
            lines, has_more = structure.elements_as_lines(ndarrays.as_bytes(chunk), state)
            if has_more:
                raise ShardwrightError(f"{shown}: more text follows the array. Save each array in a file of its own.")
            # Spaces after the last element would count as a blank line.
            yield lines.tobytes().rstrip(b" ") if state[structure.HAS_ENDED] else lines.tobytes()
        if state[structure.DEPTH] and not state[structure.HAS_ENDED]:
            raise ShardwrightError(
                f"{self.where(shown, int(state[structure.NUM_ELEMENTS]) + 1)}: the file ends inside this row. Copy "
                "the file again, or close the row's brackets and quotes."
            )
