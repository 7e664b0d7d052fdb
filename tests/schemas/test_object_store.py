"""What is particular to object stores: requests, their failures, and large files."""

import base64
import functools
import gzip
import hashlib
import io
import json
import os
import random
import threading

import google.auth.credentials
import pytest
import urllib3
from botocore.awsrequest import AWSResponse

from shardwright.schemas.io import cloud_storage, object_store, s3, storage
from shardwright.schemas.io.store import map_requests
from tests.proxy import FAULTS, Message, reply

only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)
only_gs = pytest.mark.parametrize("store", ["gs"], indirect=True)


def refusal(root, status, text):
    """A refusal as each service words it."""
    if root.startswith("s3"):
        return reply(status, f"<Error><Code>Refused</Code><Message>{text}</Message></Error>".encode())
    return reply(status, json.dumps({"error": {"code": status, "message": text}}).encode())


def test_a_range_is_one_request_and_threads_share_one_client(store):
    storage.write(path := f"{store.root}/a", bytes(range(200)))
    storage._object_store.cache_clear()
    store.log.clear()
    assert list(map_requests(lambda n: storage.read(path, n, 1)[0], range(200))) == list(range(200))
    assert sum(storage.name(store.root) in line for _, line in store.log) == 200 and len(store.log) <= 201
    assert storage._object_store.cache_info().misses == 1


def test_a_forked_process_makes_its_own_connections(store):
    storage.write(path := f"{store.root}/a", b"data")
    inherited = storage._store(path)
    if not (child := os.fork()):
        os._exit(int(storage._store(path) is inherited))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_every_kind_of_fault_is_retried_and_a_repeated_conditional_write_still_wins(store, fault):
    path, seen = f"{store.root}/a", set()
    store.rule = lambda request: None if request.line in seen else seen.add(request.line) or fault
    assert storage.write_if(path, b"0123456789", None)
    seen.clear()
    assert storage.read(path, 2, 6) == b"234567" and storage.files(store.root) == {"a": 10}


def test_a_request_that_is_silent_for_too_long_is_made_again(store, monkeypatch):
    monkeypatch.setattr(object_store, "SILENCE_SECONDS", 0.5)
    storage.write(path := f"{store.root}/a", b"data")
    store.slow_seconds, faults = 3600, ["slow"]
    store.rule = lambda _: faults and faults.pop()
    assert storage.read(path) == b"data" and not faults


@pytest.mark.parametrize("call", [storage.read, storage.size, storage.files, lambda path: storage.write(path, b"")])
@pytest.mark.parametrize(
    ("status", "text", "remedy"),
    [
        (403, "robot@example.com does not have storage.objects.get access", "give their account the permission"),
        (400, "Bucket is a requester pays bucket but no user project provided", "Fix that"),
    ],
)
def test_a_refusal_is_final_and_keeps_the_words_of_the_store(store, call, status, text, remedy):
    store.rule = lambda _: refusal(store.root, status, text)
    with pytest.raises(storage.StorageError, match=f"^{store.root}/a: cannot .* it: {status} {text}. .*{remedy}"):
        call(f"{store.root}/a")
    assert len(store.log) <= 5


def test_a_store_that_stays_down_gives_an_error_and_no_file(store, monkeypatch):
    monkeypatch.setattr(object_store, "RETRY_SECONDS", 0.2)
    path = f"{store.root}/a"
    assert not storage.exists(path)
    store.rule = lambda _: "cut request"
    with pytest.raises(storage.StorageError, match="Run again once the store answers"):
        storage.write(path, b"0123456789")
    store.rule = lambda _: "503"
    with pytest.raises(storage.StorageError, match="cannot read it: 503"):
        storage.read(path)


def check_large_files(store, monkeypatch):
    for module, name in [(object_store, "PART"), (s3, "PART"), (cloud_storage, "PART"), (s3, "_MAX_COPY")]:
        monkeypatch.setattr(module, f"{name}_BYTES", 5 << 20)
    data, (first, second) = random.Random(0).randbytes(11 << 20), (f"{store.root}/{name}" for name in "ab")
    storage.write(first, data)
    storage.move_all([(first, second, len(data))])
    assert storage.files(store.root) == {"b": len(data)} and storage.read(second) == data

    count = iter(range(1000))
    store.rule = lambda request: len(request.body) >= 1 << 20 and next(count) and reply(403)
    with pytest.raises(storage.StorageError):
        storage.write(second, data[::-1])
    assert storage.read(second) == data


def test_a_large_file_goes_in_parts_and_appears_only_if_all_of_them_arrive(store, monkeypatch):
    check_large_files(store, monkeypatch)
    if store.root.startswith("s3"):
        assert sum("partNumber" in line for _, line in store.log) >= 3 + 3 + 2
        assert [line for _, line in store.log if line.startswith("DELETE") and "uploadId" in line]


def test_many_files_are_deleted_in_few_requests(store, monkeypatch):
    monkeypatch.setattr(type(storage._store(store.root)), "max_deletes", 10)
    for number in range(25):
        storage.write(f"{store.root}/{number}", b"")
    store.log.clear()
    storage.delete_folder(store.root)
    assert len(store.log) == 1 + 3 and storage.files(store.root) == {}


