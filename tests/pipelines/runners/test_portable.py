"""Jobs on Beam's own job service, which a script starts in place of Flink's or Spark's Java one."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from shardwright.pipelines.runners import remote
from tests.foreign import refusal
from tests.pipelines.runners.test_runners import heed_ctrl_c, is_alive
from tests.pipelines.running import PREP, Written, write
from tests.servers import wait_for

pytestmark = pytest.mark.slow

# It takes the arguments of Beam's Java job servers, and notes in `events` what it is asked to do.
_JAVA = """#!{python}
import json, os, signal, socket, sys, threading, time, grpc
from pathlib import Path
from apache_beam.runners.portability import local_job_service

def server(*arguments, make=grpc.server, **options):
    made = make(*arguments, **options)
    listen = made.add_insecure_port
    made.add_insecure_port = lambda address: listen("127.0.0.1:" + address.rpartition(":")[2])
    return made

def note(name, value=None):
    Path("events", ".new").write_text(json.dumps(value))
    Path("events", ".new").rename(Path("events", name))

class Service(local_job_service.LocalJobServicer):
    def Run(self, request, context=None):
        note("staged", [str(path) for path in Path(given["--artifacts-dir"]).rglob("*") if path.is_file()])
        return super().Run(request, context)

    def Cancel(self, request, context=None):
        note("cancelled")
        return super().Cancel(request, context)

    def GetStateStream(self, request, context=None):
        if not Path("events/staged").exists():  # Java's knows a job only once it runs.
            context.abort(grpc.StatusCode.NOT_FOUND, "no such job")
        if "die" in faults:
            os._exit(1)
        time.sleep(0.2)
        note("running", os.getpid())
        if "cut" in faults:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the connection broke")
        yield from super().GetStateStream(request, context)

def run_job(job, run=local_job_service.BeamJob._run_job):
    if "hold" not in faults:
        run(job)

grpc.server, socket.getfqdn, local_job_service.BeamJob._run_job = server, lambda *_: "localhost", run_job
given, faults = dict(zip(sys.argv, sys.argv[1:])), os.environ.get("FAULTS", "")
signal.signal(signal.SIGINT, lambda *_: os._exit(0))
os.makedirs("events", exist_ok=True)
service = Service(given["--artifacts-dir"])
service.start_grpc_server(int(given["--job-port"]))
threading.Event().wait()
"""
MASTERS = {"flink": "--flink_master 127.0.0.1:9", "spark": "--spark_master_url spark://127.0.0.1:9"}


@pytest.fixture
def options(beam_prep):
    """Gives the options for an engine. The workers are threads of the job service."""
    write("a.txt", "one\ntwo\n")
    os.chmod(write("java", _JAVA.format(python=sys.executable)), 0o755)
    return lambda engine="flink": (
        f"--runner {engine} {MASTERS[engine]} --{engine}_job_server_jar {write('server.jar', '')} "
        "--job_server_java_launcher ./java --environment_type beam:env:embedded_python:v1"
    )


def event(name):
    return json.loads(Path("events", name).read_text())


def has_ended(pid):
    return not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid))


@pytest.mark.parametrize("engine", MASTERS)
def test_files_for_a_cluster_are_staged_where_its_machines_can_see_them(beam_prep, options, monkeypatch, engine):
    monkeypatch.setenv("FAULTS", "die")
    monkeypatch.setattr(remote, "_CONTACT_SECONDS", 0)
    stock_image = options(engine).partition(" --environment_type")[0]
    error = refusal(beam_prep, f"to-tfrecord a.txt --output out {stock_image}")
    assert any(path.endswith(".whl") for path in event("staged"))
    assert all(Path(path).is_relative_to(Path("out/.shardwright-work").absolute()) for path in event("staged"))
    assert error.startswith("error: Lost contact with ") and "failed on" not in error
    assert not list(Path("out").glob(".*/attempt/state/*.begun")), "any task that is left would stop"


def test_a_job_outlives_a_broken_connection_and_its_server_does_not_outlive_it(beam_prep, options, monkeypatch):
    monkeypatch.setenv("FAULTS", "cut")
    assert beam_prep.convert(f"a.txt {options()}").column("text") == ["one", "two"]
    assert has_ended(event("running")) and not Path("events/cancelled").exists()


@pytest.mark.parametrize("caller", ["command", "function"])
def test_ctrl_c_cancels_the_job_and_a_rerun_finishes(prep, options, monkeypatch, caller):
    monkeypatch.setenv("FAULTS", "hold")
    words = shlex.split(options())
    call = f"from shardwright.pipelines import *; to_tfrecord('a.txt', 'out', runner='flink', beam_options={words[2:]})"
    command = [PREP, "to-tfrecord", "a.txt", "--output", "out", *words]
    command = command if caller == "command" else [sys.executable, "-c", call]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as launcher:
        wait_for(Path("events/running").exists, launcher)
        launcher.send_signal(signal.SIGINT)
        error = launcher.communicate(timeout=60)[1]
    assert error.endswith("Interrupted.\n" if caller == "command" else "KeyboardInterrupt\n")
    assert Path("events/cancelled").exists() and has_ended(event("running"))
    assert not list(Path("out").glob(".*/attempt/state/*.begun"))
    prep.convert("a.txt")
    assert Written("out").column("text") == ["one", "two"]


def test_a_missing_java_is_named_before_any_work(beam_prep, options):
    os.unlink("java")
    assert "cannot find ./java. Install Java." in beam_prep.refuse(f"a.txt {options()}", 2)
