"""The members of an archive are read like a folder's files."""

import io
import lzma
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import zstandard

from tests.pipelines.running import contents, write
from tests.pipelines.samples import idx, samples, saved


def tar(files, mode="w"):
    def save(file):
        with tarfile.open(fileobj=file, mode=mode) as archive:
            for name, data in files.items():
                entry = data if isinstance(data, tarfile.TarInfo) else tarfile.TarInfo(name)
                entry.size = 0 if entry is data else len(data)
                archive.addfile(entry, None if entry is data else io.BytesIO(data))

    return saved(save)


def zipped(files):
    def save(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)

    return saved(save)


PACKERS = {
    "tar": tar,
    "tar.gz": lambda files: tar(files, "w:gz"),
    "tbz2": lambda files: tar(files, "w:bz2"),
    "tar.xz": lambda files: tar(files, "w:xz"),
    "tar.zst": lambda files: zstandard.compress(tar(files)),
    "zip": zipped,
}
FOLDER = {
    "./d/spam/b.txt": b"buy\nnow\n" * 40,
    "./d/ham/a.txt.xz": lzma.compress(b"hello\n"),
    "./d/README": b"about\n",
    "./d/ham/._a.txt": b"\0\5",
}


@pytest.mark.parametrize("kind", PACKERS)
def test_an_archive_gives_the_same_dataset_as_its_folder(prep, kind):
    for name, data in FOLDER.items():
        write(name, data)
    options = "--label-from-name folder --shard-size 200"
    prep.convert(f"d {options}", "unpacked")
    assert f"a.{kind}/d/README" in prep.notes(f"{write(f'a.{kind}', PACKERS[kind](FOLDER))} {options}")
    assert contents("out") == contents("unpacked")


@pytest.mark.parametrize("name", samples())
def test_every_format_can_be_read_from_an_archive_inside_an_archive(prep, name):
    sample = samples()[name]
    write("in/a.zip", zipped({"first.tar": tar({"README": b"x", sample.name: sample.data})}))
    assert prep.convert(f"in {sample.arguments} --shard-size 1KB").records() == sample.records


def test_a_path_may_lead_into_an_archive(prep):
    images = {"m/t-images-idx3-ubyte": idx(np.zeros((2, 1, 1))), "m/t-labels-idx1-ubyte": idx(np.array([4, 5]))}
    write("a.zip", zipped({"train/a.csv": b"x\n1\n", "dev/a.csv": b"x\n2\n"} | images))
    written = prep.convert("a.zip/train --input 'dev=a.zip/d*/*.csv'")
    assert (written.column("x"), written.column("x", "dev")) == ([1], [2])
    assert prep.convert("a.zip/m", "whole").column("label") == [4, 5]
    assert prep.convert("a.zip/m/t-images-idx3-ubyte", "images").column("label") == [4, 5]
    assert "a.zip/test: no file matches" in prep.refuse("a.zip/test")


def test_names_and_links_never_reach_outside_the_archive(prep):
    write("secret.txt", "secret\n")
    soft, hard = tarfile.TarInfo("soft.txt"), tarfile.TarInfo("hard.txt")
    soft.type, soft.linkname, hard.type, hard.linkname = tarfile.SYMTYPE, "../secret.txt", tarfile.LNKTYPE, "../up.txt"
    write("in/a.tgz", tar({"../up.txt": b"one\n", "soft": soft, "hard": hard}, "w:gz"))
    assert "no file of their archive: in/a.tgz/soft.txt" in prep.notes("in")
    assert prep.convert("in").column("text") == ["one", "one"]
    assert not list(Path().rglob("up.txt"))


def test_a_link_to_another_member_is_read_as_it_would_be_on_disk(prep):
    in_tar, in_zip = tarfile.TarInfo("chosen/a.txt"), zipfile.ZipInfo("chosen/a.txt")
    in_tar.type, in_tar.linkname, in_zip.external_attr = tarfile.SYMTYPE, "../all/a.txt", 0o120777 << 16
    write("a.tar", tar({"link": in_tar, "all/a.txt": b"one\n"}))
    write("a.zip", zipped({in_zip: b"../all/a.txt", "all/a.txt": b"two\n"}))
    assert prep.convert("a.tar/chosen a.zip/chosen").column("text") == ["one", "two"]


@pytest.mark.parametrize("kind", PACKERS)
def test_an_archive_that_is_cut_anywhere_is_refused_or_whole(prep, kind):
    data, refusals = PACKERS[kind]({"a.txt": b"one\n", "b.txt": b"two\n"}), 0
    for size in {*range(0, min(len(data), 2100), 512 if kind == "tar" else 37), 1030, len(data) - 1}:
        write(f"a.{kind}", data[:size])
        if size >= len(data) or (kind == "tar" and size > 2048):
            assert prep.convert(f"a.{kind}").column("text") == ["one", "two"]
            shutil.rmtree("out")
        else:
            refusals += prep.refuse(f"a.{kind}").startswith(f"error: a.{kind}: ")
    assert refusals > 3


def test_a_damaged_header_or_stream_does_not_end_an_archive_early(prep):
    data = tar({"a.txt": b"one\n", "b.txt": b"two\n"})
    assert "neither a member nor the end at byte 1,024" in prep.refuse(write("a.tar", data.replace(b"b.txt", b"c.txt")))
    first = lzma.compress(b"one\n")
    assert "xz data is damaged" in prep.refuse(write("a.txt.xz", first + b"?" + first[1:]))
    assert prep.convert(write("a.txt.xz", first + bytes(4) + first + bytes(8))).column("text") == ["one", "one"]


def test_adopt_says_that_it_needs_the_files_themselves(prep):
    write("a.zip", zipped({"a.tfrecord": b""}))
    assert "cannot read inside an archive" in prep.run("adopt a.zip --output out --workers 1", 2).stderr
