"""What to tell the user about a column whose type or use is probably not the one that they intended."""

import re

from shardwright.pipelines.columns.profile import Profile, ValueSummary
from shardwright.schemas.columns import classes
from shardwright.schemas.errors import option, quote
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.formatting import counted, listed
from shardwright.schemas.text.cells import is_missing_number
from shardwright.schemas.text.identity import canonical

MAX_LIKELY_CLASSES = 100
_MAX_NAMES = 8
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
            f"all of it is kept as text. To get numbers, fix the row, or set a numeric type with {option('types')} and "
            f"pass {option('on_bad_row', 'skip')}."
        ]
    if dtype == "string" and not non_number and summary.has_mixed_units:
        seen = list(summary.units.values())[-1]
        return [
            f"{seen.where}: column {quote(name)} is kept as text, because not all its numbers have the sign of "
            f"{quote(seen.text)}."
        ]
    is_formatted = non_number and _FORMATTED_NUMBER.fullmatch(non_number.text)
    if dtype == "string" and non_number and is_formatted and not _PLAIN_NUMBER.fullmatch(non_number.text):
        return [
            f"{non_number.where}: column {quote(name)} is kept as text, because {quote(non_number.text)} is not a "
            "plain number."
        ]
    looks_like_classes = labels and len(labels) <= MAX_LIKELY_CLASSES and all(map(_WHOLE_NUMBER.fullmatch, labels))
    if dtype.startswith("float") and looks_like_classes:
        return [
            f"The label {quote(name)} holds floats, which means regression. For classification, pass "
            f"{option('types', {name: 'int64'})}."
        ]
    return []


def on_numbers(name: str, unit: str | None, summary: ValueSummary) -> list[str]:
    """Say how a spreadsheet's cells were read."""
    notes = [
        f"{seen.where}: column {quote(name)} has {counted(seen.count, 'error value')} of a spreadsheet, such as "
        f"{quote(seen.text)}. Each is a missing number."
        for seen in summary.errors.values()
    ]
    if seen := summary.units.get(unit or ""):
        notes.append(f"Column {quote(name)} holds numbers such as {quote(seen.text)}. They are stored without {unit}.")
    return notes


def on_ids(unique: list[str], repeated: list[str]) -> list[str]:
    notes = []
    if unique:
        notes.append(
            f"Each row has its own {_names(unique)}, which is stored but is no input of a model. To use it, pass it "
            "to `trainer run --inputs`."
        )
    if repeated:
        notes.append(
            f"Took the values of {_names(repeated)} for ids, which are stored as they are and which the trainer "
            f"embeds. To give each an embedding of its own, pass {option('categorical', repeated[:_MAX_NAMES])}."
        )
    return notes


def on_classes(
    name: str, known: tuple[str, ...] | None, labels: list[str], in_train: list[str] | None, decimal: str
) -> list[str]:
    """Say which spellings were read as a class, and which classes the train split of another dataset never had."""
    if known is None:
        spelled = (canonical(label, decimal) for label in labels if in_train and not is_missing_number(label))
        found = [{"true": "1", "false": "0"}.get(label, label) for label in spelled]
        respelled = []
    else:
        numbers = map(classes.known_classes(known).index, labels)
        found = [label if number is None else known[number] for label, number in zip(labels, numbers, strict=True)]
        respelled = [
            f"{quote(a)} as {quote(b)}" for a, b in zip(labels, found, strict=True) if canonical(a) != canonical(b)
        ]
    notes = [f"In the label {quote(name)}, read {listed(respelled, _MAX_NAMES)}."] if respelled else []
    if in_train and (unseen := sorted(set(found).difference(in_train))):
        notes.append(
            f"The train split of the other dataset never had these classes of {quote(name)}, so a model that was "
            f"trained on it cannot predict them: {_names(unseen)}."
        )
    return notes


def _names(names: list[str]) -> str:
    return listed(list(map(quote, names)), _MAX_NAMES)


def on_use(name: str, spec: FeatureSpec, profile: Profile, summary: ValueSummary) -> list[str]:
    if spec.input is False:
        return [
            f"Column {quote(name)} only names or numbers the rows, as an index that pandas or R saved does. It is "
            f"stored, but is no input of a model unless you ask for it. To leave it out, pass {option('drop', name)}."
        ]
    example = summary.kinds.get("text") if profile.lengths else None
    note = type_of(spec).note_on_lists(name, example.text) if example else None
    return [note] if note else []
