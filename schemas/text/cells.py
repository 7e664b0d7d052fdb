"""The conventions for the cells of a table that both `prep` and `Predictor` follow."""

import re

MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "null", "none", "?", "-", "\\n")
"""In a column of numbers these mean that the value is missing, in any case."""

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


def fold_name(column: str) -> str:
    """A column's name without its case and extra spaces. Names that fold to the same text are the same column."""
    return " ".join(column.split()).casefold()


def separate(cell: str, separator: str) -> list[str]:
    """The items of a cell that holds a list, without the spaces around them and without empty ones."""
    return [item for part in cell.split(separator) if (item := part.strip(" "))]
