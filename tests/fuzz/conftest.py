import pytest


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared by a test's examples."""
    return tmp_path_factory.mktemp("fuzz")
