"""A small job runs in its caller's process, and writes what Beam and the compiled loops would write."""

import gc
import io
import math
import shlex
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image

from shardwright.pipelines.build.infer import Infer
from shardwright.pipelines.dataset.identify import Identify
from shardwright.pipelines.engine import slots
from shardwright.pipelines.readers.registry import FORMATS
from shardwright.pipelines.runners import driver_process, in_process
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.kernels import compiled
from tests.media import write_clips, write_pictures
from tests.pipelines.dataset.test_commit import assert_whole
from tests.pipelines.running import PREP, Prep, contents, write, write_jsonl
from tests.pipelines.samples import delimited, parquet, prose, samples, table

SPLIT = "--split train=0.7,dev=0.3"
JOBS = {
    "columns": "a.csv --label label --join pair=n,x --type label=int32 --drop note",
    "reading": "odd.csv --encoding cp1252 --delimiter ; --decimal , --skip-rows 1 --on-bad-row skip",
    "categories": "a.csv --categorical note --hash-buckets 3 --max-size 4 --keep n",
    "lists": "a.csv --separator note=, --categorical note",
    "sequences": "a.jsonl --max-length 3 --pad-to 3",
    "words": f"a.txt --vocab auto --sentences --min-count 2 {SPLIT}",
    "documents": "a.txt --vocab auto --tokenizer bpe --max-size 300 --eos END --pack 48 --packing best-fit",
    "duplicates": "a.csv --columns note,label --label label --dedupe",
    "curating": "documents.jsonl --filter gopher --decontaminate a.txt --near-dedupe --shard-size 8KB",
    "clusters": f"documents.jsonl --split-by cluster --shard-size 8KB {SPLIT}",
    "strata": f"a.csv --label label --stratify --shuffle --seed 3 {SPLIT}",
    "groups": f"a.csv --group note {SPLIT}",
    "times": f"a.csv --time x {SPLIT}",
    "shards": "a.csv --compression gzip --shard-size 1KB",
    "transform": "a.csv --transform clean.py:clean",
    "images": "pictures --resize 12",
    "audio": "clips --sample-rate 11025",
    "archive": "pictures.tar",
}


@pytest.fixture
def same_on_both_paths(beam_prep, monkeypatch):
    ran, run_steps = [], in_process.run_steps
    monkeypatch.setattr(in_process, "run_steps", lambda workflow: ran.append(run_steps(workflow)))

    def compare(*commands):
        """Each command has `{}` for the folder of its output."""
        printed = []
        for prep, folder, allowance in (Prep(), "here", math.inf), (beam_prep, "beam", 0):
            monkeypatch.setattr(compiled, "ALLOWANCE_BYTES", allowance)
            printed.append([prep.run(each.format(folder)).stdout.replace(folder, "") for each in commands])
            assert len(ran) == len(commands)
        assert contents("here") == contents("beam") != {} and printed[0] == printed[1]

    write("a.csv", delimited(table(60)))
    write("a.txt", prose(60))
    texts = ["the and " + " ".join(f"word{n % 20}x{word}" for word in range(n, n + 300)) for n in range(40)]
    write_jsonl(
        "documents.jsonl", [{"text": text} for text in [*texts, *texts[:5], "short", f"{texts[9]} {prose(60)[:400]}"]]
    )
    return compare


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_bytes_on_beam(same_on_both_paths, name):
    same_on_both_paths(f"to-tfrecord {samples()[name].save()} --output {{}}")


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_every_group_of_options_gives_the_same_bytes_on_beam(same_on_both_paths, name):
    write(
        "odd.csv", "A title\r\nprix;état\r\n1.234,5;là\r\n2;ici;trop\r\n".encode("cp1252") + b"0,25;\xe9t\xe9\r\n" * 40
    )
    write_jsonl("a.jsonl", [{"steps": [[n, 0.5]] * (n % 5 + 1)} for n in range(20)])
    write("clean.py", "def clean(batch): return batch.slice(5)")
    write_pictures("pictures", 4)
    write_clips(Path("clips"))
    with tarfile.open("pictures.tar", "w") as archive:
        archive.add("pictures")
    same_on_both_paths(f"to-tfrecord {JOBS[name]} --output {{}}")


