"""The interface of every runner.

A runner class can be imported without Beam. Its instances import Beam and silence its logging, so they are made
only in a process of our own: see `driver`. The one exception is `InProcessRunner`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NoReturn

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine.plan import Plan
from shardwright.pipelines.engine.step import Workflow
from shardwright.schemas.errors import ShardwrightError


class Launcher:
    """The process that started the job, as a runner sees it. `note` passes a line on to the user."""

    def __init__(self, note: Callable[[str], object]) -> None:
        self.note = note

    def abort(self, error: ShardwrightError) -> NoReturn:
        """End the job at once. In the driver process, any thread may call it."""
        raise error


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
