"""The processes that `buckets` times. Each prints its figures as JSON."""

import json
import os
import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from shardwright.schemas.format.index import BLOCK_BYTES
from shardwright.schemas.io import storage
from shardwright.schemas.io.store import REQUESTS

_NUM_RANGES = 4000
_BATCH_SIZE = 256


def _range_reader(library: str, key: str) -> Callable[[int], object]:
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    if library == "botocore":
        import botocore.config
        import botocore.session

        config = botocore.config.Config(max_pool_connections=REQUESTS, response_checksum_validation="when_required")
        get = botocore.session.Session().create_client("s3", config=config).get_object
        return lambda at: get(Bucket="bucket", Key=key, Range=f"bytes={at}-{at + BLOCK_BYTES - 1}")["Body"].read()
    if library == "pyarrow":
        from pyarrow import fs

        file = fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1").open_input_file(f"bucket/{key}")
        return lambda at: file.read_at(BLOCK_BYTES, at)
    if library == "obstore":
        from obstore.store import S3Store

        store = S3Store("bucket", endpoint=endpoint, client_options={"allow_http": True})
        return lambda at: store.get_range(key, start=at, length=BLOCK_BYTES)
    return lambda at: storage.read(f"s3://bucket/{key}", at, BLOCK_BYTES)


def ranges(library: str, key: str) -> dict:
    read, size = _range_reader(library, key), storage.size(f"s3://bucket/{key}")
    offsets = random.Random(0).sample(range(size - BLOCK_BYTES), _NUM_RANGES)
    began, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(REQUESTS) as pool:
        total = sum(pool.map(lambda offset: len(read(offset)), offsets))
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    return {"seconds": seconds, "cpu": cpu, "bytes": total, "ranges": _NUM_RANGES}


def epoch(local_copy: str, folder: str, indexes: str) -> dict:
    """With `indexes` as "fetched", entries are read as for a split whose indexes are too large to hold."""
    from shardwright.reader import blocks, read_batches

    if indexes == "fetched":
        blocks._MAX_HELD_INDEX_BYTES = 0
    batches = read_batches(folder, batch_size=_BATCH_SIZE, shuffle_seed=0)
    next(iter(read_batches(local_copy, batch_size=1, shuffle_seed=0)))  # This loads the compiled loops.
    began = time.perf_counter()
    total = sum(float(next(iter(batch.values()))[0].sum()) for batch in batches)
    return {"seconds": time.perf_counter() - began, "sum": total}


if __name__ == "__main__":
    print(json.dumps({"ranges": ranges, "epoch": epoch}[sys.argv[1]](*sys.argv[2:])))
