"""What to tell the user about a column whose type or use is probably not the one that they intended."""

import re

from shardwright.pipelines.columns.profile import Profile, ValueSummary
from shardwright.pipelines.core.schema import FeatureSpec
from shardwright.schemas.errors import option, quote
from shardwright.schemas.formatting import listed

_MAX_LIKELY_CLASSES = 100
_MAX_NAMES = 8
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid))$|[a-z]I[dD]$")
_WHOLE_NUMBER = re.compile(r"-?[0-9]+([.,]0*)?")
_FORMATTED_NUMBER = re.compile(r"[-(]?[$€£¥] ?\d[\d.,]*\)?|-?\d[\d.,．]*( ?[%$€£¥]|\s[^\W\d]{1,3})?")
"""Matches a number with a currency symbol, a unit, or the digits of another script."""
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
"""It is text only if its file gives it the type of a string, which needs no warning."""


def on_type(name: str, dtype: str, summary: ValueSummary, labels: list[str] | None) -> list[str]:
    """Warn if the type that holds every value is probably not the one that the user intended."""
    non_number = summary.kinds.get("text") or summary.kinds.get("bool")
    if dtype == "string" and non_number and summary.is_mostly_numbers:
        return [
            f"{non_number.where}: column {quote(name)} is mostly numbers, but {quote(non_number.text)} is not one, so "
            "all of "
            f"it is kept as text. To get numbers, fix the row, or set a numeric type with {option('types')} and pass "
            f"{option('on_bad_row', 'skip')}."
        ]
    is_formatted = non_number and _FORMATTED_NUMBER.fullmatch(non_number.text)
    if dtype == "string" and non_number and is_formatted and not _PLAIN_NUMBER.fullmatch(non_number.text):
        return [
            f"{non_number.where}: column {quote(name)} is kept as text, because {quote(non_number.text)} is not a "
            "plain number."
        ]
    if (
        dtype.startswith("float")
        and labels
        and len(labels) <= _MAX_LIKELY_CLASSES
        and all(map(_WHOLE_NUMBER.fullmatch, labels))
    ):
        return [
            f"The label {quote(name)} holds floats, which means regression. For classification, pass "
            f"{option('types', {name: 'int64'})}."
        ]
    return []


def on_ids(given: dict[str, FeatureSpec], inferred: dict[str, FeatureSpec], label: str | None) -> list[str]:
    """Warn of inputs that are named like ids. A model would take them for quantities, or leave them out."""
    names = [
        name
        for name, spec in inferred.items()
        if _ID_NAME.search(name) and name != label and given[name] == FeatureSpec()
        if spec.dtype in ("int64", "string") and not spec.shape
    ]
    if not names:
        return []
    return [
        f"These columns look like ids: {listed([quote(name) for name in names], _MAX_NAMES)}. For a model to learn "
        f"from each value, pass {option('categorical', names[:_MAX_NAMES])}. If one only names the rows, pass it to "
        f"{option('keep')}."
    ]


def on_use(name: str, spec: FeatureSpec, profile: Profile, summary: ValueSummary) -> list[str]:
    if spec.input is False:
        return [
            f"Column {quote(name)} only names or numbers the rows, as an index that pandas or R saved does. It is "
            f"stored, but is no input of a model unless you ask for it. To leave it out, pass {option('drop', name)}."
        ]
    if spec.tokens and profile.lengths and (example := summary.kinds.get("text")) and " " in example.text:
        return [
            f"Each string in the lists of {quote(name)} becomes one token, even {quote(example.text)}. To tokenize "
            f"them, join them into one text with a {option('transform')}."
        ]
    return []
