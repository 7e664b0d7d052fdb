"""The digest of an input: the SHA-256 of its chunks' SHA-256s, so that many workers can hash one file."""

import hashlib
from collections.abc import Iterable

from shardwright.pipelines.core.names import LABEL
from shardwright.pipelines.core.sources import CHUNK_BYTES, Source
from shardwright.schemas.format.manifest import Input
from shardwright.schemas.io import storage

_LOCAL_READ_BYTES = 1 << 20


def num_chunks(num_bytes: int) -> int:
    return -(-num_bytes // CHUNK_BYTES)


def chunk_digest(source: Source, index: int) -> str:
    digest = hashlib.sha256()
    remaining = min(CHUNK_BYTES, source.num_bytes - index * CHUNK_BYTES)
    step = CHUNK_BYTES if storage.is_remote(source.stored_path) else _LOCAL_READ_BYTES
    for offset in range(index * CHUNK_BYTES, index * CHUNK_BYTES + remaining, step):
        data = source.read(offset, min(step, remaining))
        digest.update(data)
        remaining -= len(data)
    if remaining:
        raise source.changed_error()
    return digest.hexdigest()


def combine(chunks: Iterable[str]) -> str:
    return "sha256-16m:" + hashlib.sha256(b"".join(map(bytes.fromhex, chunks))).hexdigest()


def digest_of(source: Source) -> str:
    return combine(chunk_digest(source, index) for index in range(num_chunks(source.num_bytes)))


def describe(source: Source, role: str, digest: str | None = None, first_rows: str | None = None) -> Input:
    """The manifest's entry for an input."""
    return Input(
        name=source.name,
        num_bytes=source.input_bytes,
        digest=digest or digest_of(source),
        role=role,
        split=source.split if role == "data" else None,
        from_path=(dict(source.path_columns) | ({} if source.label is None else {LABEL: source.label})) or None,
        first_rows=first_rows,
    )
