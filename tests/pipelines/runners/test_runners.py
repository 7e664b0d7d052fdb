"""One pipeline on every runner, and the same bytes from each."""

import contextlib
import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.cli import main
from shardwright.pipelines.runners.dask import _wait_for_dask
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.compiled import COMPILING
from tests.media import write_clips, write_pictures
from tests.pipelines.dataset.test_commit import assert_whole
from tests.pipelines.running import PREP, Prep, Written, contents, write
from tests.pipelines.samples import delimited, prose, table
from tests.servers import dask_cluster, free_port, serving, wait_for

JOBS = {
    "text": "{}/a.txt --vocab auto --sentences --split train=0.9,dev=0.1 --shard-size 16KB",
    "table": "{}/a.csv --label label --shuffle --split train=0.8,dev=0.2 --stratify --shard-size 16KB",
    "categories": "{}/a.csv --categorical n,note --max-size 50 --time x --split train=0.8,dev=0.2 --shard-size 32KB",
    "packed": "{}/a.txt --dedupe --vocab auto --tokenizer bpe --max-size 300 --eos END --pack 48 --packing best-fit "
    "--shuffle --shard-size 16KB",
    "images": "{}/pictures --resize 12 --shuffle --split train=0.8,dev=0.2 --stratify --shard-size 8KB",
    "audio": "{}/clips --sample-rate 11025 --shard-size 8KB",
    "transform": "{}/a.csv --transform {code}/clean.py:clean --label label --shard-size 16KB",
}
TRANSFORM = """
import pyarrow as pa, pyarrow.compute as pc
from scaling import scaled

def keep_multiples_of(number):
    return lambda batch: batch.filter(pa.array([n % number == 0 for n in batch["n"].to_pylist()]))

even = keep_multiples_of(2)

def clean(batch):
    # Each row says how large its batch was, so that the bytes differ if the batches do.
    batch = even(batch.append_column("batch_rows", pa.repeat(len(batch), len(batch))))
    return pa.concat_batches([batch, batch.set_column(1, "x", scaled(batch["x"]))])
"""


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A folder with the inputs, and each job's dataset as it is made without Beam."""
    folder = tmp_path_factory.mktemp("reference")
    write(folder / "a.txt", prose(600))
    write(folder / "a.csv", delimited(table(900)))
    write_pictures(folder / "pictures", 24)
    write_clips(folder / "clips")
    write(folder / "clean.py", TRANSFORM)
    write(folder / "scaling.py", "import pyarrow.compute as pc\ndef scaled(x): return pc.multiply(x, 100)")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RowPlan, "is_small", True)
        for name, job in JOBS.items():
            assert len(Prep().convert(job.format(folder, code=folder), folder / name).shards()) > 2
    return folder


def assert_same_bytes(prep, reference, options):
    for name, job in JOBS.items():
        prep.convert(f"{job.format(reference, code=reference)} {options}", name)
        assert contents(name) == contents(reference / name)


def test_a_job_runs_on_two_workers(beam_prep):
    lines = [f"line {number}" for number in range(300)]
    written = beam_prep.convert(f"{write('lines.txt', chr(10).join(lines))} --workers 2 --shard-size 4KB")
    assert written.column("text") == lines and len(written.shards()) > 1


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_local_workers_give_the_same_bytes(beam_prep, reference, workers):
    assert_same_bytes(beam_prep, reference, f"--workers {workers} --job_name any-beam-option")


@pytest.mark.slow
def test_a_bad_row_in_a_worker_is_one_line_with_no_noise(tmp_path):
    write(tmp_path / "a b/a.txt", b"fine\n" * 500 + b"\xff\n" + b"fine\n" * 500 + b"\xfe\n")
    write(tmp_path / "a b/apache_beam.py", "raise SystemExit('the working directory is on the path')")
    command = [PREP, "to-tfrecord", "a.txt", "--output", "out", "--workers", "2", "--shard-size", "2KB"]
    done = subprocess.run(command, cwd=tmp_path / "a b", capture_output=True, text=True)
    lines = [line for line in done.stderr.splitlines() if not line.endswith("tasks done") and line != COMPILING]
    assert (done.returncode, done.stdout, lines[0], len(lines)) == (1, "", "Reading 1 file as text", 2)
    assert lines[1].startswith("error: a.txt:501: ") and not (tmp_path / "a b/out").exists()