def check_content_md5(store, monkeypatch):
    for module in (object_store, s3):
        monkeypatch.setattr(module, "PART_BYTES", 5 << 20)
    checked = []

    def require_md5(request):
        """As a bucket with Object Lock does of uploads, and an older server of a batch of deletions."""
        if request.line.startswith("PUT") or request.line.endswith("?delete"):
            checked.append(bool(request.header("content-md5")))
            if request.header("content-md5") != base64.b64encode(hashlib.md5(request.body).digest()).decode().lower():
                return refusal(store.root, 400, "Missing required header for this request: Content-MD5")
        return None

    store.rule, sizes = require_md5, {"large": 6 << 20, "empty": 0, "small": 9}
    for name, size in sizes.items():
        storage.write(f"{store.root}/{name}", bytes(size))
    assert storage.files(store.root) == sizes
    assert checked.count(True) == 2 + 2 and checked[-2:] == [True, True]
    storage._object_store.cache_clear()
    checked.clear()
    storage.delete_folder(store.root)
    assert storage.files(store.root) == {} and checked == [True]


@only_s3
def test_a_server_that_requires_content_md5_takes_uploads_parts_and_batches_of_deletions(store, monkeypatch):
    check_content_md5(store, monkeypatch)


@only_gs
def test_the_client_never_asks_for_the_metadata_of_the_bucket(store):
    """It would in background threads, unless io/cloud_storage.py clears its undocumented `_bucket_metadata_cache`."""
    storage.write(path := f"{store.root}/a", b"data")
    assert storage.read(path) == b"data" and not storage.exists(f"{path}-missing")
    for thread in threading.enumerate():
        if "_background" in thread.name:
            thread.join()
    assert ["/b/bucket/o" in line for _, line in store.log] == [True] * 3


@only_s3
def test_requests_are_signed_for_the_region_of_the_bucket_whatever_is_configured(store, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    moved = Message(b"HTTP/1.1 403 No\r\nx-amz-bucket-region: eu-north-1\r\nContent-Length: 0\r\n\r\n", b"")
    regions = []

    def rule(request):
        if request.line == "HEAD /bucket":
            return moved
        return regions.append(request.header("authorization").split("/")[2])

    store.rule = rule
    storage.write(f"{store.root}/a", b"data")
    assert storage.read(f"{store.root}/a") == b"data" and regions == ["eu-north-1"] * 2


@only_gs
def test_an_object_with_a_content_encoding_gives_ranges_as_stored_and_is_decoded_whole(store):
    stored = gzip.compress(b"one\ntwo\n")

    def transcode(request):
        """As the service does, unless the client accepts gzip."""
        assert "gzip" in request.header("accept-encoding")
        status, body = (206, stored[:2]) if request.header("range") else (200, stored)
        head = reply(status, body).head[:-2] + b"Content-Encoding: gzip\r\nContent-Range: bytes 0-1/99\r\n\r\n"
        return Message(head, body)

    store.rule = lambda request: "/download/" in request.line and transcode(request)
    assert (storage.read(f"{store.root}/a", 0, 2), storage.read(f"{store.root}/a")) == (stored[:2], b"one\ntwo\n")


@only_s3
def test_botocore_still_shows_the_connection_pool_of_a_client(store):
    """`_get` in io/s3.py uses this undocumented attribute, and `_make_client` the handler that adds `Expect`."""
    assert callable(storage._store(store.root)._client._endpoint.http_session.send)
    store.rule = lambda request: request.header("expect") and reply(417)
    storage.write(f"{store.root}/a", b"data")


@only_gs
def test_credentials_are_found_once_and_one_token_serves_every_thread(store, monkeypatch):
    found, tokens = [], set()

    class Counted(google.auth.credentials.Credentials):
        def refresh(self, request):
            self.token = f"token{len(found)}"
            found.append("token")

    monkeypatch.setattr(google.auth, "default", lambda **_: (found.append("credentials") or Counted(), None))
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    on_loopback = functools.partialmethod(cloud_storage.Client.__init__, client_options={"api_endpoint": store.address})
    monkeypatch.setattr(cloud_storage.Client, "__init__", on_loopback)
    store.rule = lambda request: tokens.add(request.header("authorization"))
    storage.write(path := f"{store.root}/a", b"data")
    assert set(map_requests(storage.read, [path] * 100)) == {b"data"}
    assert (found, tokens) == (["credentials", "token"], {"bearer token1"})


def test_reads_go_to_the_regional_host_and_expired_credentials_are_an_error(monkeypatch):
    """Nothing is sent: the function that would send is replaced."""
    urls = []

    def send(_, request):
        urls.append(request.url)
        raw = urllib3.HTTPResponse(io.BytesIO(b""), preload_content=False)
        return AWSResponse(request.url, 200, {"x-amz-bucket-region": "af-south-1"}, raw)

    def expired():
        raise RuntimeError("Credentials were refreshed, but the refreshed credentials are still expired.")

    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", send)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    bucket = s3.connect("bucket")
    bucket.read("s3://bucket/a b", 0, None)
    assert urls[-1] == "https://bucket.s3.af-south-1.amazonaws.com/a%20b"
    monkeypatch.setattr(bucket._credentials, "get_frozen_credentials", expired)
    with pytest.raises(OSError, match="401 Credentials were refreshed"):
        bucket.read("s3://bucket/a", 0, None)
