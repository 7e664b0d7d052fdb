"""A bare loop on several processes, which reads each JPEG, shrinks its shorter side, encodes it, and stores nothing.

bare_images.py pillow|opencv FOLDER SIDE WORKERS
"""

import functools
import io
import json
import multiprocessing
import sys
from pathlib import Path

QUALITY = 90


def smaller(size, side):
    return tuple(round(each * min(side / min(size), 1)) for each in size)


def with_pillow(path, side):
    from PIL import Image

    image, file = Image.open(path), io.BytesIO()
    size = smaller(image.size, side)
    image.draft("RGB", size)
    image.resize(size, Image.BILINEAR).save(file, "JPEG", quality=QUALITY)
    return size, file.getvalue()


def with_opencv(path, side):
    """`INTER_AREA` is its filter that does not alias. No photo is large enough to be decoded at half its size."""
    import cv2

    cv2.setNumThreads(1)
    image = cv2.imread(path)
    size = smaller(image.shape[1::-1], side)
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return size, cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()


def width_after(library, side, path):
    return {"pillow": with_pillow, "opencv": with_opencv}[library](path, side)[0][0]


def main(library, folder, side, workers):
    paths = sorted(map(str, Path(folder).glob("*/*")))
    with multiprocessing.Pool(int(workers)) as pool:
        widths = pool.map(functools.partial(width_after, library, int(side)), paths, chunksize=100)
    print(json.dumps({"widths": sum(widths)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