@pytest.mark.slow
def test_a_worker_that_fails_while_beam_shuts_it_down_does_not_fail_the_job(beam_prep):
    code = """
def fail(_):
    raise RuntimeError("the channel is gone")

def break_shutdown(batch):
    from apache_beam.runners.worker.data_plane import GrpcClientDataChannelFactory
    GrpcClientDataChannelFactory.close = fail
    return batch
"""
    write("a.csv", delimited(table(900)))
    arguments = f"a.csv --transform {write('breaking.py', code)}:break_shutdown --shard-size 8KB --workers 2"
    assert len(beam_prep.convert(arguments).serialized()) == 900


def heed_ctrl_c():
    """A test run in the background of a script would pass on that the signal is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(arguments, output):
    command = [PREP, "to-tfrecord", *shlex.split(arguments), "--output", str(output)]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=heed_ctrl_c
    )


def work_files(output):
    return len(storage.files(str(output), recursive=True))


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["worker", "launcher", "Ctrl-C"])
def test_when_one_process_dies_all_end_and_a_rerun_finishes(prep, reference, victim):
    arguments = JOBS["table"].format(reference)
    with start(f"{arguments} --workers 2", "out") as launcher:
        wait_for(lambda: list(Path("out").glob(".*/attempt/progress/*.json")), launcher)
        family = psutil.Process(launcher.pid).children(recursive=True)
        assert not [link for process in family for link in process.net_connections("inet")]
        if victim == "Ctrl-C":
            os.killpg(launcher.pid, signal.SIGINT)
        else:
            os.kill(family[-1].pid if victim == "worker" else launcher.pid, signal.SIGKILL)
        error = launcher.communicate(timeout=60)[1]
    wait_for(lambda: not any(map(is_alive, family)))
    if victim == "worker":
        assert launcher.returncode == 1 and "error: A worker was killed by signal 9" in error
    if victim == "Ctrl-C":
        assert launcher.returncode == 130 and error.endswith("Interrupted.\n") and "Traceback" not in error
    prep.convert(arguments)
    assert contents("out") == contents(reference / "table")


def test_ctrl_c_inside_beam_exits_with_130_and_keeps_the_work(beam_prep, monkeypatch):
    monkeypatch.setattr(
        "shardwright.pipelines.build.write.Write.scatter", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = beam_prep.run(f"to-tfrecord {write('a.txt', 'one')} --output out", 130)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert result.stderr.endswith("Interrupted.\n") and work_files("out")


def test_piped_progress_says_once_that_each_step_is_done(prep):
    lines = prep.notes(write("a.txt", "one\n" * 50) + " --shard-size 200").splitlines()
    steps = [("Checking inputs", 2), ("Writing records", 2), ("Committing", 1)]
    assert lines[1:] == [f"{step}: {count} of {count} tasks done" for step, count in steps]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


_KILLER = """
import json, os, random, shutil, signal, sys, time
import apache_beam
from shardwright.pipelines.cli import main
from shardwright.pipelines.runners import workers

def run(arguments, seconds=None):
    # Forked, so that twenty runs pay once for the imports. Each is still a process that really dies.
    if not (child := os.fork()):
        # With no teardown, which would take longer than the job and catch most of the kills.
        os._exit(main(["to-tfrecord", *arguments, "--workers", "1"], standalone_mode=False) or 0)
    if seconds is not None:
        time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

