"""The number of workers in a run and this process's rank, read from `TF_CONFIG`."""

import json
import os
from dataclasses import dataclass

from shardwright.schemas.errors import UsageError


@dataclass(frozen=True)
class Cluster:
    num_workers: int = 1
    rank: int = 0

    @property
    def is_chief(self) -> bool:
        """Only the chief writes to the run folder."""
        return self.rank == 0

    @classmethod
    def from_environment(cls) -> "Cluster":
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            if not config.get("cluster"):
                return cls()
            jobs, task = config["cluster"], config["task"]
            tasks = [(job, index) for job in ("chief", "worker") for index in range(len(jobs.get(job, ())))]
            if set(jobs) - {"chief", "worker"}:
                raise ValueError
            return cls(len(tasks), tasks.index((task["type"], int(task["index"]))))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UsageError(
                "TF_CONFIG must describe a cluster of workers, with at most one chief, that includes this process. "
                'It should look like {"cluster": {"worker": ["a:2222", "b:2222"]}, '
                '"task": {"type": "worker", "index": 0}}.'
            ) from None