@pytest.mark.slow
def test_every_other_job_gives_the_same_bytes_on_beam(same_on_both_paths):
    write("b.csv", delimited(table(90)[60:]))
    same_on_both_paths(
        "build-vocab a.txt --output {}/vocab.txt",
        "infer-schema a.csv --output {}/schema.json",
        f"to-tfrecord a.csv --schema {{0}}/schema.json --dedupe {SPLIT} --output {{0}}/data",
        "to-tfrecord b.csv --like {0}/data --output {0}/like",
        "to-tfrecord b.csv --append --output {}/data",
        "verify {}/data",
        "adopt '{0}/like/*.tfrecord' --output {0}/adopted",
    )


@pytest.mark.parametrize(
    ("arguments", "is_here"),
    [
        ("a.txt --workers 4", True),
        ("a.txt --shard-size 1KB", True),
        ("a.txt --shard-size 1KB --workers 2", False),
        ("a.txt --runner DirectRunner", False),
        ("a.txt --job_name any", False),
        ("a.txt --shard-size 1KB --transform same.py:same", False),
        ("large.txt", False),
    ],
)
def test_where_a_job_runs(tmp_path, monkeypatch, arguments, is_here):
    monkeypatch.chdir(tmp_path)
    write("a.txt", prose(60))
    write("same.py", "def same(batch): return batch")
    write("large.txt", (b"x" * 999 + b"\n") * 34_000 * ("large" in arguments))
    monkeypatch.setattr(driver_process, "_look_large", lambda _: False)

    def tell_runner(kind, *_):
        raise SystemExit(10 + (kind is in_process.InProcessRunner))

    monkeypatch.setattr("shardwright.pipelines.runners.driver.open_runner", tell_runner)
    Prep().run(f"to-tfrecord {arguments} --output out", 10 + is_here)


_NOTEBOOK = """
import enum
SKIPPED, SEEN = 1, []

class Side(enum.Enum):
    FRONT = 0
    def cut(self, batch): return batch.slice(SKIPPED)

class Cleaner:
    def __call__(self, batch):
        SEEN.append(len(batch))
        return Side.FRONT.cut(batch).slice(SKIPPED)
"""


def test_a_transform_runs_as_a_copy_and_leaves_the_callers_classes_and_variables_alone(to_tfrecord):
    exec(_NOTEBOOK, notebook := {"__name__": "__main__"})
    write("a.csv", delimited(table(20)))
    for notebook["SKIPPED"] in 1, 4:
        result = to_tfrecord("a.csv", "out", transform=notebook["Cleaner"](), overwrite=True)
        assert result.num_examples == {"train": 20 - 2 * notebook["SKIPPED"]}
    assert notebook["SEEN"] == []


def test_a_finished_job_leaves_no_copy_of_its_transform_or_tokenizer_in_the_caller(to_tfrecord):
    def count(name):
        gc.collect()
        return sum(type(each).__name__ == name for each in gc.get_objects())

    exec(_NOTEBOOK, notebook := {"__name__": "__main__"})
    to_tfrecord(write("a.txt", prose(20)), "out", transform=notebook["Cleaner"](), vocab="auto")
    assert not count("LoadedTransform") and not slots._free


