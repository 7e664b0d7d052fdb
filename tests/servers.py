"""Real servers on loopback, each in a process that the test starts and stops."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.proxy import CloudStorageProxy, Proxy

BIN = Path(sys.executable).parent
WEED = Path(__file__).parents[1] / ".seaweedfs/bin/weed"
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
def stand_in(scheme):
    """moto's S3 or the GCS emulator, with an empty bucket called `bucket`. Gives its port."""
    port = free_port()
    if scheme == "s3":
        command = [BIN / "moto_server", "-H", "127.0.0.1", "-p", port]
    else:
        command = [BIN / "gcp-storage-emulator", "start", "--host", "127.0.0.1", "--port", port, "--in-memory"]
        command += ["--default-bucket", "bucket"]
    with serving(command, port):
        if scheme == "s3":
            _s3_client(port).create_bucket(Bucket="bucket")
        yield port


@contextlib.contextmanager
def seaweedfs(folder):
    """A real S3 server that checks signatures, with an empty bucket called `bucket`. Gives its port."""
    from botocore.exceptions import BotoCoreError, ClientError

    keys = [{"accessKey": "testing", "secretKey": "testing"}]
    identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"-{name}.port{kind}": free_port() for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = [WEED, "server", "-dir", folder, "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB", 1024, "-volume.max", 100, "-s3", "-s3.config", folder / "s3.json"]
    command += ["-s3.port.iceberg", 0, *itertools.chain(*ports.items())]

    def takes_writes():
        with contextlib.suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket="bucket")
        with contextlib.suppress(BotoCoreError, ClientError):
            client.put_object(Bucket="bucket", Key="probe", Body=bytes(1 << 20))
            return client.delete_object(Bucket="bucket", Key="probe")

    with serving(command, ports["-s3.port"]) as process:
        client = _s3_client(ports["-s3.port"])
        wait_for(takes_writes, process)
        yield ports["-s3.port"]


def _s3_client(port):
    import botocore.session

    endpoint = f"http://127.0.0.1:{port}"
    return botocore.session.Session().create_client("s3", "us-east-1", endpoint_url=endpoint)


@contextlib.contextmanager
def proxied(scheme, port, monkeypatch):
    """Send the requests of this process and its children through a new proxy to a store's port. Gives the proxy."""
    from shardwright.schemas.io import storage

    with (Proxy if scheme == "s3" else CloudStorageProxy)(port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL" if scheme == "s3" else "STORAGE_EMULATOR_HOST", proxy.address)
        storage._object_store.cache_clear()
        yield proxy
        storage._object_store.cache_clear()


@contextlib.contextmanager
def object_store(scheme, monkeypatch):
    """Gives the address of a stand-in's bucket."""
    with stand_in(scheme) as port, proxied(scheme, port, monkeypatch):
        yield f"{scheme}://bucket"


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
