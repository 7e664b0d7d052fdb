"""Errors about images and audio."""

import numpy as np

from tests.media import encoded, pixels, tar
from tests.pipelines.advice.case import SKIP, TABLE, Case, Follow, without

PNG, WIDER = encoded(pixels(8, 8)), encoded(pixels(8, 12))
RAMP = np.arange(256).reshape(16, 16)
FOLDER = {"in/1_a.png": PNG, "in/2_b.png": WIDER}
NAMES = {"a.csv": "file,y\n1_a.png,0\n2_b.png,1\n"}
PATTERN = r"--label-pattern '(\d)_'"

CASES = {
    "grown folder": Case(
        "Put the new files in a folder with a",
        FOLDER,
        "in --append",
        Follow("--overwrite", 3, remove="--append"),
        first=["in", {"in/2_b.png": PNG, "in/3_c.png": PNG}],
    ),
    "files in another folder": Case(
        ", name the files' folder with",
        FOLDER | NAMES | {"1_a.png": PNG},
        "a.csv --type file=image",
        Follow("--media-folder in", 2),
    ),
    "files of another kind": Case(
        "keep the column as it is",
        {"1_a.png": PNG, "2_b.png": b"words"} | NAMES,
        "a.csv --type file=image",
        Follow("--type file=string", 2, remove="--type file=image"),
        Follow(SKIP, Follow("--max-bad-share 0.5", 1)),
    ),
    "no sample rate": Case(
        "show no sample rate",
        {"a.csv": "file,y\n,0\n,1\n"},
        "a.csv --type file=audio",
        Follow("--sample-rate 8000", 2),
    ),
    "floats among integers": Case(
        "Give the values of black and white",
        {"in/a.png": encoded(RAMP.astype(np.uint16) * 16), "in/b.tif": encoded(RAMP.astype(np.float32) / 255, "TIFF")},
        "in",
        Follow("--pixel-range 0,4095", 2),
    ),
    "range in reverse": Case(
        "takes the lower value first",
        FOLDER,
        "in --pixel-range 9,1",
        Follow("--pixel-range 1,9", 2, remove="--pixel-range 9,1"),
    ),
    "no size": Case(
        "Raw pixels need one size",
        {"a.csv": "file,y\n,0\n", "b.csv": "file,y\nlate.png,1\n", "late.png": PNG},
        "a.csv b.csv --type file=image --image-codec raw",
        Follow("--resize 8", 2),
    ),
    "two sizes": Case("raw pixels need the first one's", FOLDER, "in --image-codec raw", Follow("--resize 8", 2)),
    "nothing to resize": Case(
        "and no column holds any",
        {"a.csv": "file,y\npicture,0\n", "picture": PNG},
        "a.csv --resize 4",
        Follow("--type file=image", 1),
    ),
    "images and a table": Case("cannot be read together with", FOLDER | TABLE, "in a.csv", without("a.csv", 2)),
    "an image as text": Case(
        "Images and audio are read by themselves", FOLDER, "in/1_a.png --format text", without("--format text", 1)
    ),
    "bad pattern": Case(
        "is not a regular expression",
        FOLDER,
        "in --label-pattern '('",
        Follow(PATTERN, 2, remove="--label-pattern '('"),
    ),
    "pattern without a group": Case(
        "needs parentheses around", FOLDER, "in --label-pattern _", Follow(PATTERN, 2, remove="--label-pattern _")
    ),
    "group named as a column": Case(
        "as a column is. Rename it",
        FOLDER,
        "in --label-pattern '(?P<path>.)'",
        Follow(PATTERN, 2, remove="--label-pattern '(?P<path>.)'"),
    ),
    "pattern that misses": Case(
        "Change the pattern, or give a glob",
        FOLDER,
        "in --label-pattern '(1)'",
        Follow(PATTERN, 2, remove="--label-pattern '(1)'"),
    ),
    "field of two types": Case(
        "no one type holds the values of",
        {"a.tar": tar({"1.png": PNG, "1.json": b'{"x": 1}', "2.png": PNG, "2.json": b'{"x": [1]}'})},
        "a.tar",
        Follow("--drop json.x", 2),
    ),
}
