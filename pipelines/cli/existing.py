"""The commands for shards and datasets that already exist."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import click

from shardwright.pipelines.cli import flags
from shardwright.pipelines.cli.command import JobCommand
from shardwright.pipelines.cli.flags import flag
from shardwright.pipelines.core.declarations import Command
from shardwright.schemas.console import as_flag, show
from shardwright.schemas.errors import ShardwrightError, UsageError, spell_options

_manifest = click.argument("manifest")


@click.command()
@_manifest
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect(manifest: str, as_json: bool) -> None:
    """Describe a dataset from its manifest alone."""
    from shardwright.pipelines.cli import description, summary
    from shardwright.pipelines.inspect import inspection
    from shardwright.schemas.format.manifest import Dataset

    dataset = Dataset.open(manifest)
    if as_json:
        click.echo(json.dumps(inspection.as_json(dataset), indent=2))
    else:
        for line in [*summary.dataset_summary(dataset, max_features=None), *description.describe(dataset)]:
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
    text="A feature that holds those ids.",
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


COMMANDS = [inspect, head, verify, report, adopt]
