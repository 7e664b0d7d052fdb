"""Where a job runs: this machine, Dask, Dataflow, or any other Beam runner."""
