"""Timing whole processes, and printing what was measured."""

import concurrent.futures
import contextlib
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from shardwright.schemas.format.manifest import Dataset

HERE = Path(__file__).parent
PREP, TRAINER = (Path(sys.executable).with_name(name) for name in ("prep", "trainer"))
PEER_PYTHON = HERE.parent / ".venv-peers/bin/python"
FASTEST_PYTHON = HERE.parent / ".venv-fastest/bin/python"
LOADERS_PYTHON = HERE.parent / ".venv-loaders/bin/python"
TOKENIZING_PYTHON = HERE.parent / ".venv-tokenizing/bin/python"
TUNING_PYTHON = HERE.parent / ".venv-tuning/bin/python"
WORKERS = 2
MB = 1_000_000
_MEMORY_SECONDS = 0.25
_ALLOCATOR = "hugetlb=1", "mmap_max=0", "trim_threshold=4000000000", "arena_max=1"
KEEP_FREED_MEMORY = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in _ALLOCATOR)}


@dataclass(frozen=True)
class Bench:
    scratch: Path
    data: Path
    """Holds `novels/` and `functions/`."""
    images: Path | None
    scale: float
    repeats: int
    device: str

    def size(self, full: int) -> int:
        return max(int(full * self.scale), 1)

    def prep(self, command: str, *arguments: object, workers: int = WORKERS, repeats: int = 0) -> float:
        """The median seconds of a command that writes `self.scratch / "ours"`."""
        return statistics.median(
            run(*self.prep_command(command, *arguments, workers=workers)).seconds
            for _ in range(repeats or self.repeats)
        )

    def prep_command(self, command: str, *arguments: object, workers: int = WORKERS) -> list[object]:
        return [PREP, command, *arguments, "--output", self.fresh("ours"), "--workers", workers]

    def fresh(self, name: str) -> Path:
        """A path with nothing at it, and no earlier writes waiting for the disk."""
        path = self.scratch / name
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        os.sync()
        return path

    def keep(self, name: str) -> Path:
        """Set aside what `prep` last wrote."""
        return (self.scratch / "ours").rename(self.fresh(name))


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int
    output: str
    errors: str

    def json(self) -> dict:
        return json.loads(self.output.splitlines()[-1])


def run(*command: object, watch_memory: bool = False, environment: dict[str, str] | None = None) -> Finished:
    """Memory is the sum of the proportional set sizes of the process and all that it starts."""
    # An installed package has its bytecode, so let a checkout keep it too.
    quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONDONTWRITEBYTECODE": ""} | (environment or {})
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=quiet)
        while watch_memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [top := psutil.Process(process.pid), *top.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(_MEMORY_SECONDS)
        code, seconds = process.wait(), time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if code:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-3000:]}")
        return Finished(seconds, peak, output.read(), errors.read())


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def own_memory(field: str) -> int:
    """A field of /proc/self/status, such as VmRSS, in bytes."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def peer(script: str, *arguments: object, environment: dict[str, str] | None = None) -> Finished:
    return run(PEER_PYTHON, HERE / "peers" / f"{script}.py", *arguments, environment=environment)


def tuned_peer(script: str, *arguments: object) -> dict:
    """What a tf.data peer prints, from the faster of two runs: with glibc's allocator as it comes, and as tuned.

    Mapping each large batch anew can take a third of the peer's time. Tuned, the allocator is as fast as TCMalloc.
    """
    results = [peer(script, *arguments, environment=each).json() for each in (None, KEEP_FREED_MEMORY)]
    return max(results, key=lambda result: result["rate"])


def column_sums(paths: list) -> dict:
    return peer("tf_data", "sums", *paths).json()


def shard_paths(folder: Path) -> list[str]:
    dataset = Dataset.open(folder)
    return [dataset.path(shard) for shard in dataset.split("train").shards]


def agree(what: str, ours: object, theirs: object) -> None:
    if ours != theirs:
        raise SystemExit(f"The outputs differ ({what}): ours {str(ours)[:300]}, theirs {str(theirs)[:300]}")


def report(work: str, figures: str, ratio: float | None = None) -> None:
    print(f"{work:<58} {figures}" + ("" if ratio is None else f"  ratio {ratio:.2f}"), flush=True)
