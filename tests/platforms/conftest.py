from tests.package.conftest import prefix  # noqa: F401
