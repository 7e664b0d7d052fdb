"""Following the brackets, commas and strings of JSON in compiled loops, without parsing its values."""

import numpy as np

from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

_QUOTE, _BACKSLASH, _COMMA, _SPACE, _LF, _OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\, \n[]{}'
DEPTH, _IN_STRING, _IS_ESCAPED, NUM_ELEMENTS, _HAS_VALUE, HAS_ENDED = range(6)
"""The places in the state that `elements_as_lines` carries from one part of a file to the next."""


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


@compiled
def count_values(text: Bytes) -> int:
    """Roughly the values in some JSON: one more than its commas that are outside strings."""
    count, in_string, is_escaped = 1, False, False
    for byte in text:
        if in_string:
            in_string, is_escaped = is_escaped or byte != _QUOTE, byte == _BACKSLASH and not is_escaped
        else:
            in_string, count = byte == _QUOTE, count + (byte == _COMMA)
    return count
