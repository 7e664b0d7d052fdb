"""The wheel that remote workers install: the prep side of this very installation, and no TensorFlow."""

import base64
import contextlib
import hashlib
import importlib.metadata
import re
import tempfile
import zipfile
from collections.abc import Iterator

from shardwright.pipelines.engine.release import worker_files

_UNPINNED = ("apache-beam", "botocore", "google-cloud-storage")
"""These do not affect the bytes, so a worker's image may keep its own versions. All others get the launcher's."""


@contextlib.contextmanager
def worker_wheel(optional_packages: list[str]) -> Iterator[str]:
    """Build the wheel, and give its path. It is deleted when the block ends."""
    version = importlib.metadata.version("shardwright")
    files = dict(worker_files(".py", ".json"))
    metadata = ["Metadata-Version: 2.1", "Name: shardwright-worker", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in _requirements(optional_packages)]
    tags = ["Wheel-Version: 1.0", "Generator: shardwright", "Root-Is-Purelib: true", "Tag: py3-none-any"]
    about = f"shardwright_worker-{version}.dist-info"
    files |= {f"{about}/METADATA": _lines(metadata), f"{about}/WHEEL": _lines(tags)}
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{about}/RECORD"] = _lines([*record, f"{about}/RECORD,,"])
    with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
        wheel = f"{folder}/shardwright_worker-{version}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        yield wheel


def _requirements(optional_packages: list[str]) -> Iterator[str]:
    from packaging.markers import Marker  # Local jobs should not wait for it.

    declared = (line.partition(";") for line in importlib.metadata.requires("shardwright") or ())
    needed = [
        text for text, _, marker in declared if "worker" in marker and Marker(marker).evaluate({"extra": "worker"})
    ]
    for requirement in [*needed, *optional_packages]:
        name = re.split(r"[^\w.-]", requirement)[0]
        yield requirement if name in _UNPINNED else f"{name}=={importlib.metadata.version(name)}"


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
