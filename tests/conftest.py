"""Settings for every test. They must be in place before any cloud client or TensorFlow is imported."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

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
def _beam_with_cloud_clients():
    """`prep` imports Beam without them if nothing has imported it yet, and tests run `prep` in this process."""
    import apache_beam  # noqa: F401
