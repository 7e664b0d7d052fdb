import functools

import pytest

from tests.pipelines.conftest import beam_prep, prep
from tests.trainer import samples

__all__ = ["beam_prep", "prep"]


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The folder of a dataset in `samples`, by name. It is shared, so no test may change it."""
    return functools.cache(lambda name: getattr(samples, name)(tmp_path_factory.mktemp("data") / name).folder)
