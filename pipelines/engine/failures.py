"""Carrying a user's error out of a job. Runners lose an exception's type, but all of them pass on its text."""

import base64
import contextlib
import json
import re
from collections.abc import Iterator

from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.schemas.io.storage import MissingFileError, StorageError

_KINDS: dict[str, type[ShardwrightError]] = {"usage": UsageError, "storage": StorageError, "data": ShardwrightError}
_MARKER = re.compile(r"\[shardwright:(usage|storage|data):([A-Za-z0-9+/=]*)\]")


class JobError(Exception):
    """A user's error on its way through a runner. Its text comes from `encode_error`."""


def is_interruption(error: ShardwrightError) -> bool:
    """Whether the fault lies in the storage or the machines. The data is then not to blame, so finished work stays."""
    return isinstance(error, StorageError) and not isinstance(error, MissingFileError)


def encode_error(error: ShardwrightError) -> str:
    """The error's text for a runner's log, after a marker from which `find_error` restores it."""
    kind = next(name for name, kind in _KINDS.items() if isinstance(error, kind))
    encoded = base64.b64encode(json.dumps([error.template, error.details]).encode()).decode()
    return f"[shardwright:{kind}:{encoded}] " + str(error).encode(errors="backslashreplace").decode()


@contextlib.contextmanager
def encoding_errors() -> Iterator[None]:
    """Raise a `JobError` in place of a user's error."""
    try:
        yield
    except ShardwrightError as error:
        raise JobError(encode_error(error)) from None


@contextlib.contextmanager
def decoding_errors() -> Iterator[None]:
    """Raise a user's error in place of any exception that carries it."""
    try:
        yield
    except Exception as failure:
        if error := find_error(f"{failure} {failure.args}"):
            raise error from None
        raise


def find_error(text: str) -> ShardwrightError | None:
    """The user's error in what a runner said about a failed job, if there is one."""
    found = _MARKER.search(text)
    return _KINDS[found[1]](*json.loads(base64.b64decode(found[2]))) if found else None
