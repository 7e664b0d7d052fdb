"""A JSON array of objects. It is rewritten with one element on each line, and then read as JSON Lines is."""

import re
from collections.abc import Iterator

import numpy as np

from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers.guessing.formats import SAVE_AS_RECORDS
from shardwright.pipelines.readers.json_lines import JsonLinesReader
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

_START = re.compile(rb"\s*(\[\s*([{\]]|\Z)|\Z)")
_START_BYTES = 4096
_ONE_ON_EACH_LINE = f"If it has one object on each line, pass {option('format', 'jsonl')}"
_QUOTE, _BACKSLASH, _COMMA, _SPACE, _LF, _OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\, \n[]{}'
DEPTH, _IN_STRING, _IS_ESCAPED, NUM_ELEMENTS, _HAS_VALUE, HAS_ENDED = range(6)
"""The places in the state that `elements_as_lines` carries from one part of a file to the next."""


class JsonArrayReader(JsonLinesReader):
    extensions = ()
    counts = "row"
    has_independent_lines = False

    def check_not_a_document(self) -> None:
        """Its elements are the rows, whatever they hold."""

    def chunks(self, file_range: FileRange, size: int) -> Iterator[bytes]:
        state, display_path, start = start_state(), self.source.display_path, b""
        for chunk in super().chunks(file_range, size):
            start += chunk[: _START_BYTES - len(start)]
            if not _START.match(start):
                remedy = SAVE_AS_RECORDS if start.lstrip()[:1] == b"[" else _ONE_ON_EACH_LINE
                raise ShardwrightError(f"{display_path}:1: this is not an array of objects. {remedy}.")
            lines, has_more = elements_as_lines(ndarrays.as_bytes(chunk), state)
            if has_more:
                raise ShardwrightError(
                    f"{display_path}: more text follows the array. Save each array in a file of its own."
                )
            # Spaces after the last element would count as a blank line.
            yield lines.tobytes().rstrip(b" ") if state[HAS_ENDED] else lines.tobytes()
        if state[DEPTH] and not state[HAS_ENDED]:
            raise ShardwrightError(
                f"{self.where(display_path, int(state[NUM_ELEMENTS]) + 1)}: the file ends inside this row. Copy "
                "the file again, or close the row's brackets and quotes."
            )


def start_state() -> Ints:
    return np.zeros(6, np.int64)


@compiled
def elements_as_lines(text: Bytes, state: Ints) -> tuple[Bytes, bool]:
    """Rewrite the next part of an array with one element on each line. Also says whether text follows its end."""
    lines = text.copy()
    depth, in_string, is_escaped, num_elements, has_value, has_ended = state
    for at in range(len(text)):
        byte = text[at]
        if in_string:
            in_string, is_escaped = is_escaped or byte != _QUOTE, byte == _BACKSLASH and not is_escaped
            if byte < _SPACE:  # It is invalid, and must not end the line. The parser will report it.
                lines[at] = 1
        elif byte <= _SPACE:
            lines[at] = _SPACE
        elif has_ended:
            return lines, True
        elif depth == 0:
            lines[at], depth = _SPACE, 1
        elif depth == 1 and byte in (_COMMA, _CLOSE_LIST):
            if has_value:
                lines[at], num_elements = _LF, num_elements + 1
            else:
                lines[at] = _SPACE
            has_value, has_ended = 0, byte == _CLOSE_LIST
        else:
            has_value, in_string = 1, byte == _QUOTE
            depth += (byte in (_OPEN_LIST, _OPEN_OBJECT)) - (depth > 1 and byte in (_CLOSE_LIST, _CLOSE_OBJECT))
    state[:] = depth, np.int64(in_string), np.int64(is_escaped), num_elements, has_value, np.int64(has_ended)
    return lines, False
