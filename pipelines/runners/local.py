"""Running on this machine: in this process, or with a driver process and its workers."""

import argparse
import dataclasses

from shardwright.pipelines.job import Job
from shardwright.pipelines.runners import driver_process
from shardwright.pipelines.runners.base import Runner, quiet_beam
from shardwright.pipelines.runners.driver_start import load_driver
from shardwright.pipelines.steps.execution import error_in
from shardwright.schemas.io.storage import StorageError


class LocalRunner(Runner):
    spills = True

    def run(self, job: Job) -> bool:
        # Beam's own ways to ask for workers mean the same as ours.
        parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
        parser.add_argument("--direct_num_workers", type=int)
        parser.add_argument("--direct_running_mode")
        direct, arguments = parser.parse_known_args(self.execution.beam_arguments)
        most = min(driver_process.available_cores(), job.plan.num_tasks)
        workers = self.execution.workers or direct.direct_num_workers or most
        if workers == 1:
            driver_process.dismiss()
            with quiet_beam():
                load_driver().run_graph(job, arguments)
        else:
            self._drive(job, workers, arguments)
        return True

    @staticmethod
    def _drive(job: Job, workers: int, arguments: list[str]) -> None:
        """Beam's runner waits for ever for a dead worker. In a process of its own, it can be ended."""
        code, output = driver_process.run({"job": dataclasses.asdict(job), "workers": workers, "arguments": arguments})
        if code < 0:
            raise StorageError(f"The job's driver was killed by signal {-code}. Run the command again to go on.")
        if code:
            raise error_in(output) or RuntimeError(f"The pipeline failed:\n{output}")
