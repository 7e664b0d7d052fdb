from tests.pipelines.conftest import prep  # noqa: F401
