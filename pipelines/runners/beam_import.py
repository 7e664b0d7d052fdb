"""Importing Beam for a local job, in half the usual time. It changes the process, so only ours may call it."""

import gc
import importlib
import sys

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


def import_without_cloud_clients() -> None:
    if "apache_beam" in sys.modules:
        return
    blocked = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]
    gc.disable()
    try:
        importlib.import_module("shardwright.pipelines.runners.workers")
    finally:
        for name in blocked:
            del sys.modules[name]
        gc.freeze()  # Nothing that was imported is garbage, and forked workers can then share its pages.
        gc.enable()
