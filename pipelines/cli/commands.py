"""The commands of `prep`. Each imports what it needs, so that none waits for another's libraries."""

import json
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import click

from shardwright.pipelines.cli import flags
from shardwright.pipelines.cli.command import JobCommand
from shardwright.pipelines.cli.flags import flag
from shardwright.pipelines.core.declarations import Command
from shardwright.schemas.console import as_flag, show
from shardwright.schemas.errors import ShardwrightError, UsageError, quote, spell_options

_inputs = click.argument("inputs", nargs=-1, metavar="INPUT...")
_manifest = click.argument("manifest")
_WEIGHT = r"(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:e[-+]?[0-9]{1,2})?"


@click.command("build-vocab", cls=JobCommand)
@_inputs
@flag("--output", required=True, metavar="FILE", help="The vocabulary file, or for a BPE a tokenizer.json.")
@flags.of(Command.BUILD_VOCAB, label="A column that is not text to count, or the word first for each line's label.")
def build_vocab(**keywords: Any) -> Iterable[str]:
    """Count the tokens in files, folders or globs, and write a vocabulary."""
    from shardwright.pipelines import api
    from shardwright.pipelines.cli import summary

    result = api.build_vocab(**keywords)
    is_bpe = keywords.get("tokenizer") == "bpe"
    return summary.vocabulary_summary(result.path, result.size, is_bpe) if result.is_finished else []


@click.command("to-tfrecord", cls=JobCommand)
@_inputs
@flag("--output", required=True, metavar="DIR", help="The dataset's folder.")
@flags.split_inputs
@flags.of(Command.TO_TFRECORD)
def to_tfrecord(**keywords: Any) -> Iterable[str]:
    """Convert text, tables, arrays, media or a dataset to shards, indexes and a manifest."""
    from shardwright.pipelines import api
    from shardwright.pipelines.cli import summary
    from shardwright.schemas.format.manifest import Dataset

    result = api.to_tfrecord(**keywords)
    return summary.dataset_summary(Dataset.open(result.manifest_path)) if result.is_finished else []


@click.command("infer-schema", cls=JobCommand)
@_inputs
@flag("--output", required=True, metavar="FILE", help="The schema file, in JSON.")
@flags.split_inputs
@flags.of(Command.INFER_SCHEMA)
def infer_schema(inputs: Any, output: str, **keywords: Any) -> Iterable[str]:
    """Write the types that to-tfrecord would infer, to edit and pass as --schema."""
    from shardwright.pipelines.build import schema_job
    from shardwright.pipelines.cli import summary
    from shardwright.pipelines.core.keywords import make_execution, make_request

    request = make_request(inputs, output, keywords | {"vocab": "auto" if "text" in keywords else None})
    is_finished = schema_job.run(request, make_execution(keywords), keywords["progress"])
    return summary.schema_summary(output) if is_finished else []


@click.command()
@_manifest
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect(manifest: str, as_json: bool) -> None:
    """Describe a dataset from its manifest alone."""
    from shardwright.pipelines.cli import summary
    from shardwright.schemas.format.manifest import Dataset

    dataset = Dataset.open(manifest)
    if as_json:
        click.echo(json.dumps(summary.dataset_json(dataset), indent=2))
    else:
        for line in [*summary.dataset_summary(dataset, max_features=None), *summary.dataset_details(dataset)]:
            show(line)


@click.command()
@click.argument("before", metavar="MANIFEST")
@click.argument("after", metavar="MANIFEST")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def diff(before: str, after: str, as_json: bool) -> None:
    """Say what changed from one dataset to another, from their manifests alone."""
    from shardwright.pipelines.cli import diff_summary
    from shardwright.pipelines.dataset.diff import compare
    from shardwright.schemas.format.manifest import Dataset

    found = compare(Dataset.open(before).manifest, Dataset.open(after).manifest)
    if as_json:
        click.echo(diff_summary.as_json(found))
    else:
        for line in diff_summary.as_lines(found):
            show(line)


