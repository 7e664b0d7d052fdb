"""Beam's FnApiRunner, and the process that runs it with several workers.

Beam's own worker processes each import Beam again, start through a shell, and talk over ports that are open to
the network. These are forked from the driver, and talk over sockets in a folder that only the user can enter.
When the launcher, the driver or any worker dies, all the others end at once.
"""

import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import threading
import traceback
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers
from apache_beam.runners.worker import statesampler
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from shardwright.pipelines import graph
from shardwright.pipelines.job import Job
from shardwright.pipelines.runners.base import quiet_beam
from shardwright.pipelines.steps.execution import marked
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io.storage import StorageError
from shardwright.schemas.kernels import compiled

_MAX_SOCKET_DIR_LENGTH = 70
"""A socket's whole path must stay near 100 bytes."""
_SAMPLING_MILLISECONDS = 10
"""Every stage waits at its end for Beam's profiling thread to wake, which by default takes up to 200 ms."""


def run_graph(job: Job, arguments: list[str], environment: Any = None) -> None:
    # By name: with no runner given, Beam would try to download another one.
    options = PipelineOptions(arguments, save_main_session=False, pipeline_type_check=False)
    pipeline = beam.Pipeline(FnApiRunner(environment), options)
    graph.build(pipeline, job)
    pipeline.run(test_runner_api=False)


def _serve(connection: Connection) -> None:
    """A worker's life."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    threading.Thread(target=lambda: (wait([parent.sentinel]), os._exit(1)), daemon=True).start()
    statesampler.StateSampler = functools.partial(statesampler.StateSampler, sampling_period_ms=_SAMPLING_MILLISECONDS)
    with quiet_beam(), contextlib.suppress(KeyboardInterrupt):
        compiled.warm_up()  # While the driver builds the graph.
        address, worker_id = connection.recv()
        SdkHarness(address, worker_id=worker_id).run()
    os._exit(0)


class _Workers:
    def __init__(self, count: int) -> None:
        temporary = tempfile.gettempdir()
        self._folder = tempfile.mkdtemp(
            prefix="shardwright-", dir=temporary if len(temporary) < _MAX_SOCKET_DIR_LENGTH else "/tmp"
        )
        # Forking is safe only on Linux, and only now, before gRPC has started a thread.
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        pipes = [context.Pipe(duplex=False) for _ in range(count)]
        self._processes = [context.Process(target=_serve, args=(receiving,), daemon=True) for receiving, _ in pipes]
        for process in self._processes:
            process.start()
        self._idle = [sending for _, sending in pipes]
        self._ending = threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def lend_to_beam(self) -> None:
        folder, idle, numbers, make_server = self._folder, self._idle, itertools.count(1), grpc.server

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

            def stop_worker(self) -> None:
                pass

        grpc.server = private_server
        worker_handlers.WorkerHandler.register_environment(python_urns.SUBPROCESS_SDK, bytes)(Handler)

    def _watch(self) -> None:
        living = {process.sentinel: process for process in self._processes}
        while True:
            for ended in wait([sys.stdin.fileno(), *living]):
                if ended == sys.stdin.fileno():
                    self.end(1)
                process = living.pop(ended)
                process.join()
                if process.exitcode:
                    how = f"was killed by signal {-process.exitcode}" if process.exitcode < 0 else "crashed"
                    advice = "If memory ran out, use fewer --workers. Run the command again to go on."
                    self.end(1, marked(StorageError(f"A worker {how}. {advice}")))

    def end(self, code: int, message: str = "") -> NoReturn:
        self._ending.acquire()
        print(message, flush=True)
        for process in self._processes:
            process.kill()
        wait_for = [process.sentinel for process in self._processes]
        while wait_for:
            wait_for = [sentinel for sentinel in wait_for if sentinel not in wait(wait_for)]
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(code)


def main() -> None:
    order = json.loads(sys.stdin.readline() or sys.exit(1))
    workers = _Workers(order["workers"])
    try:
        workers.lend_to_beam()
        with quiet_beam():
            arguments = [*order["arguments"], f"--direct_num_workers={order['workers']}"]
            run_graph(Job(**order["job"]), arguments, SubprocessSDKEnvironment.from_command_string("unused"))
    except ShardwrightError as error:
        workers.end(1, marked(error))
    except BaseException:
        workers.end(1, traceback.format_exc())
    workers.end(0)
