"""Sparing a second installation of Shardwright the minute that it takes to compile every loop."""

import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]


def share_machine_code(site):
    """Copy numba's cache to the package in `site`. numba uses it only for a source file of the same age and size."""
    for cached in ROOT.glob("[!.]*/**/__pycache__/*.nb[ic]"):
        source = cached.parents[1] / f"{cached.name.partition('.')[0]}.py"
        installed = site / "shardwright" / source.relative_to(ROOT)
        if installed.exists() and installed.read_bytes() == source.read_bytes():
            shutil.copystat(source, installed)
            (installed.parent / "__pycache__").mkdir(exist_ok=True)
            shutil.copy(cached, installed.parent / "__pycache__")
