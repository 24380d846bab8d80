"""Lists all that a program may rely on, a line each. Run it on a release to renew data/public.txt."""

import argparse
import dataclasses
import inspect
import types
from unittest import mock

import numpy as np

import xla_ops
from xla_ops import cli


def of_callable(name, function):
    yield name
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes a positional argument {place}"
        if p.kind is not p.POSITIONAL_ONLY:
            yield f"{name} takes {p.name}" + f" at {place}" * (p.kind is p.POSITIONAL_OR_KEYWORD)
        if p.default is not p.empty:
            yield f"{name} has the default {p.name}={p.default!r}"


def of_module(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if isinstance(value, types.ModuleType):
            yield from of_module(value)
        elif isinstance(value, type):
            for member in sorted(key for key in vars(value) if not key.startswith("_")):
                found = getattr(value, member)
                yield from of_callable(f"{path}.{member}", found) if callable(found) else [member]
        else:
            yield from of_callable(path, value)


def of_result(path, value):
    """The attributes of what is returned, and of all that it holds."""
    if isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from of_result(f"{path}[]", item)
    elif hasattr(value, "__struct_fields__") or dataclasses.is_dataclass(value):
        for name in (name for name in dir(value) if not name.startswith("_")):
            yield f"{path}.{name}"
            yield from of_result(f"{path}.{name}", getattr(value, name))


def of_commands():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = SystemExit
        try:
            cli.main([])
        except SystemExit:
            top = parse.call_args.args[0]
    for command, parser in {"": top, **top._subparsers._group_actions[0].choices}.items():
        for a in (a for a in parser._actions if a.dest != "command"):
            facts = (a.option_strings or a.dest, type(a).__name__, a.nargs, a.default, a.required)
            yield f"xla-ops {command} {' '.join(map(str, facts))}"


def surface():
    ones = np.ones((2, 2), np.float32)
    results = {
        "measure()": xla_ops.measure(lambda x: x / x, like="neg", dtype="f8e5m2"),
        "check()": xla_ops.check("logistic", "f8e4m3fn", config="standard", workers=0),
        "probe()": xla_ops.probe(),
        "audit()": xla_ops.precision.audit(xla_ops.ops.matmul, ones, ones),
    }
    returned = (line for item in results.items() for line in of_result(*item))
    return list(dict.fromkeys([*of_module(xla_ops), *returned, *of_commands()]))


if __name__ == "__main__":
    print(*surface(), sep="\n")
