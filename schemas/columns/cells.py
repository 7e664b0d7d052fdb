"""Parsing cells of text as numbers, booleans, missing values or plain text."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled, inlined, with_reference
from shardwright.schemas.kernels.digits import EXACT, POWERS, last_values, non_digits, value_of_digits
from shardwright.schemas.kernels.intrinsics import byte_at, count_bits, load_word
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.text.cells import ERROR_WORDS, MISSING_WORDS, NAN_WORDS, UNIT, amount_patterns, plain_number

EMPTY, ABSENT, NAN, BOOL, INT, FLOAT, CODE, HUGE_INT, HUGE_FLOAT, TEXT = range(10)
"""The kinds of cell.

ABSENT is a word such as NA. CODE is a number with a leading zero, such as a postal code. HUGE_INT and HUGE_FLOAT are
beyond the ranges of int64 and float64.
"""

_WORDS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(MISSING_WORDS, (ABSENT, 0)),
    **dict.fromkeys(NAN_WORDS, (NAN, np.nan)),
    **dict.fromkeys(["inf", "+inf", "infinity"], (FLOAT, np.inf)),
    **dict.fromkeys(["-inf", "-infinity"], (FLOAT, -np.inf)),
    "true": (BOOL, 1),
    "false": (BOOL, 0),
}
_WORD_KINDS = np.array([kind for kind, _ in _WORDS.values()], np.uint8)
_WORD_VALUES = np.array([value for _, value in _WORDS.values()], np.float64)
_WORD_IS_ERROR = np.array([word in ERROR_WORDS for word in _WORDS])
_MAX_WORD_LENGTH = max(len(word.encode()) for word in _WORDS)
_FIRST_CELLS = 16
"""So many cells show that most columns of text are no numbers, without a look at the rest."""
_MAX_AMOUNT_LENGTH = 64

_INT64_TENTH = (1 << 63) // 10
_EXACT_DIGITS = 15
_ONE, _BYTE = np.uint64(1), np.uint64(8)
_ZERO, _PLUS, _MINUS, _POINT, _COMMA, _APOSTROPHE, _LOWER_E = b"0+-.,'e"
HAS_POINT, HAS_COMMA, SURELY_DECIMAL, _INEXACT, IS_ERROR = 1, 2, 4, 8, 16


@dataclass(frozen=True)
class Cells:
    """The kind and value of each parsed cell."""

    kinds: NDArray[np.uint8]
    ints: Ints
    """The value of each INT and BOOL."""
    floats: NDArray[np.float64]
    """The nearest double to each number."""
    marks: NDArray[np.uint8]
    """Flags for each number: HAS_POINT, HAS_COMMA, and SURELY_DECIMAL if the mark cannot be a thousands separator.

    A spreadsheet's error value is ABSENT, and has the flag IS_ERROR.
    """


_remembered: ContextVar[dict[tuple[int, str], tuple[pa.Array, Cells]]] = ContextVar("remembered")


@contextlib.contextmanager
def parsing_once() -> Iterator[None]:
    """For a block that parses the same arrays twice. The results take 18 bytes a cell until it ends."""
    token = _remembered.set({})
    try:
        yield
    finally:
        _remembered.reset(token)


def parse(cells: pa.Array, decimal: str) -> Cells:
    """Parse strings with `decimal` as the decimal mark. The other mark may separate thousands."""
    known, key = _remembered.get({}), (id(cells), decimal)
    if key not in known:
        known[key] = cells, _parse_with_words(cells, decimal)  # Holding the array keeps its id from being used again.
    return known[key][1]


def _parse_with_words(cells: pa.Array, decimal: str) -> Cells:
    kinds, ints, floats, marks = _parse(*buffers.string_buffers(cells), ord(decimal))
    if cells.null_count:
        kinds[buffers.nulls_of(cells)] = EMPTY
    if len(rows := np.flatnonzero(marks & _INEXACT > 0)):
        floats[rows] = _parse_long(cells.take(rows), decimal)
        kinds[rows[np.isinf(floats[rows])]] = HUGE_FLOAT
    if len(rows := np.flatnonzero(kinds == TEXT)):
        offsets = buffers.string_buffers(cells)[1]
        rows = rows[offsets[rows + 1] - offsets[rows] <= _MAX_WORD_LENGTH]
        words = pc.index_in(pc.ascii_lower(cells.take(rows)), pa.array(_WORDS.keys(), cells.type))
        found = buffers.numbers_of(words.fill_null(-1))
        rows, found = rows[found >= 0], found[found >= 0]
        kinds[rows], floats[rows], ints[rows] = _WORD_KINDS[found], _WORD_VALUES[found], _WORD_VALUES[found] == 1
        marks[rows[_WORD_IS_ERROR[found]]] = IS_ERROR
    return Cells(kinds, ints, floats, marks)


def as_numbers(cells: pa.Array) -> Cells | None:
    """Parse strings with the first decimal mark that leaves no text among them, if there is one."""
    for decimal in ".,":
        starts_with_numbers = TEXT not in parse(cells[:_FIRST_CELLS], decimal).kinds
        if starts_with_numbers and TEXT not in (found := parse(cells, decimal)).kinds:
            return found
    return None


def are_digits(cells: pa.Array) -> bool:
    """Whether the strings have no other characters than digits. It is far quicker than parsing them."""
    data, offsets = buffers.string_buffers(cells)
    data = data[offsets[0] : offsets[-1]]
    return bool(data.min(initial=_ZERO) >= _ZERO and data.max(initial=_ZERO) <= _ZERO + 9)


def unit_among(cells: pa.Array, kinds: NDArray[np.uint8]) -> str | None:
    """The currency or percent sign of the first amount, if the first cells of the kind TEXT have one."""
    rows = np.flatnonzero(kinds == TEXT)[:_FIRST_CELLS]
    for cell in (cells[row] for row in rows.tolist()):
        text = cell.as_py() if cell.as_buffer().size <= _MAX_AMOUNT_LENGTH else ""
        if (unit := re.search(UNIT, text)) and any(re.fullmatch(form, text) for form, _ in amount_patterns(unit[0])):
            return unit[0]
    return None


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    """Amounts such as `$20.25` as plain cells. Any other cell stays as it is."""
    for pattern, replacement in amount_patterns(unit):
        if not pc.any(pc.match_substring(cells, unit)).as_py():
            break
        cells = pc.replace_substring_regex(cells, f"^(?:{pattern})$", replacement)
    return cells


def _parse_long(cells: pa.Array, decimal: str) -> NDArray[np.float64]:
    """Parse the numbers that the compiled loop cannot round exactly."""
    if decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            return buffers.numbers_of(cells.cast(pa.float64()))
    plain = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), f"[^-+0-9eE{decimal}]", "")
    return np.array([float(cell.replace(",", ".")) for cell in plain.to_pylist()])


@inlined
def thousands_separator_size(data: Bytes, at: int, stop: int, decimal: int) -> int:
    """The size in bytes of the thousands separator at `at`, or 0 if there is none.

    A separator is the mark that is not `decimal`, an apostrophe, or a no-break space.
    """
    if data[at] == _POINT + _COMMA - decimal or data[at] == _APOSTROPHE:
        return 1
    if data[at] == 0xC2 and at + 1 < stop and data[at + 1] == 0xA0:
        return 2
    return 3 if data[at] == 0xE2 and at + 2 < stop and data[at + 1] == 0x80 and data[at + 2] == 0xAF else 0


def _parse_in_python(data: Bytes, offsets: Ints, decimal: int) -> tuple[Bytes, Ints, NDArray[np.float64], Bytes]:
    text, mark = data.tobytes(), chr(decimal)
    cells = [_parse_cell(text[start:stop], mark) for start, stop in itertools.pairwise(offsets.tolist())]
    fields = np.array(cells, [("kind", np.uint8), ("int", np.int64), ("float", np.float64), ("marks", np.uint8)])
    return fields["kind"].copy(), fields["int"].copy(), fields["float"].copy(), fields["marks"].copy()


@functools.lru_cache(maxsize=1 << 12)  # Each pass of a job parses the same cells.
def _parse_cell(data: bytes, decimal: str) -> tuple[int, int, float, int]:
    cell = data.decode(errors="replace")
    if (number := plain_number(cell, decimal)) is None:
        return TEXT if cell else EMPTY, 0, 0.0, 0
    mantissa, exponent, _ = number.lstrip("+-").partition("e")
    whole, point, fraction = mantissa.partition(".")
    marks, value = HAS_POINT * ("." in cell) | HAS_COMMA * ("," in cell), float(number)
    if point and (len(fraction) != 3 or not 1 <= len(whole) <= 3 or whole[0] == "0"):
        marks |= SURELY_DECIMAL
    if math.isinf(value):
        return HUGE_FLOAT, 0, value, marks
    if len(whole) > 1 and whole[0] == "0":
        return CODE, 0, value, marks
    if point or exponent:
        return FLOAT, 0, value, marks
    return (INT, int(number), value, marks) if -(1 << 63) <= int(number) < 1 << 63 else (HUGE_INT, 0, value, marks)


@inlined
def _is_surely_decimal(whole_digits: int, fraction_digits: int, has_leading_zero: bool) -> bool:
    return (fraction_digits != 3) | (whole_digits < 1) | (whole_digits > 3) | has_leading_zero


@inlined
def _without_mark(word: np.uint64, through: np.uint64, carry: np.uint64) -> np.uint64:
    """Close the gap of a decimal mark. `through` covers the bytes up to and including it."""
    return word & ~through | (word << _BYTE | carry) & through


@compiled
def _parse_plain(data: Bytes, offsets: Ints, decimal: int) -> tuple[Bytes, Ints, NDArray[np.float64], Bytes]:
    """Parse the short numbers such as -12.5, and give any other cell as TEXT.

    The first loop puts each cell's last 16 bytes in two words. The second has no branch, and so takes several cells
    in each instruction.
    """
    count = len(offsets) - 1
    words, sizes, signs = np.empty((2, count), np.uint64), np.zeros(count, np.int64), np.ones(count, np.int64)
    for cell in range(np.uint64(count)):
        start, stop = offsets[cell], offsets[cell + _ONE]
        if (stop >= 16) & (start < stop):
            is_negative = byte_at(data, start) == _MINUS
            words[0, cell], words[1, cell] = load_word(data, stop - 16), load_word(data, stop - 8)
            sizes[cell], signs[cell] = stop - start - is_negative, 1 - 2 * is_negative
    kinds, marks = np.empty(count, np.uint8), np.empty(count, np.uint8)
    ints, floats = np.empty(count, np.int64), np.empty(count, np.float64)
    mark = np.uint64(decimal ^ _ZERO)
    for cell in range(count):
        size = sizes[cell]
        high, low = last_values(words[0, cell], size - 8), last_values(words[1, cell], size)
        in_high, in_low = non_digits(high), non_digits(low)
        is_other = (high ^ in_high * mark) & (in_high << _BYTE) - in_high
        is_other |= (low ^ in_low * mark) & (in_low << _BYTE) - in_low
        num_marks = count_bits(in_high) + count_bits(in_low)
        through_low = (in_low << _BYTE) - np.uint64(in_low != 0)
        through_high = (in_high << _BYTE) - np.uint64(num_marks != 0)
        fraction_digits = (16 - (count_bits(through_high) + count_bits(through_low) >> 3)) & 15
        whole_digits = size - num_marks - fraction_digits
        mantissa = np.int64(
            value_of_digits(_without_mark(high, through_high, np.uint64(0))) * np.uint64(10**8)
            + value_of_digits(_without_mark(low, through_low, high >> np.uint64(56)))
        )
        first = (high if size > 8 else low) >> np.uint64(-8 * size & 63) & np.uint64(0xFF)
        is_plain = (is_other == 0) & (num_marks < 2) & (whole_digits > 0) & (size - num_marks <= _EXACT_DIGITS)
        is_plain &= (first != 0) | (whole_digits == 1)
        kinds[cell] = (FLOAT if num_marks else INT) if is_plain else TEXT
        flags = SURELY_DECIMAL * _is_surely_decimal(whole_digits, fraction_digits, first == 0)
        marks[cell] = flags | (HAS_POINT if decimal == _POINT else HAS_COMMA) if num_marks else 0
        value = np.divide(mantissa, _power_of_ten(fraction_digits))  # The operator would branch, to check for 0.
        ints[cell], floats[cell] = signs[cell] * mantissa, signs[cell] * value
    return kinds, ints, floats, marks


@inlined
def _power_of_ten(exponent: int) -> float:
    """For an exponent below 16. A table would keep the loop from taking several cells at once."""
    return (
        (10.0 if exponent & 1 else 1.0)
        * (1e2 if exponent & 2 else 1.0)
        * (1e4 if exponent & 4 else 1.0)
        * (1e8 if exponent & 8 else 1.0)
    )


@with_reference(_parse_in_python)
@compiled
def _parse(data: Bytes, offsets: Ints, decimal: int) -> tuple[Bytes, Ints, NDArray[np.float64], Bytes]:
    kinds, ints, floats, marks = _parse_plain(data, offsets, decimal)
    for cell in range(np.uint64(len(kinds))):
        if kinds[cell] != TEXT:
            continue
        at, stop = offsets[cell], offsets[cell + _ONE]
        ints[cell], floats[cell], marks[cell] = 0, 0.0, 0
        if at == stop:
            kinds[cell] = EMPTY
            continue
        negative = data[at] == _MINUS
        at += negative | (data[at] == _PLUS)
        if stop - at > 3 and data[at] == 0xE2 and data[at + 1] == 0x88 and data[at + 2] == 0x92:
            negative, at = at == offsets[cell], at + 3 * (at == offsets[cell])  # U+2212, the minus sign.
        has_leading_zero = at < stop and data[at] == _ZERO
        # The mantissa is kept negative, because int64 has one more negative value than positive ones.
        mantissa = digits = group_digits = mark = 0
        whole_digits, grouped, overflow = -1, False, False
        while at < stop:
            digit = np.int64(data[np.uint64(at)]) - _ZERO
            if 0 <= digit <= 9:
                overflow |= mantissa < -_INT64_TENTH or (mantissa == -_INT64_TENTH and digit > 7 + negative)
                mantissa = mantissa * 10 - digit  # type: ignore[assignment]
                digits, group_digits, at = digits + 1, group_digits + 1, at + 1
            elif whole_digits >= 0 or (grouped and group_digits != 3):
                break
            elif data[at] == decimal:
                mark |= HAS_POINT if decimal == _POINT else HAS_COMMA
                whole_digits, at = digits, at + 1
            elif thousands_separator_size(data, at, stop, decimal) and 1 <= group_digits <= 3 and not has_leading_zero:
                mark |= (data[at] == _POINT) * HAS_POINT + (data[at] == _COMMA) * HAS_COMMA
                grouped, group_digits, at = True, 0, at + thousands_separator_size(data, at, stop, decimal)
            else:
                break
        is_whole = whole_digits < 0
        if digits == 0 or (grouped and is_whole and group_digits != 3):
            continue
        whole_digits = digits if is_whole else whole_digits
        if not is_whole and _is_surely_decimal(whole_digits, digits - whole_digits, has_leading_zero):
            mark |= SURELY_DECIMAL
        exponent = 0
        if at + 1 < stop and data[at] | 0x20 == _LOWER_E:
            is_whole, sign = False, -1 if data[at + 1] == _MINUS else 1
            at += 1 + (at + 2 < stop and (data[at + 1] == _MINUS or data[at + 1] == _PLUS))
            while at < stop and _ZERO <= data[at] <= _ZERO + 9:
                exponent = min(exponent * 10 + data[at] - _ZERO, 100_000)
                at += 1
            exponent *= sign
        if at < stop:
            continue
        exponent -= digits - whole_digits
        if overflow or mantissa < -EXACT or abs(exponent) >= len(POWERS):
            mark |= _INEXACT
        else:
            value = -mantissa / POWERS[-exponent] if exponent < 0 else -mantissa * POWERS[exponent]
            floats[cell] = -value if negative else value
        ints[cell], marks[cell] = mantissa if negative else -mantissa, mark
        if has_leading_zero and whole_digits > 1:
            kinds[cell] = CODE
        else:
            kinds[cell] = FLOAT if not is_whole else HUGE_INT if overflow else INT
    return kinds, ints, floats, marks
