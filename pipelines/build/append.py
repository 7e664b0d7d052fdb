"""Finding which inputs are new to a dataset that is appended to.

The aim is that a build and then an append hold the same rows as one build of all the files. So each input that the
dataset has accounts for at most one of the job's files: the one with its contents and its name, or else one with its
contents under another name, which is taken to be the same file after a move.
"""

import collections
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable

from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.core import digests
from shardwright.pipelines.core.names import LABEL
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import Source, WorkUnit, add_range
from shardwright.pipelines.dataset import first_rows, generations
from shardwright.pipelines.dataset.identify import IdentifyDataset, Identity
from shardwright.pipelines.dataset.inputs import all_inputs
from shardwright.pipelines.readers import streams
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format.manifest import Dataset, Input, Manifest
from shardwright.schemas.io import storage

_MAX_NOTES = 10
_OLDER_TOKENIZING = (
    "An earlier release wrote the first rows. It cut off special tokens when it truncated, and stored the padding "
    "token as unknown. The new rows have the tokenizer's own ids. To make all rows alike, build the dataset again."
)


class IdentifyNewInputs(IdentifyDataset[DatasetPlan]):
    """For an append, this leaves out the inputs that the dataset already has."""

    def work_facts(self) -> list[object]:
        return [*super().work_facts(), self.plan.base and self.plan.base.to_json().decode()]

    def remaining_work(self, identity: Identity) -> Identity | None:
        if (base := self.plan.base) is None:
            return super().remaining_work(identity)
        earlier = all_inputs(Dataset(self.plan.output, base))
        _check_none_superseded(self.plan.superseded, earlier)
        if not (new := self._new_sources(identity.inputs, earlier, base)):
            self.note_nothing_to_do(base)
            return None
        if base.format_version == 1 and base.vocabulary and base.vocabulary.tokenizer_json:
            self.job.note("tokenizer", [_OLDER_TOKENIZING])
        known = {(entry.role, entry.digest) for entry in earlier}
        others = [each for each in identity.inputs if each.role != "data" and (each.role, each.digest) not in known]
        return dataclasses.replace(
            identity,
            generation=base.generation,
            inputs=[*earlier, *(identity.inputs[index] for index in new), *others],
            units=list(filter(None, map(functools.partial(_only, set(new)), identity.units))),
            replaces=generations.live_manifest(self.plan.output)[0],
        )

    def _new_sources(self, inputs: list[Input], earlier: list[Input], base: Manifest) -> list[int]:
        sources, data = self.plan.sources, [entry for entry in earlier if entry.role == "data"]
        labels = iter(entry.digest for entry in inputs if entry.role == "labels")
        known_labels = {entry.digest for entry in earlier if entry.role == "labels"}
        has_new_labels = [bool(source.labels) and next(labels) not in known_labels for source in sources]
        same: dict[int, Input] = {}
        unclaimed = _grouped(data, lambda entry: (entry.digest, entry.name))
        for index, source in enumerate(sources):
            candidates = (unclaimed.get((inputs[index].digest, name), []) for name in _endings(source))
            if not has_new_labels[index] and (old := _claim(candidates, inputs[index], base)):
                same[index] = old
        moved = _grouped([entry for group in unclaimed.values() for entry in group], lambda entry: entry.digest)
        by_name, new, notes = _grouped(data, lambda entry: entry.name), [], []
        for index, source in enumerate(sources):
            entry = inputs[index]
            unpacked = (
                _before_compression(source, by_name, entry, base, self.plan.options) if index not in same else None
            )
            if (
                old := same.get(index)
                or unpacked
                or _claim([] if has_new_labels[index] else [moved.get(entry.digest, [])], entry, base)
            ):
                notes.append(f"{source.shown} is in the dataset already, as {old.name}, and is not added again.")
                continue
            namesakes = [old for name in _endings(source) for old in by_name.get(name, ())]
            if changed := [old for old in namesakes if old.digest != entry.digest and _has_same_path(old, entry, base)]:
                _check_not_grown(source, changed, self.plan.options)
                notes.append(f"{source.shown} is added beside an earlier input of the same name and other contents.")
            new.append(index)
        if len(notes) >= _MAX_NOTES:
            notes[_MAX_NOTES // 2 :] = [f"...and {len(notes) - _MAX_NOTES // 2:,} more like it."]
        self.job.note("append", notes)
        return new


def _grouped(entries: list[Input], key: Callable[[Input], object]) -> dict[object, list[Input]]:
    groups = collections.defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return dict(groups)


def _endings(source: Source) -> list[str]:
    """The names that an earlier job may have recorded for a file, depending on its other inputs. Longest first."""
    parts = (source.name if source.is_staged else source.path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _claim(groups: Iterable[list[Input]], entry: Input, base: Manifest) -> Input | None:
    """Remove and return the first earlier input whose path gave its rows the same label and partitions."""
    for group in groups:
        for place, old in enumerate(group):
            if _has_same_path(old, entry, base):
                return group.pop(place)
    return None


def _has_same_path(old: Input, entry: Input, base: Manifest) -> bool:
    values = entry.from_path or {}
    if old.from_path is not None:
        return old.from_path == values
    # Version 1 recorded no label, but the name shows it unless the folder was the same for all its inputs.
    part, (*folders, name) = base.options.get("label_from_name"), old.name.split("/")
    if part == "file":
        return values.get(LABEL) in streams.plain_name(name).rsplit(".", 1)
    if part == "folder":
        classes = base.features[base.label or LABEL].classes or ()
        return values.get(LABEL) in (folders[-1:] or classes)
    return True


def _before_compression(
    source: Source, by_name: dict[object, list[Input]], entry: Input, base: Manifest, options: Options
) -> Input | None:
    """The earlier input that has since been compressed to give this file, as happens when logs are rotated."""
    names = _endings(source) if streams.plain_name(source.name) != source.name else []
    for old in (old for name in names for old in by_name.get(streams.plain_name(name), ())):
        with streams.open_stream(source, options) as stream:
            sizes = (
                min(digests.CHUNK_BYTES, old.num_bytes - at) for at in range(0, old.num_bytes, digests.CHUNK_BYTES)
            )
            digest = digests.combine(hashlib.sha256(stream.read(size)).hexdigest() for size in sizes)
            if old.num_bytes and digest == old.digest and _has_same_path(old, entry, base):
                if stream.read(1):
                    raise _grown_error(source, f"first {old.num_bytes:,} bytes")
                return old
    return None


def _check_none_superseded(paths: list[str], earlier: list[Input]) -> None:
    names = {storage.name(entry.name) for entry in earlier} if paths else set()
    for path in (path for path in paths if storage.name(path) in names):
        raise ShardwrightError(
            f"{path}: its rows are in the dataset, but its folder's log has since replaced the file. Start again with "
            f"{option('overwrite', True)}."
        )


def _grown_error(source: Source, part: str) -> ShardwrightError:
    return ShardwrightError(
        f"{source.shown}: its {part} are in the dataset already, and would be added twice. Put the new rows in a file "
        f"of their own, or start again with {option('overwrite', True)}."
    )


def _only(wanted: set[int], unit: WorkUnit) -> WorkUnit:
    kept: WorkUnit = []
    for part in (part for file_range in unit for part in file_range.by_file() if part.source in wanted):
        add_range(kept, part)
    return kept


def _check_not_grown(source: Source, earlier: list[Input], options: Options) -> None:
    for old in earlier:
        if 0 < old.num_bytes < source.num_bytes and _starts_with_bytes(source, old):
            raise _grown_error(source, f"first {old.num_bytes:,} bytes")
        if old.first_rows and first_rows.starts_with(source, options, old.first_rows):
            raise _grown_error(source, "first rows")
        if not old.first_rows and old.num_bytes < source.num_bytes and streams.plain_name(old.name) != old.name:
            raise ShardwrightError(
                f"{source.shown}: a smaller file of this name is in the dataset, and nothing was recorded that shows "
                "whether this one repeats its rows. If it does not, rename it. Otherwise start again with "
                f"{option('overwrite', True)}."
            )


def _starts_with_bytes(source: Source, old: Input) -> bool:
    return digests.digest_of(source.replace(num_bytes=old.num_bytes)) == old.digest
