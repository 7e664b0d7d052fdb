"""The column names that have a fixed meaning, and the rule by which names are compared."""

import re

LABEL = "label"
FEATURES = "features"
"""The column that holds the numbers of a matrix without a header."""
TEXT = "text"
IDS = "ids"
"""The feature that holds the token ids of plain text."""
LABEL_POSITIONS = ("first", "last")
"""The values of the `label` option that choose a column by its position."""
UNNAMED = re.compile(r"column_[0-9]+")
"""The names given to columns whose header cell is empty."""


def fold_name(column: str) -> str:
    """A column's name without its case and extra spaces. Names that fold to the same text are the same column."""
    return " ".join(column.split()).casefold()
