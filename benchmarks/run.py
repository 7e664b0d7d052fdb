"""Run Shardwright beside its peers, check that their outputs agree, and print medians and ratios.

    make bench DATA=FOLDER [ARGS="text tables --scale 0.1"]

FOLDER holds `novels/train` (any books as .txt files) and, for training, `functions/train.jsonl` (rows of
`tokens` and `num_args`), `novels/dev` for `subwords`, and `shakespeare/train.txt` and `dev.txt` for `gpt`.
The groups on media need `clothing` and `sign-digits/images`, each a folder a class, and `spoken-digits/recordings`.
Those on quality need `movielens`, `banking77` and `atis`, and those on curating `licences`, `chats` and `banking77`.
Those on detection need `coco` and `blood-cells`. `adult` and `entities` need those, and `forecasting` `air-quality`.
Those on chats need `chats`, and download SmolLM2-135M-Instruct. `documents` and `memory` download tokenizers.
A ratio above 1 is in our favour. Linux only; it needs 20 GB of disk, and 55 GB for `memory`.
"""

import argparse
import os
import tempfile
from pathlib import Path

import buckets
import chats
import curating
import detection
import fastest
import feeding
import growth
import language
import library
import media
import parsing
import quality
import random_access
import reading_lanes
import scaling
import starting
import tabular
import training
import training_sizes
import writing
from harness import WORKERS, Bench

GROUPS = {
    "text": writing.text,
    "growing": writing.growing_text,
    "documents": fastest.documents,
    "subwords": language.subwords,
    "gpt": language.gpt,
    "chat-masks": chats.masks,
    "chats": chats.speed,
    "fine-tuning": chats.fine_tuning,
    "near-duplicates": curating.near_duplicates,
    "gopher": curating.gopher,
    "contamination": curating.contamination,
    "curating-memory": curating.memory,
    "photos": media.writing,
    "photo-memory": media.memory,
    "augmenting": media.reading,
    "files": media.growth,
    "media-models": media.models,
    "detection-records": detection.records,
    "detection": detection.writing,
    "detection-batches": detection.reading,
    "categories": fastest.categories,
    "ratings": quality.ratings,
    "classifying": quality.texts,
    "labels": quality.labels,
    "adult": tabular.adult,
    "other-tables": tabular.others,
    "tuning-tables": tabular.tuning,
    "continuing": quality.continuing,
    "entities": quality.entities,
    "forecasting": quality.forecasts,
    "tables": fastest.tables,
    "parsing": parsing.rates,
    "encoding": writing.encoding,
    "copying": fastest.copying,
    "memory": fastest.memory,
    "library": library.costs,
    "feeding": feeding.rates,
    "tokens": feeding.tokens,
    "random-access": random_access.rates,
    "lanes": reading_lanes.costs,
    "clients": buckets.clients,
    "epochs": buckets.epochs,
    "partitions": buckets.partitions,
    "images": training.images,
    "sequences": training.sequences,
    "packing": training.packing,
    "sizes": training_sizes.costs,
    "starting": starting.times,
    "small": scaling.small,
    "large": scaling.large,
    "awkward": scaling.awkward,
    "growth": growth.shapes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("groups", nargs="*", help=f"{', '.join(GROUPS)} (all)")
    parser.add_argument("--images", type=Path, help="an IDX file of images with its labels beside it, for `images`")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every input")
    parser.add_argument("--repeats", type=int, default=3, help="of whatever takes seconds; longer work runs once")
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"], help="for the groups that train")
    given = parser.parse_intermixed_args()
    if unknown := set(given.groups) - GROUPS.keys():
        parser.error(f"there is no group {unknown.pop()}")
    if given.device == "cpu":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:WORKERS])
    for name in given.groups or GROUPS:
        with tempfile.TemporaryDirectory(prefix="shardwright-bench-") as scratch:
            GROUPS[name](Bench(Path(scratch), given.data, given.images, given.scale, given.repeats, given.device))


if __name__ == "__main__":
    main()
