"""The checksum of every stored file: CRC32C, which is fast in hardware and which object stores report."""

from typing import Any

import google_crc32c

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import DAMAGE_REMEDY, Dataset, File
from shardwright.schemas.io import storage


def crc32c(data: Any, crc: int = 0) -> int:
    """Return the CRC32C of `bytes` or of a contiguous NumPy array, continuing from `crc`."""
    return google_crc32c.extend(crc, data)


def checksum_text(crc: int) -> str:
    """Format a checksum as the manifest stores it."""
    return f"crc32c:{crc:08x}"


def write_checked(folder: str, name: str, data: bytes) -> File:
    """Write a small file, and return its entry for a manifest."""
    storage.write(storage.join(folder, name), data)
    return File(path=name, num_bytes=len(data), checksum=checksum_text(crc32c(data)))


def read_checked(dataset: Dataset, file: File) -> bytes:
    """Read a whole file of a dataset, and check its size and checksum against the manifest."""
    data = storage.read(dataset.path(file))
    if len(data) != file.num_bytes or checksum_text(crc32c(data)) != file.checksum:
        raise ShardwrightError(
            f"{dataset.path(file)}: the file does not match its checksum in the manifest. {DAMAGE_REMEDY}"
        )
    return data
