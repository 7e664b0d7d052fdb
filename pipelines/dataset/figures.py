"""Figures and warnings that come from a manifest's statistics."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shardwright.schemas.errors import option, quote
from shardwright.schemas.features.registry import class_names, type_of
from shardwright.schemas.format.manifest import Manifest, Split
from shardwright.schemas.format.mixture import Schedule
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import Lengths, Statistics
from shardwright.schemas.formatting import listed

ABSENT = "absent"
"""The key in the manifest's `options` that counts, for each feature, the adopted records that lack it."""
_HIGH_UNKNOWN_RATE = 0.2
_MAX_NEAR_GROUPS = 5
_MAX_INTEGER_CLASSES = 1_000
"""An integer label with more values is more likely a quantity."""
_REBUILD_VOCABULARY = (
    f"For text with no spaces between its words, build the vocabulary with {option('tokenizer', 'char')}. Otherwise "
    f"build it from more text like this, or raise any {option('max_size')}"
)


def absent_counts(manifest: Manifest) -> dict[str, int]:
    recorded = manifest.options.get(ABSENT)
    counts = recorded.items() if isinstance(recorded, dict) else ()
    return {name: count for name, count in counts if isinstance(count, int)}


def examples_by_part(split: Split) -> list[int]:
    """How many examples each part gives to an epoch of a mixture's split."""
    if split.phases:
        return Schedule(split).counts_before(split.num_examples).tolist()
    return [part.num_examples for part in split.parts or ()]


def by_split(manifest: Manifest, name: str) -> dict[str, Statistics]:
    return {split: part.statistics_of(name) for split, part in manifest.splits.items()}


def lengths_by_split(manifest: Manifest, name: str) -> dict[str, Lengths]:
    return {split: part.lengths for split, part in by_split(manifest, name).items() if part.lengths}


def value_range(manifest: Manifest, name: str) -> tuple[float, float] | None:
    """The minimum and the maximum finite value over all splits."""
    moments = [part.moments for part in by_split(manifest, name).values() if part.moments]
    bounds = [bound for part in moments for bound in (part.min, part.max) if bound is not None]
    return (min(bounds), max(bounds)) if bounds else None


def unknown_rate(statistics: Statistics) -> float | None:
    if statistics.unknown_tokens is None or not statistics.lengths or not statistics.lengths.total:
        return None
    return statistics.unknown_tokens / statistics.lengths.total


def class_balance(manifest: Manifest) -> dict[str, dict[str, int]]:
    """The number of records by class and then by split. It is empty unless the label's classes were counted."""
    if manifest.label is None:
        return {}
    feature = manifest.features[manifest.label]
    counts = {split: part.class_counts for split, part in by_split(manifest, manifest.label).items()}
    known = {split: counted for split, counted in counts.items() if counted is not None}
    if len(known) < len(counts):
        return {}
    seen = {name for counted in known.values() for name in counted}
    names = type_of(feature).classes(feature, seen)
    return {name: {split: counted.get(name, 0) for split, counted in known.items()} for name in names}


def most_common_classes(balance: dict[str, dict[str, int]], max_classes: int) -> list[str]:
    """The `max_classes` most common classes, in the order in which `balance` lists them."""
    kept = set(sorted(balance, key=lambda name: -sum(balance[name].values()))[:max_classes])
    return [name for name in balance if name in kept]


def split_totals(balance: dict[str, dict[str, int]]) -> collections.Counter[str]:
    """The number of labelled records in each split."""
    totals: collections.Counter[str] = collections.Counter()
    for counts in balance.values():
        totals.update(counts)
    return totals


@dataclass(frozen=True)
class PaddingCost:
    """The cost of truncating and padding every record to `length`. The other fields are shares from 0 to 1."""

    length: int
    records_cut: float
    steps_lost: float
    padding: float


