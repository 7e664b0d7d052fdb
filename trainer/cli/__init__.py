"""The `trainer` command. Only this package spells a flag, or sets up logging and the GPUs for the whole process."""

from shardwright.trainer.cli.commands import main

__all__ = ["main"]
