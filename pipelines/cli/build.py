"""The commands that read raw files. Each returns the lines to print."""

from collections.abc import Iterable
from typing import Any

import click

from shardwright.pipelines.cli import flags
from shardwright.pipelines.cli.command import JobCommand
from shardwright.pipelines.cli.flags import flag
from shardwright.pipelines.core.declarations import Command

_inputs = click.argument("inputs", nargs=-1, metavar="INPUT...")


@click.command("build-vocab", cls=JobCommand)
@_inputs
@flag("--output", required=True, metavar="FILE", help="The vocabulary file, or for a BPE a tokenizer.json.")
@flags.of(Command.BUILD_VOCAB, label="A column that is not text to count, or the word first for each line's label.")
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
@flag("--output", required=True, metavar="DIR", help="The dataset's folder.")
@flags.split_inputs
@flags.of(Command.TO_TFRECORD)
def to_tfrecord(**keywords: Any) -> Iterable[str]:
    """Convert text, tables, arrays, images or audio to shards, indexes and a manifest."""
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


COMMANDS = [build_vocab, to_tfrecord, infer_schema]
