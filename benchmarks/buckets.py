"""Requests and rates on a real S3 server, with and without the latency of a distant one.

SeaweedFS, the counting proxy and our code all share the two cores.
"""

import collections
import contextlib
import json
import os
import re
import sys
import time
from collections.abc import Iterator

import botocore.session
import corpora
import numpy as np
from harness import HERE, MB, PREP, WORKERS, Bench, agree, report, run

from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage

sys.path.append(str(HERE.parent))
from tests.proxy import Proxy
from tests.servers import seaweedfs

DELAY = 0.03
_PARTITION_BYTES = 64 << 10
_CLIENT = (sys.executable, HERE / "bucket_clients.py")


@contextlib.contextmanager
def _server(bench: Bench) -> Iterator[Proxy]:
    os.environ |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "testing")
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
    (folder := bench.fresh("server")).mkdir()
    with seaweedfs(folder) as port, Proxy(port) as proxy:
        os.environ["AWS_ENDPOINT_URL"] = proxy.address
        storage._object_store.cache_clear()
        yield proxy


def _median(bench: Bench, *arguments: object, environment: dict[str, str] | None = None) -> dict:
    runs = [run(*_CLIENT, *arguments, environment=environment).json() for _ in range(bench.repeats)]
    return sorted(runs, key=lambda figures: figures["seconds"])[len(runs) // 2]


def clients(bench: Bench) -> None:
    """Each library's cost for ranges of a block's size."""
    with _server(bench) as proxy:
        storage.write("s3://bucket/data", np.random.default_rng(0).bytes(256 << 20))
        for library in "ours", "botocore", "pyarrow", "obstore":
            proxy.log.clear()
            found = _median(bench, "ranges", library, "data")
            requests = len(proxy.log) / bench.repeats / found["ranges"]
            figures = f"{found['bytes'] / MB / found['seconds']:.0f} MB/s; {requests:.1f} requests"
            report(
                f"ranges of 256 KiB, {library}",
                f"{figures} and {found['cpu'] / found['ranges'] * 1e3:.2f} ms of CPU each",
            )


def epochs(bench: Bench) -> None:
    """A shuffled epoch of `read_batches`, beside the fastest bare client fetching ranges of the same size."""
    text = corpora.repeated(corpora.prose(bench.data / "novels/train"), bench.size(900 * MB), bench.fresh("a.txt"))
    floats = corpora.floats(bench.size(1000 * MB), bench.fresh("a.npy"))
    with _server(bench) as proxy:
        for name, arguments in {"short": [text, "--vocab", "auto", "--max-size", 20_000], "long": [floats]}.items():
            proxy.delay, folder, ours = 0, f"s3://bucket/{name}", bench.scratch / "ours"
            bench.prep("to-tfrecord", *arguments, repeats=1)
            for file in ours.iterdir():
                storage.copy(str(file), f"{folder}/{file.name}")
            split = Dataset.open(folder).split("train")
            megabytes, local = split.num_bytes / MB, run(*_CLIENT, "epoch", ours, ours, "held").json()
            report(f"{name} records", f"{megabytes:,.0f} MB, {split.num_bytes / split.num_examples:,.0f} bytes each")
            for indexes in "held", "fetched":
                rates = []
                for proxy.delay in 0, DELAY:
                    proxy.log.clear()
                    found = _median(bench, "epoch", ours, folder, indexes)
                    agree("an epoch's sum", found["sum"], local["sum"])
                    rates.append(megabytes / found["seconds"])
                requests = f"{len(proxy.log) / bench.repeats / megabytes:.1f} requests a MB"
                figures = f"{requests}; {rates[0]:.0f} MB/s, and {rates[1]:.0f} with 30 ms"
                report(f"{name} records, indexes {indexes}", figures, rates[1] / rates[0])
            bare = _median(bench, "ranges", "obstore", f"{name}/{split.shards[0].path}")
            report(f"{name} records, a bare client with 30 ms", f"{bare['bytes'] / MB / bare['seconds']:.0f} MB/s")
            cache = {"SHARDWRIGHT_CACHE": str(bench.fresh("cache"))}
            run(*_CLIENT, "epoch", ours, folder, "held", environment=cache)
            proxy.log.clear()
            found = _median(bench, "epoch", ours, folder, "held", environment=cache)
            agree("an epoch's sum", found["sum"], local["sum"])
            requests = sum(bool(re.search(r"\.(tfrecord|index)$", line)) for _, line in proxy.log)
            report(
                f"{name} records, cached", f"{requests} requests for shards; {megabytes / found['seconds']:.0f} MB/s"
            )


def partitions(bench: Bench) -> None:
    """Jobs of many small partitions, and one of a few partitions of the default size."""
    prose = corpora.prose(bench.data / "novels/train")
    count, vocabulary = bench.size(2000), ["--vocab", "auto", "--max-size", 20_000]
    size, small = count * _PARTITION_BYTES, ["--shard-size", 2 * _PARTITION_BYTES]
    jobs = {
        f"{count:,} partitions of text, 2 workers": (size, [*small, "--workers", WORKERS]),
        f"{count:,} partitions of text, 8 workers": (size, [*small, "--workers", 8]),
        f"{count:,} partitions with a vocabulary, 8 workers": (size, [*small, *vocabulary, "--workers", 8]),
        "partitions of 64 MiB with a vocabulary, 2 workers": (bench.size(2 << 30), [*vocabulary, "--workers", WORKERS]),
    }
    with _server(bench) as proxy:
        for number, (name, (size, options)) in enumerate(jobs.items()):
            proxy.delay, text = 0, corpora.repeated(prose, size, bench.fresh("a.txt"))
            os.truncate(text, size)
            # SeaweedFS would compress text, and then spend 80 ms on each range of it, which would hide our own time.
            client = botocore.session.Session().create_client("s3")
            client.put_object(Bucket="bucket", Key=f"{number}.txt", Body=text.read_bytes(), ContentType="image/png")
            source = f"s3://bucket/{number}.txt"
            proxy.delay, proxy.log, began = DELAY, [], time.monotonic()
            run(PREP, "to-tfrecord", source, *options, "--output", f"s3://bucket/{number}")
            seconds, log = time.monotonic() - began, list(proxy.log)
            num_partitions = len({line for _, line in log if line.startswith("PUT") and "/write/tasks/" in line})
            serial = seconds - _seconds_in_tasks(log)
            figures = f"{len(log) / num_partitions:.1f} requests a partition; {serial:.1f} of {seconds:.0f} s serial"
            report(name, f"{figures} ({serial / seconds:.1%})")
            kinds = collections.Counter(_kind(line) for _, line in log)
            report(
                "  requests a partition",
                json.dumps({kind: round(n / num_partitions, 1) for kind, n in kinds.most_common()}),
            )


def _seconds_in_tasks(log: list[tuple[float, str]]) -> float:
    """The time from each step's first request for a result to its last upload of one. All other time is serial."""
    first, last = {}, {}
    for moment, line in log:
        if match := re.match(r"(\w+) \S+/(\w+/(?:tasks|keys))/\d+\.json", line):
            first.setdefault(match[2], moment)
            last |= {match[2]: moment} if match[1] == "PUT" else {}
    return sum(last[step] - first[step] for step in last)


def _kind(line: str) -> str:
    method, target = line.split()
    what = "list" if "list-type" in target else "input" if re.fullmatch(r"/bucket/\d+\.txt", target) else "other"
    return f"{method} {'spill' if '/spills/' in target else what}"
