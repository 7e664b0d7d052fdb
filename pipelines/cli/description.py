"""The tables that `prep inspect` prints after a dataset's summary."""

from collections.abc import Iterator

from shardwright.pipelines.dataset import figures
from shardwright.pipelines.inspect.inspection import PERCENTILES
from shardwright.schemas.errors import quote
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.formatting import counted, table

_MAX_CLASSES = 30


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
    yield f"Lengths of {quote(name)}" + ", in samples" * bool(manifest.features[name].sample_rate)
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
