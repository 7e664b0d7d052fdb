"""The commands of `prep` for a dataset that exists. Each parses, calls a library function, and prints."""

import json
from typing import Any

import click

from shardwright.pipelines import flags
from shardwright.pipelines.flags import PipelineCommand, flag, section
from shardwright.schemas.console import show
from shardwright.schemas.errors import ShardwrightError, UsageError

manifest = click.argument("manifest")


@click.command()
@manifest
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect(manifest: str, as_json: bool) -> None:
    """Describe a dataset from its manifest alone."""
    from shardwright.pipelines.tools import inspection
    from shardwright.schemas.format.manifest import Dataset

    dataset = Dataset.open(manifest)
    if as_json:
        click.echo(json.dumps(inspection.as_json(dataset), indent=2))
    else:
        for line in inspection.describe(dataset):
            show(line)


@click.command()
@manifest
@click.option("-n", "count", type=click.IntRange(min=0), default=10, metavar="N", help="How many records (10).")
@click.option("--split", metavar="NAME", help="Which split (train, or else the first).")
@click.option("--start", type=int, default=0, metavar="N", help="The first record, from 0. -1 is the last.")
@click.option("--json", "as_json", is_flag=True, help="Print an object a line, with the stored values.")
def head(manifest: str, count: int, split: str | None, start: int, as_json: bool) -> None:
    """Print records, with ids as tokens and labels as names."""
    from shardwright.pipelines.tools import browsing
    from shardwright.schemas.format.manifest import Dataset

    dataset = Dataset.open(manifest)
    split, wording = split or next(iter(dataset.manifest.splits)), browsing.Wording(dataset)
    for position, record in browsing.read_records(dataset, split, start, count):
        for line in [browsing.as_json(record)] if as_json else wording.lines(split, position, record):
            show(line)


@click.command(cls=PipelineCommand)
@manifest
@section("Checks", flag("--quick", is_flag=True, help="Check only that each file is there, with its size."))
@section(
    flags.RUNNING,
    flags.WORKERS,
    flags.RUNNER,
    flag("--work-dir", metavar="DIR", help="For the job's own files. A cluster needs one that it can write."),
)
def verify(manifest: str, quick: bool, work_dir: str | None, **values: Any) -> None:
    """Check every file of a dataset, and list the damaged ones."""
    from shardwright.pipelines.tools import damage
    from shardwright.schemas.format.manifest import Dataset
    from shardwright.schemas.formatting import counted

    dataset = Dataset.open(manifest)
    if quick:
        found = damage.check_sizes(dataset)
    else:
        from shardwright.pipelines.tools import verification

        found = verification.verify(dataset, flags.parse_execution(values | {"no_wait": False}), work_dir)
    for line in damage.verdict(dataset, found, sizes_only=quick):
        show(line)
    if found:
        raise ShardwrightError(
            f"{manifest}: {counted(len(found), 'damaged file')}. Restore from a copy, or prepare the dataset "
            "again with --overwrite."
        )


@click.command()
@manifest
@click.option("--output", required=True, metavar="FILE", help="The page, such as report.html.")
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="Read about N records of each split (as many as fit 5 million and 1 GB).",
)
def report(manifest: str, output: str, sample: int | None) -> None:
    """Write one HTML page of histograms, samples and warnings."""
    from shardwright.pipelines.tools import reporting
    from shardwright.schemas.format.manifest import Dataset

    if not output.lower().endswith((".html", ".htm")):
        raise UsageError(f"--output {output} is not the name of a page. Give one like report.html.")
    warnings = reporting.write_report(Dataset.open(manifest), output, sample)
    show(f"Wrote {output}")
    for warning in warnings:
        show(f"  warning: {warning}")


@click.command(cls=PipelineCommand)
@click.argument("inputs", nargs=-1, metavar="FILE...")
@section(
    "Files",
    flag("--output", required=True, metavar="DIR", help="For the manifest and indexes. It may hold the files."),
    flags.SPLIT_INPUTS,
    flag("--overwrite", is_flag=True, help="Replace a dataset that is already there."),
)
@section(
    "Features (inferred unless named)",
    flag("--label", metavar="FEATURE", help="What is to be predicted."),
    flag("--schema", metavar="FILE", help="The features to use, with any types, shapes and class names."),
    flag("--type", "types", multiple=True, metavar="NAME=TYPE", help="Such as image=uint8[28,28] for raw bytes."),
    flag("--drop", multiple=True, metavar="A,B", help="Leave these out of the manifest. Names may be globs."),
)
@section(
    "Vocabulary",
    flag("--vocab", metavar="FILE", help="The vocabulary or tokenizer.json that made the records' ids."),
    flag("--text", multiple=True, metavar="FEATURE", help="A feature that holds those ids."),
    flags.TOKENIZER,
    flags.KEEP_CASE,
)
@section(
    "Splits",
    flag("--split", metavar="NAME=X,...", help="Divide the files of train, as in train=0.8,dev=0.2."),
    flag("--seed", type=int, metavar="N", help="For that division (0)."),
)
@flags.running
def adopt(**values: Any) -> None:
    """Count and index TFRecord files that another program wrote, where they are."""
    from shardwright.pipelines import summary
    from shardwright.pipelines.adopt import planning

    if dataset := planning.adopt(flags.parse_request(values), flags.parse_execution(values)):
        for line in summary.dataset_summary(dataset):
            show(line)


COMMANDS = [inspect, head, verify, report, adopt]
