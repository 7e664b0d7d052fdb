"""Running Beam in a process of our own, so that the caller's process is left as it was.

The launcher sends a runner class and its options, and waits until they are checked. Then it sends the workflow.
The driver answers with any notes, and then with one result: a value, or an exception to raise.
"""

import contextlib
import dataclasses
import os
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine.calls import StepCalls
from shardwright.pipelines.engine.step import Workflow
from shardwright.pipelines.runners import beam_options, driver_process
from shardwright.pipelines.runners.base import Launcher, Runner
from shardwright.pipelines.runners.driver_process import DriverProcess
from shardwright.pipelines.runners.in_process import InProcessRunner
from shardwright.pipelines.runners.local import LocalRunner
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io.storage import StorageError

RunWorkflow = Callable[[Workflow], bool]
"""Returns True if the job has finished, and False if it was only submitted."""


@contextlib.contextmanager
def open_runner(kind: type[Runner], execution: Execution, note: Callable[[str], object]) -> Iterator[RunWorkflow]:
    """Check a runner's options, and give a function that runs one workflow on it."""
    if kind is InProcessRunner or (driver_process.is_own_process() and not kind.forks(execution)):
        driver_process.discard_spare()
        runner = kind(execution)
        yield lambda workflow: runner.run(workflow, Launcher(note))
        return
    with contextlib.closing(driver_process.start(is_local=kind is LocalRunner)) as driver:
        has_options = kind is not LocalRunner or bool(execution.beam_options)
        with _talking_to(driver):
            driver.connection.send((kind, dataclasses.replace(execution, progress=None)))  # The launcher reports.
            if has_options:
                _answer(driver, note)

        def run(workflow: Workflow) -> bool:
            with _talking_to(driver):
                driver.connection.send(workflow)
                if not has_options:  # Nothing can be refused, so there was no need to wait until Beam is imported.
                    StepCalls(workflow.job, workflow.steps[0]).perform_early(driver.is_running)
                    _answer(driver, note)
                return _answer(driver, note)

        yield run


def _answer(driver: DriverProcess, note: Callable[[str], object]) -> Any:
    while isinstance(answer := driver.connection.recv(), str):
        note(answer)
    if isinstance(answer, Exception):
        raise answer
    return answer


@contextlib.contextmanager
def _talking_to(driver: DriverProcess) -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        if (code := driver.process.wait()) < 0:
            raise StorageError(f"The job's driver was killed by signal {-code}. Run the job again to go on.") from None
        raise RuntimeError(f"The job's driver failed:\n{driver.log()}") from None
    except BaseException:
        # On an interrupt, the workers must be gone before the caller gives up its lock on the output.
        driver.close()
        raise


class _ParentProcess(Launcher):
    """The launcher, for a runner in the driver process."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection.send)
        self._connection, self._ending = connection, threading.Lock()
        self.runner: Runner | None = None

    def abort(self, error: ShardwrightError) -> NoReturn:
        self.exit(error)

    def watch(self) -> None:
        """The launcher sends nothing after the workflow, so the connection becomes readable only by closing."""
        self._connection.poll(None)
        self.exit(None)

    def exit(self, result: object) -> NoReturn:
        self._ending.acquire()  # Only the first result counts. Killing the workers would otherwise report another.
        if self.runner:
            self.runner.stop()
        with contextlib.suppress(OSError):
            self._connection.send(result)
        os._exit(0)


def serve(descriptor: int) -> NoReturn:
    """The main function of the driver process."""
    connection = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    launcher = _ParentProcess(connection)
    try:
        kind, execution = connection.recv()
        beam_options.check_beam_options(execution.beam_options)
        runner = launcher.runner = kind(execution)
        connection.send(None)
        workflow = connection.recv()
        threading.Thread(target=launcher.watch, daemon=True).start()
        launcher.exit(runner.run(workflow, launcher))
    except ShardwrightError as error:
        launcher.exit(error)
    except KeyboardInterrupt:
        launcher.exit(StorageError("The job was interrupted. Run it again to go on."))
    except BaseException:
        launcher.exit(RuntimeError(f"The pipeline failed:\n{traceback.format_exc()}"))