old, arguments = sys.argv[1], sys.argv[2:]
main(["to-tfrecord", *arguments, "--workers", "1", "--output", "warm"], standalone_mode=False)
began = time.monotonic()
assert run([*arguments, "--output", "timed"]) == 0
whole, kills, chance = time.monotonic() - began, 0, random.Random(0)
shutil.copytree(old, "out")
while kills < 20:
    code = run([*arguments, "--output", "out"], chance.uniform(0.2, 1) * whole)
    assert code in (0, -signal.SIGKILL)
    if code == 0:
        shutil.copytree("out", f"finished-{kills}", dirs_exist_ok=True)
        shutil.rmtree("out")
        shutil.copytree(old, "out")
        whole *= 0.9
    elif os.path.exists("out/.shardwright-work"):  # Only a kill in mid-job counts.
        kills += 1
        shutil.copytree("out", f"killed-{kills}")
assert run([*arguments, "--output", "out"]) == 0
"""


@pytest.mark.slow
def test_twenty_kills_never_spoil_the_manifest_and_the_end_is_the_same(prep, reference):
    arguments = [*shlex.split(JOBS["table"].format(reference)), "--overwrite", "--runner", "DirectRunner"]
    subprocess.run([sys.executable, "-c", _KILLER, reference / "text", *arguments], check=True, capture_output=True)
    manifests = [Written(reference / name).manifest for name in ("text", "table")]
    killed = list(Path().glob("killed-*"))
    assert len(killed) == 20 and any((folder / ".shardwright-work").exists() for folder in killed)
    for folder in killed:
        assert Written(folder).manifest in manifests
        assert_whole(str(folder))
    for folder in ["out", *Path().glob("finished-*")]:
        assert contents(folder) == contents(reference / "table")


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_bytes_even_if_a_worker_is_killed(beam_prep, reference):
    with dask_cluster() as (client, workers):
        first, _ = workers.values()
        options = f"--runner DaskRunner --dask_client_address {client.scheduler.address}"
        assert_same_bytes(beam_prep, reference, options)
        assert "a.txt:2: " in beam_prep.refuse(f"{write('a.txt', b'ok' + bytes([10, 255]))} {options}")

        def kill_in_mid_job():
            wait_for(lambda: list(Path("rough").glob(".*/*/*/write/tasks/*.json")))
            first.kill()

        killer = threading.Thread(target=kill_in_mid_job)
        killer.start()
        beam_prep.convert(f"{JOBS['table'].format(reference)} {options}", "rough")
        killer.join()
        assert first.poll() == -signal.SIGKILL and contents("rough") == contents(reference / "table")


@pytest.mark.slow
def test_a_dask_scheduler_that_forgot_its_queue_after_a_worker_died_is_woken():
    with dask_cluster() as (client, workers):
        victim, survivor = workers
        on_victim = {"workers": [victim], "allow_other_workers": True}
        # Two results that only the victim holds. Computing either again starts from tasks that Dask queues.
        roots = client.map(abs, range(8))
        needed = client.submit(sum, roots, **on_victim)
        needed.result()
        other = client.submit(max, roots, **on_victim)
        other.result()
        del roots
        wait_for(lambda: sum(map(len, client.has_what().values())) == 2)
        # The survivor's slots fill with tasks that wait for the victim's data.
        workers[victim].send_signal(signal.SIGSTOP)
        futures = [client.submit(pow, needed, power, workers=[survivor]) for power in (1, 2)]
        wait_for(lambda: len(client.processing()[survivor]) == 2)
        workers[victim].kill()
        wait_for(lambda: victim not in client.nthreads())
        assert not client.processing()[survivor], "Dask no longer stalls here, so the polling can go."
        _wait_for_dask(client, futures)
        assert client.gather(futures) == [28, 784]


# Beam's servers listen on every interface, and tell workers the host's name. Hold both to loopback.
_ON_LOOPBACK = """
import runpy, socket, sys, grpc
def server(*arguments, make=grpc.server, **options):
    made = make(*arguments, **options)
    listen = made.add_insecure_port
    made.add_insecure_port = lambda address: listen("127.0.0.1:" + address.rpartition(":")[2])
    return made
grpc.server, socket.getfqdn = server, lambda *_: "localhost"
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""


