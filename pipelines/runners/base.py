"""What the launcher needs of a runner."""

import contextlib
import logging
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from shardwright.pipelines.job import Job, Plan
from shardwright.pipelines.options import Execution
from shardwright.pipelines.steps.execution import error_in


class Runner(ABC):
    spills: ClassVar[bool] = False
    is_detached: ClassVar[bool] = False

    def __init__(self, execution: Execution) -> None:
        self.execution = execution

    def check(self, plan: Plan) -> None:  # noqa: B027 - most runners can run any plan
        """Refuse a plan that would fail later."""

    @abstractmethod
    def run(self, job: Job) -> bool:
        """Run the job's graph. Returns whether it has finished, or only been submitted."""


@contextlib.contextmanager
def quiet_beam() -> Iterator[None]:
    """Keep Beam's log lines off the terminal, and take a user's error out of the exception that carries it."""
    if not os.environ.get("SHARDWRIGHT_DEBUG"):
        logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as failure:
        if error := error_in(f"{failure} {failure.args}"):
            raise error from None
        raise
    finally:
        logging.disable(logging.NOTSET)
