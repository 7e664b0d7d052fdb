"""What commands print about their results. A dataset is described from its manifest alone."""

from collections.abc import Iterator

from shardwright.pipelines.dataset import figures
from shardwright.schemas.features.base import DatasetView
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.format.statistics import Packing
from shardwright.schemas.formatting import counted, size_text, table

_MAX_FEATURES = 50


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
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in rows.skipped_because.items())
    yield (
        f"Rows: {read} = {rows.written:,} written + {rows.rejected:,} rejected + {rows.skipped:,} skipped"
        + (f" ({reasons})" if reasons else "")
    )
    if conflicts := manifest.label_conflicts:
        yield f"Labels: {conflicts:,} rows are kept that have the inputs of another row, and a different label"
    if manifest.rejects:
        more = f" and {counted(len(manifest.rejects) - 1, 'more file')}" if manifest.rejects[1:] else ""
        yield f"Rejects: {dataset.path(manifest.rejects[0])}{more}"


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
        classes = feature.classes or {key for part in parts for key in part.class_counts or ()}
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
