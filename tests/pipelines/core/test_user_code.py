"""A transform's fingerprint changes when what it does may have changed, and not otherwise."""

import os
import subprocess
import sys

import pytest

from shardwright.pipelines.core import user_code
from tests.pipelines.running import write

SOURCE = """
import dataclasses, functools, re
import numpy as np
import pyarrow as pa
import pydantic
import helper, passed_on

STOP_WORDS = {"a", "the", "of", "in"}
PATTERN = re.compile("x+")
WEIGHTS = np.array([1.0, 2.0])
CODES = pa.array([5, None, 6])
UNUSED = 1

@functools.cache
def table():
    return {"k": 7}

@dataclasses.dataclass
class Scale:
    factor: int
    def __call__(self, value):
        return value * self.factor

class Rule(pydantic.BaseModel):
    least: int = 20

def dispatch(module):
    return module.chosen

dispatch.tries = 1

def make(limit):
    scale = Scale(3)
    def clean(batch, offset=0):
        import late
        dispatch(passed_on), Rule()
        return [limit + 1, offset, scale(2), table(), STOP_WORDS, PATTERN, WEIGHTS, CODES, helper.used(), late.VALUE]
    return clean

transform = functools.partial(make(10), offset=4)
"""
HELPER = "def used(): return 'one'\ndef unused(): return 'two'\n"
PASSED_ON = "def chosen(): return 'first'\n"
LATE = "VALUE = 'early'\n"


@pytest.fixture
def fingerprint(tmp_path, monkeypatch):
    """Gives the fingerprint after replacing some text in the four files."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def after(old="", new=""):
        assert old in SOURCE + HELPER + PASSED_ON + LATE
        for name, text in {"users_file": SOURCE, "helper": HELPER, "passed_on": PASSED_ON, "late": LATE}.items():
            write(tmp_path / f"{name}.py", text.replace(old, new))
            monkeypatch.delitem(sys.modules, name, raising=False)
        import users_file

        users_file.table()
        try:
            return user_code.pack([users_file.transform], None).fingerprint
        finally:
            del sys.modules["users_file"], sys.modules["helper"], sys.modules["passed_on"]

    return after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("limit + 1", "limit - 1"),
        ("limit + 1", "limit + 1.0"),
        ("make(10)", "make(11)"),
        ("offset=0", "offset=1"),
        ("offset=4", "offset=5"),
        ('"of"', '"off"'),
        ("x+", "x*"),
        ("2.0]", "2.5]"),
        ("None, 6", "0, 6"),
        ('"k": 7', '"k": 8'),
        ("Scale(3)", "Scale(4)"),
        ("value * self", "value + self"),
        ("'one'", "'uno'"),
        ("'first'", "'second'"),
        ("tries = 1", "tries = 2"),
        ("int = 20", "int = 21"),
        ("'early'", "'later'"),
    ],
)
def test_an_edit_to_anything_that_the_function_uses_changes_it(fingerprint, old, new):
    assert fingerprint(old, new) != fingerprint()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def make", "# A comment.\n\n\ndef make"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("'two'", "'dos'"),
        ('"a", "the"', '"the", "a"'),
    ],
)
def test_an_edit_to_anything_else_does_not(fingerprint, old, new):
    assert fingerprint(old, new) == fingerprint()


@pytest.mark.slow
def test_it_is_the_same_in_every_process(fingerprint, tmp_path):
    script = f"import users_file; from {user_code.__name__} import pack; "
    script += "print(pack([users_file.transform], None).fingerprint)"
    expected = fingerprint()
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        assert (
            subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
            == f"{expected}\n"
        )
