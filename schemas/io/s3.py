"""Amazon S3, and servers that speak its protocol, through botocore.

Credentials, `AWS_ENDPOINT_URL` and proxies are found as the AWS command finds them. Without credentials, requests are
anonymous.
"""

import base64
import contextlib
import functools
import hashlib
import os
import urllib.parse
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

import botocore.session
import urllib3
from botocore import UNSIGNED, exceptions
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.handlers import add_expect_header

from shardwright.schemas.io import object_store
from shardwright.schemas.io.object_store import PART_BYTES, ObjectStore, Page, describe
from shardwright.schemas.io.store import FileInfo, RequestError, map_requests

_MAX_COPY_BYTES = 1 << 30
"""One request may copy up to 5 GB. A larger file is copied in parts of this size."""
_MAX_PARTS = 10_000
_PARTS_AT_ONCE = 4
_TRANSIENT_CODES = ("BadDigest", "ConditionalRequestConflict", "IncompleteBody", "OperationAborted", "RequestTimeout")
"""S3 gives these errors a status of 400 or 409, and asks for the request again."""
_NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
)


def connect(bucket: str) -> ObjectStore:
    try:
        return _S3(bucket)
    except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
        raise RequestError(None, error, is_transient=False) from error


class _S3(ObjectStore):
    max_deletes = 1000
    _uploads_need_md5 = False
    """Object Lock requires it. It adds a tenth to the fastest jobs, so it is sent only once the bucket has asked."""

    def __init__(self, bucket: str) -> None:
        self._bucket, self._session = bucket, botocore.session.Session()
        # We use no times, and parsing them is most of the work of a listing.
        self._session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        self._credentials = self._session.get_credentials()
        self._client = self._make_client(os.environ.get("AWS_REGION"))  # botocore reads only AWS_DEFAULT_REGION.
        if (region := self._retrying(self._find_bucket)) not in (None, self._client.meta.region_name):
            self._client = self._make_client(region)
            self._retrying(self._find_bucket)

    def _make_client(self, region: str | None) -> Any:
        config = Config(
            signature_version="s3v4" if self._credentials else UNSIGNED,
            connect_timeout=object_store.CONNECT_SECONDS,
            read_timeout=object_store.SILENCE_SECONDS,
            max_pool_connections=object_store.POOL_CONNECTIONS,
            retries={"total_max_attempts": 1},
            # The signature covers the body. Other vendors' servers lack the checksum trailers.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        client = self._session.create_client("s3", region, config=config)
        client.meta.events.unregister("before-call.s3", add_expect_header)  # It costs each upload a round trip.
        client.meta.events.register("request-created.s3.HeadBucket", self._note_url)
        for operation in ("PutObject", "UploadPart", "DeleteObjects"):
            client.meta.events.register(f"before-call.s3.{operation}", self._add_content_md5)
        return client

    def _add_content_md5(self, model: Any, params: dict[str, Any], **_: object) -> None:
        """Older servers require it of a batch of deletions, for which botocore now sends another checksum."""
        if self._uploads_need_md5 or model.name == "DeleteObjects":
            body = params["body"]
            digest = hashlib.md5(body if isinstance(body, bytes) else body.getvalue(), usedforsecurity=False).digest()
            params["headers"]["Content-MD5"] = base64.b64encode(digest).decode()

    def _note_url(self, request: AWSRequest, **_: object) -> None:
        """botocore knows the region's host, and whether the bucket's name belongs in the host or in the path."""
        self._url = request.url.rstrip("/") + "/"

    def _find_bucket(self) -> str | None:
        """Return the bucket's region, which need not be the configured one. S3 names it even in a refusal."""
        try:
            reply = self._client.head_bucket(Bucket=self._bucket)
        except exceptions.ClientError as error:
            if (reply := error.response)["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise
        return reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")

    def _request_error(self, error: Exception) -> RequestError | None:
        if isinstance(error, exceptions.ClientError):
            code, message = (error.response["Error"].get(name) or "" for name in ("Code", "Message"))
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            wants_md5 = status == 400 and "content-md5" in message.lower()
            if wants_md5:
                self._uploads_need_md5 = True
            return RequestError(status, message or code, True if wants_md5 or code in _TRANSIENT_CODES else None)
        if isinstance(error, (*_NETWORK_ERRORS, exceptions.BotoCoreError)):
            return RequestError(None, error, isinstance(error, _NETWORK_ERRORS))
        # botocore raises a plain RuntimeError if it renews credentials and they have still expired.
        return RequestError(401, error) if type(error) is RuntimeError else None

    def _head(self, key: str) -> FileInfo:
        try:
            reply = self._client.head_object(Bucket=self._bucket, Key=key)
        except exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] in (400, 403):
                self._get(key, 0, 1)  # The reply to a HEAD has no body, and so does not say what was refused.
            raise
        return describe(reply["ContentLength"], reply["ETag"])

    def _get(self, key: str, offset: int, length: int | None) -> bytes:
        """Sign and send the request directly, which takes little over half the CPU time of `get_object`."""
        span = {"Range": f"bytes={offset}-{'' if length is None else offset + length - 1}"} if offset or length else {}
        request = AWSRequest("GET", self._url + urllib.parse.quote(key), span, stream_output=True)
        if self._credentials:
            signer = S3SigV4Auth(self._credentials.get_frozen_credentials(), "s3", self._client.meta.region_name)
            signer.add_auth(request)
        reply = self._client._endpoint.http_session.send(request.prepare())
        body = reply.raw.read()
        if reply.status_code == (206 if span else 200):
            return body
        if reply.status_code in (404, 416) or reply.status_code >= 500:
            raise RequestError(reply.status_code, reply.raw.reason)
        # The client follows a redirect, signs for other kinds of bucket, and reads the reason for a refusal.
        reply = self._client.get_object(Bucket=self._bucket, Key=key, **span)
        body = reply["Body"].read()
        return body if "ContentRange" in reply else body[offset:][:length]

    def _put(self, key: str, data: bytes, version: str | None = None) -> None:
        condition = {} if version is None else {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        self._client.put_object(Bucket=self._bucket, Key=key, Body=data, **condition)

    def _list(self, prefix: str, recursive: bool, token: str | None) -> Page:
        options = ({} if recursive else {"Delimiter": "/"}) | ({"ContinuationToken": token} if token else {})
        reply = self._client.list_objects_v2(Bucket=self._bucket, Prefix=prefix, **options)
        found = {entry["Key"]: describe(entry["Size"], entry["ETag"]) for entry in reply.get("Contents", ())}
        return found, reply.get("NextContinuationToken")

    def _delete(self, key: str, version: str | None = None) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=key, **({"IfMatch": version} if version else {}))

    def _delete_batch(self, keys: Sequence[str]) -> None:
        batch = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        for failed in self._client.delete_objects(Bucket=self._bucket, Delete=batch).get("Errors", ()):
            self._delete_keys([failed["Key"]])  # Alone, its failure has a status.

    def _upload_parts(self, key: str, file: IO[bytes], num_bytes: int) -> None:
        def upload(data: bytes, **part: object) -> str:
            return self._client.upload_part(Body=data, **part)["ETag"]

        size = max(PART_BYTES, -(-num_bytes // _MAX_PARTS))
        self._in_parts(key, (functools.partial(upload, data) for data in iter(lambda: file.read(size), b"")))

    def _copy(self, source: str, target: str, num_bytes: int) -> None:
        origin = {"Bucket": self._bucket, "Key": source}

        def copy(start: int, **part: object) -> str:
            span = f"bytes={start}-{min(start + _MAX_COPY_BYTES, num_bytes) - 1}"
            reply = self._client.upload_part_copy(CopySource=origin, CopySourceRange=span, **part)
            return reply["CopyPartResult"]["ETag"]

        if num_bytes <= _MAX_COPY_BYTES:
            self._retrying(self._client.copy_object, Bucket=self._bucket, Key=target, CopySource=origin)
        else:
            self._in_parts(target, (functools.partial(copy, start) for start in range(0, num_bytes, _MAX_COPY_BYTES)))

    def _in_parts(self, key: str, senders: Iterable[Callable[..., str]]) -> None:
        """Make an object of parts. Each sender is given the names of its part, and returns the part's ETag."""
        client, upload = self._client, {"Bucket": self._bucket, "Key": key}
        mark = {"upload": uuid.uuid4().hex}
        upload["UploadId"] = self._retrying(client.create_multipart_upload, Metadata=mark, **upload)["UploadId"]

        def send(numbered: tuple[int, Callable[..., str]]) -> dict[str, object]:
            number, sender = numbered
            return {"PartNumber": number, "ETag": self._retrying(sender, PartNumber=number, **upload)}

        def complete(parts: list[dict[str, object]]) -> None:
            try:
                client.complete_multipart_upload(MultipartUpload={"Parts": parts}, **upload)
            except client.exceptions.NoSuchUpload:  # An earlier request may have completed it, and lost its reply.
                if client.head_object(Bucket=self._bucket, Key=key)["Metadata"] != mark:
                    raise

        try:
            self._retrying(complete, list(map_requests(send, enumerate(senders, 1), _PARTS_AT_ONCE)))
        except BaseException:
            with contextlib.suppress(exceptions.BotoCoreError, exceptions.ClientError):
                client.abort_multipart_upload(**upload)
            raise
