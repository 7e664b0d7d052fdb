"""The flags of `prep`'s commands, made from the declarations of their options. Nothing heavy is imported here."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from shardwright.pipelines.core.declarations import Command, Option, pairs_in
from shardwright.pipelines.core.options import FILES
from shardwright.pipelines.core.request import options_for
from shardwright.pipelines.readers.registry import FOLDER_FORMATS, FORMATS
from shardwright.schemas.console import as_flag
from shardwright.schemas.errors import spell_options

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_METAVARS = {int: "N", float: "X"}


class Flag(click.Option):
    """An option that `--help` lists under a heading. `declared` is None if no keyword has its name."""

    def __init__(self, *names: Any, heading: str = FILES, declared: Option | None = None, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.heading, self.declared = heading, declared


def flag(*names: str, **settings: Any) -> _Decorator:
    return click.option(*names, cls=Flag, **settings)


split_inputs = flag("--input", "split_inputs", multiple=True, metavar="SPLIT=GLOB", help="Input files for one split.")


def of(command: Command, **own_help: str) -> _Decorator:
    """Add a flag for each of a command's options. `own_help` describes those that it uses in its own way."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for each in reversed(options_for(command)):
            if not each.form or each.form.has_flag:
                function = _flag_for(each, own_help.get(each.name) or each.description)(function)
        return function

    return decorate


def _flag_for(declared: Option, help: str) -> _Decorator:
    name, form, kind = declared.name, declared.form, declared.value_type
    spelled, settings = as_flag(name, None), dict[str, Any](metavar=declared.metavar)
    if declared.is_switch:
        spelled, settings["is_flag"] = as_flag(name, not declared.default), True
        help = f"Do not {help[0].lower()}{help[1:]}" if declared.default else help
    elif kind is bool:
        spelled, settings["default"] = f"{spelled}/{as_flag(name, False)}", None
    elif form:
        settings["multiple"] = form.is_repeated
    elif choices := (*FORMATS, *FOLDER_FORMATS) if name == "format" else declared.choices:
        settings["type"] = click.Choice(choices)
        if len("|".join(choices)) > 20:  # They would push the help of all the other flags aside.
            settings["metavar"], help = "NAME", f"{help} One of {', '.join(choices)}."
    else:
        settings |= {"type": kind, "metavar": declared.metavar or _METAVARS.get(kind)}
    help = spell_options(help, as_flag) + " May be repeated." * settings.get("multiple", False)
    return flag(spelled, name, heading=declared.heading, declared=declared, help=help, **settings)


def keywords_of(command: click.Command, values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the values that click parsed into the API's keywords."""
    given = {name: value for name, value in values.items() if value is not None and value != ()}
    for declared in (each.declared for each in command.params if isinstance(each, Flag) and each.name in given):
        if declared and declared.form:
            given[declared.name] = declared.form.from_flag(declared.name, given[declared.name])
        elif declared and declared.default is True:
            given[declared.name] = not given[declared.name]
    if "inputs" in values:
        by_split = pairs_in(given.pop("split_inputs", ()), "--input dev=dev/*.txt")
        given["inputs"] = [*values["inputs"], *({split: glob} for split, glob in by_split)]
    return given
