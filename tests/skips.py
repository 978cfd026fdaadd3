"""With UPREEL_ALL_TESTS=1, a test that would be skipped fails, unless it lacks a GPU or the optional real material."""

import os

import pytest


def _as_failure(report):
    if report.skipped and os.environ.get("UPREEL_ALL_TESTS"):
        report.outcome, report.longrepr = "failed", f"UPREEL_ALL_TESTS is set, so this must run. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    may_skip = item.get_closest_marker("gpu") or "shared" in item.fixturenames
    return report if may_skip else _as_failure(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _as_failure((yield))
