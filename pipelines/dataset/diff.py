"""`prep diff`: what differs between two datasets, from their manifests alone."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.dataset import figures
from shardwright.schemas.errors import quote
from shardwright.schemas.format.manifest import RELEASE, Input, Manifest, Split
from shardwright.schemas.format.statistics import Lengths, Moments

TOTAL_VARIATION, KOLMOGOROV_SMIRNOV = "total variation", "Kolmogorov-Smirnov"
DEVIATIONS, SHARE = "standard deviations", "share"
_MAX_INTEGER_CLASSES = 100
"""An integer label with more values is compared as a quantity, since two samples of it would share few values."""
_ROUNDING = 1e-9
"""Moments are sums of floats, so the same rows in another order give a distance below this."""
_FILE_FIELDS = {"path", "num_bytes", "sidecar", "tokenizer_json", "embeddings"}


class Change(NamedTuple):
    """None stands for something that a dataset does not have."""

    name: str
    before: Any
    after: Any


class Shift(NamedTuple):
    """How far one statistic of a feature moved in a split."""

    split: str
    feature: str
    statistic: str
    before: str
    after: str
    distance: float
    measure: str


@dataclass(frozen=True)
class Diff:
    options: list[Change]
    inputs: list[Change]
    schema: list[Change]
    counts: list[Change]
    distributions: list[Shift]
    """The largest first."""
    same_shards: list[str]
    """The splits whose shards have the same checksums in both."""


def compare(before: Manifest, after: Manifest) -> Diff:
    def changes(facts: Callable[[Manifest], Mapping[str, Any]]) -> list[Change]:
        return _changes(facts(before), facts(after))

    splits = {name: (split, after.splits[name]) for name, split in before.splits.items() if name in after.splits}
    shifts = [
        Shift(name, feature, *moved)
        for name in splits
        for feature in before.main_features
        if feature in after.features
        for moved in _movements(before, after, name, feature)
        if moved.distance > _ROUNDING
    ]
    return Diff(
        options=changes(_options),
        inputs=_input_changes(before, after),
        schema=_schema_changes(before, after),
        counts=changes(_counts),
        distributions=sorted(shifts, key=lambda shift: -shift.distance),
        same_shards=[name for name, (old, new) in splits.items() if old.shards and _checksums(old) == _checksums(new)],
    )


def _changes(before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = "") -> list[Change]:
    names = (name for name in {**before, **after} if before.get(name) != after.get(name))
    return [Change(prefix + name, before.get(name), after.get(name)) for name in names]


def _checksums(split: Split) -> list[str]:
    return [shard.checksum for shard in split.shards]


def _options(manifest: Manifest) -> dict[str, Any]:
    transform, weights = manifest.transform, next(iter(manifest.splits.values())).phases or ()
    return vars(Options.recorded_in(manifest)) | {
        "transform": transform and f"{transform.name} ({transform.fingerprint})",
        "appends": len(manifest.jobs) - 1,
        "weights": [phase.model_dump() for phase in weights] or None,
        RELEASE: manifest.options.get(RELEASE),
    }


def _input_changes(before: Manifest, after: Manifest) -> list[Change]:
    """Inputs are known by their names. Two commands' folders may have files of one name, which are then numbered."""

    def described(entry: Input) -> dict[str, Any]:
        return entry.model_dump(include={"num_bytes", "digest", "split", "role"}, exclude_none=True)

    def by_name(manifest: Manifest) -> dict[str, Any]:
        found: dict[str, Any] = {each.name: {"generation": each.generation} for each in manifest.sources or ()}
        for entry in manifest.inputs:
            names = (entry.name + f" ({number})" * (number > 1) for number in range(1, len(found) + 2))
            found[next(name for name in names if name not in found)] = described(entry)
        if more := manifest.more_inputs:
            found["(the inputs that the manifest does not list)"] = {"files": more.num_inputs, "digest": more.checksum}
        return found

    return _changes(by_name(before), by_name(after))


def _schema_changes(before: Manifest, after: Manifest) -> list[Change]:
    """A feature that both have gets a change for each field that differs."""

    def types(manifest: Manifest) -> dict[str, str]:
        return {name: str(manifest.features[name]) for name in manifest.main_features}

    def fields(manifest: Manifest, name: str) -> dict[str, Any]:
        return manifest.features[name].model_dump(mode="json", exclude={"dtype", "shape", "encoding"})

    def shared(manifest: Manifest) -> dict[str, Any]:
        vocabulary = manifest.vocabulary.model_dump(mode="json", exclude=_FILE_FIELDS) if manifest.vocabulary else {}
        facts = {"label": manifest.label, "categories.checksum": manifest.categories and manifest.categories.checksum}
        return facts | {f"vocabulary.{name}": value for name, value in vocabulary.items()}

    changes = _changes(types(before), types(after), "features.")
    for name in (name for name in before.main_features if name in after.features):
        changes += _changes(fields(before, name), fields(after, name), f"features.{name}.")
    return changes + _changes(shared(before), shared(after))


