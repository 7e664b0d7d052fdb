"""Settings for every test. They must be in place before any cloud client or TensorFlow is imported."""

import contextlib
import functools
import gc
import math
import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from shardwright.schemas.kernels import compiled
from tests import servers

os.environ |= {
    # Cloud clients ask a metadata address for credentials unless told not to.
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    # Until a test starts a server, an object store's address is a closed port on loopback.
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "STORAGE_EMULATOR_HOST": "http://127.0.0.1:9",
    "SHARDWRIGHT_CACHE": "",
    "HF_HUB_OFFLINE": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}

# With TensorFlow and Beam loaded, each full collection walks millions of objects.
gc.set_threshold(100_000, 20, 20)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _as_a_program_with_beam():
    """Tests run `prep` in this process. If it came first, it would load Beam and Arrow without what they can spare."""
    import apache_beam  # noqa: F401
    import pyarrow  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def _without_waiting():
    """`fsync` waits for whatever any process has written. And no test's output may depend on numba's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setattr("shardwright.schemas.kernels.compiled._announce", lambda: None)
        yield


@pytest.fixture(scope="module", params=["fast", "reference"])
def each_implementation(request):
    """Run a test with the compiled loops, and again with their reference implementations."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "ALLOWANCE_BYTES", 0 if request.param == "fast" else math.inf)
        yield


@pytest.fixture(scope="session")
def store_ports():
    """From a scheme to the port of its stand-in, which is started when a test first asks for it."""
    with contextlib.ExitStack() as running:
        yield functools.cache(lambda scheme: running.enter_context(servers.stand_in(scheme)))


@pytest.fixture(params=["s3", "gs"])
def store(request, store_ports, monkeypatch):
    """A proxy in front of an object store. Its `root` is the address of an empty folder there."""
    monkeypatch.setattr("shardwright.schemas.io.object_store._FIRST_PAUSE_SECONDS", 0.002)
    with servers.proxied(request.param, store_ports(request.param), monkeypatch) as proxy:
        proxy.root = f"{request.param}://bucket/{uuid.uuid4().hex[:8]}"
        yield proxy