@click.command()
@_manifest
@click.option(
    "-n", "count", type=click.IntRange(min=0), default=10, metavar="N", help="Number of records (default: 10)."
)
@click.option("--split", metavar="NAME", help="The split to read (default: train, or else the first).")
@click.option("--start", type=int, default=0, metavar="N", help="Index of the first record, from 0. The last is -1.")
@click.option("--json", "as_json", is_flag=True, help="Print one object on each line, with the stored values.")
def head(manifest: str, count: int, split: str | None, start: int, as_json: bool) -> None:
    """Print records, with ids as tokens and labels as names."""
    from shardwright.pipelines.dataset import browsing
    from shardwright.schemas.features.base import DatasetView
    from shardwright.schemas.format.manifest import Dataset

    dataset = Dataset.open(manifest)
    split, view = split or next(iter(dataset.manifest.splits)), DatasetView(dataset)
    for position, record in browsing.read_records(dataset, split, start, count):
        for line in [browsing.as_json(record)] if as_json else browsing.record_lines(view, split, position, record):
            show(line)


@click.command()
@_manifest
@click.option("--output", required=True, metavar="FILE", help="The file to write: .parquet, .jsonl or .csv.")
@click.option("--split", metavar="NAME", help="The split to write (default: train, or else the first).")
@click.option("--overwrite", is_flag=True, help="Replace the file if it is already there.")
def export(manifest: str, output: str, split: str | None, overwrite: bool) -> None:
    """Write a split as one table, with classes by name and tokens as text and ids."""
    from shardwright.pipelines.cli.progress import showing_progress
    from shardwright.pipelines.dataset import export
    from shardwright.schemas.format.manifest import Dataset

    first, *others = (dataset := Dataset.open(manifest)).manifest.splits
    with showing_progress() as progress:
        lines = export.export(dataset, split or first, output, overwrite, progress)
    if others and not split:
        lines.append(f"  The dataset also has {', '.join(others)}, which --split chooses.")
    for line in lines:
        show(line)


@click.command(cls=JobCommand)
@_manifest
@flag("--quick", is_flag=True, help="Check only that each file exists and has the right size.")
@flag("--work-dir", metavar="DIR", help="A folder for the job's own files. A cluster needs one that it can write.")
@flags.of(Command.VERIFY)
def verify(manifest: str, quick: bool, work_dir: str | None = None, **keywords: Any) -> Iterable[str]:
    """Check every file of a dataset, or of a mixture's sources, and list the damaged ones."""
    from shardwright.pipelines.verify import damage
    from shardwright.schemas.format.manifest import Dataset
    from shardwright.schemas.format.mixture import open_sources
    from shardwright.schemas.formatting import counted

    def damage_in(dataset: Dataset) -> list[damage.Damage]:
        if quick:
            return damage.check_sizes(dataset)
        from shardwright.pipelines.core.keywords import make_execution
        from shardwright.pipelines.verify import job

        return job.run(dataset, work_dir, make_execution(keywords), keywords["progress"])

    given = Dataset.open(manifest)
    datasets = open_sources(given) if given.manifest.sources else [given]
    by_dataset = list(map(damage_in, datasets))

    def verdicts() -> Iterator[str]:
        for dataset, own in zip(datasets, by_dataset, strict=True):
            yield from [f"Source {dataset.location}"] * (dataset is not given)
            yield from damage.verdict(dataset, own, sizes_only=quick)

    def fail_if_damaged() -> None:
        if found := [each for own in by_dataset for each in own]:
            raise ShardwrightError(
                f"{manifest}: {counted(len(found), 'damaged file')}. Restore from a copy, or prepare the dataset "
                "again with --overwrite."
            )

    # This runs after the lines are printed, and also if the reader of a pipe has left before the last of them.
    click.get_current_context().call_on_close(fail_if_damaged)
    return verdicts()


