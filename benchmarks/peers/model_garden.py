"""TensorFlow Model Garden's own conversion script and decoder.

model_garden.py convert FLAG...
model_garden.py decode masks|boxes SHARD...
"""

import hashlib
import importlib.util
import json
import sys
import types

import tensorflow as tf
from absl import app

# The package would import every model. Leaving that out saves it several seconds.
vision = sys.modules["official.vision"] = types.ModuleType("official.vision")
vision.__path__ = [f"{importlib.util.find_spec('official').submodule_search_locations[0]}/vision"]


def convert(*flags):
    from official.vision.data import create_coco_tf_record

    app.run(create_coco_tf_record.main, ["convert", *flags])


def decode(kind, *paths):
    """Print what a trainer would be given for each image, by its id."""
    from official.vision.dataloaders.tf_example_decoder import TfExampleDecoder

    found = {}
    for each in tf.data.TFRecordDataset(paths).map(TfExampleDecoder(kind == "masks").decode).as_numpy_iterator():
        masks = hashlib.sha256(each["groundtruth_instance_masks"].tobytes()).hexdigest() if kind == "masks" else None
        names = "height", "width", "groundtruth_classes", "groundtruth_is_crowd", "groundtruth_boxes"
        found[each["source_id"].decode()] = [each["image"].shape, masks, *(each[name].tolist() for name in names)]
    print(json.dumps(found))


if __name__ == "__main__":
    {"convert": convert, "decode": decode}[sys.argv[1]](*sys.argv[2:])
