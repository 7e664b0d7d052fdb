"""The `prep` command. Each subcommand parses, calls a library function, and prints."""

from collections.abc import Iterable
from typing import Any

import click

from shardwright.pipelines import flags
from shardwright.pipelines.flags import PipelineCommand, flag, section
from shardwright.pipelines.tools.commands import COMMANDS
from shardwright.schemas.console import Commands, show

inputs = click.argument("inputs", nargs=-1, metavar="INPUT...")


def _show_all(lines: Iterable[str]) -> None:
    for line in lines:
        show(line)


@click.group(
    cls=Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="shardwright")
def main() -> None:
    """Turn raw files into TFRecord shards with a counted manifest."""


@main.command("build-vocab", cls=PipelineCommand)
@inputs
@section(
    "Files",
    flag("--output", required=True, metavar="FILE", help="The vocabulary. Its sidecar goes beside it."),
    flags.TEXT,
)
@flags.tokens
@flags.reading
@flags.running
def build_vocab(**values: Any) -> None:
    """Count the tokens in files, folders or globs, and write a vocabulary."""
    from shardwright.pipelines import launch, summary

    request = flags.parse_request(values | {"vocab": "auto", "columns": values["text"]})
    if sidecar := launch.build_vocabulary(request, flags.parse_execution(values)):
        _show_all(summary.vocabulary_summary(request.output, sidecar))


@main.command("to-tfrecord", cls=PipelineCommand)
@inputs
@section(
    "Files",
    flag("--output", required=True, metavar="DIR", help="The dataset's folder."),
    flags.SPLIT_INPUTS,
    flag("--schema", metavar="FILE", help="Types from `prep infer-schema`, instead of inferring them."),
    flag("--like", metavar="MANIFEST", help="Use that dataset's schema, vocabulary and class ids."),
    flag("--append", is_flag=True, help="Add the inputs that the dataset does not have yet."),
    flag("--overwrite", is_flag=True, help="Replace a dataset that is already there."),
)
@flags.features
@section(
    "Vocabulary",
    flag("--vocab", metavar="FILE|auto", help="A vocabulary or tokenizer.json, or auto to build one from train."),
    flag(
        "--vocab-format",
        type=click.Choice(["tokens", "counts"]),
        help="Whether FILE's lines end in a count (detected).",
    ),
    flag("--embeddings", metavar="FILE", help="GloVe, word2vec or EKLAVYA vectors, to store with the dataset."),
)
@flags.tokens
@section(
    "Splits and order",
    flag("--split", metavar="NAME=N,...", help="Divide train, as in train=0.8,dev=0.2 or train=rest,dev=5000."),
    flag(
        "--split-by",
        type=click.Choice(["row", "stretch", "document"]),
        help="What stays together (stretch for ordered text, else row).",
    ),
    flag("--stratify", is_flag=True, help="Give each split the same shares of the classes."),
    flag("--group", metavar="COLUMN", help="Keep rows with one value of this column in one split."),
    flag("--documents", type=click.Choice(["file", "blank-line", "line"]), help="What ends a document in text (file)."),
    flag("--shuffle", is_flag=True, help="Shuffle each split as a whole."),
    flag("--seed", type=int, metavar="N", help="For splits and the shuffle (0)."),
    flag("--shard-size", metavar="SIZE", help="The most in a shard, before compression (128MB)."),
    flag("--compression", type=click.Choice(["none", "gzip"]), help="Of the shards (none)."),
)
@flags.reading
@flags.running
def to_tfrecord(**values: Any) -> None:
    """Convert text, tables or arrays to shards, indexes and a manifest."""
    from shardwright.pipelines import launch, summary

    if dataset := launch.to_tfrecord(flags.parse_request(values), flags.parse_execution(values)):
        _show_all(summary.dataset_summary(dataset))


@main.command("infer-schema", cls=PipelineCommand)
@inputs
@section(
    "Files",
    flag("--output", required=True, metavar="FILE", help="The schema, in JSON."),
    flags.SPLIT_INPUTS,
    flag("--overwrite", is_flag=True, help="Replace a file that is already there."),
)
@flags.features
@flags.reading
@flags.running
def infer_schema(**values: Any) -> None:
    """Write the types that to-tfrecord would infer, to edit and pass as --schema."""
    from shardwright.pipelines import launch
    from shardwright.schemas import formatting

    request = flags.parse_request(values | {"vocab": "auto" if values["text"] else None})
    if schema := launch.infer_schema(request, flags.parse_execution(values)):
        show(f"Wrote {request.output}")
        _show_all(formatting.table([(name, str(feature)) for name, feature in schema.stored_features().items()]))
