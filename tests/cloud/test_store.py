"""The checks that `make test` makes on moto, on a real S3 server."""

import pytest

from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import sole_writer
from tests.schemas.test_lease import check_one_of_many_wins
from tests.schemas.test_object_store import check_content_md5, check_large_files
from tests.schemas.test_storage import check_contract

pytestmark = pytest.mark.parametrize("store", ["s3"], indirect=True)


def test_it_keeps_the_contract(store):
    store.fault_share = 0.3
    check_contract(store.root)


def test_large_files_go_in_parts_even_if_the_last_reply_is_lost(store, monkeypatch):
    seen = set()

    def lose_completion(request):
        is_new = request.line.startswith("POST") and "uploadId" in request.line and request.line not in seen
        return is_new and (seen.add(request.line) or "lost reply")

    store.rule = lose_completion
    check_large_files(store, monkeypatch)
    assert len(seen) == 2


def test_it_accepts_our_content_md5(store, monkeypatch):
    check_content_md5(store, monkeypatch)


def test_it_has_conditional_writes_and_one_of_many_writers_wins(faulty):
    with sole_writer(faulty.root, pytest.fail):
        pass
    for _ in range(3):
        check_one_of_many_wins(faulty.root, 8)


def test_a_copy_that_is_silent_for_five_seconds_is_waited_for(store):
    storage.write(f"{store.root}/a", b"data")
    store.slow_seconds, store.rule, store.log = 5, lambda request: request.header("x-amz-copy-source") and "slow", []
    storage.move_all([(f"{store.root}/a", f"{store.root}/b", 4)])
    assert len(store.log) == 2 and storage.files(store.root) == {"b": 4}


def test_a_listing_of_several_pages_is_whole(store):
    names = [f"{number}" for number in range(1100)]
    list(storage.map_files(lambda name: storage.write(f"{store.root}/{name}", b""), names, store.root))
    assert set(storage.files(store.root)) == set(names)
    storage.delete_folder(store.root)
    assert storage.files(store.root) == {}


def test_a_wrong_key_is_refused_in_the_words_of_the_server(store, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(storage.StorageError, match=r"403 The request signature .* Check the credentials"):
        storage.exists(f"{store.root}/a")
