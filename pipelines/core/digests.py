"""The digest of an input: the SHA-256 of its chunks' SHA-256s, so that many workers can hash one file."""

import hashlib
from collections.abc import Iterable

from shardwright.pipelines.core.sources import Source
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import Input
from shardwright.schemas.io import storage

CHUNK_BYTES = 16 << 20
_LOCAL_READ_BYTES = 1 << 20


def num_chunks(num_bytes: int) -> int:
    return -(-num_bytes // CHUNK_BYTES)


def chunk_digest(source: Source, index: int) -> str:
    digest = hashlib.sha256()
    remaining = min(CHUNK_BYTES, source.num_bytes - index * CHUNK_BYTES)
    step = CHUNK_BYTES if storage.is_remote(source.path) else _LOCAL_READ_BYTES
    for offset in range(index * CHUNK_BYTES, index * CHUNK_BYTES + remaining, step):
        data = storage.read(source.path, offset, min(step, remaining))
        digest.update(data)
        remaining -= len(data)
    if remaining:
        raise changed(source)
    return digest.hexdigest()


def combine(chunks: Iterable[str]) -> str:
    return "sha256-16m:" + hashlib.sha256(b"".join(map(bytes.fromhex, chunks))).hexdigest()


def digest_of(source: Source) -> str:
    return combine(chunk_digest(source, index) for index in range(num_chunks(source.num_bytes)))


def describe(source: Source, role: str, digest: str | None = None) -> Input:
    """The manifest's entry for an input."""
    split = source.split if role == "data" else None
    return Input(
        name=source.name, num_bytes=source.num_bytes, digest=digest or digest_of(source), role=role, split=split
    )


def changed(source: Source) -> ShardwrightError:
    """The error for an input that changed during the job."""
    return ShardwrightError(
        f"{source.shown}: the file changed while it was read. Try again once nothing is writing to it."
    )
