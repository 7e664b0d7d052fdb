"""Imports TensorFlow with its start-up logs and two harmless Keras warnings turned off.

This changes the environment, logging and warning filters of the whole process, so only the commands call it.
"""

import logging
import os
import platform
import sys
import warnings

IGNORED_WARNINGS = (
    # A GRU uses the mask that it is given, and then warns that it does not pass the mask on.
    "Layer .* was passed an input with a mask",
    # A feature's name may contain a slash but a layer's may not. Keras still matches the inputs by their keys.
    "When providing `inputs` as a dict",
)


def load_tensorflow(*, one_dnn: bool = False) -> None:
    """Import TensorFlow for a command. Setting TF_CPP_MIN_LOG_LEVEL to 0, 1 or 2 brings its logs back."""
    if one_dnn and platform.machine() == "x86_64" and "tensorflow" not in sys.modules:
        # TensorFlow turns oneDNN on only for recent CPUs, but convolutions and GRUs gain from it on older ones too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    for pattern in IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", pattern)
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Some libraries log from C++ while they load, before any setting applies.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as devnull:
            os.dup2(devnull.fileno(), 2)
        import tensorflow as tf
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for logger in tf.get_logger(), logging.getLogger("absl"):
        logger.setLevel(logging.ERROR)
