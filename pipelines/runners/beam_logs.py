"""Silencing Beam's logs, and passing on the few warnings that a user needs. Both change the process."""

import contextlib
import logging
import os
import textwrap
import warnings
from collections.abc import Iterable, Iterator

from shardwright.pipelines.engine.failures import decoding_errors, find_error
from shardwright.pipelines.runners.base import Launcher

_MAX_WARNING_LENGTH = 600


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
