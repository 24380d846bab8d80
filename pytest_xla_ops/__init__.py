"""The pytest plugin that adds `--xla-ops-report`.

Pytest loads a plugin in every run, so this one lies outside `xla_ops` and imports JAX only if a
report is asked for. `_reporter` then does the work.
"""

import argparse
import os
import subprocess
import sys

import pytest

# With one of these options pytest only lists something, and the report is left alone.
_LISTINGS = (
    *("collectonly", "help", "version", "markers"),
    *("showfixtures", "show_fixtures_per_test", "cacheshow", "setupplan"),
)
_SET_ASIDE = "import sys, xla_ops.records.storage as s; s.set_aside_early(sys.argv[1:], '--report')"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("xla_ops").addoption(
        "--xla-ops-report",
        metavar="FILE",
        help="write each measurement and comparison of the run to this report",
    )


def _report_name(options: argparse.Namespace) -> str | None:
    only_lists = any(getattr(options, name, None) for name in _LISTINGS)
    return None if only_lists else options.xla_ops_report


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Sets the old report aside before a conftest.py or a mistyped option can end the run.

    Another process does it, since a conftest.py may have to set variables before JAX is imported.
    """
    if name := _report_name(early_config.known_args_namespace):
        path = early_config.invocation_params.dir / name
        if os.path.isfile(path) and path.stat().st_size:
            command = [sys.executable, "-P", "-c", _SET_ASIDE, f"--report={path}"]
            subprocess.run(command, capture_output=True, check=False)


def pytest_configure(config: pytest.Config) -> None:
    if name := _report_name(config.option):
        from pytest_xla_ops._reporter import Reporter

        config.pluginmanager.register(Reporter(config, config.invocation_params.dir / name))
