"""One spelling for each value, by which groups, categories and duplicates are compared.

`schemas.text.identity` has the rules, and is the reference implementation.
"""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.cells import thousands_separator_size
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled, inlined, with_reference
from shardwright.schemas.kernels.intrinsics import byte_at, copy_bytes
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints
from shardwright.schemas.text import identity
from shardwright.schemas.text.identity import MAX_EXPONENT_DIGITS, MAX_LENGTH

_ZERO, _PLUS, _MINUS, _POINT, _COLON, _SPACE, _UPPER_T, _UPPER_Z, _LOWER_E = b"0+-.: TZe"
_TRUE, _FALSE, _UTC, _MINUS_SIGN = (tuple(word.encode()) for word in ("true", "false", " UTC", "−"))
_FIRST_COMBINING_BYTE = 0xCC
"""In UTF-8 this starts U+0300, the first character that normalization can change or combine."""
_NO_DIGIT, _NO_NUMBER_OR_TIME, _NO_BOOLEAN, _MAY_COMPOSE = 1, 2, 4, 8
_BYTE_FLAGS = np.array(
    [
        _NO_DIGIT * (byte not in b"0123456789")
        | _NO_NUMBER_OR_TIME * (byte not in "0123456789+-.,'eE: TZUC−\u00a0\u202f".encode())
        | _NO_BOOLEAN * (byte not in b"truefalseTRUEFALSE")
        | _MAY_COMPOSE * (byte >= _FIRST_COMBINING_BYTE)
        for byte in range(256)
    ],
    np.uint8,
)
"""What a byte shows about its cell. Most cells need no closer look than the union of their bytes' flags."""
_LONGEST_SPELLING = 2 * MAX_LENGTH + 10**MAX_EXPONENT_DIGITS
_MINUTES_PER_DAY = 24 * 60


def canonical(leaves: pa.Array, decimal: str) -> pa.Array:
    """Spell flat values of any type as large strings, so that equal values are equal text.

    A null, an empty string and a float's NaN become null. `decimal` is the decimal mark of numbers that are text.
    """
    if pa.types.is_decimal(leaves.type):
        decimal = "."
    if not nesting.is_text(leaves):
        leaves = nesting.flatten(leaves, untyped=False).leaves
    if pa.types.is_floating(leaves.type):
        return _from_floats(leaves)
    if not (nesting.is_text(leaves) or nesting.is_bytes(leaves)):
        return nesting.as_text(leaves)
    texts = canonical_texts(leaves if nesting.is_text(leaves) else _decoded(leaves), decimal)
    is_empty = pc.equal(pc.binary_length(texts), 0)
    return pc.if_else(is_empty, None, texts) if is_empty.true_count else texts


def _from_floats(leaves: pa.Array) -> pa.Array:
    """A whole number is exact, as an integer is. Any other has the fewest digits that tell it apart in its type."""
    values = buffers.numbers_of(leaves.cast(pa.float64()).fill_null(np.nan))
    with np.errstate(invalid="ignore"):
        is_whole = (np.trunc(values) == values) & (np.abs(values) < 2.0**63)
    texts = nesting.as_text(pa.array(np.where(is_whole, values, 0).astype(np.int64), mask=~is_whole))
    if (is_other := ~is_whole & ~np.isnan(values)).any():
        others = leaves.filter(is_other)
        if others.type == pa.float16():  # Arrow would give it the digits of a float32.
            others = pa.array(buffers.numbers_of(others).astype(str))
        texts = pc.replace_with_mask(texts, is_other, canonical_texts(nesting.as_text(others), "."))
    return texts


def _decoded(leaves: pa.Array) -> pa.Array:
    try:
        return leaves.cast(pa.large_string())
    except pa.ArrowInvalid:
        texts = [value and value.decode(errors="backslashreplace") for value in leaves.to_pylist()]
        return pa.array(texts, pa.large_string())


def _canonical_in_python(texts: pa.Array, decimal: str) -> pa.Array:
    spelled = {text: text and identity.canonical(text, decimal) for text in texts.unique().to_pylist()}
    return pa.array([spelled[text] for text in texts.to_pylist()], texts.type)


