"""A dataset's list of inputs: the first ones in its manifest, and any others in a file beside it."""

from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.manifest import LISTED_INPUTS, Dataset, Input, InputList


def all_inputs(dataset: Dataset) -> list[Input]:
    manifest = dataset.manifest
    lines = checksums.read_checked(dataset, manifest.more_inputs).splitlines() if manifest.more_inputs else []
    return [*manifest.inputs, *map(Input.model_validate_json, lines)]


def stage_inputs(inputs: list[Input], folder: str, generation: str) -> tuple[list[Input], InputList | None]:
    """The inputs for the manifest, and the file of the rest, which is written to `folder` under its final name."""
    if not (rest := inputs[LISTED_INPUTS:]):
        return inputs, None
    lines = b"".join(entry.model_dump_json(exclude_none=True).encode() + b"\n" for entry in rest)
    file = checksums.write_checked(folder, naming.input_list(generation, len(rest)), lines)
    return inputs[:LISTED_INPUTS], InputList(**dict(file), num_inputs=len(rest))
