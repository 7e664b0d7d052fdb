"""Worker processes for Beam's FnApiRunner. This patches Beam and gRPC, so it runs only in the driver process.

Beam's own worker processes each import Beam again, start through a shell, and talk over ports that are open to
the network. These are forked from the driver, and talk over sockets in a folder that only the user can enter.
When the driver or any worker dies, all the others end at once.
"""

import contextlib
import functools
import itertools
import multiprocessing
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

import grpc
import numba  # noqa: F401 - the driver imports it once, for all the workers that it forks
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.worker import statesampler
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from shardwright.pipelines.runners.beam_logs import quiet_beam
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.io.storage import StorageError
from shardwright.schemas.kernels import compiled

_MAX_SOCKET_DIR_LENGTH = 70
"""A socket's whole path must stay near 100 bytes."""
_SAMPLING_MILLISECONDS = 10
"""Every stage waits at its end for Beam's profiling thread to wake, which by default takes up to 200 ms."""


def _serve(connection: Connection) -> None:
    """Run Beam's SDK harness until the driver exits."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    threading.Thread(target=lambda: (wait([parent.sentinel]), os._exit(1)), daemon=True).start()
    statesampler.StateSampler = functools.partial(statesampler.StateSampler, sampling_period_ms=_SAMPLING_MILLISECONDS)
    with quiet_beam(), contextlib.suppress(KeyboardInterrupt):
        compiled.warm_up()  # Meanwhile the driver builds the graph.
        address, worker_id = connection.recv()
        SdkHarness(address, worker_id=worker_id).run()
    os._exit(0)


def _describe_exit(code: int) -> str:
    if code < 0:
        return f"was killed by signal {-code}. If memory ran out, lower {option('workers')}."
    return f"ended with exit code {code}. SHARDWRIGHT_DEBUG=1 shows what it printed."


class WorkerPool:
    """Beam's runner would wait for ever for a dead worker, so `on_death` is called with an error if one dies."""

    def __init__(self, count: int, on_death: Callable[[ShardwrightError], object]) -> None:
        temporary = tempfile.gettempdir()
        self.folder = tempfile.mkdtemp(
            prefix="shardwright-", dir=temporary if len(temporary) < _MAX_SOCKET_DIR_LENGTH else "/tmp"
        )
        # Forking is safe only on Linux, and only now, before gRPC has started a thread.
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        pipes = [context.Pipe(duplex=False) for _ in range(count)]
        self._processes = [context.Process(target=_serve, args=(receiving,), daemon=True) for receiving, _ in pipes]
        for process in self._processes:
            process.start()
        self._idle = [sending for _, sending in pipes]
        self._is_over = threading.Event()
        threading.Thread(target=self._watch, args=(on_death,), daemon=True).start()

    def register_workers(self) -> Any:
        """Make Beam use these workers. Returns the environment to give to its runner."""
        folder, idle, numbers, make_server = self.folder, self._idle, itertools.count(1), grpc.server
        is_over = self._is_over

        def private_server(*arguments: Any, **options: Any) -> Any:
            server = make_server(*arguments, **options)
            listen, number = server.add_insecure_port, next(numbers)
            server.add_insecure_port = lambda _: (listen(f"unix:{folder}/{number}"), number)[1]
            return server

        class Handler(worker_handlers.GrpcWorkerHandler):
            def __init__(self, _payload: bytes, *arguments: Any) -> None:
                super().__init__(*arguments)

            def port_from_worker(self, port: int) -> str:
                return f"unix:{folder}/{port}"

            def start_worker(self) -> None:
                idle.pop().send((self.control_address, self.worker_id))

            def close(self) -> None:
                # The job's result is settled. A worker that fails while it shuts down must not replace it.
                is_over.set()
                super().close()

            def stop_worker(self) -> None:
                pass

        grpc.server = private_server
        worker_handlers.WorkerHandler.register_environment(python_urns.SUBPROCESS_SDK, bytes)(Handler)
        return SubprocessSDKEnvironment.from_command_string("unused")

    def _watch(self, on_death: Callable[[ShardwrightError], object]) -> None:
        living = {process.sentinel: process for process in self._processes}
        while living:
            for ended in wait(list(living)):
                process = living.pop(ended)
                process.join()
                if process.exitcode and not self._is_over.is_set():
                    on_death(StorageError(f"A worker {_describe_exit(process.exitcode)} Run the job again to go on."))

    def kill(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            wait([process.sentinel])
        shutil.rmtree(self.folder, ignore_errors=True)
