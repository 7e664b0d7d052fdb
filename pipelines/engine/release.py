"""The files of this installation that workers run, and checking that a worker has the same ones as its launcher."""

import functools
import hashlib
import importlib
import pathlib
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from shardwright.schemas.io.storage import StorageError

_PACKAGES = ("shardwright.schemas", "shardwright.reader", "shardwright.pipelines")


def worker_files(*suffixes: str) -> Iterator[tuple[str, bytes]]:
    """Yield the installed name and the contents of each file of the prep side that has one of the suffixes."""
    for package in _PACKAGES:
        root = pathlib.Path(importlib.import_module(package).__path__[0])
        for path in sorted(path for path in root.rglob("*") if path.suffix in suffixes):
            yield f"{package.replace('.', '/')}/{path.relative_to(root).as_posix()}", path.read_bytes()


@functools.cache
def _digest_of_source() -> str:
    return hashlib.sha256(b"\0".join(data for _, data in worker_files(".py"))).hexdigest()


@dataclass(frozen=True)
class Release:
    """Shardwright's source code on the launcher. Other code might read the same files into other rows."""

    digest: str

    @classmethod
    def installed(cls) -> Self:
        return cls(_digest_of_source())

    def check_installed(self) -> None:
        if self != self.installed():
            raise StorageError(
                f"The worker on {socket.gethostname()} has another version of Shardwright than the machine that "
                "started the job. Install the same one on both, restart the workers, and run the job again."
            )
