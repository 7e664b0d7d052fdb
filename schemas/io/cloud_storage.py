"""Google Cloud Storage, through Google's client.

Credentials are the application default ones. `STORAGE_EMULATOR_HOST` names another server, which is sent none.
"""

import http.client
import io
import os
from collections.abc import Sequence
from typing import IO, Any

import google.auth
import requests
import urllib3
from google.api_core import exceptions
from google.auth import exceptions as auth_exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from shardwright.schemas.io import object_store
from shardwright.schemas.io.object_store import PART_BYTES, ObjectStore, Page, describe
from shardwright.schemas.io.store import FileInfo, RequestError, map_requests

_NETWORK_ERRORS = (
    auth_exceptions.TransportError,
    DataCorruption,
    exceptions.RetryError,
    http.client.HTTPException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
)


def connect(bucket: str) -> ObjectStore:
    try:
        return CloudStorage(bucket)
    except (auth_exceptions.GoogleAuthError, ValueError) as error:
        raise RequestError(None, error, is_transient=False) from error


def _once() -> dict[str, Any]:
    return {"retry": None, "timeout": (object_store.CONNECT_SECONDS, object_store.SILENCE_SECONDS)}


class CloudStorage(ObjectStore):
    max_deletes = 100

    def __init__(self, bucket: str) -> None:
        if os.environ.get("STORAGE_EMULATOR_HOST"):
            credentials = AnonymousCredentials()
        else:
            credentials, _ = google.auth.default(scopes=Client.SCOPE)
            credentials.with_non_blocking_refresh()  # Otherwise every thread that finds the token old renews it.
        session = AuthorizedSession(credentials)
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=object_store.POOL_CONNECTIONS))
        self._client = Client(project=None, credentials=credentials, _http=session)
        # To label its traces, the client would ask for the bucket's metadata at first, and again after a 404. That
        # needs `storage.buckets.get`. The only public switch is an environment variable, which is not ours to set.
        self._client._bucket_metadata_cache = None
        self._bucket = self._client.bucket(bucket)

    def check_bucket_access(self) -> None:
        """Raise unless the account has `storage.buckets.get`, which no other method needs."""
        self._retrying(self._client.get_bucket, self._bucket.name, **_once())

    def _request_error(self, error: Exception) -> RequestError | None:
        if isinstance(error, exceptions.GoogleAPICallError | InvalidResponse):
            return RequestError(error.response.status_code, _reason(error.response))
        if isinstance(error, auth_exceptions.RefreshError):
            return RequestError(401, error, error.retryable)
        return RequestError(None, error) if isinstance(error, _NETWORK_ERRORS) else None

    def _head(self, key: str) -> FileInfo:
        blob = self._bucket.blob(key)
        blob.reload(**_once())
        return describe(blob.size, str(blob.generation))

    def _get(self, key: str, offset: int, length: int | None) -> bytes:
        """A range is of the bytes as they are stored. A whole object is decoded, if it has a `Content-Encoding`."""
        end = None if length is None else offset + length - 1
        span = {"start": offset, "end": end, "raw_download": True} if offset or length else {}
        return self._bucket.blob(key).download_as_bytes(checksum=None, single_shot_download=True, **span, **_once())

    def _put(self, key: str, data: bytes, version: str | None = None) -> None:
        generation = None if version is None else int(version or 0)
        self._bucket.blob(key).upload_from_file(
            io.BytesIO(data), size=len(data), checksum="crc32c", if_generation_match=generation, **_once()
        )

    def _list(self, prefix: str, recursive: bool, token: str | None) -> Page:
        options = _once() | {"fields": "items(name,size,generation),nextPageToken", "page_token": token}
        listing = self._bucket.list_blobs(prefix=prefix, delimiter=None if recursive else "/", **options)
        found = {blob.name: describe(blob.size, str(blob.generation)) for blob in next(listing.pages)}
        return found, listing.next_page_token

    def _delete(self, key: str, version: str | None = None) -> None:
        self._bucket.delete_blob(key, if_generation_match=version and int(version), **_once())

    def _delete_batch(self, keys: Sequence[str]) -> None:
        try:
            with self._client.batch():
                for key in keys:
                    self._delete(key)
        except exceptions.GoogleAPICallError:
            # The client raises one of a batch's errors, which may hide others. Even a missing object is one.
            list(map_requests(lambda key: self._delete_keys([key]), keys))

    def _upload_parts(self, key: str, file: IO[bytes], num_bytes: int) -> None:
        # Only the client can ask how much of a resumable upload has arrived, so here it does the retrying.
        options = _once() | {"retry": DEFAULT_RETRY.with_timeout(object_store.RETRY_SECONDS), "checksum": "crc32c"}
        blob = self._bucket.blob(key, chunk_size=PART_BYTES)
        self._retrying(blob.upload_from_file, file, rewind=True, size=num_bytes, **options)

    def _copy(self, source: str, target: str, num_bytes: int) -> None:
        origin, blob = self._bucket.blob(source), self._bucket.blob(target)
        token, _, _ = self._retrying(blob.rewrite, origin, **_once())
        while token:
            token, _, _ = self._retrying(blob.rewrite, origin, token, **_once())


def _reason(response: requests.Response) -> str:
    """The service's own words, which name the account and any permission that it lacks."""
    try:
        return response.json()["error"]["message"]
    except (ValueError, LookupError, TypeError):
        return response.text.strip() or response.reason  # A download's error is plain text.
