"""The local disk and both object stores behave alike."""

import errno
import io
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines.core.sources import RangeFile
from shardwright.schemas.errors import UsageError
from shardwright.schemas.io import local_store, storage


def check_contract(root):
    path = f"{root}/folder/a +%2F#é.gz"
    with pytest.raises(KeyError), storage.create(path) as file:
        file.write(b"half")
        raise KeyError
    assert storage.files(root, recursive=True) == {} and storage.size(path) is None
    with pytest.raises(storage.MissingFileError, match=r"\.gz: no such file"):
        storage.read(path)
    storage.write(path, b"0123456789")
    storage.write(f"{root}/empty", b"")
    spans = {(0, None): b"0123456789", (2, 3): b"234", (0, 1): b"0", (8, 5): b"89", (7, None): b"789", (20, 1): b""}
    assert {span: storage.read(path, *span) for span in spans} == spans and storage.read(f"{root}/empty", 0, 5) == b""
    assert (storage.files(root), storage.size(f"{root}/folder")) == ({"empty": 0}, None)
    assert dict(storage.walk(f"{root}/folder")) == {storage.name(path): storage.info(path)}
    for _ in range(2):
        storage.move_all([(path, f"{root}/other/deep/b", 10)])
    assert storage.files(root, recursive=True) == {"empty": 0, "other/deep/b": 10}
    storage.delete_folder(f"{root}/other")
    storage.delete(path)
    assert storage.files(root, recursive=True) == {"empty": 0}

    assert storage.write_if(path, b"first", None) and not storage.write_if(path, b"other", None)
    first = storage.info(path)
    assert storage.write_if(path, b"second", first) and not storage.write_if(path, b"other", first)
    assert storage.read(path) == b"second" and storage.info(path).stamp != first.stamp
    storage.delete_if(path, first)
    assert storage.exists(path)
    storage.delete_all(root, ["absent", "empty"])
    storage.delete_if(path, second := storage.info(path))
    assert not storage.write_if(path, b"third", second) and storage.files(root, recursive=True) == {}


def test_the_local_disk_keeps_the_contract(tmp_path):
    check_contract(str(tmp_path / "store"))


@pytest.mark.parametrize("fault_share", [0, 0.3])
def test_an_object_store_keeps_the_contract_whatever_breaks(store, fault_share):
    store.fault_share = fault_share
    check_contract(store.root)
    assert len(set(store.injected)) == (6 if fault_share else 0)


@pytest.mark.parametrize("path", ["s3://", "gs:///a", "s3://my bucket/a", "gs://-a/b"])
def test_a_path_that_names_no_bucket_is_refused(path):
    with pytest.raises(UsageError, match="is not a bucket's name"):
        storage.read(path)


def test_an_error_while_a_file_is_being_created_names_the_file_that_failed(tmp_path, monkeypatch):
    with pytest.raises(storage.StorageError, match=r"absent\.txt: no such file"), storage.create(f"{tmp_path}/out"):
        (tmp_path / "absent.txt").read_text()

    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(local_store._WriteBackFile, "write", full)
    with (
        pytest.raises(storage.StorageError, match="first: cannot write it: No space"),
        storage.create(f"{tmp_path}/first") as first,
        storage.create(f"{tmp_path}/second"),
    ):
        first.write(bytes(1 << 20))
    assert not os.listdir(tmp_path)


@given(st.lists(st.tuples(st.none() | st.integers(0, 120), st.integers(-1, 40))), st.integers(1, 64))
def test_a_range_file_reads_as_a_file_in_memory_does(steps, max_ahead):
    data = bytes(range(100))
    ours, plain = RangeFile(lambda offset, length: data[offset : offset + length], 100, max_ahead), io.BytesIO(data)
    for position, size in steps:
        if position is not None:
            assert ours.seek(position) == plain.seek(position)
        assert (ours.read(size), ours.tell()) == (plain.read(size), plain.tell())


def test_small_reads_in_order_take_few_requests():
    lengths = []
    file = RangeFile(lambda _, length: lengths.append(length) or bytes(length), 32 << 20, 4 << 20)
    while file.read(4096):
        pass
    assert sum(lengths) == 32 << 20 and len(lengths) == 10


def test_deleting_a_folder_spares_what_a_link_in_it_leads_to(tmp_path):
    for name in "work/part", "data/precious":
        storage.write(f"{tmp_path}/{name}", b"x")
    (tmp_path / "work/link").symlink_to(tmp_path / "data")
    assert [name for name, _ in storage.walk(f"{tmp_path}/work")] == ["link/precious", "part"]
    storage.delete_folder(f"{tmp_path}/work")
    assert storage.files(str(tmp_path), recursive=True) == {"data/precious": 1}
