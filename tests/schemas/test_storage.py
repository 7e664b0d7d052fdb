"""The local disk and both object stores behave alike, and both commands work on each of them."""

import contextlib
import errno
import json
import os
import select
import socket
import socketserver
import subprocess
import threading

import pytest

from shardwright.schemas.io import storage
from tests.pipelines.running import Prep, contents, write
from tests.pipelines.samples import parquet
from tests.servers import BIN, object_store
from tests.trainer.commands import trainer


@pytest.fixture(params=["disk", "s3", "gs"])
def root(request, tmp_path, monkeypatch):
    local = contextlib.nullcontext(str(tmp_path / "store"))
    with local if request.param == "disk" else object_store(request.param, monkeypatch) as address:
        yield address


def test_writes_are_atomic_and_every_store_operation_works(root):
    path = f"{root}/folder/a.gz"
    with pytest.raises(KeyError), storage.create(path) as file:
        file.write(b"half")
        raise KeyError
    assert storage.files(root, recursive=True) == {} and storage.size(path) is None
    with pytest.raises(storage.MissingFileError, match=r"a\.gz: no such file"):
        storage.read(path)
    storage.write(path, b"0123456789")
    storage.write(f"{root}/empty", b"")
    assert [storage.read(path, *span) for span in [(0, None), (2, 3), (8, 5), (20, 1)]] == [
        b"0123456789",
        b"234",
        b"89",
        b"",
    ]
    assert (storage.files(root), storage.size(f"{root}/folder")) == ({"empty": 0}, None)
    storage.move(path, f"{root}/other/deep/b")
    assert storage.files(root, recursive=True) == {"empty": 0, "other/deep/b": 10}
    storage.delete_folder(f"{root}/other")
    storage.delete(path)
    assert storage.files(root, recursive=True) == {"empty": 0}


def test_an_error_while_a_file_is_being_created_names_the_file_that_failed(tmp_path, monkeypatch):
    with pytest.raises(storage.StorageError, match=r"absent\.txt: no such file"), storage.create(f"{tmp_path}/out"):
        (tmp_path / "absent.txt").read_text()

    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(storage._WriteBackFile, "write", full)
    with (
        pytest.raises(storage.StorageError, match="first: cannot write it: No space"),
        storage.create(f"{tmp_path}/first") as first,
        storage.create(f"{tmp_path}/second"),
    ):
        first.write(bytes(1 << 20))
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("root", ["s3", "gs"], indirect=True)
def test_inputs_datasets_and_runs_work_in_an_object_store(root, tmp_path):
    for part in (0, 1):
        columns = {"x": [float(n + part) for n in range(40)], "y": [n // 20 for n in range(40)]}
        storage.copy(str(write(tmp_path / f"in/{part}.parquet", parquet(columns))), f"{root}/in/{part}.parquet")
    options = "--label y --split train=0.8,dev=0.2 --shuffle"
    Prep().convert(f"{tmp_path}/in {options}", tmp_path / "local")
    Prep().run(f"to-tfrecord '{root}/in/*.parquet' {options} --output {root}/data")
    names = storage.files(f"{root}/data", recursive=True)
    assert {name: storage.read(f"{root}/data/{name}") for name in names} == contents(tmp_path / "local")

    train = f"run --manifest {root}/data/manifest.json --run-dir {root}/run --model linear --batch-size 8 --steps"
    trainer(f"{train} 3")
    # In a process of its own, TensorFlow and Arrow's clients are loaded in the order in which users load them.
    done = subprocess.run([BIN / "trainer", *train.split(), "6"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "step 3" in done.stderr
    logged = [json.loads(line)["step"] for line in storage.read(f"{root}/run/metrics.jsonl").splitlines()]
    assert logged == sorted(logged) and (logged[0] <= 3, logged[-1]) == (True, 6)


@pytest.mark.parametrize("root", ["s3", "gs"], indirect=True)
def test_transient_errors_of_an_object_store_are_retried(root, monkeypatch):
    variable = "AWS_ENDPOINT_URL" if root.startswith("s3") else "STORAGE_EMULATOR_HOST"
    port, refusals = int(os.environ[variable].rpartition(":")[2]), [None]

    class Flaky(socketserver.BaseRequestHandler):
        """Refuses the first connections, and passes the rest on to the real server."""

        def handle(self):
            if refusals:
                refusals.pop()
                self.request.recv(1 << 16)
                self.request.sendall(b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                return
            with socket.create_connection(("127.0.0.1", port)) as server:
                other = {server: self.request, self.request: server}
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    storage.write(f"{root}/a", b"data")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Flaky) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.server_address[1]}")
        storage._object_store.cache_clear()
        assert (storage.size(f"{root}/a"), refusals) == (4, [])
        refusals.append(None)
        storage._object_store.cache_clear()
        assert (storage.read(f"{root}/a", 1, 2), refusals) == (b"at", [])
        proxy.shutdown()