@with_reference(_canonical_in_python)
def canonical_texts(texts: pa.Array, decimal: str) -> pa.Array:
    """`canonical` for large strings, except that an empty one stays empty."""
    data, offsets = buffers.string_buffers(texts)
    is_missing = buffers.nulls_of(texts).copy()  # numba would compile the loop again for a read-only array.
    is_changed, may_compose, new_data, new_offsets = _respell(data, offsets, is_missing, ord(decimal))
    if len(new_offsets) > 1:
        valid = pa.array(~is_missing).buffers()[1] if texts.null_count else None
        data, offsets = _spliced(data, offsets, is_changed, new_data, new_offsets)
        texts = buffers.strings_from(data, offsets, valid)
    if may_compose.any():
        given = texts.filter(may_compose).to_pylist()
        if (composed := [unicodedata.normalize("NFC", text) for text in given]) != given:
            texts = pc.replace_with_mask(texts, may_compose, pa.array(composed, texts.type))
    return texts


@compiled
def _respell(data: Bytes, offsets: Ints, is_missing: Flags, decimal: int) -> tuple[Flags, Flags, Bytes, Ints]:
    """Return which cells change, which others may not be in NFC, and the new text of those that change."""
    count = len(offsets) - 1
    is_changed, may_compose = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    out, ends, changed = np.empty(4 * _LONGEST_SPELLING, np.uint8), np.zeros(count + 1, np.int64), 0
    cell = 0
    while cell < count:
        cell, changed = _respell_some(
            data, offsets, is_missing, decimal, cell, changed, is_changed, may_compose, out, ends
        )
        if cell < count:
            out = np.concatenate((out, out))
    return is_changed, may_compose, out, ends[: changed + 1]


@compiled
def _spliced(data: Bytes, offsets: Ints, is_changed: Flags, new_data: Bytes, new_offsets: Ints) -> tuple[Bytes, Ints]:
    """The cells, with the new text in place of those that change. Arrow's own function would copy them one by one."""
    out, ends = np.empty(offsets[-1] - offsets[0] + new_offsets[-1], np.uint8), np.zeros(len(offsets), np.int64)
    copied, shift, changed = offsets[0], -offsets[0], 0
    for cell in range(len(is_changed)):
        if is_changed[cell]:
            size = new_offsets[changed + 1] - new_offsets[changed]
            copy_bytes(out, copied + shift, data, copied, offsets[cell] - copied)
            copy_bytes(out, ends[cell], new_data, new_offsets[changed], size)
            copied, shift, changed = offsets[cell + 1], ends[cell] + size - offsets[cell + 1], changed + 1
        ends[cell + 1] = offsets[cell + 1] + shift
    copy_bytes(out, copied + shift, data, copied, offsets[-1] - copied)
    return out[: ends[-1]], ends


@inlined
def _respell_some(
    data: Bytes,
    offsets: Ints,
    is_missing: Flags,
    decimal: int,
    cell: int,
    changed: int,
    is_changed: Flags,
    may_compose: Flags,
    out: Bytes,
    ends: Ints,
) -> tuple[int, int]:
    """Go on from `cell` until `out` is nearly full. Return the next cell, and how many have changed so far."""
    while cell < len(is_missing) and ends[changed] + _LONGEST_SPELLING <= len(out):
        at, stop, to, end = offsets[cell], offsets[cell + 1], ends[changed], -1
        stop = at if is_missing[cell] else stop
        flags = 0
        if stop - at > MAX_LENGTH:
            highest = np.uint8(0)
            for place in range(at, stop):
                highest = max(highest, data[np.uint64(place)])
            flags = _MAY_COMPOSE if highest >= _FIRST_COMBINING_BYTE else 0
        else:
            for place in range(at, stop):
                flags |= byte_at(_BYTE_FLAGS, byte_at(data, place))
        if flags & (_NO_DIGIT | _NO_NUMBER_OR_TIME) == _NO_DIGIT:
            end = _write_number(data, at, stop, decimal, out, to)
            end = _write_number(data, at, stop, _POINT, out, to) if end < 0 and decimal != _POINT else end
            end = _write_time(data, at, stop, out, to) if end < 0 else end
        elif flags & (_NO_DIGIT | _NO_BOOLEAN) == _NO_DIGIT:
            end = _write_boolean(data, at, stop, out, to)
        if end < 0:
            may_compose[cell] = flags & _MAY_COMPOSE > 0
        else:
            differs = end - to != stop - at
            for place in range(0 if differs else end - to):
                differs |= byte_at(out, to + place) != byte_at(data, at + place)
            if differs:
                is_changed[cell], changed = True, changed + 1
                ends[changed] = end
        cell += 1
    return cell, changed


