"""What commands print about their results. A dataset is described from its manifest alone."""

from collections.abc import Iterator
from typing import Any

from shardwright.pipelines.dataset import drops, figures, output_folder
from shardwright.schemas.errors import quote
from shardwright.schemas.features.base import DatasetView
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.manifest import Dataset, Manifest, Split
from shardwright.schemas.format.statistics import Packing, Statistics
from shardwright.schemas.formatting import counted, size_text, table

_MAX_FEATURES = 50
_MAX_CLASSES = 30
_MAX_INLINE_REASONS = 56
"""In characters. More get a table."""
PERCENTILES = (50, 90, 99)


def schema_summary(path: str) -> Iterator[str]:
    from shardwright.schemas.features.schema import read_schema

    yield f"Wrote {path}"
    yield from table([(name, str(feature)) for name, feature in read_schema(path).stored_features().items()])


def vocabulary_summary(path: str, size: int, is_bpe: bool) -> Iterator[str]:
    from shardwright.pipelines.text.vocabulary_files import read_sidecar

    yield f"Wrote {path}"
    if is_bpe:
        yield f"  {size:,} ids: the 256 bytes, the merges, and last the end token"
        return
    sidecar = read_sidecar(path)
    counts, seen = sidecar.counts or (), sidecar.tokens_seen or 0
    covered = seen - (0 if sidecar.unk_id is None else counts[sidecar.unk_id])
    yield from table(
        [
            ("tokens seen", f"{seen:,}"),
            ("tokens kept", f"{sum(map(bool, counts[2:])):,} distinct, after [PAD] and [UNK]"),
            ("coverage", f"{covered / seen:.2%} ({seen - covered:,} of the tokens seen are unknown)"),
        ]
    )


def dataset_summary(dataset: Dataset, max_features: int | None = _MAX_FEATURES) -> Iterator[str]:
    manifest = dataset.manifest
    yield f"{'Mixture' if manifest.sources else 'Dataset'} {dataset.location}"
    yield from _mixed_splits(manifest) if manifest.sources else _splits(manifest)
    yield "Features"
    names, view = manifest.main_features, DatasetView(dataset)
    shown = [
        name for number, name in enumerate(names) if number < (max_features or len(names)) or name == manifest.label
    ]
    yield from table([(name, str(manifest.features[name]), "; ".join(_facts(view, name))) for name in shown])
    if len(shown) < len(names):
        yield f"  ...and {len(names) - len(shown):,} more, which `prep inspect` lists"
    if vocabulary := manifest.vocabulary:
        rules = vocabulary.tokenizer
        facts = [f"{vocabulary.size:,} ids", f"by the {rules.name} tokenizer", *["lower-cased"] * rules.lowercase]
        if vocabulary.eos_id is not None:
            facts.append(f"with id {vocabulary.eos_id} after each text")
        yield f"Vocabulary: {', '.join(facts)}"
        if vectors := vocabulary.embeddings:
            coverage = f"{vectors.found:,} tokens ({vectors.found / vocabulary.size:.1%})"
            yield f"Embeddings: {vectors.dimension:,} wide, with vectors for {coverage}"
    if transform := manifest.transform:
        yield f"Transform: {transform.name} ({transform.fingerprint})"
    if manifest.sources:
        return
    rows = manifest.rows
    read = f"{rows.read - rows.added:,} read + {rows.added:,} added" if rows.added else f"{rows.read:,} read"
    skipped = {reason: count for reason, count in drops.funnel(manifest).items() if reason in rows.skipped_because}
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in skipped.items())
    yield (
        f"Rows: {read} = {rows.written:,} written + {rows.rejected:,} rejected + {rows.skipped:,} skipped"
        + (f" ({reasons})" if 0 < len(reasons) <= _MAX_INLINE_REASONS else "")
    )
    if len(reasons) > _MAX_INLINE_REASONS:
        yield from table([(reason, f"{count:,}") for reason, count in skipped.items()], right=(1,))
    if hits := drops.benchmark_hits(manifest):
        yield "Rows of train that matched each benchmark"
        yield from table([(name, f"{count:,}") for name, count in hits.items()], right=(1,))
    if conflicts := manifest.label_conflicts:
        yield f"Labels: {conflicts:,} rows are kept that have the inputs of another row, and a different label"
    for title, files in (
        ("Label map", output_folder.job_files(manifest, output_folder.LABEL_MAP)),
        ("Rejects", manifest.rejects),
        ("Dropped", output_folder.job_files(manifest, drops.DROPPED_ROWS)),
    ):
        if files:
            more = f" and {counted(len(files) - 1, 'more file')}" if files[1:] else ""
            yield f"{title}: {dataset.path(files[0])}{more}"


