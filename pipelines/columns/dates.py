"""Reading one date or time, in any of the usual spellings."""

import datetime
import functools
import math
import re
from typing import Literal, get_args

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
