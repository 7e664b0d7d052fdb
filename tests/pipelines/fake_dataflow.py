"""A stand-in for the Dataflow service, which replays a staged job in a process that has only what a worker would."""

import contextlib
import http.server
import importlib.metadata
import inspect
import json
import os
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

from shardwright.schemas.io import storage
from tests.machine_code import share_machine_code
from tests.pipelines.running import write
from tests.servers import proxied, stand_in


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.jobs.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.answer({"id": "job-1", "currentState": "JOB_STATE_PENDING"})

    def do_GET(self):
        if (path := self.path.partition("?")[0]).endswith("/messages"):
            return self.answer({"jobMessages": self.server.messages})
        if not path.endswith("/job-1"):
            return self.answer({})
        if self.server.messages:
            return self.answer({"id": "job-1", "currentState": self.server.state_with_messages()})
        self.server.finish_job()
        return self.answer({"id": "job-1", "currentState": "JOB_STATE_DONE"})

    def answer(self, fields):
        body = json.dumps(fields).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def retrying(process_bundle):
    """Make Beam's local runner try a failed bundle once more, as Dataflow would."""

    def process_with_retry(*arguments, **keywords):
        try:
            return process_bundle(*arguments, **keywords)
        except OSError:
            return process_bundle(*arguments, **keywords)

    return process_with_retry


_REPLAY = f"""
import importlib.util, sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, fn_runner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

{inspect.getsource(retrying)}
fn_runner.BundleManager.process_bundle = retrying(fn_runner.BundleManager.process_bundle)
assert not any(map(importlib.util.find_spec, ["tensorflow", "shardwright.trainer", "keras", "rich", "tests"]))
assert not importlib.util.find_spec("click") or importlib.util.find_spec("tokenizers"), "only that library needs it"
graph = beam_runner_api_pb2.Pipeline.FromString(sys.stdin.buffer.read())
for environment in graph.components.environments.values():
    environment.CopyFrom(EmbeddedPythonEnvironment.default().to_runner_api(None))
FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
"""


def _depth(file):
    """Several distributions share the folders `google` and `google/cloud`."""
    return 1 + (file.parts[0] == "google") + (file.parts[:2] == ("google", "cloud"))


def _install_worker(wheel, folder):
    """A folder with only the wheel, and links to what it declares that it needs."""
    zipfile.ZipFile(wheel).extractall(folder)
    share_machine_code(folder)
    (ours,) = importlib.metadata.distributions(path=[str(folder)])
    wanted, done = [Requirement(text) for text in ours.requires], set()
    while wanted:
        requirement = wanted.pop()
        installed = importlib.metadata.distribution(requirement.name)
        assert requirement.specifier.contains(installed.version, prereleases=True)
        if (key := (installed.name, *sorted(requirement.extras))) in done:
            continue
        done.add(key)
        for top in {file.parts[: _depth(file)] for file in installed.files}:
            if top[0] not in ("..", "__pycache__") and not (link := folder.joinpath(*top)).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(installed.locate_file(Path(*top)))
        for needed in map(Requirement, installed.requires or []):
            if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ["", *requirement.extras]):
                wanted.append(needed)


class FakeDataflow(http.server.ThreadingHTTPServer):
    """A job runs when its submitter first asks for its state, or when a test calls `finish_job`."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.jobs, self._num_finished, self._folder = [], 0, folder
        self.messages, self._polls = [], 0
        self.beam_options = [
            "--project=my-project",
            "--region=us-central1",
            "--temp_location=gs://bucket/tmp",
            "--no_auth",
            f"--dataflow_endpoint=http://localhost:{self.server_port}",
        ]

    def staged(self, suffix):
        """The last job's staged file that ends in `suffix`."""
        names = storage.files("gs://bucket/tmp", recursive=True)
        (name,) = [name for name in names if name.startswith(self.jobs[-1]["name"]) and name.endswith(suffix)]
        return storage.read(f"gs://bucket/tmp/{name}")

    def state_with_messages(self):
        """A job that has `messages` does no work, and fails once its submitter has had time to read them."""
        self._polls += 1
        return "JOB_STATE_RUNNING" if self._polls < 4 else "JOB_STATE_FAILED"

    def finish_job(self):
        if self._num_finished < len(self.jobs):
            self._num_finished = len(self.jobs)
            self.replay()

    def replay(self):
        wheel = write(self._folder / "worker.whl", self.staged(".whl"))
        with zipfile.ZipFile(wheel) as files:  # Jobs that need other packages get another worker.
            (needs,) = [entry.CRC for entry in files.infolist() if entry.filename.endswith("/METADATA")]
        if not (site := self._folder / f"site-{needs}").exists():
            _install_worker(wheel, site)
        command, isolated = [sys.executable, "-S", "-P", "-c", _REPLAY], os.environ | {"PYTHONPATH": str(site)}
        subprocess.run(command, input=self.staged("pipeline.pb"), env=isolated, check=True)


@contextlib.contextmanager
def fake_dataflow(folder, monkeypatch):
    """The service, and the bucket gs://bucket."""
    import google.auth
    from google.auth.credentials import AnonymousCredentials

    monkeypatch.setattr(google.auth, "default", lambda *_, **__: (AnonymousCredentials(), "project"))
    with FakeDataflow(folder) as server, stand_in("gs") as port, proxied("gs", port, monkeypatch) as server.store:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
