"""The command-line options that several commands share, and a flag for each setting."""

import types
import typing
from collections.abc import Callable
from typing import Any, Literal

import click

from shardwright.schemas.console import as_flag
from shardwright.schemas.errors import flag, spell_options
from shardwright.trainer.models.registry import MODELS
from shardwright.trainer.run.settings import Settings

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

COUNT = click.IntRange(min=1)


def with_flags(message: str) -> str:
    """Spell the options in a message as the trainer's flags."""
    # `as_flag` would turn `inputs` into prep's --input, but the trainer's flag is --inputs.
    return spell_options(message, lambda name, value: flag(name) if name == "inputs" else as_flag(name, value))


class _CommaSeparated(click.ParamType):
    name = "a,b,..."

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return tuple(value.split(",") if value else ()) if isinstance(value, str) else value


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _setting(name: str) -> Decorator:
    """A flag that is None unless it is given. The settings' own model checks the value's range."""
    field = Settings.model_fields[name]
    kind: Any = field.annotation
    while typing.get_origin(kind) in (typing.Union, types.UnionType, typing.Annotated):
        kind = typing.get_args(kind)[0]
    if kind is bool:
        return click.option(f"{flag(name)}/{flag('no_' + name)}", default=None, help=field.description)
    if typing.get_origin(kind) is Literal:
        kind = click.Choice(typing.get_args(kind))
    elif typing.get_origin(kind) is tuple:
        kind = _CommaSeparated()
    choices = f" One of {', '.join(MODELS)}, or FILE.py:FUNCTION." if name == "model" else ""
    return click.option(flag(name), type=kind, help=f"{field.description}{choices}")


settings = together(*map(_setting, Settings.model_fields))

manifest = click.option("--manifest", required=True, metavar="PATH", help="A dataset's manifest.json, or its folder.")

run_folder = together(
    click.option("--name", metavar="RUN", help="The run in the folder runs/RUN."),
    click.option("--run-dir", metavar="DIR", help="The run's folder; local, gs:// or s3://."),
)

trained_model = together(
    run_folder,
    click.option(
        "--checkpoint",
        type=click.Choice(["best", "last"]),
        default="best",
        help="The best on the dev split (the default), or the last.",
    ),
    click.option("--model", metavar="FILE.py:FUNCTION", help="The run's model, if it has layers of your own."),
)


def inference_data(default_split: str) -> Decorator:
    return together(
        click.option("--manifest", metavar="PATH", help="Another dataset than the run's, with like features."),
        click.option("--split", metavar="NAME", help=f"Default: {default_split}."),
        click.option("--device", type=click.Choice(["auto", "cpu", "gpu"]), default="auto", help="Where to compute."),
    )


batch_size = click.option("--batch-size", type=COUNT, metavar="N", help="Default: the run's.")
