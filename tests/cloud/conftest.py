"""These tests run the commands as processes, against SeaweedFS and the Cloud Storage emulator: `make test-cloud`."""

import contextlib
import functools

import pytest

from shardwright.schemas.io import lease
from tests import servers


@pytest.fixture(scope="session")
def store_ports(tmp_path_factory):
    def start(scheme):
        return servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) if scheme == "s3" else servers.stand_in(scheme)

    with contextlib.ExitStack() as running:
        yield functools.cache(lambda scheme: running.enter_context(start(scheme)))


@pytest.fixture
def faulty(store, monkeypatch):
    """A store that breaks 5% of requests, and whose leases are short enough to wait for."""
    monkeypatch.setenv(lease.SECONDS_VARIABLE, "4")
    store.fault_share, store.slow_seconds = 0.05, 0.5
    return store