def _counts(manifest: Manifest) -> dict[str, int]:
    rows = manifest.rows
    return (
        {f"examples of {name}": split.num_examples for name, split in manifest.splits.items()}
        | {f"tokens of {name}": split.packing.tokens for name, split in manifest.splits.items() if split.packing}
        | {"rows read": rows.read, "rows written": rows.written, "rows rejected": rows.rejected}
        | {f"rows skipped ({reason})": count for reason, count in rows.skipped_because.items()}
    )


class _Movement(NamedTuple):
    statistic: str
    before: str
    after: str
    distance: float
    measure: str


def _movements(old: Manifest, new: Manifest, split: str, feature: str) -> Iterator[_Movement]:
    before, after = old.splits[split].statistics_of(feature), new.splits[split].statistics_of(feature)
    counts = [each.class_counts or each.value_counts or {} for each in (before, after)]
    has_moments = before.moments and after.moments and len(before.moments.mean) == len(after.moments.mean)
    if all(counts) and not (has_moments and max(map(len, counts)) > _MAX_INTEGER_CLASSES):
        yield _of_counts(*counts)
    elif has_moments and before.moments and after.moments:
        yield from _of_moments(before.moments, after.moments)
    if before.lengths and after.lengths:
        yield _of_lengths("length", before.lengths, after.lengths)
    if before.images and after.images:
        yield _of_lengths("height", before.images.heights, after.images.heights)
        yield _of_lengths("width", before.images.widths, after.images.widths)
    shares = _shares(old, split, feature), _shares(new, split, feature)
    for name in (name for name in shares[0] if name in shares[1]):
        first, second = shares[0][name], shares[1][name]
        yield _Movement(name, f"{first:.2%}", f"{second:.2%}", abs(first - second), SHARE)


def _shares(manifest: Manifest, split_name: str, name: str) -> dict[str, float]:
    """Category ids are counted one by one, and so are missing values if single elements can be missing."""
    split, feature = manifest.splits[split_name], manifest.features[name]
    statistics = split.statistics_of(name)
    records = sum(part.num_examples for part in split.parts or ()) or split.num_examples
    elements = (statistics.lengths.total if statistics.lengths else records) * math.prod(feature.step_shape)
    by_element = statistics.hashed is not None or (feature.present and manifest.features[feature.present].shape)
    shares = {"missing": statistics.missing / ((elements if by_element else records) or 1)}
    if statistics.hashed is not None:
        shares["hashed"] = statistics.hashed / (elements or 1)
    if (rate := figures.unknown_rate(statistics)) is not None:
        shares["unknown tokens"] = rate
    return shares


def _of_counts(before: Mapping[str, int], after: Mapping[str, int]) -> _Movement:
    """The share of the records that would have to change their value. It names the value that moved most."""
    totals = sum(before.values()), sum(after.values())
    shares = {name: (before.get(name, 0) / totals[0], after.get(name, 0) / totals[1]) for name in {**before, **after}}
    moves = {name: abs(first - second) for name, (first, second) in shares.items()}
    name = max(moves, key=lambda each: round(moves[each], 12))
    first, second = (f"{share:.2%}" for share in shares[name])
    return _Movement(f"share of {quote(name)}", first, second, sum(moves.values()) / 2, TOTAL_VARIATION)


def _of_moments(before: Moments, after: Moments) -> Iterator[_Movement]:
    """The Wasserstein distance between normal distributions with these moments, over their pooled deviation.

    Of an array, it gives the element that moved most. A constant that became another has no deviation to be measured
    in, and gets the distance 2, as if the two were one population.
    """

    def distance(at: int) -> float:
        moved = math.hypot(before.mean[at] - after.mean[at], before.std[at] - after.std[at])
        pooled = math.hypot(before.std[at], after.std[at]) / math.sqrt(2)
        return moved / pooled if pooled else 2.0 * (moved > 0)

    def text(moments: Moments, at: int) -> str:
        return f"{moments.mean[at]:,.4g} ± {moments.std[at]:,.4g}"

    seen = [at for at in range(len(before.mean)) if all(each.count[at % len(each.count)] for each in (before, after))]
    if seen:
        at = max(seen, key=distance)
        name = "mean" + f" of element {at:,}" * (len(before.mean) > 1)
        yield _Movement(name, text(before, at), text(after, at), distance(at), DEVIATIONS)


def _of_lengths(name: str, before: Lengths, after: Lengths) -> _Movement:
    """The largest difference between the shares of the records that are up to some length."""
    counts = dict(before.histogram), dict(after.histogram)
    totals, gap, largest = [sum(each.values()) or 1 for each in counts], 0.0, 0.0
    for length in sorted({*counts[0], *counts[1]}):
        gap += counts[0].get(length, 0) / totals[0] - counts[1].get(length, 0) / totals[1]
        largest = max(largest, abs(gap))
    means = (f"{each.total / total:,.1f}" for each, total in zip((before, after), totals, strict=True))
    return _Movement(f"mean {name}", next(means), next(means), largest, KOLMOGOROV_SMIRNOV)
