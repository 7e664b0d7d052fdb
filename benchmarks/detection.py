"""Boxes and masks: their records and their speed beside Model Garden's, and what they cost in augmented batches."""

import contextlib
import itertools
import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
from harness import MB, WORKERS, Bench, Finished, agree, peer, report, run, shard_paths
from pycocotools.coco import COCO

from shardwright.reader import open_records, read_batches
from shardwright.schemas.format.manifest import Dataset

_IMAGES = 5_000
"""As many as COCO's validation set has."""
_WITHOUT_MASKS = "--drop", "mask,boxes_mask"


def _convert(bench: Bench, folder: Path, has_masks: bool, processes: int) -> Finished:
    flags = {"image_dir": folder / "images", "object_annotations_file": folder / "instances.json"}
    flags |= {"output_file_prefix": bench.fresh("theirs") / "part", "num_shards": WORKERS}
    flags |= {"include_masks": has_masks, "num_processes": processes}
    return peer("model_garden", "convert", *(f"--{name}={value}" for name, value in flags.items()))


def records(bench: Bench) -> None:
    folder = bench.data / "coco"
    bench.prep("to-tfrecord", folder, repeats=1)
    _convert(bench, folder, True, 0)
    paths = shard_paths(bench.scratch / "ours"), sorted(bench.scratch.glob("theirs/*"))
    ours, theirs = (peer("model_garden", "decode", "masks", *each).json() for each in paths)
    agree("images", ours.keys(), theirs.keys())
    for name, (*exact, boxes) in ours.items():
        agree(f"the size, masks and classes of image {name}", exact, theirs[name][:-1])
        np.testing.assert_allclose(boxes, theirs[name][-1], atol=1e-6)
    with contextlib.redirect_stdout(None):
        reference = COCO(folder / "instances.json")
    for row in open_records(bench.scratch / "ours"):
        expected = np.zeros_like(row["mask"])
        for each in reference.imgToAnns[int(row["source_id"])]:
            expected[reference.annToMask(each) > 0] = each["category_id"]
        np.testing.assert_array_equal(row["mask"], expected)
    report("coco", f"{sum(len(each[-1]) for each in ours.values())} objects equal Model Garden's and pycocotools'")

    bench.prep("to-tfrecord", bench.data / "blood-cells", repeats=1)
    dataset = Dataset.open(bench.scratch / "ours")
    paths = [dataset.path(shard) for split in dataset.manifest.splits.values() for shard in split.shards]
    decoded = sum(len(each[-1]) for each in peer("model_garden", "decode", "boxes", *paths).json().values())
    empty = sum(split.statistics_of("boxes").left_out or 0 for split in dataset.manifest.splits.values())
    objects = sum(path.read_text().count("<object>") for path in bench.data.glob("blood-cells/Annotations/*"))
    agree("boxes", decoded + empty, objects)
    report("blood-cells", f"{objects:,} boxes = {decoded:,} decoded by Model Garden + {empty} reported as empty")


def _copies(bench: Bench, count: int) -> Path:
    """`coco` over and over. The copies of a photo are links to one file."""
    folder, given = bench.fresh("coco"), json.loads((bench.data / "coco/instances.json").read_text())
    (folder / "images").mkdir(parents=True)
    images, objects = [], []
    for number, image in zip(range(count), itertools.cycle(given["images"]), strict=False):
        path = folder / f"images/{number}.jpg"
        if number < len(given["images"]):
            path.write_bytes((bench.data / "coco/images" / image["file_name"]).read_bytes())
        else:
            os.link(folder / f"images/{number % len(given['images'])}.jpg", path)
        images.append(image | {"id": number, "file_name": path.name})
        for each in (each for each in given["annotations"] if each["image_id"] == image["id"]):
            objects.append(each | {"id": len(objects), "image_id": number})
    (folder / "instances.json").write_text(json.dumps(given | {"images": images, "annotations": objects}))
    return folder


def writing(bench: Bench) -> None:
    folder = _copies(bench, count := bench.size(_IMAGES))
    for has_masks in True, False:
        ours = bench.prep("to-tfrecord", folder, *([] if has_masks else _WITHOUT_MASKS))
        theirs = min(_convert(bench, folder, has_masks, processes).seconds for processes in (0, WORKERS))
        work = f"{count:,} images with {'masks' if has_masks else 'boxes alone'}"
        report(work, f"ours {ours:.1f} s, Model Garden {theirs:.1f} s", theirs / ours)
    for each in count, 10 * count:
        finished = run(*bench.prep_command("to-tfrecord", _copies(bench, each)), watch_memory=True)
        report(f"  memory, {each:,} images", f"{finished.peak_bytes / MB:,.0f} MB, {finished.seconds:.0f} s")


def reading(bench: Bench) -> None:
    """The peer is the same photos without annotations."""
    folder = _copies(bench, bench.size(_IMAGES))
    bench.prep("to-tfrecord", folder / "images", repeats=1)
    datasets = {"without": bench.keep("plain")}
    bench.prep("to-tfrecord", folder, *_WITHOUT_MASKS, repeats=1)
    datasets["with"] = bench.keep("boxes")
    rates: dict[str, list[float]] = {name: [] for name in datasets}
    for _, (name, dataset) in itertools.product(range(1 + bench.repeats), datasets.items()):
        batches = read_batches(dataset, batch_size=32, shuffle_seed=0, image_size=320, augment=True)
        began, count = time.perf_counter(), sum(len(batch["image"]) for batch in batches)
        rates[name].append(count / (time.perf_counter() - began))
    plain, boxed = (statistics.median(each[1:]) for each in rates.values())
    report("augmented batches", f"{boxed:,.0f} images/s with boxes, {plain:,.0f} without", boxed / plain)
