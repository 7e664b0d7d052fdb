"""Real servers on loopback, each in a process that the test starts and stops."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

BIN = Path(sys.executable).parent
_START_SECONDS = 120


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, process=None):
    deadline = time.monotonic() + _START_SECONDS
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.01)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(command, port=None, **settings):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), env=environment, start_new_session=True, **quiet | settings)
    try:
        if port:
            wait_for(lambda: is_listening(port), process)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def object_store(scheme, monkeypatch):
    """moto's S3 or the GCS emulator. Gives the address of a new bucket."""
    from shardwright.schemas.io import storage

    port = free_port()
    address = f"http://127.0.0.1:{port}"
    if scheme == "s3":
        command, variable = [BIN / "moto_server", "-H", "127.0.0.1", "-p", port], "AWS_ENDPOINT_URL"
    else:
        command = [BIN / "gcp-storage-emulator", "start", "--host", "127.0.0.1", "--port", port, "--in-memory"]
        command, variable = [*command, "--default-bucket", "bucket"], "STORAGE_EMULATOR_HOST"
    with serving(command, port):
        if scheme == "s3":
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(urllib.request.Request(f"{address}/bucket", method="PUT")).close()
        monkeypatch.setenv(variable, address)
        storage._object_store.cache_clear()
        yield f"{scheme}://bucket"
        storage._object_store.cache_clear()


@contextlib.contextmanager
def dask_cluster():
    """A scheduler and two workers of one thread. Gives a client, and the workers' processes by their addresses."""
    from distributed import Client

    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [BIN / "dask", "worker", address, "--nthreads", 1, "--no-nanny", *private]
    with (
        serving([BIN / "dask", "scheduler", "--port", port, *private], port),
        serving(worker) as first,
        serving(worker) as second,
        Client(address, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=_START_SECONDS)
        processes = {first.pid: first, second.pid: second}
        yield client, {worker: processes[pid] for worker, pid in client.run(os.getpid).items()}
