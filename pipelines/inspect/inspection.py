"""`prep inspect`: describe a dataset from its manifest, without opening any other file."""

from collections.abc import Iterator
from typing import Any

from shardwright.pipelines.dataset import figures
from shardwright.schemas.errors import quote
from shardwright.schemas.format.manifest import Dataset, Manifest, Split
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.formatting import counted, table

_MAX_CLASSES = 30
_PERCENTILES = (50, 90, 99)


def describe(dataset: Dataset) -> Iterator[str]:
    """The lines that follow the dataset's summary: the lengths of its sequences, and the counts of its classes."""
    manifest = dataset.manifest
    if manifest.adopted:
        yield "Adopted: another program wrote the shards"
        for name, count in figures.absent_counts(manifest).items():
            yield f"  {quote(name)} is absent from {count:,} of the records, where it reads as empty"
    for name in manifest.main_features:
        yield from _lengths(manifest, name)
    yield from _classes(manifest)


def as_json(dataset: Dataset) -> dict[str, Any]:
    """The object that `prep inspect --json` prints. Fields may be added, but existing ones must not change."""
    manifest = dataset.manifest
    return {
        "features": {
            name: feature.model_dump(mode="json", exclude_none=True) for name, feature in manifest.features.items()
        },
        "label": manifest.label,
        "splits": {name: _split_json(split) for name, split in manifest.splits.items()},
        "vocabulary_size": manifest.vocabulary.size if manifest.vocabulary else None,
        "rows": manifest.rows.model_dump(mode="json"),
        "rejects": [file.path for file in manifest.rejects],
        "adopted": bool(manifest.adopted),
    }


def _split_json(split: Split) -> dict[str, Any]:
    return {
        "num_examples": split.num_examples,
        "num_shards": len(split.shards),
        "num_bytes": split.num_bytes,
        "statistics": {name: _statistics_json(part) for name, part in split.statistics.items()},
    }


def _statistics_json(statistics: Statistics) -> dict[str, Any]:
    fields: dict[str, Any] = {"missing": statistics.missing}
    if lengths := statistics.lengths:
        histogram = figures.LengthHistogram([lengths])
        fields["lengths"] = {
            "min": lengths.min,
            "mean": lengths.total / histogram.records,
            **{f"p{percent}": histogram.percentile(percent) for percent in _PERCENTILES},
            "max": lengths.max,
            "truncated": lengths.truncated,
        }
    if (rate := figures.unknown_rate(statistics)) is not None:
        fields["unknown_rate"] = rate
    if statistics.class_counts is not None:
        fields["class_counts"] = statistics.class_counts
    return fields


def _lengths(manifest: Manifest, name: str) -> Iterator[str]:
    if not (lengths := figures.lengths_by_split(manifest, name)):
        return
    has_tokens = bool(manifest.features[name].tokens)
    rows = [["", "min", *(f"{percent}%" for percent in _PERCENTILES), "max", "cut", *["unknown"] * has_tokens]]
    for split, part in lengths.items():
        percentiles = map(figures.LengthHistogram([part]).percentile, _PERCENTILES)
        rate = figures.unknown_rate(manifest.splits[split].statistics_of(name)) or 0
        numbers = [f"{number:,}" for number in (part.min, *percentiles, part.max, part.truncated)]
        rows.append([split, *numbers, *[f"{rate:.2%}"] * has_tokens])
    yield f"Lengths of {quote(name)}"
    yield from table(rows, right=range(1, len(rows[0])))


def _classes(manifest: Manifest) -> Iterator[str]:
    if not (balance := figures.class_balance(manifest)):
        return
    totals, shown = figures.split_totals(balance), figures.most_common_classes(balance, _MAX_CLASSES)
    rows = [["", *(cell for split in manifest.splits for cell in (split, ""))]]
    for name in shown:
        cells = ((f"{n:,}", f"{n / totals[split]:.1%}" if n else "") for split, n in balance[name].items())
        rows.append([name, *(cell for pair in cells for cell in pair)])
    yield f"Classes of {quote(manifest.label)}"
    yield from table(rows, right=range(1, len(rows[0])))
    if len(shown) < len(balance):
        yield f"  ...and {counted(len(balance) - len(shown), 'other class')}, which `prep inspect --json` lists"
