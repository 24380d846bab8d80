"""A run of the catalogue on one device."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import jax

from xla_ops.accuracy.subject import find_device
from xla_ops.conformance import config as configs
from xla_ops.conformance.cases import Case, select
from xla_ops.records import Environment, Report, Result

_SEED = 0


@dataclass(frozen=True, kw_only=True)
class Run:
    cases: list[Case]
    config: configs.Config
    device: Any
    strict: bool

    @property
    def environment(self) -> Environment:
        return Environment(
            xla_ops=metadata.version("xla_ops"),
            jax=jax.__version__,
            jaxlib=metadata.version("jaxlib"),
            platform=self.device.platform,
            device_kind=self.device.device_kind,
            config=self.config.name,
            depth=self.cases[0].depth,
            seed=_SEED,
        )

    def execute(self, on_result: Callable[[Result], None] = lambda _: None) -> Report:
        results = []
        for case in self.cases:
            results.append(case.run(self.config, self.device, _SEED))
            on_result(results[-1])
        return Report(environment=self.environment, strict=self.strict, results=tuple(results))


def plan(
    ops: Any,
    dtypes: Any,
    depth: str,
    config: str | os.PathLike[str] | None,
    platform: str | None,
    strict: bool,
) -> Run:
    """Checks every argument, so that a mistake shows before anything runs."""
    cases = select(ops, dtypes, depth)
    device = find_device(platform)
    loaded = configs.for_platform(device.platform) if config is None else configs.load(config)
    for case in cases:
        case.budget(loaded)
    return Run(cases=cases, config=loaded, device=device, strict=strict)


def check(
    ops: Any = None,
    dtypes: Any = None,
    depth: str = "quick",
    config: str | os.PathLike[str] | None = None,
    *,
    platform: str | None = None,
    strict: bool = False,
) -> Report:
    """Holds the catalogue's ops against a config. See `report.ok` and `report.results`.

    Args:
      ops: Ops or their names. Default: all.
      dtypes: Dtypes or their names. Default: all that each op takes.
      depth: "quick", or "full" for larger samples and every input of each unary float32 op.
      config: A TOML file or the name of a built-in config. Default: the platform's.
      platform: Such as "cpu" or "gpu". Default: JAX's default. An absent one is an error.
      strict: Whether a known deviation makes `report.ok` false.
    """
    return plan(ops, dtypes, depth, config, platform, strict).execute()
