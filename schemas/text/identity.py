"""One spelling for each value, however a file or a program wrote it.

This is the reference implementation of `schemas.columns.identity`.
"""

import datetime
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal

from shardwright.schemas.text.cells import plain_number

BLANKS = " \t"
"""What the CSV reader drops around a cell, and other readers of the same file may not."""
MAX_LENGTH = 128
"""Longer text is never taken for a number or a time. It is in bytes of UTF-8."""
MAX_EXPONENT_DIGITS = 3
"""This covers float64. With more digits, the text is more likely a hexadecimal id."""

_CODE = re.compile(r"[-+]?0[0-9]")
_HEXADECIMAL = re.compile(r"(0|[0-9]{2,})[eE][0-9]{2,}")
"""Programs write an exponent with a sign, or after a fraction. Ids such as 1230e004 and 12300e03 must stay apart."""
_TIME_OF_DAY = re.compile(r"([0-9]{2}:[0-9]{2}:[0-9]{2})(\.[0-9]+)")
_INSTANT = re.compile(
    r"([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]((?:[01][0-9]|2[0-3]):[0-5][0-9])(?:(:[0-5][0-9])(\.[0-9]+)?)?"
    r"(?:Z| UTC|([-+])([01][0-9]|2[0-3])(?::?([0-5][0-9]))?)?"
)


def canonical(text: str, decimal: str = ".") -> str:
    """Spell a value in the one way that all its spellings share.

    A number has all its digits, a decimal point, and no exponent or needless zeros. A number with a leading zero,
    such as 007, is a code and stays as it is. An ISO 8601 instant is in UTC, and is a plain date at midnight. Booleans
    are in lower case, and any other text is in Unicode's NFC.
    """
    if len(text.encode(errors="replace")) <= MAX_LENGTH:
        if text.isascii() and text.lower() in ("true", "false"):
            return text.lower()
        if spelled := _number(text, decimal) or _number(text, ".") or _time(text):
            return spelled
    return unicodedata.normalize("NFC", text)


@functools.lru_cache(maxsize=1 << 17)
def loose_spelling(name: str) -> str:
    """A class's name without its case, its spaces and a final full stop."""
    bare = "".join(canonical(name.strip()).casefold().split())
    return canonical(bare.removesuffix(".") or bare) or name


class KnownValues:
    """Finds a value in a list by its exact text, or else by its identity, or `loosely` by its loose spelling."""

    def __init__(self, values: Iterable[str], loosely: bool = False) -> None:
        self._exact = {value: number for number, value in enumerate(values)}
        self._spellings: list[Callable[[str], str]] = [
            functools.partial(unicodedata.normalize, "NFC"),
            lambda value: canonical(value.strip(BLANKS)),
            *[loose_spelling] * loosely,
        ]

    @functools.cached_property
    def _tables(self) -> list[dict[str, int | None]]:
        tables: list[dict[str, int | None]] = [{} for _ in self._spellings]
        for table, spell in zip(tables, self._spellings, strict=True):
            for value, number in self._exact.items():
                key = spell(value)
                table[key] = None if key in table else number
        return tables

    def index(self, value: str) -> int | None:
        """The value's position, or None if it matches none or several."""
        if value in self._exact:
            return self._exact[value]
        for table, spell in zip(self._tables, self._spellings, strict=True):
            if (key := spell(value)) in table:
                return table[key]
        return None


def _number(text: str, decimal: str) -> str | None:
    plain = plain_number(text, decimal)
    if plain is None or _CODE.match(plain) or _HEXADECIMAL.fullmatch(text):
        return None
    if len(plain.partition("e")[2].lstrip("+-")) > MAX_EXPONENT_DIGITS:
        return None
    digits = f"{Decimal(plain):f}"
    digits = _without_zeros(digits) if "." in digits else digits
    return "0" if digits == "-0" else digits


def _time(text: str) -> str | None:
    if match := _TIME_OF_DAY.fullmatch(text):
        return match[1] + _without_zeros(match[2])
    if not (match := _INSTANT.fullmatch(text)):
        return None
    date, clock, seconds, fraction, sign, hours, minutes = match.groups("")
    offset = datetime.timedelta(hours=int(hours or 0), minutes=int(minutes or 0)) * (-1 if sign == "-" else 1)
    try:
        instant = datetime.datetime.fromisoformat(f"{date} {clock}{seconds}") - offset
    except (ValueError, OverflowError):
        return None
    return (instant.isoformat(" ") + _without_zeros(fraction)).removesuffix(" 00:00:00")


def _without_zeros(fraction: str) -> str:
    return fraction.rstrip("0").removesuffix(".")
