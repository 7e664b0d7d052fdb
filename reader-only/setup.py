"""The distribution `shardwright-reader`: two of the four packages, which need neither Beam nor TensorFlow.

It is a program because setuptools lets no static file refer to anything outside its own folder.
"""

import configparser
import runpy
from pathlib import Path

from setuptools import setup

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("schemas", "reader")

whole = configparser.ConfigParser()
whole.read(ROOT / "setup.cfg", encoding="utf-8")
setup(
    name="shardwright-reader",
    version=runpy.run_path(str(ROOT / "schemas/__init__.py"))["__version__"],
    description="Reads Shardwright's datasets as batches for PyTorch, JAX and NumPy",
    author=whole["metadata"]["author"],
    license_expression=whole["metadata"]["license"],
    python_requires=whole["options"]["python_requires"],
    package_dir={f"shardwright.{folder}": f"../{folder}" for folder in FOLDERS},
    packages=[name for name in whole["options"]["packages"].split() if name.split(".")[1] in FOLDERS],
    package_data={"": ["py.typed", "*.json"]},
    include_package_data=False,
    install_requires=(ROOT / "requirements/reader.txt").read_text(),
    extras_require={"buckets": (ROOT / "requirements/buckets.txt").read_text()},
)
