"""The checksum of every stored file: CRC32C, which is fast in hardware and which object stores report."""

import functools
from collections.abc import Iterator
from typing import Any

import google_crc32c

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import DAMAGE_REMEDY, Dataset, File
from shardwright.schemas.io import storage

MASK_DELTA = 0xA282EAD8


def crc32c(data: Any, crc: int = 0) -> int:
    """Return the CRC32C of `bytes` or of a contiguous NumPy array, continuing from `crc`."""
    return google_crc32c.extend(crc, data)


def masked_crc32c(data: bytes) -> bytes:
    """As a TFRecord file has it after a record's length, and after its payload."""
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF).to_bytes(4, "little")


def checksum_text(crc: int) -> str:
    """Format a checksum as the manifest stores it."""
    return f"crc32c:{crc:08x}"


def checksum_of(data: Any) -> str:
    return checksum_text(crc32c(data))


def write_checked(folder: str, name: str, data: bytes | Iterator[bytes]) -> File:
    """Write a file, whole or from its parts, and return its entry for a manifest."""
    num_bytes = crc = 0
    with storage.create(storage.join(folder, name)) as file:
        for part in [data] if isinstance(data, bytes) else data:
            num_bytes, crc = num_bytes + file.write(part), crc32c(part, crc)
    return File(path=name, num_bytes=num_bytes, checksum=checksum_text(crc))


def read_checked(dataset: Dataset, file: File) -> bytes:
    """Read a whole file of a dataset, and check its size and checksum against the manifest."""
    data = storage.read(dataset.path(file))
    _check(dataset, file, len(data), crc32c(data))
    return data


def stream_checked(dataset: Dataset, file: File, chunk_bytes: int) -> Iterator[bytes]:
    """The same for a large file. It is read twice, so that nothing is yielded before all of it has been checked."""

    def chunks() -> Iterator[bytes]:
        return (storage.read(dataset.path(file), at, chunk_bytes) for at in range(0, file.num_bytes, chunk_bytes))

    crc = functools.reduce(lambda crc, chunk: crc32c(chunk, crc), chunks(), 0)
    _check(dataset, file, storage.size(dataset.path(file)), crc)
    return chunks()


def _check(dataset: Dataset, file: File, num_bytes: int | None, crc: int) -> None:
    if (num_bytes, checksum_text(crc)) != (file.num_bytes, file.checksum):
        raise ShardwrightError(
            f"{dataset.path(file)}: the file does not match its checksum in the manifest. {DAMAGE_REMEDY}"
        )
