"""Loading a command's libraries quickly. It changes the process, so the Python API does none of it."""

import atexit
import gc
import sys


def load_arrow(may_use_pandas: bool) -> None:
    """Do nothing if Arrow is loaded already, as when another program calls a command's function."""
    if "pyarrow" in sys.modules:
        return
    # Imports make many objects and no garbage. Looking through them for cycles takes a tenth of a small job.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    import pyarrow as pa

    if not may_use_pandas:
        # With its first array Arrow imports pandas if it can, only to recognize pandas's types. It tries once.
        sys.meta_path.insert(0, finder := _WithoutPandas())
        try:
            pa.array([])
        finally:
            sys.meta_path.remove(finder)


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
