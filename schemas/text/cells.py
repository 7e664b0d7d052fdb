"""The conventions for the cells of a table that both `prep` and `Predictor` follow."""

MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "null", "none", "?", "-", "\\n")
"""In a column of numbers these mean that the value is missing, in any case."""


def fold_name(column: str) -> str:
    """A column's name without its case and extra spaces. Names that fold to the same text are the same column."""
    return " ".join(column.split()).casefold()


def separate(cell: str, separator: str) -> list[str]:
    """The items of a cell that holds a list, without the spaces around them and without empty ones."""
    return [item for part in cell.split(separator) if (item := part.strip(" "))]
