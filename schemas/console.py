"""How both commands end: a message and an exit code for every failure that a user can mend."""

import os
import re
import shlex
import signal
import sys
from typing import Any

import click

from shardwright.schemas.errors import ShardwrightError, UsageError, flag, printable, spell_options

_FLAG_NAMES = {"types": "type", "inputs": "input", "separators": "separator"}
"""The keywords that are plural, where the flag is given once for each value."""


def as_flag(name: str, value: Any) -> str:
    """Spell an option, with its Python value if it has one, as it is typed on a command line."""
    name = _FLAG_NAMES.get(name, name)
    if value is None or isinstance(value, bool):
        return flag(f"no_{name}" if value is False else name)
    return f"{flag(name)} {shlex.quote(_as_argument(value))}"


def _as_argument(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={_as_argument(item)}" for key, item in value.items())
    return ",".join(map(_as_argument, value)) if isinstance(value, list) else str(value)


def say(message: str) -> None:
    """Print one line of progress or advice on stderr, which leaves stdout to results."""
    click.echo(printable(spell_options(message, as_flag)), err=True)


def show(result: str) -> None:
    """Print one line of results on stdout."""
    click.echo(printable(result))


def show_text(text: str) -> None:
    """Print a text with its line breaks and tabs. Any other character that a terminal would obey is spelled out."""
    click.echo(re.sub("[^\n\t]+", lambda match: printable(match[0]), text.replace("\r\n", "\n")))


class Commands(click.Group):
    """A command group that exits 1 for bad data, 2 for bad usage and 130 for Ctrl-C, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ShardwrightError as error:
            say(f"error: {error.template}")
            for line in error.details.splitlines():
                say(line)
            ctx.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            say("Interrupted.")
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            # The reader of a pipe has seen enough. Keep Python's last flush from complaining too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
