"""The kind of command that runs a job. Nothing heavy is imported here."""

import atexit
import contextlib
import gc
import os
import runpy
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from shardwright.pipelines.cli.flags import keywords_of
from shardwright.pipelines.runners import driver_process
from shardwright.schemas.console import show
from shardwright.schemas.errors import ShardwrightError, UsageError, printable, quote, suggest

_BEAM_ARGUMENTS = "shardwright.beam_options"
_MODULE_NAME = "shardwright_transform"


class JobCommand(click.Command):
    """A command that also takes any of Beam's options.

    Its function receives the API's keywords, and returns the lines to print once the progress bar is gone.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        takes_value = {name: not option.is_flag for option in options for name in option.opts + option.secondary_opts}
        ours: list[str] = []
        beams: list[str] = []
        left = list(args)
        while left and left[0] != "--":
            name, has_value, _ = left[0].partition("=")
            target, count = ours, 1 + (takes_value.get(name, False) and not has_value)
            if name.startswith("--") and name not in takes_value:
                from shardwright.pipelines.runners.beam_options import words_taken

                target, count = beams, words_taken(left, list(takes_value))
            target += left[:count]
            del left[:count]
        ctx.meta[_BEAM_ARGUMENTS] = beams
        return super().parse_args(ctx, ours + left)

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.params.get("transform"):  # Before the driver starts, since it needs the same import path.
            ctx.params["transform"] = load_functions(ctx.params["transform"])
        with (
            _ending_on_interrupt(),
            driver_process.running_a_command(),
            driver_process.starting_early(_paths_for_workers(ctx.params)),
            warnings.catch_warnings(action="ignore"),
        ):
            if not ctx.params.get("quick"):
                load_arrow(may_use_pandas=bool(ctx.params.get("transform")))
            from shardwright.pipelines.cli.progress import showing_progress

            with showing_progress() as progress:
                ctx.params = keywords_of(self, ctx.params)
                ctx.params.update(beam_options=ctx.meta[_BEAM_ARGUMENTS], progress=progress)
                lines = super().invoke(ctx)
        for line in lines:
            show(line)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "heading", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def _paths_for_workers(values: dict[str, Any]) -> list[str]:
    """What local workers would read, if the flags allow any."""
    if values["runner"] or values["workers"] == 1 or values.get("quick"):
        return []
    if "manifest" in values:
        return [values["manifest"].removesuffix("manifest.json") or "."]
    return [*values["inputs"], *(text.partition("=")[2] for text in values.get("split_inputs", ()))]


@contextlib.contextmanager
def _ending_on_interrupt() -> Iterator[None]:
    """After Ctrl-C, raise `KeyboardInterrupt` whatever Beam or a worker has turned it into."""
    interrupts = []

    def interrupt(number: int, frame: Any) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    # A job in the background of a script ignores the signal, and only the main thread may handle one.
    is_main = threading.current_thread() is threading.main_thread()
    handles = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if handles:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except Exception:
        if interrupts:
            raise KeyboardInterrupt from None
        raise
    finally:
        if handles:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def load_arrow(may_use_pandas: bool) -> None:
    """Do nothing if Arrow is loaded already, as when another program calls a command's function."""
    if "pyarrow" in sys.modules:
        return
    # Imports make many objects and no garbage. Looking through them for cycles takes a tenth of a small job.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if not may_use_pandas:
        driver_process.load_arrow_without_pandas()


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
