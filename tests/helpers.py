"""What several test files share."""

import contextlib
import dataclasses
import functools
import io
import pathlib
import re
import tempfile
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import xla_ops
from xla_ops import catalog, cli
from xla_ops.conformance.cases import is_quick
from xla_ops.engine.targets.devices import why_unsupported
from xla_ops.numbers import formats
from xla_ops.records import serialization

try:
    import pytest
except ImportError:
    pytest = None

ROOT = pathlib.Path(__file__).parent.parent


def thorough(test=None, *, except_for=()):
    """Marks a slow test method or class, which `make test` then leaves out.

    It goes below any `parameterized` decorator. `except_for` names the cases that stay quick, by
    what absltest appends to the method's name: "exp_float32", "0", or a pattern such as "sum_*".
    """
    if test is None:
        return functools.partial(thorough, except_for=except_for)
    if pytest is None:
        return test
    mark = pytest.mark.thorough_except(*except_for) if except_for else pytest.mark.thorough
    return mark(test)


def run_cli(*words):
    """The exit status, stdout and stderr of `xla-ops`."""
    if words[0] == "check" and "--workers" not in words:
        words = (*words, "--workers", 0)
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = cli.main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def check(*args, **kwargs):
    """`xla_ops.check`, without the seconds that workers take to start."""
    return xla_ops.check(*args, workers=0, **kwargs)


def scratch(test):
    """A folder that lasts as long as the test."""
    return pathlib.Path(test.enterContext(tempfile.TemporaryDirectory()))


def stored(test, report):
    """The path of a file that holds `report`."""
    (path := scratch(test) / "stored.json").write_bytes(serialization.to_json(report))
    return path


def timeless(path):
    """A stored report's text, without its date and its times."""
    return re.sub(r'"(date|seconds)": .*', "", path.read_text())


def planted(function, at, value):
    """`function`, except that the input with the bits of `at` gives `value`."""

    def wrong(x):
        pattern = formats.bits(np.asarray(at, x.dtype))
        result = function(x)
        here = lax.bitcast_convert_type(x, pattern.dtype) == pattern
        return jnp.where(here, np.asarray(value, result.dtype), result)

    return wrong


def stepped(values, steps):
    """Floats moved by a number of places in their format's order."""
    values = np.asarray(values)
    fmt = formats.FORMATS[values.dtype]
    return fmt.unrank(fmt.rank(values) + steps)


def cases(keep=lambda op, dtype: True):
    """Named parameters for ops and the dtypes that a quick check tries."""
    return [
        (f"_{op.name}_{dtype}", op, dtype)
        for op in catalog.elementwise()
        for dtype in op.dtypes
        if is_quick(op, dtype) and keep(op, dtype)
    ]


def assert_identical(got, want):
    """The same dtype, shape and bits, all NaNs counting as one."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (got, want)
    same = formats.identical(formats.split(got), formats.split(want)).all(axis=0)
    assert same.all(), (
        f"at {np.argwhere(~same)[:5].tolist()}: {got[~same][:5]} != {want[~same][:5]}"
    )


def lacks(dtype):
    return dtype in formats.RARE and bool(why_unsupported(jax.devices()[0], dtype))


def on_cpu():
    return jax.default_backend() == "cpu"


def replace_op(test, name, function):
    """Makes the check run `function` in place of an op, for the length of a test."""
    broken = dataclasses.replace(catalog.ALL[name], implementation=function)
    test.enterContext(mock.patch.dict(catalog.ALL, {name: broken}))
