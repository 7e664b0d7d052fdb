"""What a step is: tasks that may run anywhere, in any order and more than once, and then one conclusion."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Generic, TypeVar

from shardwright.pipelines.job import Job, Plan, load
from shardwright.schemas.io import storage

R = TypeVar("R")
G = TypeVar("G")
Parcels = Generator[tuple[int, bytes], None, R]
"""Yields bytes under a key of 0 or more, and returns a receipt."""

_READ_AHEAD = 16


class Step(ABC, Generic[R]):
    """Each task's receipt is kept in the work folder. A task that has one is not done again."""

    name: ClassVar[str]
    title: ClassVar[str]
    receipt_type: ClassVar[Any]
    is_first: ClassVar[bool] = False
    """Whether it runs before the job has an identity."""
    keeps_receipts: ClassVar[bool] = True
    """Whether a rerun may use them."""

    def __init__(self, job: Job) -> None:
        self.job, self.plan = job, job.plan

    @classmethod
    def may_have_tasks(cls, plan: Plan) -> bool:
        """False if the plan alone shows that there will be none, which keeps the graph small."""
        return True

    @abstractmethod
    def num_tasks(self) -> int: ...

    @abstractmethod
    def work(self, task: int) -> R: ...

    @abstractmethod
    def conclude(self) -> None:
        """Runs once all tasks are done, even if there were none."""

    @property
    def is_idle(self) -> bool:
        return not self.is_first and self.job.identity.is_done

    @property
    def folder(self) -> str:
        return self.job.path(self.name) if self.keeps_receipts else self.job.attempt_path(self.name)

    def receipt_path(self, task: int) -> str:
        return storage.join(self.folder, f"tasks/{task}.json")

    def receipts(self) -> Iterator[R]:
        """In the order of the tasks, a few at a time."""
        return load_all(map(self.receipt_path, range(self.num_tasks())), self.receipt_type)


class Exchange(Step[R], Generic[R, G]):
    """A step whose tasks send parcels, which are grouped by key and then gathered."""

    gathered_type: ClassVar[Any]
    gather_title: ClassVar[str]

    @classmethod
    def may_send(cls, plan: Plan) -> bool:
        return True

    @property
    @abstractmethod
    def num_keys(self) -> int:
        """0 if no task will send anything."""

    @abstractmethod
    def scatter(self, task: int) -> Parcels[R]: ...

    @abstractmethod
    def gather(self, key: int, parcels: Iterable[bytes]) -> G:
        """The parcels come in any order."""

    def work(self, task: int) -> R:
        """For a task that sends nothing."""
        try:
            next(self.scatter(task))
        except StopIteration as end:
            return end.value
        raise AssertionError(f"{self.name} sent a parcel, and has no keys")

    def gathered_path(self, key: int) -> str:
        return storage.join(self.folder, f"keys/{key}.json")

    def gathered(self) -> Iterator[G]:
        """In the order of the keys that had parcels."""
        names = storage.files(storage.join(self.folder, "keys"))
        keys = sorted(int(name.removesuffix(".json")) for name in names if name.endswith(".json"))
        return load_all(map(self.gathered_path, keys), self.gathered_type)


def load_all(paths: Iterator[str], kind: Any) -> Iterator[Any]:
    with ThreadPoolExecutor(_READ_AHEAD) as pool:
        while some := list(itertools.islice(paths, _READ_AHEAD)):
            yield from (pool.map if storage.is_remote(some[0]) else map)(lambda path: load(path, kind), some)
