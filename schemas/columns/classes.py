"""A label's classes: which spellings are one class, and each value's class id.

Files from different sources spell a class differently, as `>50K` and `>50K.` do. But a file that has both `a` and `A`
means two classes by them.
"""

import collections
import functools
import itertools
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Flags, Ints
from shardwright.schemas.text.identity import KnownValues, canonical, loose_spelling


@dataclass(frozen=True)
class Clash:
    """Two similar spellings that one file has."""

    first: str
    second: str
    file: str


@dataclass
class Spellings:
    """Which spellings of a label occur together. Those of the input's parts must be merged in order."""

    by_file: dict[str, list[str]] = field(default_factory=dict)
    """Only the first and the last file are kept, since no other can go on in another part."""
    by_split: dict[str, list[str]] = field(default_factory=dict)
    """The labels that come from paths. There each file has one, so a split counts as one file."""
    in_train: list[str] = field(default_factory=list)
    earlier_clashes: list[Clash] = field(default_factory=list)
    """Those of the files that are no longer kept."""

    def merge(self, other: "Spellings") -> None:
        for own, others in (self.by_file, other.by_file), (self.by_split, other.by_split):
            for key, values in others.items():
                own[key] = _union(own.get(key, []), values)
        self.in_train = _union(self.in_train, other.in_train)
        found = [clash for file in list(self.by_file)[1:-1] for clash in clashes_in(self.by_file.pop(file), file)]
        if found or other.earlier_clashes:
            clashes = [*self.earlier_clashes, *other.earlier_clashes, *found]
            self.earlier_clashes = list({(clash.first, clash.second): clash for clash in clashes}.values())

    @property
    def clashes(self) -> list[Clash]:
        kept = [*self.by_file.items(), *self.by_split.items()]
        return [*self.earlier_clashes, *(clash for file, values in kept for clash in clashes_in(values, file))]


def _union(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys(first + second))


def clashes_in(values: Iterable[str], file: str) -> Iterator[Clash]:
    for similar in _grouped(values):
        yield from (Clash(first, second, file) for first, second in itertools.pairwise(similar))


def _grouped(values: Iterable[str]) -> list[list[str]]:
    """Group the values by their loose spelling. In a group, those with one identity are neighbours."""
    groups = collections.defaultdict(list)
    for value in values:
        groups[loose_spelling(value)].append(value)
    return [sorted(group, key=canonical) if group[1:] else group for group in groups.values()]


def _are_two_classes(clash: Clash, is_text: bool) -> bool:
    """A file that has both 1.1 and 1.10 holds codes, but one with 1 and 1.0, or True and TRUE, is only untidy."""
    if _composed(clash.first) == _composed(clash.second):
        return False
    spelled = canonical(clash.first)
    return is_text or spelled != canonical(clash.second) or "." in spelled


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def class_names(values: list[str], spellings: Spellings, is_text: bool) -> tuple[str, ...]:
    """The sorted classes of a label. One that has several spellings is named by the first that train has.

    `is_text` says that the user gave the label the type of a string.
    """
    distinct = [clash for clash in spellings.clashes if _are_two_classes(clash, is_text)]
    kept_apart = {loose_spelling(clash.first) for clash in distinct}
    codes = {canonical(clash.first) for clash in distinct if canonical(clash.first) == canonical(clash.second)}
    names: dict[str, str] = {}
    listed = set(values)
    for value in (value for value in _union(spellings.in_train, values) if value in listed):
        key = loose_spelling(value)
        if key in kept_apart:
            key = _composed(value) if canonical(value) in codes else canonical(value)
        names.setdefault(key, _composed(value))
    return tuple(sorted(set(names.values())))


@functools.lru_cache(maxsize=4)
def known_classes(classes: tuple[str, ...]) -> KnownValues:
    return KnownValues(classes, loosely=True)


def merged_wrongly(clashes: Iterable[Clash], classes: tuple[str, ...]) -> Iterator[tuple[str, Clash]]:
    """The clashes whose two classes would get one id, each with a spelling that is not that class's name."""
    known = known_classes(classes)
    for clash in clashes:
        number = known.index(clash.first)
        if number is not None and number == known.index(clash.second) and _are_two_classes(clash, is_text=False):
            for name in clash.first, clash.second:
                if _composed(name) != _composed(classes[number]):
                    yield name, clash


def class_ids(names: pa.Array, classes: tuple[str, ...]) -> tuple[pa.Array, bool]:
    """Each name's id, or null if it has none, and whether all were spelled as their classes are."""
    ids = pc.index_in(names, pa.array(classes, pa.large_string()))
    if not ids.null_count:
        return ids, True
    coded, known = pc.dictionary_encode(names), known_classes(classes)
    return pa.array(map(known.index, coded.dictionary.to_pylist()), ids.type).take(coded.indices), False


def clashing(names: pa.Array, files: Ints, classes: tuple[str, ...]) -> Flags:
    """Which names resemble a class, but are told apart from it by their own file. `files` numbers each name's file."""
    result = np.zeros(len(names), np.bool_)
    if any(merged_wrongly(clashes_in(pc.unique(names).to_pylist(), ""), classes)):
        for start, stop in runs_of(files):
            part = names[start:stop]
            wrong = [name for name, _ in merged_wrongly(clashes_in(pc.unique(part).to_pylist(), ""), classes)]
            result[start:stop] = buffers.numbers_of(pc.is_in(part, pa.array(wrong, names.type)))
    return result


def runs_of(files: Ints) -> Iterator[tuple[int, int]]:
    """The start and the stop of each run of equal numbers."""
    return itertools.pairwise([0, *(np.flatnonzero(np.diff(files)) + 1).tolist(), len(files)])