@pytest.mark.slow
def test_the_portable_job_service_gives_the_same_bytes(beam_prep, reference):
    service, pool, python = free_port(), free_port(), [sys.executable, "-c", _ON_LOOPBACK]
    with (
        serving([*python, "apache_beam.runners.worker.worker_pool_main", "--service_port", pool], pool),
        serving([*python, "apache_beam.runners.portability.local_job_service_main", "--port", service], service),
    ):
        environment = f"--environment_type EXTERNAL --environment_config localhost:{pool}"
        assert_same_bytes(
            beam_prep, reference, f"--runner PortableRunner --job_endpoint localhost:{service} {environment}"
        )


@pytest.mark.slow
def test_a_staged_dataflow_job_commits_the_same_bytes_from_the_wheel_alone(beam_prep, reference, dataflow):
    options = f"--runner DataflowRunner {shlex.join(dataflow.beam_options)}"
    for path in itertools.chain(*map(reference.glob, ("a.*", "pictures/*/*", "clips/*/*"))):
        storage.copy(str(path), f"gs://bucket/in/{path.relative_to(reference)}")
    for name, job in JOBS.items():
        command = f"to-tfrecord {job.format('gs://bucket/in', code=reference)} --output gs://bucket/{name} {options}"
        result = beam_prep.run(command + " --no-wait" * (name == "text"))
        assert (
            "job-1: https://console.cloud.google.com/dataflow/jobs/us-central1/job-1?project=my-project"
            in result.stderr
        )
        if name == "text":  # The launcher is gone before the job starts.
            assert not storage.exists("gs://bucket/text/manifest.json")
            assert "the Dataflow job job-1 is writing here" in beam_prep.run(command, 1).stderr
            dataflow.finish_job()
        assert ("720 examples" in result.stdout) == (name in ("table", "categories"))
        assert contents(f"gs://bucket/{name}") == contents(reference / name)
    beam_prep.run(
        f"build-vocab gs://bucket/in/a.txt --output gs://bucket/v {options} --no-wait --sdk_container_image my/image"
    )
    assert ".whl" not in json.dumps(dataflow.jobs[-1]) and "my/image" in json.dumps(dataflow.jobs[-1])


CLOUD = "--runner DataflowRunner --project my-project --region us-central1 --temp_location gs://bucket/tmp"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (CLOUD, "refused is on this machine"),
        ("--runner DataflowRunner --project p", "Add --region us-central1 --temp_location gs://BUCKET/tmp"),
        (CLOUD.replace("gs://", "/"), "not in Cloud Storage"),
        (f"{CLOUD} --machine_typ n2", 'Did you mean "--machine_type"?'),
        (f"{CLOUD} --num_workers many", "invalid int value"),
        ("--runner DaskRunner", "--dask_client_address"),
        ("--runner PortableRunner", "--job_endpoint"),
    ],
)
def test_what_would_fail_on_a_cluster_is_refused_before_submitting(beam_prep, options, words):
    assert words in beam_prep.refuse(f"{write('a.txt', 'one')} {options}", 2)


def test_a_missing_extra_is_named(beam_prep, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.dataflow_v1beta3", None)
    assert "shardwright[gcp]" in beam_prep.refuse(f"{write('a.txt', 'one')} {CLOUD}", 2)


@pytest.mark.parametrize(("name", "code"), [("--overwrite", 0), ("missing.txt", 1)])
def test_a_driver_that_was_started_early_and_not_needed_is_ended(prep, monkeypatch, name, code):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **more: started.append(popen(*args, **more)) or started[-1])
    write("a.txt", "one partition")
    monkeypatch.setattr("shardwright.pipelines.runners.driver_process._ONE_PARTITION_BYTES", 0)
    monkeypatch.setattr("shardwright.pipelines.runners.driver_process.available_cores", lambda: 2)
    assert CliRunner().invoke(main, ["to-tfrecord", "a.txt", name, "--output", "out"]).exit_code == code
    assert [process.returncode for process in started] == [-signal.SIGKILL]