# Each `_write` function spells the cell `data[at:stop]` at `out[to:]`. It returns the end of what it wrote, or -1 if
# the cell is not of its kind.


@inlined
def _write_boolean(data: Bytes, at: int, stop: int, out: Bytes, to: int) -> int:
    if not 4 <= stop - at <= 5:
        return -1
    for place in range(stop - at):
        out[to + place] = byte_at(data, at + place) | 0x20
    end = to + stop - at
    return end if _is_word(out, to, end, _TRUE) or _is_word(out, to, end, _FALSE) else -1


@inlined
def _write_number(data: Bytes, at: int, stop: int, decimal: int, out: Bytes, to: int) -> int:
    is_negative, start = data[at] == _MINUS, at
    if is_negative or data[at] == _PLUS:
        at += 1
    elif _is_word(data, at, min(at + 3, stop), _MINUS_SIGN):
        is_negative, at = True, at + 3
    first = last = to + _LONGEST_SPELLING - MAX_LENGTH  # The digits are gathered beyond where the number can reach.
    point, group, is_grouped = -1, 0, False
    while at < stop:
        if _is_digit(data, at, stop):
            out[np.uint64(last)] = byte_at(data, at)
            last, group, at = last + 1, group + 1, at + 1
        elif point >= 0 or (is_grouped and group != 3):
            break
        elif data[at] == decimal:
            point, at = last, at + 1
        elif thousands_separator_size(data, at, stop, decimal) and 1 <= group <= 3 and out[first] != _ZERO:
            is_grouped, group, at = True, 0, at + thousands_separator_size(data, at, stop, decimal)
        else:
            break
    if first == last or (is_grouped and point < 0 and group != 3):
        return -1
    point = last if point < 0 else point
    if point - first > 1 and out[first] == _ZERO:
        return -1
    if at < stop:
        if data[at] | 0x20 != _LOWER_E or at + 1 == stop:
            return -1
        is_bare = at - start == last - first and (last - first > 1 or out[first] == _ZERO)
        if is_bare and stop - at > 2 and _is_digit(data, at + 1, stop):  # A hexadecimal id.
            return -1
        sign = -1 if data[at + 1] == _MINUS else 1
        at += 2 if sign < 0 or data[at + 1] == _PLUS else 1
        exponent = _digits(data, at, stop - at, stop) if 1 <= stop - at <= MAX_EXPONENT_DIGITS else -1
        if exponent < 0:
            return -1
        point += sign * exponent
    while first < last and out[first] == _ZERO:
        first += 1
    while first < last and out[last - 1] == _ZERO:
        last -= 1
    if first == last:
        out[to] = _ZERO
        return to + 1
    out[to] = _MINUS
    to += is_negative
    for place in range(min(first, point - 1), max(last, point)):
        if place == point:
            out[to], to = _POINT, to + 1
        out[np.uint64(to)] = byte_at(out, place) if first <= place < last else _ZERO
        to += 1
    return to


