"""Importing a module when it is first used. A small job is done in the time that numba or Beam takes to load."""

import importlib.util
from collections.abc import Callable
from types import ModuleType


def submodules_of(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for a package, so that `package.module` imports that module."""

    def load(name: str) -> ModuleType:
        if importlib.util.find_spec(f"{package}.{name}") is None:  # pickle asks every module.
            raise AttributeError(name)
        return importlib.import_module(f"{package}.{name}")

    return load
