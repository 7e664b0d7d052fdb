"""Google Cloud Storage and S3 for `storage`, through `pyarrow.fs`, which retries transient errors.

`STORAGE_EMULATOR_HOST` and `AWS_ENDPOINT_URL` override the endpoints, as they do for the vendors' clients.
"""

import contextlib
import datetime
import importlib
import io
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from typing import BinaryIO

from pyarrow import fs

from shardwright.schemas.io.store import FileInfo

_MAX_ATTEMPTS = 8
_RETRY_SECONDS = 120
_UPLOAD_BUFFER_BYTES = 8 << 20
_MAX_SPOOL_MEMORY_BYTES = 32 << 20


def _connect(scheme: str, bucket: str) -> fs.FileSystem:
    if scheme == "gs":
        limit = datetime.timedelta(seconds=_RETRY_SECONDS)
        if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
            protocol, _, host = emulator.rpartition("://")
            return fs.GcsFileSystem(
                anonymous=True, scheme=protocol or "http", endpoint_override=host, retry_time_limit=limit
            )
        return fs.GcsFileSystem(retry_time_limit=limit)
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=_MAX_ATTEMPTS),
    )


def _key(path: str) -> str:
    return path.partition("://")[2].rstrip("/")


def _described(info: fs.FileInfo) -> FileInfo:
    # S3 gives one object's time in whole seconds, though a listing may be more precise.
    return FileInfo(info.size, (info.mtime_ns or 0) // 1_000_000_000)


class ObjectStore:
    """One bucket, as a `storage.Store`."""

    def __init__(self, scheme: str, bucket: str) -> None:
        self._fs = _connect(scheme, bucket)

    def info(self, path: str) -> FileInfo | None:
        info = self._fs.get_file_info(_key(path))
        return _described(info) if info.type == fs.FileType.File else None

    def open(self, path: str) -> BinaryIO:
        if self.info(path) is None:  # Cloud Storage would report a missing file only at the first read.
            raise FileNotFoundError(path)
        return io.BufferedReader(self._fs.open_input_file(_key(path)))

    def read(self, path: str, offset: int, length: int | None) -> bytes:
        with self._fs.open_input_file(_key(path)) as file:
            left = file.size() - offset
            length = left if length is None else min(length, left)
            return file.read_at(length, offset) if length > 0 else b""

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        # pyarrow publishes an upload when its stream closes, even after an error in the writer.
        # So nothing is sent until the writer has finished.
        with tempfile.SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES) as spool:
            yield spool  # type: ignore[misc]
            spool.seek(0)
            with self._fs.open_output_stream(_key(path), compression=None) as upload:
                shutil.copyfileobj(spool, upload, _UPLOAD_BUFFER_BYTES)

    def files(self, folder: str, recursive: bool) -> dict[str, FileInfo]:
        key = _key(folder)
        listed = self._fs.get_file_info(fs.FileSelector(key, allow_not_found=True, recursive=recursive))
        return {info.path[len(key) + 1 :]: _described(info) for info in listed if info.type == fs.FileType.File}

    def move(self, source: str, target: str) -> None:
        self._fs.copy_file(_key(source), _key(target))
        self.delete(source)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._fs.delete_file(_key(path))

    def prune(self, folder: str) -> None:
        # pyarrow leaves an empty object to mark a folder whose last file it deleted.
        if self._fs.get_file_info(_key(folder)).type == fs.FileType.Directory:
            self._fs.delete_dir(_key(folder))


class _CloudStorage(ObjectStore):
    """Reads ranges with Google's own client, in one request each.

    For every range, pyarrow also asks for the object's metadata and begins to download all of it, and holds
    the GIL meanwhile, so threads cannot overlap their reads.
    """

    def __init__(self, bucket: str) -> None:
        super().__init__("gs", bucket)
        self._bucket, self._threads = bucket, threading.local()

    def read(self, path: str, offset: int, length: int | None) -> bytes:
        from google.api_core import exceptions
        from google.auth.exceptions import GoogleAuthError
        from google.cloud.storage import Client

        if length == 0:
            return b""
        try:
            if not hasattr(self._threads, "bucket"):
                self._threads.bucket = Client(project=None).bucket(self._bucket)
            blob = self._threads.bucket.blob(_key(path).partition("/")[2])
            end = None if length is None else offset + length - 1
            return blob.download_as_bytes(
                start=offset if offset or end is not None else None, end=end, raw_download=True, checksum=None
            )
        except exceptions.NotFound:
            raise FileNotFoundError(path) from None
        except exceptions.RequestRangeNotSatisfiable:
            return b""
        except (exceptions.GoogleAPIError, GoogleAuthError) as error:
            raise OSError(str(error)) from error


def open_store(scheme: str, bucket: str) -> ObjectStore:
    if scheme == "gs":
        with contextlib.suppress(ImportError):  # It comes with the gcp extra.
            importlib.import_module("google.cloud.storage")
            return _CloudStorage(bucket)
    return ObjectStore(scheme, bucket)