def _splits(manifest: Manifest) -> Iterator[str]:
    rows = [
        (
            name,
            counted(split.num_examples, "example"),
            counted(len(split.shards), "shard"),
            size_text(split.num_bytes),
            counted(split.num_documents, "document") if split.num_documents else _packing_facts(split.packing),
        )
        for name, split in manifest.splits.items()
    ]
    return table(rows, right=(1, 2, 3))


def _mixed_splits(manifest: Manifest) -> Iterator[str]:
    names = [source.name for source in manifest.sources or ()]
    rows, changes = [], []
    for name, split in manifest.splits.items():
        rows.append([name, counted(split.num_examples, "example"), "", ""])
        for part, count in zip(split.parts or (), figures.examples_by_part(split), strict=True):
            passes = f"{count / part.num_examples:,.2f} passes over its {part.num_examples:,}" * bool(split.phases)
            rows.append(
                [f"  {names[part.source]}", counted(count, "example"), f"{count / split.num_examples:.1%}", passes]
            )
        for phase in split.phases if split.phases and split.phases[1:] else ():
            shares = (
                f"{source} {weight / sum(phase.weights):.1%}"
                for source, weight in zip(names, phase.weights, strict=True)
            )
            changes.append([f"from example {phase.start:,}", ", ".join(shares)])
    yield from table(rows, right=(1, 2))
    if changes:
        yield "Weights"
        yield from table(changes)


def _packing_facts(packing: Packing | None) -> str:
    if packing is None:
        return ""
    held = f"{counted(packing.documents, 'document')}, {counted(packing.tokens, 'token')}"
    return f"{held}, {counted(packing.cuts, 'cut')}, {packing.padding_share:.2%} padding"


def _facts(dataset: DatasetView, name: str) -> Iterator[str]:
    feature, parts = dataset.features[name], dataset.statistics(name)
    if name == dataset.manifest.label:
        classes = type_of(feature).classes(feature, {key for part in parts for key in part.class_counts or ()})
        yield f"the label, with {counted(len(classes), 'class')}" if classes else "the label"
    elif feature.input is False:
        yield "not an input"
    yield from type_of(feature).facts(dataset, name)
    if missing := sum(part.missing for part in parts):
        yield f"{missing:,} missing"
    if narrowed := sum(part.narrowed or 0 for part in parts):
        yield f"{counted(narrowed, 'value')} rounded to {feature.dtype}"
    if non_finite := sum(part.moments.non_finite for part in parts if part.moments):
        yield f"{non_finite:,} NaN or infinite"


def dataset_details(dataset: Dataset) -> Iterator[str]:
    """The lines that follow the dataset's summary: the lengths of its sequences, and the counts of its classes."""
    manifest = dataset.manifest
    if manifest.adopted:
        yield "Adopted: another program wrote the shards"
        for name, count in figures.absent_counts(manifest).items():
            yield f"  {quote(name)} is absent from {count:,} of the records, where it reads as empty"
    for name in manifest.main_features:
        yield from _lengths(manifest, name)
    yield from _classes(manifest)


def _lengths(manifest: Manifest, name: str) -> Iterator[str]:
    if not (lengths := figures.lengths_by_split(manifest, name)):
        return
    has_tokens = any(part.unknown_tokens is not None for part in figures.by_split(manifest, name).values())
    rows = [["", "min", *(f"{percent}%" for percent in PERCENTILES), "max", "cut", *["unknown"] * has_tokens]]
    for split, part in lengths.items():
        percentiles = map(figures.LengthHistogram([part]).percentile, PERCENTILES)
        rate = figures.unknown_rate(manifest.splits[split].statistics_of(name)) or 0
        numbers = [f"{number:,}" for number in (part.min, *percentiles, part.max, part.truncated)]
        rows.append([split, *numbers, *[f"{rate:.2%}"] * has_tokens])
    unit = type_of(manifest.features[name]).length_unit
    yield f"Lengths of {quote(name)}" + (f", in {unit}" if unit else "")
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


def dataset_json(dataset: Dataset) -> dict[str, Any]:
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
        "dropped": [file.path for file in output_folder.job_files(manifest, drops.DROPPED_ROWS)],
        "benchmark_hits": drops.benchmark_hits(manifest),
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
