"""Loads TensorFlow without its chatter."""

import logging
import os
import sys
import warnings


def load_tensorflow() -> None:
    """Import TensorFlow for a command. Setting TF_CPP_MIN_LOG_LEVEL to 0, 1 or 2 brings its logs back."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # A GRU obeys the mask that it is given, and then warns of not passing it on.
    warnings.filterwarnings("ignore", "Layer .* was passed an input with a mask")
    # A layer's name cannot hold a slash, and a feature's can. Inputs are matched by their keys all the same.
    warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Some libraries log from C++ while they load, before any setting applies.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        import tensorflow as tf
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for logger in tf.get_logger(), logging.getLogger("absl"):
        logger.setLevel(logging.ERROR)
