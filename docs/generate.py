"""Write the files that are made from declarations in the source: `make docs`. A test holds them current."""

import ast
import collections
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from shardwright import pipelines
from shardwright.pipelines import cli
from shardwright.pipelines.core import limits
from shardwright.pipelines.core.declarations import Command
from shardwright.pipelines.core.request import options_for
from shardwright.schemas.format import manifest
from shardwright.trainer import cli as trainer_cli
from shardwright.trainer.models import defaults
from shardwright.trainer.models.registry import MODELS
from shardwright.trainer.run.settings import CHANGEABLE_ON_RESUME, format_value

ROOT = Path(__file__).parents[1]
_REFERENCE_START = """\
# Options

`make docs` makes this page from the declarations in the source. It has each command's flags, then the
[models](#models), the [Python functions](#python) and the [limits](#limits).
"""
_MODELS_START = """\
## Models

Without `--model`, `trainer run` uses the first of these that fits, though `resnet` only for image files. A model's
defaults replace those [above](#trainer-run). A small dataset gets smaller batches, down to 16, so that an epoch has 40
steps, and up to 100 epochs, with the decay spread over them. If the dataset has pretrained vectors, they are frozen.
"""
_PYTHON_START = """\
## Python

Each flag of `prep to-tfrecord` and `prep build-vocab` is a keyword of `to_tfrecord` and `build_vocab`, with underscores
for its hyphens, and `help()` describes them all. `--type` is `types`, `--separator` is `separators`, `--no-wait` is
`wait=False`, and `--input dev=GLOB` is `inputs={"dev": GLOB}`.
Any keyword may be `None`. These take other values than a flag's text:
"""
_PUBLIC = [
    ("reader/batches.py", "read_batches"),
    ("trainer/data/loading.py", "load_dataset"),
    ("reader/torch.py", "TorchBatches"),
    ("reader/records.py", "open_records"),
    ("reader/arrow.py", "read_arrow"),
    ("trainer/api.py", "train"),
    ("trainer/api.py", "TrainResult"),
    ("trainer/models/blueprint.py", "Blueprint"),
]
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
    yield _REFERENCE_START
    for section in _commands, _models, _python, _limits:
        yield from section()


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False) + "\n"


def _table(head: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = (" | ".join(re.sub(r"\s+", " ", cell).replace("|", "\\|") for cell in row) for row in rows)
    return "".join(f"| {line} |\n" for line in (" | ".join(head), " | ".join(["---"] * len(head)), *lines))


def _source(path: str) -> ast.Module:
    """Docstrings are read without importing their modules, which would load TensorFlow."""
    return ast.parse((ROOT / path).read_text())


def _commands() -> Iterator[str]:
    """A flag that several commands share is described under the first, and named under the others."""
    for program, group in ("prep", cli.main), ("trainer", trainer_cli.main):
        described = set()
        for name, command in sorted(group.commands.items(), key=lambda item: item[0] not in ("to-tfrecord", "run")):
            context = click.Context(command)
            usage = " ".join([program, name, *command.collect_usage_pieces(context)[1:]])
            yield f"## {program} {name}\n\n`{usage}`: {command.get_short_help_str(200)}\n"
            flags = (each for each in command.params if isinstance(each, click.Option))
            records = {each: each.get_help_record(context) for each in flags}
            shared = [f"`{each.opts[0]}`" for each, record in records.items() if record in described]
            own = {each: record for each, record in records.items() if record not in described}
            rows = [
                (f"`{flag}`", meaning.replace("<", "&lt;") + (_setting_notes(each.name) if name == "run" else ""))
                for each, (flag, meaning) in own.items()
            ]
            yield from [_table(("flag", "meaning"), rows)] * bool(rows)
            yield from [_paragraph(f"As above: {', '.join(shared)}.")] * bool(shared)
            described.update(own.values())


def _setting_notes(name: str) -> str:
    value = defaults.GENERAL.get(name)
    has_default = value is not None and value is not False and name not in ("model", "embeddings")
    default = f" Default: {format_value(value)}." * has_default
    return default + " May change on resuming." * (name in CHANGEABLE_ON_RESUME)


def _models() -> Iterator[str]:
    yield _MODELS_START
    for name, spec in MODELS.items():
        description = ast.get_docstring(_source(f"trainer/models/{spec.builder.partition(':')[0]}.py"))
        yield f"### {name}\n\n{description}\n"
        needs = " and ".join(each.description for each in spec.requirements)
        facts = [f"It needs {needs}.", f"Its own settings: {', '.join(f'`{each}`' for each in spec.settings)}."]
        for label, values in ("Its defaults", spec.defaults), ("For text", spec.text_defaults):
            pairs = (f"`{key}={format_value(value).replace(' ', '')}`" for key, value in values.items())
            facts += [f"{label}: {', '.join(pairs)}."] * bool(values)
        yield _paragraph(" ".join([*facts, f"A small dataset gets {spec.min_steps:,} steps."]))


def _python() -> Iterator[str]:
    yield _PYTHON_START
    by_type = collections.defaultdict(list)
    for each in options_for(Command.TO_TFRECORD):
        if each.form:
            by_type[each.form.keyword_type].append(f"`{each.name}`")
    yield _table(("keywords", "type"), [(", ".join(names), f"`{kind}`") for kind, names in by_type.items()])
    for path, name in _PUBLIC:
        node = next(each for each in _source(path).body if getattr(each, "name", None) == name)
        yield f"### {name}\n\n```text\n{ast.get_docstring(node)}\n```\n"
        members = [
            (f"`{_call(each)}`", ast.get_docstring(each).partition("\n\n")[0])
            for each in node.body
            if isinstance(each, ast.FunctionDef)
            and each.name[0] != "_"
            and "built-in models" not in (ast.get_docstring(each) or "built-in models")
        ]
        yield from [_table(("member", "meaning"), members)] * bool(members)


def _call(function: ast.FunctionDef) -> str:
    if function.decorator_list:
        return function.name
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"{function.name}({ast.unparse(function.args).removeprefix('self').removeprefix(', ')})"


def _limits() -> Iterator[str]:
    yield "## Limits\n"
    rows = []
    for constant, docstring in itertools.pairwise(_source("pipelines/core/limits.py").body):
        if isinstance(constant, ast.Assign):
            value = getattr(limits, name := constant.targets[0].id)
            rows.append((limits.megabytes(value) if name.endswith("BYTES") else f"{value:,}", docstring.value.value))
    yield _table(("limit", "meaning"), rows)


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
