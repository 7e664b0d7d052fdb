"""Write the files that are made from declarations in the source: `make docs`. A test holds them current."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from shardwright import pipelines
from shardwright.pipelines import cli
from shardwright.schemas.format import manifest
from shardwright.trainer import cli as trainer_cli

ROOT = Path(__file__).parents[1]
_REFERENCE_START = """\
# Options

This page is made from the options' declarations by `make docs`. Each flag of `prep to-tfrecord` and `prep build-vocab`
is also a keyword of `to_tfrecord` and `build_vocab`, with underscores for its hyphens. `--type` and `--separator`
become `types` and `separators`, and take dicts. `help()` lists the keywords of both functions and of `WriteDataset`.
"""
_STUB_START = """\
# Made by `make docs`, so that editors and type checkers see each keyword.

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import apache_beam as beam

from shardwright.pipelines.core.keywords import FilePath, Inputs, Transforms
from shardwright.pipelines.core.results import DatasetResult as DatasetResult
from shardwright.pipelines.core.results import Progress as Progress
from shardwright.pipelines.core.results import VocabularyResult as VocabularyResult
from shardwright.schemas.errors import ShardwrightError as ShardwrightError
"""


def reference() -> Iterator[str]:
    """A flag that several commands share is described under the first, and named under the others."""
    yield _REFERENCE_START
    for program, group in ("prep", cli.main), ("trainer", trainer_cli.main):
        described = set()
        for name, command in sorted(group.commands.items(), key=lambda item: item[0] not in ("to-tfrecord", "run")):
            context = click.Context(command)
            usage = " ".join([program, name, *command.collect_usage_pieces(context)[1:]])
            yield f"## {program} {name}\n\n`{usage}`: {command.get_short_help_str(200)}\n"
            flags = (each for each in command.params if isinstance(each, click.Option))
            records = {each: each.get_help_record(context) for each in flags}
            shared = [f"`{each.opts[0]}`" for each, record in records.items() if record in described]
            rows = [record for record in records.values() if record not in described]
            yield from ["| flag | meaning |\n| --- | --- |"] * bool(rows)
            for flag, meaning in rows:
                meaning = re.sub(r"\s+", " ", meaning).replace("<", "&lt;")
                yield "| {} | {} |".format(*(cell.replace("|", "\\|") for cell in (f"`{flag}`", meaning)))
            yield from [""] * bool(rows)
            yield from [textwrap.fill(f"As above: {', '.join(shared)}.", 120, break_on_hyphens=False), ""] * bool(
                shared
            )
            described.update(rows)


def stub() -> Iterator[str]:
    yield _STUB_START
    yield from _definition(pipelines.to_tfrecord, "inputs: Inputs", "DatasetResult")
    yield from _definition(pipelines.build_vocab, "inputs: Inputs", "VocabularyResult")
    yield "\nclass WriteDataset(beam.PTransform):"
    yield from (textwrap.indent(line, "    ") for line in _definition(pipelines.WriteDataset.__init__, "self", "None"))
    yield "    def expand(self, rows: Any) -> beam.PCollection: ..."


def _definition(function, first: str, returned: str) -> Iterator[str]:
    yield f"def {function.__name__}(\n    {first},\n    output: FilePath,\n    *,"
    for each in list(inspect.signature(function).parameters.values())[2:]:
        yield f"    {each.name}: {each.annotation} = {each.default},".replace("'", '"')
    yield f") -> {returned}: ..."


def generated() -> dict[str, str]:
    return {
        "docs/options.md": "\n".join(reference()),
        "pipelines/__init__.pyi": "\n".join(stub()) + "\n",
        "schemas/manifest.schema.json": manifest.json_schema(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / path).write_text(text)
