"""The `prep` command. Each subcommand parses its flags, calls the library, and prints. Nothing else prints."""

import click

from shardwright.pipelines.cli import commands
from shardwright.schemas.console import Commands


@click.group(
    cls=Commands,
    commands=commands.COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="shardwright")
def main() -> None:
    """Turn raw files into TFRecord shards with a counted manifest."""
