"""The part of a plan that the engine and the runners need. Each job adds fields of its own in a subclass."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

SMALL_JOB_BYTES = 32 << 20
"""One core converts so much text or CSV in about the time that Beam takes to start."""


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """Everything that is decided before any worker starts. Workers read it as JSON from the work folder."""

    name: ClassVar[str]
    """The kind of job. It is part of a dataset's generation, so it cannot change."""

    output: str
    """An absolute path."""
    shown_output: str
    """The path as the user gave it, for messages."""

    @property
    @abstractmethod
    def num_tasks(self) -> int:
        """How many workers the job can keep busy."""

    @property
    def is_small(self) -> bool:
        """Whether one process does all of its tasks sooner than workers would start."""
        return False

    def opening_notes(self) -> list[str]:
        """What to tell the user as the job starts."""
        return []

    def shared_paths(self) -> list[tuple[str, str]]:
        """Every path that workers must be able to reach, first as it is shown and then as it is opened."""
        return [(self.shown_output, self.output)]

    def worker_packages(self) -> list[str]:
        """The optional packages that workers need for this job."""
        return []

    def for_workers(self, attachment: str) -> Self:
        """The plan as it is stored. Whatever few workers need may be written to the file `attachment` instead."""
        return self

    def prepare_output(self) -> None:  # noqa: B027 - a job that only reads has nothing to prepare
        """Called once the job is the output's only writer, and before its first step."""

    def delete_leftovers(self, folder: str) -> None:  # noqa: B027 - most jobs write only inside the work folder
        """Delete the files outside the work folder that belong to the abandoned work in `folder`."""
