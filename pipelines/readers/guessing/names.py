"""The signs that a word above a column of text is the column's name. A header needs at least one."""

import collections
import re
from collections.abc import Callable
from typing import NamedTuple

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.readers.base import ReadContext
from shardwright.schemas.text.cells import fold_name

_USUAL_WORDS = """
    abstract address answer article audio author body brand caption category chosen city class code col color colour
    column comment company completion content context country date definition department description doc document
    domain email emotion entity field file filename filepath gender genre group headline hypothesis id image img
    input instruction intent item key keyword kind label lang language lemma link location message name note output
    paragraph passage path phrase premise product prompt query question region rejected reply response review role
    sentence sentiment sex source speaker species split src state status subject summary surname tag target term text
    tgt time timestamp title token topic transcript transcription translation tweet type uri url user username
    utterance value word
"""
_USUAL_NAMES = frozenset(
    name for word in _USUAL_WORDS.split() for name in (word, f"{word}s", re.sub("(?<=.)y$", "ies", word))
)
_NAME = re.compile(r"[^\W\d]\w*([ .-]\w+){0,2}")
"""Up to three words, with no other punctuation."""
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DIGIT = re.compile("[0-9]")
_TRAITS: tuple[Callable[[str], object], ...] = (
    _DIGIT.search,
    re.compile(r"\s").search,
    re.compile("[./@]").search,
    str.isupper,
    str.isascii,
    lambda text: not text.isascii(),
    lambda text: text[0].isupper(),
    lambda text: text[0].islower(),
)
_MIN_VALUES = 8
"""Among fewer values than this, the first is too often the odd one by chance."""
_VALUES_FOR_EACH_SINGLE = 50
"""A column is one of categories if at most one of this many values occurs only once."""


class Expected(NamedTuple):
    """What a job knows of a file's header before it looks."""

    names: frozenset[str] = frozenset()
    """The folded names of the columns that its options or its schema name."""
    is_checked: bool = False
    """Whether a wrong guess would be noticed later."""

    def is_any_of(self, cells: list[str]) -> bool:
        return self.is_checked or not self.names.isdisjoint(map(fold_name, cells))


def expected_names(context: ReadContext) -> Expected:
    options, names = context.options, []
    if isinstance(options, Options):
        names += [*options.columns, *options.drop, *options.text, *options.categorical, *options.keep]
        names += [name for name, _ in (*options.types, *options.separators)]
        names += [column for _, columns in options.join for column in columns]
        names += filter(None, [options.group, options.time])
    for name, spec in context.schema.features.items() if context.schema else ():
        names += spec.columns(name)
    return Expected(frozenset(map(fold_name, names)), context.has_known_length)


def are_usual_names(columns: list[tuple[str, list[str]]]) -> bool:
    """Whether a row has names that columns often have, such as `text` and `user_id`, and the rows below it do not.

    Args:
        columns: Each cell of the row, with the values below it.
    """
    num_usual = sum(_is_usual_name(cell, below) for cell, below in columns)
    return num_usual > 1 or (num_usual == 1 and all(_NAME.fullmatch(cell) for cell, _ in columns if cell))


def _is_usual_name(cell: str, below: list[str]) -> bool:
    if len(cell) == 1:  # Such as x and y.
        return cell.isascii() and cell.isalpha() and any(below) and all(len(value) != 1 for value in below)
    return _has_usual_words(cell) and cell not in below and 2 * sum(map(_has_usual_words, below)) <= len(below)


def _has_usual_words(cell: str) -> bool:
    if not (_NAME.fullmatch(cell) and (words := [word.lower() for word in _WORD.findall(cell)])):
        return False
    # Any phrase may end in one of the words, as "good product" does. So with a space, few endings count.
    endings = ("id", "name", "type", "code") if " " in cell else _USUAL_NAMES
    return words[-1] in endings or _USUAL_NAMES.issuperset(words)


def stands_out(cell: str, below: list[str]) -> bool:
    """Whether a cell differs from the values below it in a way that they all share."""
    values = list(filter(None, below))
    if not cell:  # As pandas and R leave the name of an index.
        return len(values) == len(set(values)) == len(below) and all(map(str.isdigit, values))
    if values and all(value.lower() in ("true", "false") for value in values):
        return True
    if len(values) > 1 and not _DIGIT.search(cell) and all(map(_DIGIT.search, values)):
        return True
    if len(values) < _MIN_VALUES:
        return False
    singles = sum(count == 1 for count in collections.Counter(values).values())
    return (
        singles * _VALUES_FOR_EACH_SINGLE <= len(values)
        or 2 * len(cell) <= min(map(len, values))
        or any(not trait(cell) and all(map(trait, values)) for trait in _TRAITS)
    )
