"""The driver process's first lines, which spare it half the time that importing Beam takes."""

import gc
import sys

_UNUSED = (
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.gcsfilesystem",
)
"""Beam loads these, with their cloud clients, if it can. Our files go through `storage` instead."""

if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]
    gc.disable()
    from shardwright.pipelines.runners import driver

    gc.freeze()  # Nothing imported is garbage, and forked workers then share its pages.
    gc.enable()
    driver.main()
