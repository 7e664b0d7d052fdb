"""How both commands end: a message and an exit code for every failure that a user can mend."""

import os
import sys
from typing import Any

import click

from shardwright.schemas.errors import ShardwrightError, UsageError, printable


def say(message: str) -> None:
    """Print one line of progress or advice on stderr, which leaves stdout to results."""
    click.echo(printable(message), err=True)


def show(result: str) -> None:
    """Print one line of results on stdout."""
    click.echo(printable(result))


class Commands(click.Group):
    """A command group that exits 1 for bad data and 2 for bad usage, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ShardwrightError as error:
            say(f"error: {error}")
            ctx.exit(2 if isinstance(error, UsageError) else 1)
        except BrokenPipeError:
            # The reader of a pipe has seen enough. Keep Python's last flush from complaining too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
