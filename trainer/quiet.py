"""Loads TensorFlow without its chatter."""

import os
import sys


def load_tensorflow() -> None:
    """Import TensorFlow for a command. Setting TF_CPP_MIN_LOG_LEVEL to 0, 1 or 2 brings its logs back."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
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
    tf.get_logger().setLevel("ERROR")
