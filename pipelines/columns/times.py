"""Reading a column of times, and counting them in a histogram whose size is bounded."""

import datetime
import functools
import math
import re
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.schemas.columns import cells, nesting
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

DateOrder = Literal["dmy", "mdy", "ymd"]
"""The order of the day, the month and the year in a date such as 01/02/03."""
ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

_CLOCK = re.compile(r"(?:,? at |,? +|[T:_])(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?)", re.IGNORECASE)
_ZONE = re.compile(r" ?(?:(?:UTC|GMT)?([+-])(\d{1,2}):?(\d\d)?|Z|UTC|GMT)(?: \(.*\)| UTC)?")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-./ ]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_SHORT_YEAR = re.compile(r"(\d{1,2}[-/ ][a-z]{3,9}[-/ ])(\d\d)", re.IGNORECASE)
_FIRST_SHORT_YEAR = 1969
"""As in POSIX, a year of two digits lies from 1969 to 2068."""
_UNREADABLE = (math.nan,) * len(ORDERS)
Times = NDArray[np.float64]
"""Numbers, or for dates the seconds since 1970. A value that is no time is NaN."""
Reading = Literal["number", "dmy", "mdy", "ymd"]
"""How a column of times is read: as plain numbers, or as dates whose parts are in that order where it is in doubt."""
READINGS: tuple[Reading, ...] = ("number", *ORDERS)

MAX_BINS = 1 << 14
_MAGNITUDE = np.int64((1 << 63) - 1)
_FIRST_COMPACT_DATE, _LAST_COMPACT_DATE = 1800_00_00, 2200_00_00


def seconds_by_order(text: str) -> tuple[float, ...]:
    """The seconds since 1970 that a text means in each of `ORDERS`, or NaN. A time without a zone is in UTC."""
    try:
        return (_timestamp(datetime.datetime.fromisoformat(text)),) * len(ORDERS)
    except ValueError:
        pass
    if (clock := _CLOCK.search(text)) is None:
        return _midnights(text)
    rest = text[clock.end() :]
    zone = _ZONE.match(rest)
    # The year may follow the time, as in "Fri Mar 1 10:00:00 UTC 2024". Any other zone's name is ambiguous.
    if not re.fullmatch(r"( \d{4})?", year := rest[zone.end() if zone else 0 :]):
        return _UNREADABLE
    offset = int(f"{zone[1]}1") * (3600 * int(zone[2]) + 60 * int(zone[3] or 0)) if zone and zone[1] else 0
    since_midnight = _seconds_of_day(clock[1]) - offset
    return tuple(midnight + since_midnight for midnight in _midnights(text[: clock.start()] + year))


@functools.lru_cache(maxsize=1 << 16)
def _midnights(text: str) -> tuple[float, ...]:
    if (parts := _NUMERIC_DATE.fullmatch(text)) is None:
        return (_midnight_in_words(text),) * len(ORDERS)
    first, _, second, third = parts.groups()
    if len(first) == 4:
        return (_midnight(first, second, third),) * len(ORDERS)
    return _midnight(third, second, first), _midnight(third, first, second), _midnight(first, second, third)


def _midnight(year: str, month: str, day: str) -> float:
    try:
        return _timestamp(datetime.datetime(_full_year(year), int(month), int(day)))
    except ValueError:
        return math.nan


def _full_year(digits: str) -> int:
    """It is 0, which no date has, unless there are two digits or four."""
    if len(digits) == 2:
        return _FIRST_SHORT_YEAR + (int(digits) - _FIRST_SHORT_YEAR) % 100
    return int(digits) * (len(digits) == 4)


def _midnight_in_words(text: str) -> float:
    """Read a date such as `1 Mar 2024` or `March 1st, 2024`, or a month such as `2024-03`."""
    if short := _SHORT_YEAR.fullmatch(text):
        text = f"{short[1]}{_full_year(short[2])}"
    if not re.search(r"\d{4}", text) or not re.fullmatch(r"\d{4}[-/]\d\d?|\d\d?/\d{4}|[^:]*[A-Za-z]{3}[^:]*", text):
        return math.nan
    # The parser fills in what a text lacks. Two defaults show whether it had the year and the month.
    found = {_parsed(text, datetime.datetime(2000 + number, number, 1)) for number in (1, 3)}
    return _timestamp(date) if len(found) == 1 and (date := found.pop()) else math.nan


