"""A command exits 0 only if the dataset holds the rows that it would write now."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from PIL import Image

from shardwright.pipelines import ShardwrightError
from tests.pipelines.running import Written, contents, edit_manifest, write


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


def unblocked(batch):
    with open("blocked.txt") as file:
        return batch.filter(pc.invert(pc.is_in(batch["word"], pa.array(file.read().split(), pa.string()))))


def paint(name, shade):
    Image.new("L", (4, 4), shade).save(write(name, b""))


@pytest.fixture
def words(to_tfrecord):
    write("blocked.txt", "b")
    return write("a.csv", "word,n\na,1\nb,2\nc,3\n")


@pytest.fixture
def photos(prep):
    paint("a.png", 10)
    paint("b.png", 20)
    return write("a.csv", "file,n\na.png,1\nb.png,2\n") + " --type file=image --image-codec raw"


@pytest.mark.parametrize("append", [False, True])
def test_a_change_in_a_file_that_a_transform_reads_is_noticed(to_tfrecord, words, append):
    to_tfrecord(words, "out", transform=unblocked, append=append)
    before = contents("out")
    assert "already holds this data" in " ".join(to_tfrecord(words, "out", transform=unblocked, append=append).notes)
    write("blocked.txt", "c")
    with pytest.raises(ShardwrightError, match=r"a\.csv: the transform now makes other rows"):
        to_tfrecord(words, "out", transform=unblocked, append=append)
    assert contents("out") == before
    to_tfrecord(words, "out", transform=unblocked, overwrite=True)
    assert Written("out").column("word") == ["a", "b"]


def test_an_append_checks_the_transform_on_each_input_that_it_is_given_again(to_tfrecord, words):
    inputs = [words, write("b.csv", "word,n\nd,4\ne,5\n"), write("c.csv", "word,n\nf,6\n")]
    for count in (1, 2):
        to_tfrecord(inputs[:count], "out", transform=unblocked, append=True)
    write("blocked.txt", "b e")
    with pytest.raises(ShardwrightError, match=r"b\.csv: the transform now makes other rows"):
        to_tfrecord(inputs, "out", transform=unblocked, append=True)
    write("blocked.txt", "b z")
    to_tfrecord(inputs[::-1], "out", transform=unblocked, append=True)
    assert Written("out").column("word") == ["a", "c", "d", "e", "f"]


def test_a_version_vouches_for_a_transform_so_that_it_is_not_run_again(to_tfrecord, words):
    to_tfrecord(words, "out", transform=unblocked, transform_version="1")
    assert "already holds" in to_tfrecord(words, "out", transform=kill, transform_version="1").notes[-1]


@pytest.mark.parametrize("step", ["build.write.Write", "dataset.commit.Publish"])
def test_work_of_a_killed_job_is_not_used_once_the_transform_gives_other_rows(to_tfrecord, monkeypatch, words, step):
    with monkeypatch.context() as dying, pytest.raises(Killed):
        dying.setattr(f"shardwright.pipelines.{step}.finalize", kill)
        to_tfrecord(words, "out", transform=unblocked)
    write("blocked.txt", "a c")
    for output in ("out", "undisturbed"):
        to_tfrecord(words, output, transform=unblocked)
    assert Written("out").column("word") == ["b"] and contents("out") == contents("undisturbed")


@pytest.mark.parametrize("mode", ["", "--append"])
def test_an_image_that_a_table_names_is_an_input_like_any_other(prep, photos, mode):
    prep.convert(f"{photos} {mode}")
    assert "already holds this data" in prep.notes(f"{photos} {mode}")
    paint("b.png", 30)
    assert "a file that it names has changed" in prep.run(f"to-tfrecord {photos} {mode} --output out", 1).stderr
    assert prep.convert(f"{photos} --overwrite").column("file")[1][0][0] == [30] * 3


def test_work_of_a_killed_job_is_not_used_once_a_named_image_has_changed(prep, monkeypatch, photos):
    with monkeypatch.context() as dying, pytest.raises(Killed):
        dying.setattr("shardwright.pipelines.build.write.Write.finalize", kill)
        prep.convert(photos)
    paint("b.png", 30)
    assert prep.convert(photos).column("file")[1][0][0] == [30] * 3


@pytest.mark.parametrize("generation", [{}, {"generation": "0" * 12}], ids=["the same name", "another name"])
def test_after_an_upgrade_the_same_command_succeeds_only_if_the_rows_are_the_same(prep, monkeypatch, generation):
    prep.convert(write("a.txt", "one\n") + " --vocab auto")
    edit_manifest("out", lambda fields: fields.update(generation, options=fields["options"] | {"release": "0.1.9"}))
    assert "already holds this data" in prep.notes("a.txt --vocab auto")
    before = contents("out")
    assert Written("out").manifest["options"]["release"] == "0.1.9"
    monkeypatch.setattr("shardwright.schemas.text.tokenizer.Tokenizer._normalize", lambda _, piece: piece.upper())
    assert "read the files differently" in prep.run("to-tfrecord a.txt --vocab auto --output out", 1).stderr
    assert contents("out") == before


def test_an_append_to_a_folder_of_images_checks_the_transform_on_the_old_files(to_tfrecord):
    def unblocked_files(batch):
        return batch.filter(pc.not_equal(batch["path"], Path("blocked.txt").read_text()))

    write("blocked.txt", "b.png")
    for number, name in enumerate("abc"):
        paint(f"in/{name}.png", number)
        paint(f"in/{name}{name}.png", number + 100)
        to_tfrecord("in", "out", transform=unblocked_files, append=True)
    assert len(Written("out").records()) == 5
    write("blocked.txt", "c.png")
    with pytest.raises(ShardwrightError, match="the transform now makes other rows"):
        to_tfrecord("in", "out", transform=unblocked_files, append=True)
