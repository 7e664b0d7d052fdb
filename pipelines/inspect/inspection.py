"""`prep inspect`: describe a dataset from its manifest, without opening any other file."""

from typing import Any

from shardwright.pipelines.dataset import figures
from shardwright.schemas.format.manifest import Dataset, Split
from shardwright.schemas.format.statistics import Statistics

PERCENTILES = (50, 90, 99)


def as_json(dataset: Dataset) -> dict[str, Any]:
    """Scripts read this, so fields may be added, but existing ones must not change."""
    manifest = dataset.manifest
    return {
        "features": {
            name: feature.model_dump(mode="json", exclude_none=True) for name, feature in manifest.features.items()
        },
        "label": manifest.label,
        "splits": {name: _split_json(split) for name, split in manifest.splits.items()},
        "vocabulary_size": manifest.vocabulary.size if manifest.vocabulary else None,
        "rows": manifest.rows.model_dump(mode="json", exclude_none=True),
        "rejects": [file.path for file in manifest.rejects],
        "adopted": bool(manifest.adopted),
    } | ({"sources": [source.model_dump() for source in manifest.sources]} if manifest.sources else {})


def _split_json(split: Split) -> dict[str, Any]:
    parts = [
        {"source": part.source, "num_examples": count, "passes": count / part.num_examples}
        for part, count in zip(split.parts or (), figures.examples_by_part(split), strict=True)
    ]
    return {
        "num_examples": split.num_examples,
        "num_shards": len(split.shards),
        "num_bytes": split.num_bytes,
        "statistics": {name: _statistics_json(part) for name, part in split.statistics.items()},
    } | ({"parts": parts} if parts else {})


def _statistics_json(statistics: Statistics) -> dict[str, Any]:
    fields: dict[str, Any] = {"missing": statistics.missing}
    if lengths := statistics.lengths:
        histogram = figures.LengthHistogram([lengths])
        fields["lengths"] = {
            "min": lengths.min,
            "mean": lengths.total / histogram.records,
            **{f"p{percent}": histogram.percentile(percent) for percent in PERCENTILES},
            "max": lengths.max,
            "truncated": lengths.truncated,
        }
    if (rate := figures.unknown_rate(statistics)) is not None:
        fields["unknown_rate"] = rate
    if statistics.packing:
        fields["packing"] = statistics.packing.model_dump()
    if statistics.class_counts is not None:
        fields["class_counts"] = statistics.class_counts
    return fields
