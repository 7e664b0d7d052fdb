"""Raw files as a temporary dataset that is like a run's.

`prep` converts them in a process of its own, so every format is read as it was for training, in bounded memory.
"""

import contextlib
import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.io import storage
from shardwright.trainer.models.features import past_of
from shardwright.trainer.run.folder import Run, copied_files

SPLIT = "input"
_PREP = "from shardwright.pipelines.cli import main; main(prog_name='prep')"


class PrepFailedError(Exception):
    """`prep` has said why. The argument is its exit code."""


@contextlib.contextmanager
def as_dataset(run: Run, inputs: Sequence[str], flags: Sequence[str]) -> Iterator[str]:
    """Yield the dataset's folder. `flags` are further ones for `prep to-tfrecord`."""
    if importlib.util.find_spec("apache_beam") is None:
        raise ShardwrightError(
            "Reading raw files needs all of Shardwright's dependencies. Install those, or use "
            f"`prep to-tfrecord --like` elsewhere, and give its dataset to {option('manifest')}."
        )
    with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
        output, like = storage.join(folder, SPLIT), _write_recipe(run, storage.join(folder, "run"))
        arguments = [*(f"--input={SPLIT}={each}" for each in inputs), *flags, f"--like={like}", f"--output={output}"]
        if (label := run.dataset.manifest.label) and not ("," in label or past_of(run.dataset.manifest)):
            arguments.append(f"--drop={label}")
        # With -P, no file in the working folder can stand in for a module.
        command = [sys.executable, "-P", "-c", _PREP, "to-tfrecord", *arguments]
        if code := subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            raise PrepFailedError(code)
        yield output


def _write_recipe(run: Run, folder: str) -> str:
    """A run has all that `--like` needs, but for any pretrained vectors, which are in its weights."""
    dataset = run.dataset_copy
    if sources := dataset.manifest.sources:
        return storage.join(run.dataset.folder, sources[0].path)
    manifest = dataset.manifest
    if vocabulary := manifest.vocabulary:
        manifest = manifest.replace(vocabulary=vocabulary.replace(embeddings=None))
    for file in copied_files(manifest):
        storage.write(storage.join(folder, file.path), checksums.read_checked(dataset, file))
    storage.write(storage.join(folder, naming.MANIFEST), manifest.to_json())
    return folder
