"""Parsing JSON's strings, numbers and literals in compiled loops. No function reads past `stop`, the line's end."""

import numpy as np

from shardwright.schemas.columns.cells import EXACT, POWERS
from shardwright.schemas.kernels.compiled import inlined
from shardwright.schemas.kernels.intrinsics import STRIDE, byte_at, bytes_below, bytes_equal, copy_bytes, trailing_zeros
from shardwright.schemas.kernels.ndarrays import Bytes

UNSUPPORTED, NULL, BOOL, INT, FLOAT, LONG_FLOAT, STRING, LIST = 0, 1, 2, 4, 8, 16, 32, 64
"""The kinds of value, as bits. A LONG_FLOAT has too many digits for one exact division, and is kept as text."""

_END = -1
_SPACE, _TAB, _QUOTE, _BACKSLASH, _ZERO, _PLUS, _MINUS, _POINT, _LOWER_E, _LOWER_U = b' \t"\\0+-.eu'
_TRUE, _FALSE, _NULL = (int.from_bytes(word) for word in (b"true", b"false", b"null"))
_ESCAPES = np.zeros(257, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGITS = np.full(257, -1)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_MAX_DIGITS = 19
"""An unsigned 64-bit integer holds any 19 digits."""


@inlined
def _peek(data: Bytes, at: int, stop: int) -> int:
    return byte_at(data, at) if at < stop else _END


@inlined
def next_nonspace(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """The next byte that is not a space or a tab, or -1 at the end of the line, and the offset after it."""
    while _peek(data, at, stop) == _SPACE or _peek(data, at, stop) == _TAB:
        at += 1
    return _peek(data, at, stop), at + 1


@inlined
def _code_unit(data: Bytes, at: int, stop: int) -> int:
    """The code unit of an escape such as \\u00e9 at `at`, or a negative number if there is no such escape."""
    code = 0 if _peek(data, at, stop) == _BACKSLASH and _peek(data, at + 1, stop) == _LOWER_U else -1
    for digit in range(at + 2, at + 6):
        code = code << 4 | _HEX_DIGITS[_peek(data, digit, stop)]
    return code


@inlined
def _write_utf8(text: Bytes, end: int, code: int) -> int:
    num_continuations = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    text[end] = code >> 6 * num_continuations | (0xFF80 >> num_continuations & 0xFF if num_continuations else 0)
    for index in range(1, num_continuations + 1):
        text[end + index] = 0x80 | code >> 6 * (num_continuations - index) & 0x3F
    return end + num_continuations + 1


@inlined
def read_string(data: Bytes, at: int, stop: int, text: Bytes, end: int) -> tuple[int, int]:
    """Unescape the string whose contents start at `at`, and append it to `text` at offset `end`.

    Returns the offset after the closing quote, and the new end of `text`. If the string is invalid or holds a lone
    surrogate, the first of these is past `stop`.
    """
    while True:
        while at + STRIDE <= stop:  # What is copied beyond the first special byte is overwritten later.
            special = bytes_equal(data, at, _QUOTE) | bytes_equal(data, at, _BACKSLASH)
            special |= bytes_below(data, at, _SPACE) & ~bytes_below(data, at, 0)
            copy_bytes(text, end, data, at, STRIDE)
            at, end = at + trailing_zeros(special), end + trailing_zeros(special)
            if special:
                break
        byte = _peek(data, at, stop)
        if byte == _QUOTE:
            return at + 1, end
        if byte < _SPACE:
            return stop + 1, end
        if byte != _BACKSLASH:
            text[np.uint64(end)], at, end = byte, at + 1, end + 1
        elif _ESCAPES[_peek(data, at + 1, stop)]:
            text[end], at, end = _ESCAPES[data[at + 1]], at + 2, end + 1
        else:
            code, at = _code_unit(data, at, stop), at + 6
            if 0xD800 <= code < 0xDC00 <= _code_unit(data, at, stop) < 0xE000:
                code, at = 0x10000 + (code - 0xD800 << 10) + _code_unit(data, at, stop) - 0xDC00, at + 6
            if code < 0 or 0xD800 <= code < 0xE000:
                return stop + 1, end
            end = _write_utf8(text, end, code)


@inlined
def _read_digits(data: Bytes, at: int, stop: int, number: int) -> tuple[int, int]:
    """Append the digits at `at` to `number`, modulo 2^64. Returns the result and the offset after the digits."""
    while _ZERO <= _peek(data, at, stop) <= _ZERO + 9:
        number = np.int64(np.uint64(number) * np.uint64(10) + np.uint64(byte_at(data, at) - _ZERO))  # type: ignore[assignment]
        at += 1
    return number, at


@inlined
def _read_number(data: Bytes, start: int, stop: int) -> tuple[int, int, int]:
    is_negative = _peek(data, start, stop) == _MINUS
    first = start + is_negative
    mantissa, at = _read_digits(data, first, stop, 0)
    digits, exponent, kind = at - first, 0, INT
    if digits == 0 or (digits > 1 and data[first] == _ZERO):
        return UNSUPPORTED, 0, at
    if _peek(data, at, stop) == _POINT:
        point = at + 1
        mantissa, at = _read_digits(data, point, stop, mantissa)
        digits, exponent, kind = digits + at - point, point - at, FLOAT if at > point else UNSUPPORTED
    if kind != UNSUPPORTED and _peek(data, at, stop) | 0x20 == _LOWER_E:
        sign = _peek(data, at + 1, stop)
        first = at + 1 + (sign in (_PLUS, _MINUS))
        power, at = _read_digits(data, first, stop, 0)
        exponent, kind = exponent + (-power if sign == _MINUS else power), FLOAT if 0 < at - first < 4 else UNSUPPORTED
    fits = digits <= _MAX_DIGITS and mantissa >= 0
    if kind != FLOAT:
        return kind if fits else UNSUPPORTED, -mantissa if is_negative else mantissa, at
    if not fits or mantissa > EXACT or abs(exponent) >= len(POWERS):
        return LONG_FLOAT, 0, at
    value = mantissa / POWERS[-exponent] if exponent < 0 else mantissa * POWERS[exponent]
    return FLOAT, np.float64(-value if is_negative else value).view(np.int64), at  # type: ignore[return-value]


@inlined
def read_scalar(data: Bytes, first_byte: int, at: int, stop: int, text: Bytes, end: int) -> tuple[int, int, int, int]:
    """Read the value that starts with `first_byte`, which is the byte just before `at`.

    Returns its kind, its bits, the offset after it, and the new end of `text`. A STRING or a LONG_FLOAT is appended
    to `text`.
    """
    if first_byte == _QUOTE:
        at, end = read_string(data, at, stop, text, end)
        return STRING if at <= stop else UNSUPPORTED, 0, at, end
    if first_byte <= _ZERO + 9:
        kind, value, after = _read_number(data, at - 1, stop)
        if kind == LONG_FLOAT:
            copy_bytes(text, end, data, at - 1, after - at + 1)
            end += after - at + 1
        return kind, value, after, end
    word = first_byte
    while word not in (_TRUE, _FALSE, _NULL) and word < _FALSE and at < stop:
        word, at = word << 8 | byte_at(data, at), at + 1
    return NULL if word == _NULL else BOOL if word in (_TRUE, _FALSE) else UNSUPPORTED, int(word == _TRUE), at, end
