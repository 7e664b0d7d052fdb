"""Loading the functions that `--transform FILE.py:FUNCTION` names."""

import os
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from shardwright.schemas.errors import ShardwrightError, UsageError, printable, quote, suggest

_MODULE_NAME = "shardwright_transform"


def load_functions(references: Sequence[str]) -> list[Callable]:
    """Each file is run once, however many of its functions are named."""
    files: dict[str, dict[str, Any]] = {}
    functions = []
    for reference in references:
        path, _, name = reference.rpartition(":")
        if not (path.endswith(".py") and name.isidentifier()):
            raise UsageError(f"--transform {quote(reference)} names no function. Give one like clean.py:clean.")
        names = files[path] = files.get(path) or _run(path)
        if not callable(function := names.get(name)):
            own = [key for key, value in names.items() if getattr(value, "__module__", None) == _MODULE_NAME]
            raise UsageError(
                f"{path}: there is no function {quote(name)}. {suggest(name, own) if own else 'Define it.'}"
            )
        functions.append(function)
    return functions


def _run(path: str) -> dict[str, Any]:
    if not os.path.isfile(path):
        raise ShardwrightError(f"{path}: no such file. Check the path in --transform.")
    absolute = os.path.abspath(path)
    sys.path.append(os.path.dirname(absolute))  # So that it can import the files beside it.
    try:
        return runpy.run_path(absolute, run_name=_MODULE_NAME)
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != absolute:
            frames = frames.tb_next
        lines = "".join(traceback.format_exception(type(error), error, frames)).splitlines()
        raise ShardwrightError(
            f"{path}: running the file raised {type(error).__name__}. Mend it.", "\n".join(map(printable, lines))
        ) from None
