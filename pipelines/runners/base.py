"""The interface of every runner.

A runner class can be imported without Beam. Its instances import Beam and silence its logging, so they are made
only in a process of our own: see `driver`. The one exception is `InProcessRunner`.
"""

import argparse
import contextlib
import functools
import io
import logging
import os
import textwrap
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NoReturn, Protocol

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine.failures import decoding_errors, find_error
from shardwright.pipelines.engine.plan import Plan
from shardwright.pipelines.engine.step import Workflow
from shardwright.schemas.errors import ShardwrightError, UsageError, suggest

_MAX_WARNING_LENGTH = 600


class Launcher(Protocol):
    """The process that started the job, as a runner sees it."""

    def note(self, message: str) -> None:
        """Pass a line on to the user."""

    def abort(self, error: ShardwrightError) -> NoReturn:
        """End the job at once, from any thread."""


class Runner(ABC):
    """The constructor checks the options, so that a mistake in them is found before any work."""

    spills: ClassVar[bool] = False
    is_detached: ClassVar[bool] = False
    """These two are as in `Job`."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution

    @classmethod
    def with_workers(cls, execution: Execution, plan: Plan) -> Execution:
        """Fill in the number of workers, if the runner has a default that depends on the plan."""
        return execution

    @classmethod
    def forks(cls, execution: Execution) -> bool:
        """Whether it forks workers, which needs a new process that it may also end."""
        return False

    @classmethod  # noqa: B027 - most runners can run any plan
    def check(cls, plan: Plan) -> None:
        """Refuse a plan that would fail later."""

    @abstractmethod
    def run(self, workflow: Workflow, launcher: Launcher) -> bool:
        """Run the workflow's graph. Returns True if it has finished, and False if it was only submitted."""

    def stop(self) -> None:  # noqa: B027 - most runners start no process
        """End any job and processes that `run` started. Any thread may call it, just before this process exits."""


@contextlib.contextmanager
def quiet_beam() -> Iterator[None]:
    """Keep Beam's log lines off the terminal, and take a user's error out of the exception that carries it."""
    if not os.environ.get("SHARDWRIGHT_DEBUG"):
        logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), decoding_errors():
            yield
    finally:
        logging.disable(logging.NOTSET)


class _WarningNotes(logging.Handler):
    def __init__(self, launcher: Launcher) -> None:
        super().__init__(logging.WARNING)
        self._launcher = launcher

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if not find_error(message):  # A user's error is shown once, when the job has failed.
            text = message.partition("Traceback for above")[0]  # Beam adds its own stack to the news of a retry.
            self._launcher.note(f"warning: {textwrap.shorten(text, _MAX_WARNING_LENGTH)}")


@contextlib.contextmanager
def passing_on_warnings(logger_names: Iterable[str], launcher: Launcher) -> Iterator[None]:
    """Inside `quiet_beam`, show the user the warnings and errors of some loggers. All others stay silent."""
    handler, root, silent = _WarningNotes(launcher), logging.getLogger(), logging.getLogger().manager.disable
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, logger_names):
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        if silent:
            stack.callback(setattr, root, "handlers", root.handlers)
            stack.callback(logging.disable, silent)
            root.handlers = [logging.NullHandler()]
            logging.disable(logging.INFO)
        yield


@functools.cache
def _actions() -> dict[str, argparse.Action]:
    with quiet_beam():
        from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser

        with contextlib.suppress(ImportError):
            import apache_beam.runners.dask.dask_runner  # noqa: F401 - importing it declares its options

    parser = _BeamArgumentParser(add_help=False, conflict_handler="resolve")
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    return parser._option_string_actions


def words_taken(words: list[str], own_options: list[str]) -> int:
    """How many words of a command line belong to the Beam option that the first one names."""
    name, has_value, _ = words[0].partition("=")
    if (action := _actions().get(name)) is None:
        advice = suggest(name, [*own_options, *_actions()])
        otherwise = "See --help." if own_options else "Give only Beam's pipeline options here."
        raise UsageError(f"There is no option {name}. {advice if advice.endswith('?') else otherwise}")
    takes_value = action.nargs != 0 and not has_value
    if takes_value and (len(words) < 2 or words[1].startswith("--")):
        raise UsageError(f"{name} needs a value.")
    count = 1 + takes_value
    pipeline_options(words[:count])
    return count


def check_beam_options(arguments: tuple[str, ...]) -> None:
    """Refuse any word that is not one of Beam's options or its value."""
    left = list(arguments)
    while left:
        del left[: words_taken(left, [])]


def pipeline_options(arguments: list[str] | tuple[str, ...]) -> Any:
    """Beam's `PipelineOptions`, with any complaint about a value as a usage error."""
    from apache_beam.options.pipeline_options import PipelineOptions

    try:
        with quiet_beam(), contextlib.redirect_stderr(io.StringIO()) as complaint:
            options = PipelineOptions(list(arguments), save_main_session=False)
            options.get_all_options()
    except SystemExit:
        raise UsageError(complaint.getvalue().rpartition("error: ")[2].strip() + ".") from None
    return options
