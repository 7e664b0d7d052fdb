"""The commands that read raw files. Each returns the lines to print."""

from collections.abc import Iterable
from typing import Any

import click

from shardwright.pipelines.cli import flags
from shardwright.pipelines.cli.command import JobCommand
from shardwright.pipelines.cli.flags import choice, flag, section

_inputs = click.argument("inputs", nargs=-1, metavar="INPUT...")


@click.command("build-vocab", cls=JobCommand)
@_inputs
@section(
    "Files",
    flag("--output", required=True, metavar="FILE", help="The vocabulary file, or for a BPE a tokenizer.json."),
    flags.TEXT,
    flag("--label", metavar="COLUMN", help="A column that is not text to count, or `first` for each line's label."),
    flags.WHOLE_DOCUMENTS,
)
@flags.transforming
@flags.tokens
@flags.reading
@flags.running
def build_vocab(**keywords: Any) -> Iterable[str]:
    """Count the tokens in files, folders or globs, and write a vocabulary."""
    from shardwright.pipelines import api
    from shardwright.pipelines.cli import summary

    result = api.build_vocab(**keywords)
    return (
        summary.vocabulary_summary(result.path, result.size, keywords.get("tokenizer") == "bpe")
        if result.is_finished
        else []
    )


@click.command("to-tfrecord", cls=JobCommand)
@_inputs
@section(
    "Files",
    flag("--output", required=True, metavar="DIR", help="The dataset's folder."),
    flags.SPLIT_INPUTS,
    flag("--schema", metavar="FILE", help="Use the types in this file from `prep infer-schema`."),
    flag("--like", metavar="MANIFEST", help="Use another dataset's features, ids and way of splitting."),
    flag("--append", is_flag=True, help="Add the inputs that the dataset does not have yet."),
    flag("--allow-overlap", is_flag=True, help="Append an input even though it seems to repeat the dataset's rows."),
    flags.OVERWRITE,
)
@flags.transforming
@flags.features
@flags.media
@section(
    "Vocabulary",
    flag("--vocab", metavar="FILE|auto", help="A vocabulary or tokenizer.json, or auto to build one from train."),
    choice("--vocab-format", "tokens counts", "Whether the lines of that file end in a count (default: detected)."),
    flag("--embeddings", metavar="FILE", help="GloVe, word2vec or EKLAVYA vectors, to store with the dataset."),
    flag("--hash-buckets", type=int, metavar="N", help="Number of ids that a column's rare and new categories share."),
)
@flags.tokens
@section(
    "Documents",
    flags.WHOLE_DOCUMENTS,
    choice(
        "--special-tokens",
        "text parse",
        "Whether a special token's name in a text stays text (default with --eos or --pack), or becomes the token.",
    ),
    choice("--documents", "file blank-line line", "What ends a document in plain text (default: file)."),
    flag("--pack", type=click.IntRange(min=2), metavar="N", help="Pack the documents' tokens into rows of N."),
    choice("--packing", "concat best-fit", "Cut wherever a row is full (default), or only what is longer than a row."),
)
@section(
    "Splits and order",
    flag(
        "--dedupe", is_flag=True, help="Drop rows with another's inputs and label. A held-out one stays, or the first."
    ),
    flag("--split", metavar="NAME=N,...", help="Divide train, as in train=0.8,dev=0.2 or train=rest,dev=5000."),
    choice(
        "--split-by",
        "row stretch document",
        "What stays together in a split (default: stretch for ordered text, otherwise row).",
    ),
    flag("--stratify", is_flag=True, help="Give each split the same shares of the classes."),
    flag("--group", metavar="COLUMN", help="Keep all rows with the same value in this column in one split."),
    flag("--time", metavar="COLUMN", help="Split by this column: train is the earliest, and test the latest."),
    choice("--date-order", "dmy mdy ymd", "Order of day, month and year in that column (default: detected)."),
    flag("--shuffle", is_flag=True, help="Shuffle each split as a whole."),
    flag("--seed", type=int, metavar="N", help="Seed for splitting and shuffling (default: 0)."),
    flag("--shard-size", metavar="SIZE", help="Maximum size of a shard, before compression (default: 128MB)."),
    choice("--compression", "none gzip", "Compression of the shards (default: none)."),
)
@flags.reading
@flags.running
def to_tfrecord(**keywords: Any) -> Iterable[str]:
    """Convert text, tables, arrays, images or audio to shards, indexes and a manifest."""
    from shardwright.pipelines import api
    from shardwright.pipelines.cli import summary
    from shardwright.schemas.format.manifest import Dataset

    result = api.to_tfrecord(**keywords)
    return summary.dataset_summary(Dataset.open(result.manifest_path)) if result.is_finished else []


@click.command("infer-schema", cls=JobCommand)
@_inputs
@section(
    "Files",
    flag("--output", required=True, metavar="FILE", help="The schema file, in JSON."),
    flags.SPLIT_INPUTS,
    flag("--overwrite", is_flag=True, help="Replace a file that is already there."),
    flags.WHOLE_DOCUMENTS,
)
@flags.transforming
@flags.features
@flags.media
@flags.reading
@flags.running
def infer_schema(inputs: Any, output: str, **keywords: Any) -> Iterable[str]:
    """Write the types that to-tfrecord would infer, to edit and pass as --schema."""
    from shardwright.pipelines.build import schema_job
    from shardwright.pipelines.cli import summary
    from shardwright.pipelines.core.keywords import make_execution, make_request

    request = make_request(inputs, output, keywords | {"vocab": "auto" if "text" in keywords else None})
    is_finished = schema_job.run(request, make_execution(keywords), keywords["progress"])
    return summary.schema_summary(output) if is_finished else []


COMMANDS = [build_vocab, to_tfrecord, infer_schema]
