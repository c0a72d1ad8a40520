"""A pytest plugin for a run that may be cut short: it takes one share of the tests, and prints each
failure at once. Shares are processes of their own, since a CUDA fault spoils a whole process."""

import re

import pytest

_MATCHED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--share", default="1/1", help="such as 2/3, for every third test")
    parser.addoption("--only", default="", help="only tests whose name matches this regex")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    share, shares = map(int, config.getoption("share").split("/"))
    matches = [item for item in items if re.search(config.getoption("only"), item.nodeid)]
    config.stash[_MATCHED] = bool(matches)
    items[:] = matches[share - 1 :: shares]


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        print(f"\n{report.outcome.upper()} {report.nodeid}\n{report.longreprtext}", flush=True)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


def pytest_sessionfinish(session: pytest.Session, exitstatus: int) -> None:
    """A share with no tests passes, as long as another share has some."""
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and session.config.stash[_MATCHED]:
        session.exitstatus = pytest.ExitCode.OK
