"""The conventions for the cells of a table that both `prep` and `Predictor` follow."""

import fnmatch
import re
from collections.abc import Iterable

ERROR_WORDS = (
    "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#field!", "#error!",
    "#wert!", "#bezug!", "#zahl!", "#nv", "#valeur!", "#nom?", "#nombre!", "#¡div/0!", "#¡valor!", "#¡ref!", "#n/d",
)  # fmt: skip
"""What a spreadsheet shows for a formula that failed, in English and then in German, French and Spanish."""
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "null", "none", "?", "-", "\\n", *ERROR_WORDS)
"""In a column of numbers these mean that the value is missing, in any case."""
NAN_WORDS = ("nan", "-nan")

UNIT = "%|[A-Z]{0,2}[$]|[¢£¥฿₠-₿＄￡￥]"
"""Matches a percent sign or a currency's sign, such as $, R$ or €."""

_NUMBERS = {
    decimal: re.compile(
        rf"[-+−]?(?=[{decimal}]?[0-9])(?:[1-9][0-9]{{0,2}}(?:[{thousands}'\u00a0\u202f][0-9]{{3}})+|[0-9]*)"
        rf"(?:[{decimal}][0-9]*)?(?:[eE][-+]?[0-9]+)?"
    )
    for decimal, thousands in (".,", ",.")
}


def plain_number(cell: str, decimal: str) -> str | None:
    """A cell's number as Python spells numbers, or None if it is no number with this decimal mark."""
    if not _NUMBERS[decimal].fullmatch(cell):
        return None
    return re.sub(f"[^-+0-9e{decimal}]", "", cell.lower().replace("−", "-")).replace(",", ".")


def is_missing_number(cell: str) -> bool:
    return cell.lower() in (*MISSING_WORDS, *NAN_WORDS)


def amount_patterns(unit: str) -> list[tuple[str, str]]:
    """How spreadsheets write a number with its unit, and what replaces each form. Python and Arrow read them alike.

    An accounting format puts a negative amount in brackets, and shows zero as a dash.
    """
    sign, digits = "[-+−]?", "[.,]?[0-9](?:[0-9.,'\u00a0\u202f]*[0-9])?"
    unit = f"[ \u00a0\u202f]*{re.escape(unit)}[ \u00a0\u202f]*"
    return [
        (f" *({sign}){unit}({sign}{digits}) *", r"\1\2"),
        (f" *({sign}{digits}){unit}", r"\1"),
        (rf" *(?:(?:\({unit}|{unit}\()({digits})|\(({digits}){unit})\) *", r"-\1\2"),
        (f"{unit}- *| *-{unit}", "0"),
    ]


def fold_name(column: str) -> str:
    """A column's name without its case and extra spaces. Names that fold to the same text are the same column."""
    return " ".join(column.split()).casefold()


def outer_names(column: str) -> list[str]:
    """The names of the objects that hold a nested field, innermost first: `a.b` and `a` for `a.b.c`."""
    return [column[: dot.start()] for dot in re.finditer(r"\.", column)][::-1]


def matches(column: str, pattern: str) -> bool:
    """Whether a name or a glob matches a column. A name also matches its nested fields, as `user` does `user.id`."""
    column, pattern = fold_name(column), fold_name(pattern)
    return column == pattern or column.startswith(f"{pattern}.") or fnmatch.fnmatchcase(column, pattern)


def any_matches(columns: Iterable[str], pattern: str) -> bool:
    return any(matches(column, pattern) for column in columns)


def is_among(column: str, patterns: Iterable[str]) -> bool:
    return any(matches(column, pattern) for pattern in patterns)
