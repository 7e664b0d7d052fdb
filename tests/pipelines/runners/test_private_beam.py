"""One test for each undocumented API of Beam that we rely on. Each fails if its API moves."""

import argparse
import importlib.util
import inspect
import subprocess
import sys

import apache_beam as beam
import pytest
from apache_beam.options import pipeline_options
from apache_beam.portability import python_urns
from apache_beam.runners.dask.dask_runner import DaskRunnerResult
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.worker import bundle_processor, statesampler
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from shardwright.pipelines.runners import local


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_each_group_of_options_adds_itself_to_beams_parser():
    """Used by `_actions` in runners/beam_options.py."""
    parser = pipeline_options._BeamArgumentParser(add_help=False, conflict_handler="resolve")
    assert pipeline_options.GoogleCloudOptions in pipeline_options.PipelineOptions.__subclasses__()
    pipeline_options.GoogleCloudOptions._add_argparse_args(parser)
    assert isinstance(parser._option_string_actions["--project"], argparse.Action)


@pytest.mark.slow
def test_the_modules_that_a_local_job_blocks_exist_and_beam_loads_without_them():
    """Used by runners/beam_import.py."""
    assert all(importlib.util.find_spec(name) for name in local._UNUSED if name.startswith("apache_beam"))
    script = (
        f"import sys; from {local.__name__} import *; import_without_cloud_clients(); "
        "sys.exit('apache_beam' not in sys.modules or 'google.cloud.storage' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_local_runner_takes_an_environment_and_a_pipeline_can_skip_its_round_trip():
    """Used by `run_graph` in runners/local.py. Every runner passes `test_runner_api`."""
    assert parameters(FnApiRunner)[0] == "default_environment"
    assert "test_runner_api" in parameters(beam.Pipeline.run)


def test_a_worker_handler_can_be_registered_for_subprocess_workers(monkeypatch):
    """Used by `register_workers` in runners/workers.py."""
    base = worker_handlers.WorkerHandler
    monkeypatch.setattr(base, "_registered_environments", {})
    base.register_environment(python_urns.SUBPROCESS_SDK, bytes)(lambda *arguments: arguments)
    environment = SubprocessSDKEnvironment.from_command_string("command").to_runner_api(None)
    assert base.create(environment, "state", "provision", "server") == (b"command", "state", "provision", "server")


def test_a_grpc_worker_handler_has_the_hooks_that_we_override():
    """Used by `Handler` in runners/workers.py."""
    handler = worker_handlers.GrpcWorkerHandler
    assert parameters(handler) == ["state", "provision_info", "grpc_server"]
    assert "self.control_address = self.port_from_worker(" in inspect.getsource(handler.__init__)
    assert "self.worker_id = " in inspect.getsource(worker_handlers.WorkerHandler.__init__)
    assert parameters(handler.start_worker) == parameters(handler.stop_worker) == parameters(handler.close) == ["self"]


def test_every_server_of_the_local_runner_comes_from_grpc_server_and_listens_through_add_insecure_port():
    """`register_workers` replaces both, so that nothing listens on the network."""
    source = inspect.getsource(worker_handlers.GrpcServer.__init__)
    assert source.count("= grpc.server(") == source.count(".add_insecure_port(") == source.count(".start()") > 0


def test_the_harness_takes_an_address_and_makes_its_sampler_through_the_module():
    """Used by `_serve` in runners/workers.py."""
    assert parameters(SdkHarness)[0] == "control_address" and "worker_id" in parameters(SdkHarness)
    assert "sampling_period_ms" in parameters(statesampler.StateSampler.__init__)
    assert "statesampler.StateSampler(" in inspect.getsource(bundle_processor.BundleProcessor.__init__)


def test_a_dask_result_has_its_client_and_futures():
    """Used by `run` in runners/dask.py."""
    result = DaskRunnerResult("client", "futures")
    assert (result.client, result.futures) == ("client", "futures")


def test_a_portable_runner_gets_its_job_server_from_a_method_that_we_can_replace():
    """Used by `_owning_job_server` in runners/portable.py."""
    assert "server = self.default_job_server(options)" in inspect.getsource(PortableRunner.create_job_service)
