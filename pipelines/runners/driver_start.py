"""Importing Beam for a local job, in half the usual time. As a program, this is the driver process."""

import gc
import importlib
import sys
from types import ModuleType

_DRIVER = "shardwright.pipelines.runners.driver"
_UNUSED = (
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.gcsfilesystem",
    "apitools",
    "bson",
    "google.cloud.dataflow",
)
"""Beam loads these, with their cloud clients, if it can. A local job's files go through `storage` instead."""


def load_driver() -> ModuleType:
    if "apache_beam" in sys.modules:
        return importlib.import_module(_DRIVER)
    sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]
    gc.disable()
    try:
        return importlib.import_module(_DRIVER)
    finally:
        for name in _UNUSED:
            del sys.modules[name]
        gc.freeze()  # Nothing imported is garbage, and forked workers then share its pages.
        gc.enable()


if __name__ == "__main__":
    load_driver().main()
