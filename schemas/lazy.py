"""Importing a module when it is first used. A small job is done in the time that numba or Beam takes to load."""

import importlib
from collections.abc import Callable
from types import ModuleType


def submodules_of(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for a package, so that `package.module` imports that module."""

    def load(name: str) -> ModuleType:
        if name.startswith("_"):  # Tools that inspect a module ask for these.
            raise AttributeError(name)
        return importlib.import_module(f"{package}.{name}")

    return load
