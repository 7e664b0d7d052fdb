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


def combine(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _setting_option(name: str) -> Decorator:
    """Make the flag for a setting. Its value is None unless it is passed, and `Settings` validates the range."""
    field = Settings.model_fields[name]
    value_type: Any = field.annotation
    while typing.get_origin(value_type) in (typing.Union, types.UnionType, typing.Annotated):
        value_type = typing.get_args(value_type)[0]
    if value_type is bool:
        return click.option(f"{flag(name)}/{flag('no_' + name)}", default=None, help=field.description)
    if name == "image_size":
        return click.option(flag(name), metavar="N|HxW", help=field.description)
    if typing.get_origin(value_type) is Literal:
        value_type = click.Choice(typing.get_args(value_type))
    elif typing.get_origin(value_type) is tuple:
        value_type = _CommaSeparated()
    choices = f" One of {', '.join(MODELS)}, or FILE.py:FUNCTION." if name == "model" else ""
    return click.option(flag(name), type=value_type, help=f"{field.description}{choices}")


settings = combine(*map(_setting_option, Settings.model_fields))

manifest = click.option(
    "--manifest", required=True, metavar="PATH", help="A dataset's manifest.json or its folder, or a mixture."
)

run_folder = combine(
    click.option("--name", metavar="RUN", help="The run's name. Its folder is runs/RUN."),
    click.option("--run-dir", metavar="DIR", help="The run's folder: a local path, gs:// or s3://."),
)

trained_model = combine(
    run_folder,
    click.option(
        "--checkpoint",
        type=click.Choice(["best", "last"]),
        default="best",
        help="Use the checkpoint that was best on the dev split (the default), or the last one.",
    ),
    click.option("--model", metavar="FILE.py:FUNCTION", help="The source of the run's model, if it has custom layers."),
)

device = click.option(
    "--device", type=click.Choice(["auto", "cpu", "gpu"]), default="auto", help="The device to run on."
)


def inference_data(default_split: str) -> Decorator:
    return combine(
        click.option(
            "--manifest",
            metavar="PATH",
            help="A dataset to use instead of the run's. It needs the same input features.",
        ),
        click.option("--split", metavar="NAME", help=f"The split to use. Default: {default_split}."),
        device,
    )


batch_size = click.option(
    "--batch-size", type=COUNT, metavar="N", help="Examples per batch. Default: the run's batch size."
)
