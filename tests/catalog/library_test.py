"""JAX's own functions: what each means, alone and inside a formula."""

import contextlib
import inspect

import jax
import jax.numpy as jnp
import jax.scipy.special as jsp
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import assert_identical, run_cli, thorough
from xla_ops import catalog, derivative, measure, reference
from xla_ops.catalog import activations, entropies, numpy_functions, spellings
from xla_ops.engine.inputs.choices import Sample
from xla_ops.engine.inputs.spaces import Space
from xla_ops.errors import UsageError
from xla_ops.numbers import formats


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def clipped(x, low, high):
    return min(max(x, low), high)


def gelu(x):
    u = mp.sqrt(2 / mp.pi) * (x + mp.mpf(0.044715) * x**3)
    return x / (1 + mp.exp(-2 * clipped(u, -1e4, 1e4)))


MPMATH = {
    "identity": lambda x: x,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: clipped(x, 0, 6),
    "hard_tanh": lambda x: clipped(x, -1, 1),
    "leaky_relu": lambda x: max(x, x * 0.01),
    "hard_sigmoid": lambda x: clipped(x / 6 + 0.5, 0, 1),
    "hard_silu": lambda x: x * clipped(x + 3, 0, 6) / mp.mpf(6),
    "sparse_sigmoid": lambda x: clipped((x + 1) / 2, 0, 1),
    "sparse_plus": lambda x: (x + 1) ** 2 / 4 if abs(x) < 1 else max(x, 0),
    "soft_sign": lambda x: x / (1 + abs(x)),
    "squareplus": lambda x: mp.exp(mp.asinh(x / 2)),
    "elu": lambda x: x if x > 0 else mp.expm1(x),
    "celu": lambda x: x if x > 0 else mp.expm1(x),
    "selu": lambda x: 1.0507009873554805 * (x if x > 0 else 1.6732632423543772 * mp.expm1(x)),
    "softplus": softplus,
    "log_sigmoid": lambda x: -softplus(-x),
    "log1mexp": lambda x: mp.log1p(-mp.exp(-x)),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "mish": lambda x: x * mp.tanh(min(softplus(x), 1e4)),
    "gelu": gelu,
    "jnp.power": mp.power,
    "jnp.floor_divide": lambda x, y: mp.floor(x / y),
    "jnp.remainder": lambda x, y: x % y,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "trunc": lambda x: mp.sign(x) * mp.floor(abs(x)),
    "copysign": lambda x, y: abs(x) * mp.sign(y),
    "clip": clipped,
    "fma": lambda x, y, z: x * y + z,
    "ldexp": lambda x, n: mp.ldexp(x, int(n)),
    "frexp": lambda x: mp.frexp(x)[0],
    "sinc": mp.sincpi,
    "logaddexp": lambda x, y: max(x, y) + softplus(-abs(x - y)),
    "logaddexp2": lambda x, y: max(x, y) + softplus(-abs(x - y) * mp.ln2) / mp.ln2,
    "xlogy": lambda x, y: x * mp.log(y),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "rel_entr": lambda x, y: x * mp.log(x / y),
    "kl_div": lambda x, y: x * mp.log(x / y) - x + y,
}
RECORDS = (*activations.OPS, *numpy_functions.OPS, *entropies.OPS)
OF_JAX = [op for op in catalog.elementwise() if op.path and op.installed]


def at(op, dtype, values=(0.7, 2.0, 0.9, 0.3)):
    values = (2, values[0]) if op.counts == (0,) else values
    return [np.array([v]).astype(d) for v, d in zip(values, op.operands(dtype), strict=False)]


