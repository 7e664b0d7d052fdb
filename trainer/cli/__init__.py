"""The `trainer` command. Only this package prints, spells a flag, or sets up logging and signal handlers."""

from shardwright.trainer.cli.commands import main

__all__ = ["main"]
