"""What workers are given: the part of a plan that every job has, and the launcher's own source code."""

import functools
import hashlib
import importlib
import pathlib
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from shardwright.schemas.io.storage import StorageError

SMALL_JOB_BYTES = 32 << 20
"""One core converts so much text or CSV in about the time that Beam takes to start."""
_PACKAGES = ("shardwright.schemas", "shardwright.reader", "shardwright.pipelines")


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """Everything that is decided before any worker starts. Workers read it as JSON from the work folder."""

    name: ClassVar[str]
    """The kind of job. It is part of a dataset's fingerprint, so it cannot change."""

    output: str
    """An absolute path."""
    display_output: str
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
        return [(self.display_output, self.output)]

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


def worker_files(*suffixes: str) -> Iterator[tuple[str, bytes]]:
    """Yield the installed name and the contents of each file of the prep side that has one of the suffixes."""
    for package in _PACKAGES:
        root = pathlib.Path(importlib.import_module(package).__path__[0])
        for path in sorted(path for path in root.rglob("*") if path.suffix in suffixes):
            yield f"{package.replace('.', '/')}/{path.relative_to(root).as_posix()}", path.read_bytes()


@functools.cache
def installed_release() -> str:
    """A digest of Shardwright's source code here. Other code might read the same files into other rows."""
    return hashlib.sha256(b"\0".join(data for _, data in worker_files(".py"))).hexdigest()


def check_release(of_launcher: str) -> None:
    if of_launcher != installed_release():
        raise StorageError(
            f"The worker on {socket.gethostname()} has another version of Shardwright than the machine that "
            "started the job. Install the same one on both, restart the workers, and run the job again."
        )