class MeaningTest(parameterized.TestCase):
    @parameterized.named_parameters(
        (f"_{op.name}_{dtype}", op, dtype)
        for op in RECORDS
        for dtype in formats.FLOATS
        if op.name not in ("gcd", "frexp_exponent")
    )
    @thorough(except_for=["*mish_float32", "*logaddexp_float32"])
    def test_no_neighbour_is_nearer_to_mpmath(self, op, dtype):
        spaces = [*map(Space, op.operands(dtype))]
        operands = next(Sample(spaces, 300, op.hard, 1).chunks())
        numbers = ~np.isnan([*map(formats.widen, operands)]).any(axis=0)
        operands = [operand[numbers] for operand in operands]
        want, fmt = reference(op.name, *operands), formats.FORMATS[dtype]
        columns = [*operands, want, *(fmt.unrank(fmt.rank(want) + step) for step in (-1, 1))]
        table = np.stack([formats.widen(column) for column in columns], axis=1)
        table = table[
            np.isfinite(table[:, : op.arity + 1]).all(axis=1)
            & (table[:, : op.arity] != 0).all(axis=1)
        ]
        self.assertGreater(len(table), 20)
        # Enough for 1 + x, and for the quotient of any two float64 numbers.
        with mp.workprec(2400 if dtype.itemsize == 8 else 400):
            for *inputs, best, below, above in np.nan_to_num(table, nan=1e300).tolist():
                exact = MPMATH[op.name](*map(mp.mpf, inputs))
                nearest = min(abs(exact - below), abs(exact - above))
                self.assertLessEqual(abs(exact - best), nearest * (1 + mp.eps * 2**60), inputs)

    @parameterized.parameters(
        (jnp.floor_divide, [1, 0.1], 9), (jnp.floor_divide, [-1, np.inf], -1),
        (jnp.floor_divide, [np.inf, 2], np.nan), (jnp.floor_divide, [-1, -2], 0.0),
        (jnp.remainder, [6, -3], -0.0), (jnp.copysign, [2, -0.0], -2), (jnp.trunc, [-0.5], -0.0),
        (jnp.logaddexp, [-np.inf, -np.inf], -np.inf), (jnp.logaddexp2, [-1, -1], 0.0),
        (jsp.xlogy, [0, 0], 0.0), (jsp.xlogy, [0, np.nan], np.nan), (jsp.xlog1py, [0, -1], 0.0),
        (jsp.rel_entr, [0, 0], 0.0), (jsp.rel_entr, [1, 0], np.inf), (jsp.rel_entr, [np.nan, -1], np.nan),
        (jsp.kl_div, [0, 3], 3), (jsp.kl_div, [-1, 3], np.inf), (jnp.sinc, [np.inf], 0.0),
        (jax.nn.mish, [-np.inf], -0.0), (jax.nn.soft_sign, [np.inf], 1), (jax.nn.log1mexp, [0], -np.inf),
    )  # fmt: skip
    def test_edges(self, function, inputs, want):
        for dtype in (np.float32, np.float64):
            assert_identical(reference(function, *map(dtype, inputs)), dtype(want))

    def test_integers(self):
        x, y = np.int8([-128, 12, -7, 0]), np.int8([6, -18, 2, 0])
        assert_identical(reference(jnp.gcd, x, y), np.gcd(x, y))
        assert_identical(reference(jnp.floor_divide, x[:3], y[:3]), x[:3] // y[:3])
        assert_identical(reference(jnp.power, np.int32(2), 64), np.int32(0))
        for ours, theirs in zip(
            reference(jnp.frexp, np.float32([3e-42])), np.frexp(np.float32([3e-42])), strict=True
        ):
            assert_identical(ours, theirs)

    def test_the_gradient_of_a_huber_loss_near_zero(self):
        def huber(errors, targets=None, *, delta=1.0):
            quadratic = jnp.minimum(abs(errors), delta)
            return 0.5 * quadratic**2 + delta * (abs(errors) - quadratic)

        slope, x = derivative(huber), np.float32([1e-8])
        assert_identical(reference(slope, x), x)
        self.assertGreater(measure(slope, like=slope, domain=(0, 1), inputs=999).max_ulp, 1e6)


class NoLikeTest(parameterized.TestCase):
    def test_every_elementwise_function_of_jax_nn_is_known(self):
        others = {
            "glu",
            "softmax",
            "log_softmax",
            "logsumexp",
            "logmeanexp",
            "standardize",
            "one_hot",
        }
        for name, function in inspect.getmembers(jax.nn, callable):
            if not (name in others or "dot_" in name or "matmul" in name):
                self.assertTrue(catalog.lookup(function) or spellings.meaning_of(function), name)

    @thorough
    def test_each_spelling_means_what_it_computes(self):
        for function, name in spellings._table().values():
            for dtype in map(np.dtype, ("float32", "int32", "complex64")):
                inputs = tuple(at(catalog.ALL[name], dtype, (2.5, 2, 0.9))) if name else 64
                with contextlib.suppress(UsageError):
                    m = measure(
                        function,
                        dtype=None if name else dtype,
                        inputs=inputs,
                        domain=(0.5, 9) if not name else None,
                    )
                    self.assertTrue(m.max_ulp < 200 and not m.faults, (function, m))
                    break
            else:
                self.fail(f"{function} could not be measured")

    def test_it_is_that_function_which_runs(self):
        self.assertIn("wrong", measure(jnp.power, inputs=(np.int32([2]), np.int32([64]))).faults)
        self.assertEmpty(measure("pow", inputs=(np.int32([2]), np.int32([64]))).faults)
        self.assertEqual(measure(jnp.round, inputs=(np.float32([2.5]),)).worst.want, 2)

    def test_on_the_command_line(self):
        for name in ("jax.nn.mish", "jnp.expm1", "jax.numpy.arcsinh", "lax.rsqrt", "mish"):
            status, out, _ = run_cli("measure", name, "--dtype", "f16")
            self.assertEqual(status, 0)
            self.assertIn("all 65,536 inputs", out)
        self.assertRegex(run_cli("measure", "jax.nn.mishh")[2], "did you mean.*mish")
        self.assertIn("compare", run_cli("measure", "jax.nn.softmax")[2])

    def test_a_parameter_may_be_an_operand(self):
        m = measure(jax.nn.leaky_relu, dtype=("f16", "f16"), inputs=500)
        self.assertLessEqual(m.max_ulp, 0.5)

    def test_both_results_of_frexp_are_judged(self):
        def wrong(x):
            mantissa, exponent = jnp.frexp(x)
            return mantissa, exponent + (x == 3)

        options = {"like": jnp.frexp, "dtype": "f16", "domain": (1, 9)}
        self.assertEmpty(measure(lambda x: jnp.frexp(x), **options).faults)
        self.assertEqual(measure(wrong, **options).faults["wrong"].witness.inputs, (3,))


class InsideAFormulaTest(parameterized.TestCase):
    @parameterized.named_parameters((f"_{op.name}", op) for op in OF_JAX)
    def test_it_means_its_record_and_not_its_method(self, op):
        for dtype in {d for d in op.dtypes if d.name in ("float32", "float64")} or op.dtypes[:1]:
            operands = at(op, dtype)

            def formula(x, *others):
                result = op.function(x + 0, *others)
                return -(result if op.output is None else result[op.output])

            assert_identical(reference(formula, *operands), -reference(op.name, *operands))

    def test_with_constant_operands_and_twice(self):
        x = np.float32([0.3, 4])
        with mp.workprec(100):
            for formula, in_mpmath in (
                (
                    lambda x: jsp.gammainc(2.5, x),
                    lambda x: mp.gammainc(2.5, 0, x, regularized=True),
                ),
                (lambda x: jsp.polygamma(1, x) * 2, lambda x: 2 * mp.psi(1, x)),
                (lambda x: jsp.expn(2, x), lambda x: mp.expint(2, x)),
                (lambda x: jsp.betaln(x, 30.0), lambda x: mp.log(mp.beta(x, 30))),
                (lambda x: jsp.exp1(jsp.exp1(x)), lambda x: mp.e1(mp.e1(x))),
                (lambda x: jnp.ldexp(x, 3), lambda x: 8 * x),
            ):
                want = np.float32([float(in_mpmath(mp.mpf(value))) for value in x.tolist()])
                assert_identical(reference(formula, x), want)


if __name__ == "__main__":
    absltest.main()
