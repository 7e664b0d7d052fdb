"""The report's warnings, about problems that a dataset can have even though every record is valid."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from shardwright.pipelines.dataset import figures
from shardwright.pipelines.report.sampling import Sample
from shardwright.schemas.errors import option, quote
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.formatting import counted, listed

_MAX_NAMES = 8
_DEDUPE = f"To drop the repeats among them, which were equal as read, label included, use {option('dedupe', True)}."


def find(manifest: Manifest, samples: dict[str, Sample]) -> list[str]:
    return [*_leaks(manifest, samples), *_constants(manifest, samples), *_absent_classes(manifest)]


def not_compared(samples: dict[str, Sample]) -> str:
    """Say which records a leak could hide among, if any."""
    count = sum(sample.num_in_buckets for sample in samples.values())
    if not count or len(samples) < 2:
        return ""
    return f"Not compared between splits: {counted(count, 'record')} with a category in a hash bucket."


def _listed(names: Iterable[str]) -> str:
    return listed([quote(name) for name in names], _MAX_NAMES)


def _leaks(manifest: Manifest, samples: dict[str, Sample]) -> Iterator[str]:
    for (first_split, first), (second_split, second) in itertools.combinations(samples.items(), 2):
        if not (shared := np.flatnonzero(np.isin(second.hashes, first.hashes))).size:
            continue
        duplicate_of = first.positions[np.argmax(first.hashes == second.hashes[shared[0]])]
        is_exact = first.is_complete and second.is_complete
        share = f" ({len(shared) / second.total:.2%})" if is_exact else ""
        yield (
            f"{'' if is_exact else 'At least '}{counted(len(shared), 'example')} of {second_split}{share} "
            f"{'is' if len(shared) == 1 else 'are'} also in {first_split}, as far as a model's inputs show: "
            f"{second_split}[{second.positions[shared[0]]}] equals {first_split}[{duplicate_of}]."
            + ("" if is_exact else " Only samples were compared.")
            + ("" if manifest.adopted or manifest.options.get("dedupe") else f" {_DEDUPE}")
        )


def _constants(manifest: Manifest, samples: dict[str, Sample]) -> Iterator[str]:
    if manifest.num_examples == 1:
        return
    names = []
    for name in manifest.main_features:
        values = set().union(*(sample.value_hashes[name] for sample in samples.values()))
        if _is_constant(manifest, name, is_constant_in_sample=len(values) == 1):
            names.append(name)
        elif count := _constant_elements(manifest, name):
            width = manifest.features[name].width
            yield f"{count:,} of the {width:,} elements of {quote(name)} never change."
    if names:
        is_exact = all(sample.is_complete for sample in samples.values())
        have = "has" if len(names) == 1 else "each have"
        yield f"{_listed(names)} {have} the same value in every record{'' if is_exact else ' of the sample'}."


def _is_constant(manifest: Manifest, name: str, is_constant_in_sample: bool) -> bool:
    """Prefer a scalar's statistics to the sample, because they cover every record and leave out fill values."""
    feature, parts = manifest.features[name], figures.by_split(manifest, name).values()
    counts = [part.value_counts if part.class_counts is None else part.class_counts for part in parts]
    if all(count is not None for count in counts):
        return len({value for count in counts for value in count or ()}) <= 1
    if not feature.shape and (bounds := figures.value_range(manifest, name)):
        # Statistics are in float64, which cannot tell large integers apart.
        return bounds[0] == bounds[1] and (is_constant_in_sample or feature.present is not None)
    return is_constant_in_sample


def _constant_elements(manifest: Manifest, name: str) -> int:
    width = manifest.features[name].width
    moments = [part.moments for part in figures.by_split(manifest, name).values() if part.moments]
    if width == 1 or not moments or len(moments[0].std) != width:
        return 0
    means, deviations = np.array([part.mean for part in moments]), np.array([part.std for part in moments])
    return int(((deviations == 0) & (means == means[0])).all(axis=0).sum())


def _absent_classes(manifest: Manifest) -> Iterator[str]:
    balance = figures.class_balance(manifest)
    for split, labelled in figures.split_totals(balance).items():
        if not labelled:
            yield f"No example of {split} has a label."
        elif absent := [name for name, counts in balance.items() if not counts[split]]:
            yield f"{split} has no example of {counted(len(absent), 'class')}: {_listed(absent)}."
