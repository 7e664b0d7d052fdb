from tests.reader.conftest import reads

__all__ = ["reads"]
