"""Running on this machine: in this process, or with a driver process and its workers."""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

from shardwright.pipelines.job import Job
from shardwright.pipelines.runners.base import Runner, quiet_beam
from shardwright.pipelines.runners.driver_start import load_driver
from shardwright.pipelines.steps.execution import error_in
from shardwright.schemas.storage import StorageError

_ONE_THREAD_EACH = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
_KEEP_FREED_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
"""Otherwise glibc hands each batch's buffers back to the system, and the next batch pages them in again."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalRunner(Runner):
    spills = True

    def run(self, job: Job, say: Callable[[str], None]) -> bool:
        # Beam's own ways to ask for workers mean the same as ours.
        parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
        parser.add_argument("--direct_num_workers", type=int)
        parser.add_argument("--direct_running_mode")
        direct, arguments = parser.parse_known_args(self.execution.beam_arguments)
        workers = self.execution.workers or direct.direct_num_workers or min(available_cores(), job.plan.num_tasks)
        if workers == 1:
            with quiet_beam():
                load_driver().run_graph(job, arguments)
        else:
            self._drive(job, workers, arguments)
        return True

    @staticmethod
    def _drive(job: Job, workers: int, arguments: list[str]) -> None:
        """Beam's runner waits for ever for a dead worker. In a process of its own, it can be ended."""
        order = json.dumps({"job": dataclasses.asdict(job), "workers": workers, "arguments": arguments})
        # -P keeps the working directory, with whatever modules the user has there, off the path.
        command = [sys.executable, "-P", "-m", "shardwright.pipelines.runners.driver_start", order]
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=None if os.environ.get("SHARDWRIGHT_DEBUG") else log,
                env=_ONE_THREAD_EACH | _KEEP_FREED_MEMORY | os.environ,
            )
            with process:  # Leaving closes the driver's stdin, which ends it and its workers, and then waits.
                code = process.wait()
            log.seek(0)
            output = log.read().decode(errors="replace")
        if code < 0:
            raise StorageError(f"The job's driver was killed by signal {-code}. Run the command again to go on.")
        if code:
            raise error_in(output) or RuntimeError(f"The pipeline failed:\n{output}")