@functools.lru_cache(maxsize=1 << 17)
def _seconds_of_day(clock: str) -> float:
    time = _parsed(clock, datetime.datetime(1970, 1, 1))
    return _timestamp(time) if time else math.nan


def _parsed(text: str, default: datetime.datetime) -> datetime.datetime | None:
    from dateutil import parser

    try:
        return parser.parse(text, default=default, ignoretz=True)
    except (ValueError, OverflowError):
        return None


def _timestamp(time: datetime.datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()


def read_times(column: pa.Array, decimal: str) -> Times:
    """Read a column in each of `READINGS`. The result has a row for each reading."""
    times, nested = np.full((len(READINGS), len(column)), np.nan), nesting.flatten(column, untyped=False)
    if nested.depth or not (nesting.is_text(nested.leaves) or nesting.is_number(nested.leaves)):
        return times
    texts = pc.utf8_trim_whitespace(nesting.as_text(nested.leaves).fill_null(""))
    parsed = cells.parse(texts, decimal if nesting.is_text(nested.leaves) else ".")
    is_number = np.isin(parsed.kinds, (cells.INT, cells.FLOAT, cells.CODE, cells.HUGE_INT)) & np.isfinite(parsed.floats)
    times[0, is_number] = parsed.floats[is_number]
    for rows, spelled in [(parsed.kinds == cells.TEXT, texts.filter(parsed.kinds == cells.TEXT)), *_compact(times[0])]:
        coded = pc.dictionary_encode(spelled)
        seconds = np.array(list(map(seconds_by_order, coded.dictionary.to_pylist())))
        times[1:, rows] = seconds.reshape(-1, len(ORDERS))[buffers.numbers_of(coded.indices)].T
    return times


def _compact(numbers: Times) -> list[tuple[np.ndarray, pa.Array]]:
    """Which numbers may be dates without separators, as in 20241231 or 20241231235959, and their ISO 8601 spellings."""
    found = []
    for scale in (1, 10**6):
        rows = (_FIRST_COMPACT_DATE * scale < numbers) & (numbers < _LAST_COMPACT_DATE * scale)
        rows &= numbers == np.trunc(numbers)
        digits = nesting.as_text(pa.array(numbers[rows].astype(np.int64)))
        found.append((rows, digits if scale == 1 else pc.utf8_replace_slice(digits, 8, 8, "T")))
    return found


def time_keys(times: Times) -> Ints:
    """Integers in the same order as the times."""
    bits = (times + 0.0).view(np.int64)  # The sum turns -0 into 0.
    return np.where(bits < 0, bits ^ _MAGNITUDE, bits)


def time_of_key(key: int) -> float:
    return float(np.int64(key ^ _MAGNITUDE if key < 0 else key).view(np.float64))


def describe_time(time: float, reading: Reading) -> str:
    if reading == "number":
        return f"{time:.15g}"
    return f"{datetime.datetime.fromtimestamp(time, datetime.UTC):%Y-%m-%d %H:%M:%S} UTC"


@dataclass(frozen=True)
class TimeHistogram:
    """Counts by the leading bits of `time_keys`. It keeps as many bits as fit, so no order of adding changes it."""

    shift: int = 0
    bins: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)

    def with_keys(self, keys: Ints) -> "TimeHistogram":
        return self._with(0, keys, np.ones(len(keys), np.int64))

    def __add__(self, other: "TimeHistogram") -> "TimeHistogram":
        return self._with(other.shift, np.array(other.bins, np.int64), np.array(other.counts, np.int64))

    def _with(self, other_shift: int, bins: Ints, counts: Ints) -> "TimeHistogram":
        if not len(bins):
            return self
        shift = max(self.shift, other_shift)
        keys = np.concatenate([np.array(self.bins, np.int64) >> shift - self.shift, bins >> shift - other_shift])
        order = np.argsort(keys)
        keys, counts = keys[order], np.concatenate([np.array(self.counts, np.int64), counts])[order]
        while np.count_nonzero(np.diff(keys)) >= MAX_BINS:
            keys, shift = keys >> 1, shift + 1
        keys, starts = np.unique(keys, return_index=True)
        return TimeHistogram(shift, keys.tolist(), np.add.reduceat(counts, starts).tolist())
