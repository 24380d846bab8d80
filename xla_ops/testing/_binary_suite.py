"""`binary_suite`, which generates the tests of a binary function at each kind of broadcast.

A compiler may emit other code when an operand is a scalar or is broadcast. So each test fills a
pair of shapes with a short list of values, and judges every result against the op's reference.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from absl.testing import absltest
from jax.typing import DTypeLike

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.conformance import config, flushing
from xla_ops.engine.measure import Function
from xla_ops.engine.metrics.allowance import checked_bound
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.targets.devices import find_device, jax_lacks, why_unsupported, x64_for
from xla_ops.engine.targets.elementwise import Elementwise
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.reporting import text

Shapes = tuple[tuple[int, ...], tuple[int, ...]]

_SHAPES: dict[str, Shapes] = {
    "equal_shapes": ((7, 13), (7, 13)),
    "one_scalar": ((), (7, 13)),
    "one_effective_scalar": ((1, 1, 1, 1, 1, 1), (7, 13)),
    "expand": ((1,), (6,)),
    "in_one_dimension": ((3,), (2, 3)),
    "both_sides": ((2, 1), (3,)),
    "empty": ((2, 0, 1), (2, 0, 5)),
    "incompatible": ((3,), (2,)),
}
_SHAPES |= {f"{name}_mirrored": (y, x) for name, (x, y) in _SHAPES.items() if x != y}


def binary_suite(
    fn: Function,
    *,
    like: Function | None = None,
    dtypes: Iterable[DTypeLike] | None = None,
    max_ulp: float | None = None,
    values: tuple[Sequence[Any], Sequence[Any]] | None = None,
) -> type[absltest.TestCase]:
    """A test class with a named test for each dtype, in eight shape cases and their mirror images.

    `MyAddTest = testing.binary_suite(my_add, like="add", dtypes=["f16", "f32"])`

    Args:
      fn: A binary op, its name, or any binary JAX function that broadcasts.
      like: The op that gives the right answer. Required unless `fn` is an op.
      dtypes: Default: all that the op takes, but for the rare ones such as int4.
      max_ulp: Default: the op's standard bound.
      values: A list for each operand, repeated to fill the shapes. Default: the op's own.
    """
    catalog_op = catalog.lookup(fn)
    if like is None and catalog_op is None:
        raise UsageError("fn is not an op, so say what it should compute with `like`")
    op = catalog.find(like or fn)
    if op.arity != 2:
        raise UsageError(f"{op.name} is not a binary op")
    chosen = (
        [dtype for dtype in op.dtypes if dtype not in formats.RARE]
        if dtypes is None
        else [formats.dtype_named(d) for d in ([dtypes] if isinstance(dtypes, str) else dtypes)]
    )
    if not chosen or (values is not None and (len(values) != 2 or not all(map(len, values)))):
        raise UsageError(
            "a suite needs at least one dtype, and at least one value for each of two operands"
        )
    function: Any = catalog_op.function if catalog_op else fn
    bound = None if max_ulp is None else checked_bound(max_ulp)

    def make_test(dtype: DType, case: str) -> Callable[[absltest.TestCase], None]:
        op.reference([dtype])
        lists = (
            op.listed(dtype)
            if values is None
            else [_array(operand_values, dtype) for operand_values in values]
        )

        def test(self: absltest.TestCase) -> None:
            if reason := why_unsupported(device := find_device(None), dtype):
                if jax_lacks(dtype, device) or config.for_device(device).listing(op, dtype):
                    self.skipTest(reason)
                self.fail(reason)
            with x64_for(dtype, op.result(dtype)):
                if case.startswith("incompatible"):
                    _assert_refuses(
                        self, function, lists, _SHAPES[case], is_op=catalog_op is not None
                    )
                else:
                    _assert_right(
                        self, function, op, lists, _SHAPES[case], bound, is_op=catalog_op is op
                    )

        return test

    tests = {f"test_{dtype}_{case}": make_test(dtype, case) for dtype in chosen for case in _SHAPES}
    name = "".join(filter(str.isalnum, getattr(function, "__name__", op.name).title())) + "Test"
    return type(
        name,
        (absltest.TestCase,),
        tests | {"__module__": sys._getframe(1).f_globals.get("__name__")},
    )


def _array(values: Sequence[Any], dtype: DType) -> Array:
    return formats.rounded(values, dtype) if formats.is_inexact(dtype) else np.array(values, dtype)


def _assert_refuses(
    test: absltest.TestCase,
    function: Callable[..., jax.Array],
    lists: Sequence[Array],
    shapes: Shapes,
    *,
    is_op: bool,
) -> None:
    # JAX's own functions raise TypeError here.
    with test.assertRaises(ValueError if is_op else (ValueError, TypeError)) as raised:
        jax.jit(function)(*map(np.resize, lists, shapes))
    for shape in shapes:
        test.assertIn(str(shape), str(raised.exception))


def _assert_right(
    test: absltest.TestCase,
    function: Callable[..., jax.Array],
    op: Op,
    lists: Sequence[Array],
    shapes: Shapes,
    bound: float | None,
    *,
    is_op: bool,
) -> None:
    dtype, shape = lists[0].dtype, np.broadcast_shapes(*shapes)
    context = "broadcast" if math.prod(shapes[1]) < math.prod(shape) else "jit"
    device, metric = find_device(None), Ulps(op.reference([dtype]))
    budget = config.for_device(device).budget(op, dtype, context)
    if bound is not None or not is_op:
        budget = replace(budget, max_ulp=budget.max_ulp if bound is None else bound, exemptions=())
    target = Elementwise(
        function=function,
        name=op.name,
        dtypes=(dtype, dtype),
        result_dtype=op.result(dtype),
        device=device,
    )
    budget = flushing.as_measured(budget, target, metric)

    # The smaller operand's list rotates, so that every value is the scalar once and meets the others.
    rotated = int(math.prod(shapes[1]) <= math.prod(shapes[0]))
    run, rows = jax.jit(function), []
    for shift in range(len(lists[rotated])):
        operands = [
            np.resize(np.roll(lists[i], -shift if i == rotated else 0), shapes[i]) for i in (0, 1)
        ]
        got = np.asarray(run(*operands))
        test.assertEqual((got.shape, got.dtype), (shape, op.result(dtype)))
        rows.append([np.broadcast_to(array, shape).ravel() for array in (*operands, got)])
    *operands, got = map(np.concatenate, zip(*rows, strict=True))
    outcome = Outcome(operands, got, np.arange(got.size), shape)
    tally = metric.tally(outcome, budget.focus())
    if failures := [
        text.describe(finding) for finding in budget.findings(tally) if not finding.cause
    ]:
        test.fail(f"at shapes {shapes[0]} and {shapes[1]}: " + "\n".join(failures))
