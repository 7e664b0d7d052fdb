"""Starts the ranks of a torch.distributed job on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys


@contextlib.contextmanager
def ranks(world_size, *arguments):
    """Run a script once for each rank. On leaving, every rank is killed with its loader's workers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, *arguments],
            env=os.environ | job | {"WORLD_SIZE": str(world_size), "RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        for rank in range(world_size)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
