"""The plugin for pytest. It lies outside `xla_ops`, so that JAX is imported only for a report."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("xla_ops").addoption(
        "--xla-ops-report",
        metavar="FILE",
        help="write each measurement and comparison of the run to this report",
    )


def pytest_configure(config: pytest.Config) -> None:
    if name := config.getoption("xla_ops_report"):
        from pytest_xla_ops._reporter import Reporter

        config.pluginmanager.register(Reporter(config, config.invocation_params.dir / name))
