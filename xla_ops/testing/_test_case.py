"""`TestCase`, a base class for numerical tests.

It gives each test its own matmul precision and tolerances, and restores JAX's setting afterwards.
`_numbers` reads the two sides of its assertions, and `_compare` compares them.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
from absl.testing import parameterized

from xla_ops import precision
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.precision._setting import OPTION, mode_named
from xla_ops.testing import _compare, _numbers


class _DefaultTolerance(float):
    """Tells a default tolerance from the same number spelled out."""


_DEFAULT_TOLERANCES = {
    formats.dtype_named(name): _DefaultTolerance(tolerance)
    for name, tolerance in {
        "f8e4m3fn": 0.125,
        "f8e5m2": 0.25,
        "f16": 1e-3,
        "bf16": 1e-2,
        "f32": 1e-6,
        "f64": 1e-12,
        "c64": 1e-6,
        "c128": 1e-12,
    }.items()
}


def _by_dtype(tolerances: Mapping[Any, float]) -> dict[DType, float]:
    if not isinstance(tolerances, Mapping):
        raise TypeError(
            f'atol and rtol map dtypes to numbers, as in {{"float32": 1e-4}}; got {tolerances!r}'
        )
    return {formats.dtype_named(name): value for name, value in tolerances.items()}


def _scaled_atol(atol: float, size: float, dtype: DType) -> float:
    """Scales a default `atol`, which suits values near 1, down to values of at most `size`.

    Without this, an array of zeros would pass for any array of small values.
    """
    if not 0 < size < 1:
        return atol
    # Subnormals are a fixed step apart. One step is allowed, unless that would reach zero, and
    # half a step always is, since rounding needs it.
    step = formats.format_of(dtype).smallest
    return max(atol * size, step / 2, min(step, size / 2))


class TestCase(parameterized.TestCase):  # type: ignore[misc]
    """absl's `parameterized.TestCase`, with a matmul mode and tolerances for each dtype.

    ```
    class SolveTest(testing.TestCase):
        matmul_precision = "highest"
        atol = rtol = {"float32": 1e-4}
    ```

    A subclass overrides only the dtypes that it names, and a test's own changes end with it.
    """

    matmul_precision: str | None = None
    atol: dict[Any, float] = dict(_DEFAULT_TOLERANCES)
    rtol: dict[Any, float] = dict(_DEFAULT_TOLERANCES)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.matmul_precision is not None:
            mode_named(cls.matmul_precision)
        for name in ("atol", "rtol"):
            merged: dict[DType, float] = {}
            for base in reversed(cls.__mro__):
                merged |= _by_dtype(vars(base).get(name, {}))
            setattr(cls, name, merged)

    def run(self, result: Any = None) -> Any:
        # Here and not in setUp, which a subclass can forget to pass on.
        with self._isolated():
            return super().run(result)

    @contextlib.contextmanager
    def _isolated(self) -> Iterator[None]:
        self.atol, self.rtol = dict(type(self).atol), dict(type(self).rtol)
        before = jax.config.values[OPTION]
        try:
            with (
                precision.scope(self.matmul_precision)
                if self.matmul_precision
                else contextlib.nullcontext()
            ):
                yield
        finally:
            if jax.config.values[OPTION] != before:
                jax.config.update(OPTION, before)

    def assertAllClose(
        self,
        got: object,
        want: object,
        *,
        atol: float | None = None,
        rtol: float | None = None,
        msg: str | None = None,
    ) -> None:
        """Fails unless |got - want| <= atol + rtol * |want| throughout. NaN matches NaN.

        The default tolerances are those of the less precise dtype, and zero for integers. If all of
        `want` is below 1 and not all zero, the default `atol` is multiplied by its largest value. One
        that the call or the class gives stays as it is. Only a Python float is rounded first, to the
        other side's dtype, and never to infinity or NaN.
        """
        __tracebackhide__ = True
        size = _numbers.largest(want)
        got, want, dtype = _numbers.arrays(got, want)
        if atol is None:
            atol = _by_dtype(type(self).atol | self.atol).get(dtype, 0)
            if isinstance(atol, _DefaultTolerance):
                atol = _scaled_atol(atol, size, dtype)
        if rtol is None:
            rtol = _by_dtype(type(self).rtol | self.rtol).get(dtype, 0)
        if difference := _compare.difference(got, want, dtype, atol, rtol):
            self.fail(self._formatMessage(msg, difference))

    def assertAllEqual(self, got: object, want: object, *, msg: str | None = None) -> None:
        """Fails unless all values are equal. NaN matches NaN, and the two zeros match."""
        __tracebackhide__ = True
        self.assertAllClose(got, want, atol=0, rtol=0, msg=msg)
