"""A step is a set of tasks that may run anywhere, in any order and more than once, followed by one finalization."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from shardwright.pipelines.engine.job import Job, load, parse
from shardwright.pipelines.engine.plan import Plan
from shardwright.schemas.io import storage

P = TypeVar("P", bound=Plan)
R = TypeVar("R")
G = TypeVar("G")
Payloads = Generator[tuple[int, bytes], None, R]
"""Yields bytes under keys of 0 or more, and returns the task's result."""


class Step(ABC, Generic[P, R]):
    """Each task returns a result, which is kept in the work folder. A task that has one is not done again."""

    name: ClassVar[str]
    """The folder of its results."""
    title: str
    """What the progress bar says."""
    result_type: ClassVar[Any]
    keeps_results: ClassVar[bool] = True
    """Whether a rerun may use them."""

    def __init__(self, job: Job[P]) -> None:
        self.job, self.plan = job, job.plan
        self.carried: dict[int, bytes] = {}
        """For a finalization, the results that came with the tasks' outcomes, and so need not be read."""

    @classmethod
    def may_have_tasks(cls, plan: P) -> bool:
        """False if the plan alone shows that there will be none, which keeps the graph small."""
        return True

    @abstractmethod
    def num_tasks(self) -> int: ...

    def short_tasks(self) -> Iterable[int]:
        """Those that take a fraction of a second. If this is a job's first step, the launcher may do them."""
        return ()

    @abstractmethod
    def work(self, task: int) -> R: ...

    @abstractmethod
    def finalize(self) -> None:
        """Runs once all tasks are done, even if there were none."""

    @property
    def folder(self) -> str:
        return self.job.path(self.name) if self.keeps_results else self.job.attempt_path(self.name)

    def result_path(self, task: int) -> str:
        return _result_path(self.folder, task)

    def task_results(self) -> Iterator[R]:
        """This step's results in the order of its tasks. Only a few are parsed at a time."""
        tasks = range(self.num_tasks())
        paths = (self.result_path(task) for task in tasks if task not in self.carried)
        read = _load_all(self.job.work, paths, self.result_type)
        return (parse(self.carried[task], self.result_type) if task in self.carried else next(read) for task in tasks)


class SerialStep(Step[P, None]):
    """A step with no tasks, which does all its work in its finalization."""

    @classmethod
    def may_have_tasks(cls, plan: P) -> bool:
        return False

    def num_tasks(self) -> int:
        return 0

    def work(self, task: int) -> None:
        raise AssertionError(f"{type(self).__name__} has no tasks")


class FinalStep(SerialStep[P]):
    """Its finalization writes the job's result."""

    def finalize(self) -> None:
        self.write_result()
        self.job.end()

    @abstractmethod
    def write_result(self) -> None: ...


class Exchange(Step[P, R], Generic[P, R, G]):
    """A step whose tasks send payloads, which Beam groups by key for a second round of tasks to gather."""

    gathered_type: ClassVar[Any]
    gather_title: ClassVar[str]

    @classmethod
    def may_send(cls, plan: P) -> bool:
        """False if the plan alone shows that nothing will be sent."""
        return True

    @property
    @abstractmethod
    def num_keys(self) -> int:
        """It is 0 if no task will send anything."""

    @abstractmethod
    def scatter(self, task: int) -> Payloads[R]: ...

    @abstractmethod
    def gather(self, key: int, payloads: Iterable[bytes]) -> G:
        """The payloads come in any order."""

    def work(self, task: int) -> R:
        """Run a task that sends nothing."""
        try:
            next(self.scatter(task))
        except StopIteration as end:
            return end.value
        raise AssertionError(f"{self.name} sent a payload, and has no keys")

    def gathered_path(self, key: int) -> str:
        return storage.join(self.folder, f"keys/{key}.json")

    def gathered(self) -> Iterator[G]:
        """The results of `gather`, in the order of the keys that had payloads."""
        names = storage.files(storage.join(self.folder, "keys"))
        keys = sorted(int(name.removesuffix(".json")) for name in names if name.endswith(".json"))
        return _load_all(self.job.work, map(self.gathered_path, keys), self.gathered_type)


@dataclass(frozen=True)
class TaskResults(Generic[R]):
    """A step's results as later steps read them, for results that are too large to gather in one `Artifact`."""

    step_name: str
    kind: type[R]

    def load(self, job: Job, task: int) -> R:
        return load(_result_path(job.path(self.step_name), task), self.kind)

    def load_all(self, job: Job, num_tasks: int) -> Iterator[R]:
        folder = job.path(self.step_name)
        return _load_all(folder, (_result_path(folder, task) for task in range(num_tasks)), self.kind)


def _result_path(folder: str, task: int) -> str:
    return storage.join(folder, f"tasks/{task}.json")


Steps = tuple[type[Step], ...]


@dataclass(frozen=True)
class Workflow:
    """What a runner is given: a job, and the steps to run for it in order."""

    job: Job
    steps: Steps


def _load_all(folder: str, paths: Iterable[str], kind: Any) -> Iterator[Any]:
    return storage.map_files(lambda path: load(path, kind), paths, folder)
