"""`make test` has a case of every feature. Further cases that take seconds each wait for `make test-slow`."""

import pytest


def slow(*cases):
    """Parameters of a test or a fixture that belong to the slow tier."""
    return [pytest.param(*case if isinstance(case, tuple) else [case], marks=pytest.mark.slow) for case in cases]
