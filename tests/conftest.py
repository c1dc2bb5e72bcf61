import pytest


def pytest_sessionfinish(session, exitstatus):
    """CTest shows the status 77 as skipped."""
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and (
        outcomes.get("skipped") and not outcomes.get("passed")
    ):
        session.exitstatus = 77