@pytest.mark.slow
def test_a_caller_that_lets_pillow_fill_in_truncated_images_still_gets_an_error(to_tfrecord, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    write_pictures("pictures", 2)
    Image.new("RGB", (40, 40), "red").save(file := io.BytesIO(), "BMP")
    write(next(Path("pictures").iterdir()) / "cut.bmp", file.getvalue()[:2000])
    with pytest.raises(ShardwrightError, match=r"cut\.bmp.*truncated"):
        to_tfrecord("pictures", "out")


def test_jobs_on_several_threads_of_one_process_do_not_disturb_each_other(to_tfrecord):
    def convert(number, output):
        to_tfrecord(f"{number}.csv", output, label="label", shuffle=True)

    for number in range(4):
        write(f"{number}.csv", delimited(table(50 + number)))
        convert(number, f"alone/{number}")
    threads = [threading.Thread(target=convert, args=(number, f"together/{number}")) for number in range(4)]
    for action in "start", "join":
        for thread in threads:
            getattr(thread, action)()
    assert contents("together") == contents("alone")


@pytest.mark.slow
def test_the_launcher_checks_inputs_while_beam_starts(prep, monkeypatch):
    done, work = [], Identify.work
    monkeypatch.setattr(Identify, "work", lambda step, task: done.append(task) or work(step, task))
    arguments = f"{write('a.txt', prose(200))} --shard-size 4KB"
    prep.convert(f"{arguments} --workers 2", "beam")
    assert done[:2] == [0, 1]
    assert contents(prep.convert(arguments).folder) == contents("beam")


def test_a_wait_for_the_compiler_is_announced_once_and_is_no_note_on_the_data(to_tfrecord, monkeypatch):
    monkeypatch.setattr(Infer, "num_tasks", lambda _: [compiled._listeners[-1]() for _ in range(2)] and 1)
    seen = []
    result = to_tfrecord(write("a.csv", delimited(table(9))), "out", progress=seen.append)
    assert [*map(str, seen)].count(compiled.COMPILING) == 1 and compiled.COMPILING not in result.notes


_MODULES = """
import sys
from shardwright.{}.cli import main
main(sys.argv[1:], standalone_mode=False)
print(*sorted({{"apache_beam", "numba", "pandas", "pyarrow", "tensorflow"}} & set(sys.modules)))
"""


@pytest.mark.slow
def test_commands_load_only_what_they_use(prep):
    def loaded(command, side="pipelines"):
        arguments = [sys.executable, "-c", _MODULES.format(side), *shlex.split(command)]
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.splitlines()[-1]

    write("a.csv", delimited([row | {"label": "abc"[row["label"]]} for row in table(150)]).replace("\n", "\r\n"))
    assert loaded(f"to-tfrecord a.csv --label label --stratify --shuffle {SPLIT} --output out") == "pyarrow"
    assert loaded("inspect out") == loaded("head out") == loaded("diff out out") == loaded("verify out --quick") == ""
    assert loaded("feed --manifest out", "trainer") == "numba"


@pytest.mark.slow
def test_a_command_that_has_no_pandas_reads_nanoseconds(prep):
    nanoseconds = pa.array([10**18 + 7 + n * 10**12 for n in range(40)])
    times = {
        "x": nanoseconds,
        "at": nanoseconds.cast(pa.timestamp("ns", "Europe/Paris")),
        "took": nanoseconds.cast(pa.duration("ns")),
    }
    arguments = f"{write('a.parquet', parquet(times))} --time at --dedupe {SPLIT}"
    command = [PREP, "to-tfrecord", *arguments.split(), "--output", "alone"]
    assert subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1].startswith("error: ")
    subprocess.run([*command, "--drop", "took"], check=True, capture_output=True)
    assert contents("alone") == contents(prep.convert(f"{arguments} --drop took").folder)


_KILLER = """
import itertools, os, shutil, signal, sys
from shardwright.pipelines import to_tfrecord

def convert(output):
    to_tfrecord("a.csv", output, label="label", split={"train": 0.7, "dev": 0.3}, shuffle=True, overwrite=True)

def die_at(count):
    changes = itertools.count()
    def watch(event, arguments):
        is_change = event in ("os.rename", "os.remove", "os.rmdir") or (event == "open" and arguments[1] == "x")
        if is_change and next(changes) == count:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(watch)

os.fsync = lambda descriptor: None
convert("new")
for count in itertools.count():
    shutil.copytree("old", f"resumed/{count}")
    if not (child := os.fork()):
        die_at(count)
        convert(f"resumed/{count}")
        os._exit(0)
    if not (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
        break
    assert code == -signal.SIGKILL
    shutil.copytree(f"resumed/{count}", f"killed/{count}")
    convert(f"resumed/{count}")
"""


@pytest.mark.slow
def test_a_kill_before_any_change_to_the_disk_leaves_a_whole_dataset_and_a_rerun_finishes(prep):
    prep.convert(write("a.txt", "one\n"), "old")
    write("a.csv", delimited(table(30)))
    subprocess.run([sys.executable, "-c", _KILLER], check=True)
    old, new, found = Path("old/manifest.json").read_bytes(), Path("new/manifest.json").read_bytes(), []
    for folder in Path("killed").iterdir():
        found.append((folder / "manifest.json").read_bytes())
        assert_whole(str(folder))
        assert contents(f"resumed/{folder.name}") == contents("new")
    assert set(found) == {old, new} and len(found) > 80