@click.command()
@_manifest
@click.option("--output", required=True, metavar="FILE", help="The page to write, such as report.html.")
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="Read about N records of each split (default: up to 5 million records and 1 GB).",
)
def report(manifest: str, output: str, sample: int | None) -> None:
    """Write one HTML page of histograms, samples and warnings."""
    from shardwright.pipelines.cli.progress import showing_progress
    from shardwright.pipelines.report import page
    from shardwright.schemas.format.manifest import Dataset

    if not output.lower().endswith((".html", ".htm")):
        raise UsageError(f"--output {output} is not the name of a page. Give one like report.html.")
    with showing_progress() as progress:
        warnings = page.write_report(
            Dataset.open(manifest), output, sample, progress, lambda text: spell_options(text, as_flag)
        )
    show(f"Wrote {output}")
    for warning in warnings:
        show(f"  warning: {warning}")


@click.command(cls=JobCommand)
@click.argument("inputs", nargs=-1, metavar="FILE...")
@flag("--output", required=True, metavar="DIR", help="The folder for the manifest and indexes. It may hold FILEs.")
@flags.split_inputs
@flags.of(
    Command.ADOPT,
    label="The feature to predict.",
    schema="The features to use, with any types, shapes and class names.",
    types="The type of a feature, such as image=uint8[28,28] for raw bytes.",
    drop="Leave these features out of the manifest. Names may be globs.",
    vocab="The vocabulary or tokenizer.json that made the records' ids.",
    text="A feature that holds ids of the vocabulary.",
    tokenizer="How the text was split. The default is word.",
    split="Divide the files of train, as in train=0.8,dev=0.2.",
    seed="The seed for that division. The default is 0.",
)
def adopt(inputs: Any, output: str, **keywords: Any) -> Iterable[str]:
    """Count and index TFRecord files that another program wrote, without moving them."""
    from shardwright.pipelines.adopt import job
    from shardwright.pipelines.cli import summary
    from shardwright.pipelines.core.keywords import make_execution, make_request
    from shardwright.schemas.format.manifest import Dataset

    is_finished = job.run(make_request(inputs, output, keywords), make_execution(keywords), keywords["progress"])
    return summary.dataset_summary(Dataset.open(output)) if is_finished else []


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="MANIFEST=WEIGHT...")
@click.option("--output", required=True, metavar="FILE", help="The file to write, such as mix.json.")
@click.option(
    "--examples",
    type=click.IntRange(min=1),
    metavar="N",
    help="Examples in an epoch of train (default: as many as the sources have together).",
)
@click.option(
    "--reweight",
    multiple=True,
    metavar="POSITION=W1,W2",
    help="From this example of the epoch on, use these weights. May be repeated.",
)
def mix(sources: tuple[str, ...], output: str, examples: int | None, reweight: tuple[str, ...]) -> None:
    """Weigh datasets in one small file, which is read wherever a manifest is."""
    from shardwright.pipelines.cli import summary
    from shardwright.pipelines.dataset import mixing
    from shardwright.schemas.format.manifest import Dataset

    pairs = [_parsed(text, f"(.+)=({_WEIGHT})", "a dataset and its weight, as in data/books=0.3") for text in sources]
    weights = {0: [Fraction(weight) for _, weight in pairs]}
    for text in reweight:
        start, listed = _parsed(text, f"([0-9]{{1,30}})=({_WEIGHT}(?:,{_WEIGHT})*)", "new weights, as in 50000=0.9,0.1")
        if int(start) in weights:
            raise UsageError(f"The weights from position {int(start):,} on are given twice. Give them once.")
        weights[int(start)] = list(map(Fraction, listed.split(",")))
    mixing.write_mixture([location for location, _ in pairs], weights, output, examples)
    for line in summary.dataset_summary(Dataset.open(output)):
        show(line)


def _parsed(text: str, pattern: str, expected: str) -> tuple[str, str]:
    if not (match := re.fullmatch(pattern, text, re.DOTALL)):
        raise UsageError(f"{quote(text)} cannot be used. Give {expected}.")
    return match[1], match[2]


COMMANDS = [build_vocab, to_tfrecord, infer_schema, mix, inspect, diff, head, export, verify, report, adopt]
