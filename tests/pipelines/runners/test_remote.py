"""The tools on an object store and on a cluster, each a real server on loopback."""

import json
from pathlib import Path

import pytest

from shardwright.schemas.io import storage
from tests.foreign import adopt, example, framed, refusal, write_records
from tests.pipelines.running import contents
from tests.servers import BIN, free_port, object_store, serving

pytestmark = pytest.mark.slow


def test_shards_in_a_bucket_are_adopted_shown_and_checked(prep, monkeypatch):
    data = b"".join(framed(example(x=n)) for n in range(9))
    with object_store("s3", monkeypatch) as bucket:
        storage.write(f"{bucket}/data/a", data)
        for output, path in [(f"{bucket}/sets/one", "../../data/a"), ("local", f"{bucket}/data/a")]:
            prep.run(f"adopt {bucket}/data --output {output} --workers 1")
            manifest = json.loads(storage.read(f"{output}/manifest.json"))
            assert manifest["splits"]["train"]["shards"][0]["path"] == path
            assert prep.run(f"head {output} --start -1 --json").stdout == '{"x": 8}\n'
            assert prep.run(f"verify {output} --workers 1").stdout.startswith("OK: 9 records")
        prep.run(f"report {bucket}/sets/one --output {bucket}/report.html")
        assert b"train[0]" in storage.read(f"{bucket}/report.html")
        storage.write(f"{bucket}/data/a", data[:-5])
        found = prep.run(f"verify {bucket}/sets/one --workers 1 --work-dir {bucket}/work", code=1).stdout
        assert found.startswith(f"{bucket}/data/a: record 8 ")
        assert storage.files(f"{bucket}/work", recursive=True) == {}
        local = write_records("b", [example(x=1)])
        assert "Upload it first" in refusal(prep, f"adopt {local} --output {bucket}/sets/two", code=2)


def test_a_dask_cluster_adopts_to_the_same_bytes_and_finds_damage(prep):
    for part in range(3):
        write_records(f"data/{part}", [example(x=[n] * (n % 3)) for n in range(50 + part)])
    adopt(prep, "data")
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    options = f"--runner DaskRunner --dask_client_address {address}"
    with (
        serving([BIN / "dask", "scheduler", "--port", port, *private], port),
        serving([BIN / "dask", "worker", address, "--nthreads", 1, "--no-nanny", *private]),
    ):
        from distributed import Client

        with Client(address) as client:
            client.wait_for_workers(1, timeout=120)
        prep.run(f"adopt data --output cluster {options}")
        assert contents("cluster") == contents("out")
        Path("data/1").unlink()
        found = prep.run(f"verify out {options} --work-dir work", code=1).stdout
        assert (found, contents("work")) == ("out/../data/1: the file is missing\n", {})
