import pytest

from tests.support.machine import BUILD, run


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation that has been moved."""
    scratch = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", scratch / "first")
    return (scratch / "first").rename(scratch / "moved here")