class LengthHistogram:
    """The lengths in one or more splits. Long ones are rounded up as in the manifest, but never above the maximum."""

    def __init__(self, parts: Iterable[Lengths]) -> None:
        counts: collections.Counter[int] = collections.Counter()
        for part in parts:
            for length, records in part.histogram:
                counts[min(length, part.max)] += records
        self.counts = dict(sorted(counts.items()))
        self.records = counts.total()

    def percentile(self, percent: int) -> int:
        """The smallest length that at least `percent` percent of the records do not exceed."""
        seen = 0
        for length, records in self.counts.items():
            seen += records
            if 100 * seen >= percent * self.records:
                return length
        raise ValueError(f"{percent} is not a percentage")

    def padding_cost(self, length: int) -> PaddingCost:
        steps = sum(record_length * records for record_length, records in self.counts.items())
        kept = sum(min(record_length, length) * records for record_length, records in self.counts.items())
        cut = sum(records for record_length, records in self.counts.items() if record_length > length)
        lost = (steps - kept) / steps if steps else 0.0
        return PaddingCost(length, cut / self.records, lost, 1 - kept / (length * self.records))


def warnings_about(manifest: Manifest) -> list[str]:
    return [*_about_classes(manifest), *_about_unknown_tokens(manifest)]


def train_classes(manifest: Manifest) -> list[str] | None:
    """The classes that the train split has rows of, or None if the label has no classes."""
    if manifest.label is None or TRAIN not in manifest.splits:
        return None
    counts = manifest.splits[TRAIN].statistics_of(manifest.label).class_counts
    is_quantity = not class_names(manifest.features[manifest.label]) and len(counts or ()) > _MAX_INTEGER_CLASSES
    return None if counts is None or is_quantity else list(counts)


def _about_classes(manifest: Manifest) -> Iterator[str]:
    if not (balance := class_balance(manifest)) or TRAIN not in manifest.splits:
        return
    label = quote(manifest.label)
    if len(balance) == 1 and manifest.num_examples > 1:
        yield f"The label {label} has only the class {quote(next(iter(balance)))}, so no model can be trained on it."
    if "-1" in balance and not balance["-1"][TRAIN] and len(balance) > 1:
        yield (
            f"The label {label} is -1 only outside train, and that counts as a class. If it means that a row has no "
            "label, leave it empty or null."
        )
    elif class_names(manifest.features[manifest.label or ""]) and (
        unseen := [quote(name) for name, counts in balance.items() if not counts[TRAIN] and any(counts.values())]
    ):
        yield f"Train has no row of these classes of {label}, so a model cannot learn them: {listed(unseen)}."
    alike = collections.defaultdict(list)
    for name in balance:
        alike[_spelling(name)].append(quote(name))
    if groups := [listed(names) for names in alike.values() if len(names) > 1]:
        more = f"; and {len(groups) - _MAX_NEAR_GROUPS:,} more groups" if groups[_MAX_NEAR_GROUPS:] else ""
        yield (
            f"These classes of {label} are kept apart, though they differ only in case, accents, spaces or "
            f"punctuation: {'; '.join(groups[:_MAX_NEAR_GROUPS])}{more}. If they are one class, spell them alike."
        )


def _spelling(name: str) -> str:
    """A class's name without what people often type differently."""
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold()))
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", letters.strip(" \t\"'").rstrip(".,;:!? ")) or name


def _about_unknown_tokens(manifest: Manifest) -> Iterator[str]:
    if manifest.vocabulary is None:
        return
    for name in manifest.main_features:
        rates = {split: unknown_rate(part) or 0 for split, part in by_split(manifest, name).items()}
        if rates[worst := max(rates, key=rates.__getitem__)] > _HIGH_UNKNOWN_RATE:
            is_fixed = manifest.vocabulary.tokenizer.is_library or manifest.adopted
            remedy = "Use a tokenizer that was made for this kind of text" if is_fixed else _REBUILD_VOCABULARY
            yield f"{rates[worst]:.0%} of the tokens of {quote(name)} in {worst} are unknown. {remedy}."