@inlined
def _write_time(data: Bytes, at: int, stop: int, out: Bytes, to: int) -> int:
    if stop - at < 10:
        return -1
    if data[at + 2] == _COLON and data[at + 5] == _COLON:
        if min(_digits(data, at, 2, stop), _digits(data, at + 3, 2, stop), _digits(data, at + 6, 2, stop)) < 0:
            return -1
        return _copy_seconds(data, at, at + 8, stop, out, to) if _fraction_end(data, at + 8, stop) == stop else -1
    if stop - at < 16 or data[at + 4] != _MINUS or data[at + 7] != _MINUS or data[at + 13] != _COLON:
        return -1
    year, month, day = _digits(data, at, 4, stop), _digits(data, at + 5, 2, stop), _digits(data, at + 8, 2, stop)
    hour, minute = _digits(data, at + 11, 2, stop), _digits(data, at + 14, 2, stop)
    if not (year >= 1 and 1 <= month <= 12 and 1 <= day <= _days_in(year, month) and 0 <= hour < 24):
        return -1
    if not 0 <= minute < 60 or (data[at + 10] != _UPPER_T and data[at + 10] != _SPACE):
        return -1
    seconds = zone = at + 16
    if zone < stop and data[zone] == _COLON and 0 <= _digits(data, zone + 1, 2, stop) < 60:
        zone = _fraction_end(data, zone + 3, stop)
    offset = _zone_minutes(data, zone, stop)
    if abs(offset) >= _MINUTES_PER_DAY:
        return -1
    days, minute = divmod(60 * hour + minute - offset, _MINUTES_PER_DAY)
    day += days
    if day < 1:
        year, month = (year, month - 1) if month > 1 else (year - 1, 12)
        day = _days_in(year, month)
    elif day > _days_in(year, month):
        year, month, day = (year, month + 1, 1) if month < 12 else (year + 1, 1, 1)
    if not 1 <= year <= 9999:
        return -1
    out[to], out[to + 1] = _ZERO + year // 1000, _ZERO + year // 100 % 10
    out[to + 2], out[to + 3] = _ZERO + year // 10 % 10, _ZERO + year % 10
    end = to + 4
    for mark, value in ((_MINUS, month), (_MINUS, day), (_SPACE, minute // 60), (_COLON, minute % 60), (_COLON, 0)):
        out[end], out[end + 1], out[end + 2], end = mark, _ZERO + value // 10, _ZERO + value % 10, end + 3
    if zone > seconds:
        end = _copy_seconds(data, seconds, seconds + 3, zone, out, end - 3)
    return to + 10 if minute == 0 and end == to + 19 and _digits(out, to + 17, 2, end) == 0 else end


@inlined
def _zone_minutes(data: Bytes, at: int, stop: int) -> int:
    """The offset of a time zone from UTC, or a whole day if the text is no time zone."""
    size = stop - at
    if size == 0 or (size == 1 and data[at] == _UPPER_Z) or _is_word(data, at, stop, _UTC):
        return 0
    if (data[at] != _PLUS and data[at] != _MINUS) or not (size in (3, 5) or (size == 6 and data[at + 3] == _COLON)):
        return _MINUTES_PER_DAY
    hours, minutes = _digits(data, at + 1, 2, stop), _digits(data, stop - 2, 2, stop) if size > 3 else 0
    if hours < 0 or not 0 <= minutes < 60:
        return _MINUTES_PER_DAY
    return (60 * hours + minutes) * (-1 if data[at] == _MINUS else 1)


@inlined
def _copy_seconds(data: Bytes, at: int, point: int, stop: int, out: Bytes, to: int) -> int:
    """Copy text whose fraction, if it has one, starts at `point`, without the zeros that end the fraction."""
    while stop > point and (data[stop - 1] == _ZERO or stop - 1 == point):
        stop -= 1
    for place in range(stop - at):
        out[to + place] = data[at + place]
    return to + stop - at


@inlined
def _fraction_end(data: Bytes, at: int, stop: int) -> int:
    """The end of the point and the digits at `at`, or `at` if there are none."""
    if _is_digit(data, at + 1, stop) and data[at] == _POINT:
        at += 1
        while _is_digit(data, at, stop):
            at += 1
    return at


@inlined
def _days_in(year: int, month: int) -> int:
    if month == 2:
        return 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    return 30 + (month + month // 8) % 2


@inlined
def _digits(data: Bytes, at: int, count: int, stop: int) -> int:
    """The number that `count` digits spell, or -1 if there are not so many."""
    value = 0
    for place in range(at, at + count):
        if not _is_digit(data, place, stop):
            return -1
        value = 10 * value + byte_at(data, place) - _ZERO
    return value


@inlined
def _is_digit(data: Bytes, at: int, stop: int) -> bool:
    return at < stop and _ZERO <= byte_at(data, at) <= _ZERO + 9


@inlined
def _is_word(data: Bytes, at: int, stop: int, word: tuple[int, ...]) -> bool:
    matches = stop - at == len(word)
    for place in range(len(word) if matches else 0):
        matches &= byte_at(data, at + place) == word[place]
    return matches
