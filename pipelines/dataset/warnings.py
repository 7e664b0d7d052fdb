"""Warnings about a new dataset whose every row is valid, and that is still probably not what the user meant."""

import collections
import re
import unicodedata
from collections.abc import Iterator

from shardwright.pipelines.dataset import figures
from shardwright.schemas.errors import option, quote
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import listed

_HIGH_UNKNOWN_RATE = 0.2
_MAX_NEAR_GROUPS = 5
_MAX_INTEGER_CLASSES = 1_000
"""An integer label with more values is more likely a quantity."""
_REBUILD_VOCABULARY = (
    f"For text with no spaces between its words, build the vocabulary with {option('tokenizer', 'char')}. Otherwise "
    f"build it from more text like this, or raise any {option('max_size')}"
)


def warnings_about(manifest: Manifest) -> list[str]:
    return [*_about_classes(manifest), *_about_unknown_tokens(manifest)]


def train_classes(manifest: Manifest) -> list[str] | None:
    """The classes that the train split has rows of, or None if the label has no classes."""
    if manifest.label is None or TRAIN not in manifest.splits:
        return None
    counts = manifest.splits[TRAIN].statistics_of(manifest.label).class_counts
    is_quantity = manifest.features[manifest.label].classes is None and len(counts or ()) > _MAX_INTEGER_CLASSES
    return None if counts is None or is_quantity else list(counts)


def _about_classes(manifest: Manifest) -> Iterator[str]:
    if not (balance := figures.class_balance(manifest)) or TRAIN not in manifest.splits:
        return
    label = quote(manifest.label)
    if len(balance) == 1 and manifest.num_examples > 1:
        yield f"The label {label} has only the class {quote(next(iter(balance)))}, so no model can be trained on it."
    if "-1" in balance and not balance["-1"][TRAIN] and len(balance) > 1:
        yield (
            f"The label {label} is -1 only outside train, and that counts as a class. If it means that a row has no "
            "label, leave it empty or null."
        )
    elif manifest.features[manifest.label or ""].classes and (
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
        rates = {split: figures.unknown_rate(part) or 0 for split, part in figures.by_split(manifest, name).items()}
        if rates[worst := max(rates, key=rates.__getitem__)] > _HIGH_UNKNOWN_RATE:
            is_fixed = manifest.vocabulary.tokenizer.is_library or manifest.adopted
            remedy = "Use a tokenizer that was made for this kind of text" if is_fixed else _REBUILD_VOCABULARY
            yield f"{rates[worst]:.0%} of the tokens of {quote(name)} in {worst} are unknown. {remedy}."
