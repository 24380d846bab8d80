"""`catalogue_suite`, which turns `xla_ops.check` into a class of tests.

Each test runs one case in the test's own process, so that a test runner can select, shard and
report the cases like any other tests.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

from absl.testing import absltest

from xla_ops import catalog
from xla_ops.conformance import config as configs
from xla_ops.conformance.cases import Case, select
from xla_ops.conformance.verdicts import Job
from xla_ops.engine import recording
from xla_ops.engine.targets.devices import find_device
from xla_ops.engine.targets.foreign import XLA
from xla_ops.reporting import text


def catalogue_suite(
    ops: Any = None,
    dtypes: Any = None,
    depth: str = "quick",
    config: str | os.PathLike[str] | None = None,
    *,
    platform: str | None = None,
    strict: bool = False,
    backend: Any = XLA,
    rounded: bool = False,
) -> type[absltest.TestCase]:
    """A test class with a named test for each case of `xla_ops.check`, whose arguments it takes.

    `CatalogueTest = testing.catalogue_suite(config="my_backend.toml")`
    """
    loaded = None if config is None else configs.load(config)

    def make_test(case: Case) -> Callable[[absltest.TestCase], None]:
        def test(self: absltest.TestCase) -> None:
            device_config = configs.for_device(device := find_device(platform, backend), loaded)
            with recording.entry(case.op) as entry:
                implementation = catalog.ALL[case.op].implementation
                result = Job(case, device_config, platform, implementation, backend=backend).run()
                failure = text.details(result, strict=False) if result.verdict == "fail" else None
                entry.measured(result, device)
                entry.add(failure=failure)
            if result.verdict == "skipped":
                self.skipTest(result.reason)
            if details := text.details(result, strict=strict):
                self.fail(details)

        return test

    tests = {
        f"test_{case.id.removesuffix('/jit').replace('/', '_')}": make_test(case)
        for case in select(ops, dtypes, depth, rounded)
    }
    return type(
        "CatalogueTest",
        (absltest.TestCase,),
        tests | {"__module__": sys._getframe(1).f_globals.get("__name__")},
    )
