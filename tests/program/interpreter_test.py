"""One program, on several domains."""

import weakref
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.scipy import special
from scipy import special as scipy_special

import xla_ops
from tests.helpers import thorough
from xla_ops import catalog
from xla_ops.domains.device import OnDevice
from xla_ops.domains.reals import Reals
from xla_ops.domains.symbolic import exact, expressions
from xla_ops.domains.symbolic.domain import Symbolic
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.numbers import formats, reals
from xla_ops.program import jaxprs, reader
from xla_ops.program.interpreter import Domain, run


def program_of(function, *args):
    return reader.read(jaxprs.trace(function, *args)[0]).pruned()


class Rationals(Domain):
    """A domain of the test's own, with no rounding at all."""

    has_concrete_arrays = False

    def constant(self, constant):
        return Fraction(float(constant.array))

    def apply(self, equation, operands):
        a, b = operands
        return [a + b if equation.name == "add" else a - b]


class DomainsTest(absltest.TestCase):
    def test_one_program_runs_on_each_domain(self):
        x = np.float32(2.0**-30)
        program = program_of(jax.jit(lambda x: (x + 1) - 1), x)
        self.assertEqual(run(program, OnDevice(), [x]), [0])
        self.assertEqual(run(program, Reals(np.float32), [x]), [0])
        self.assertEqual(run(program, Reals(), [np.float64(x)]), [x])
        self.assertEqual(run(program, Reals(), [np.float64(2.0**-80)]), [0])
        self.assertEqual(run(program, Rationals(), [Fraction(1, 3**99)]), [Fraction(1, 3**99)])
        (expression,) = run(program, Symbolic([formats.FLOAT32]), [expressions.operand(0)])
        self.assertEqual(float(exact.evaluator(expression)(reals.lift(float(x)))), x)

    def test_a_value_is_freed_after_its_last_use(self):
        alive, most = [], []

        def observe(equation, operands, results):
            alive.append(weakref.ref(results[0]))
            most.append(sum(each() is not None for each in alive))
            return results

        def chain(x):
            for _ in range(20):
                x = jax.jit(jnp.sin)(x)
            return x

        run(program_of(chain, np.ones(8, np.float32)), Reals(), [np.ones(8)], observe)
        self.assertLen(most, 20)
        self.assertLessEqual(max(most), 2)

    def test_an_equation_keeps_its_line_inside_calls_and_loops(self):
        def looped(x):
            return lax.fori_loop(0, 3, lambda _, y: jax.jit(jnp.tanh)(y), x)

        equations = program_of(looped, np.float32(1)).all_equations()
        (tanh,) = (each for each in equations if each.name == "tanh")
        self.assertEqual(tanh.origin.user, (__file__, looped.__code__.co_firstlineno + 1))


APPROXIMATED = [op.name for op in catalog.ALL.values() if op.is_approximated]


class DefinitionsTest(parameterized.TestCase):
    """A function that JAX approximates means the same in `compare` as in `measure`."""

    @parameterized.named_parameters((f"_{name}", name) for name in APPROXIMATED)
    @thorough(except_for=["betaln", "dawsn", "erfcx"])
    def test_a_call_is_one_equation_with_the_value_of_the_reference(self, name):
        op = catalog.ALL[name]
        if not op.installed:
            self.skipTest(f"this jax has no {name}")
        rng = np.random.default_rng(0)
        args = [rng.uniform(0.3, 0.9, (2, 3)).astype(np.float32) for _ in range(op.arity)]
        for index in op.counts:
            args[index] = np.full((2, 3), 2, np.int32)
        program = ArrayFormula.of(jaxprs.trace(lambda *a: -op.function(*a), *args)[0]).program
        self.assertEqual([each.name for each in program.equations], [name, "neg"])
        (got,) = run(program, Reals(), [*map(Reals().value, args)])
        want = xla_ops.reference(op.function, *map(Reals().value, args))
        np.testing.assert_allclose(-got, want, 1e-12)

    def test_the_series_of_jax_is_not_taken_for_the_truth(self):
        args = [np.float32([value]) for value in (39.540943, 6.7660494, -29.977608)]
        true = xla_ops.reference(special.hyp1f1, *args)
        for value, verdict in ((true[0], "pass"), (1e6, "wrong")):
            comparison = xla_ops.compare(
                lambda a, b, x, value=value: jnp.full_like(x, value),
                *args,
                like=special.hyp1f1,
                inputs="given",
            )
            self.assertEqual(comparison.verdict, verdict)

    @thorough
    def test_the_gradient_is_that_of_the_definition_in_a_loop_too(self):
        def formula(rows):
            return lax.map(special.ndtri, rows)

        rows = np.float32([[0.1, 0.4], [0.7, 0.99]])
        options = {"like": formula, "grad": True, "inputs": "given"}
        self.assertEqual(xla_ops.compare(formula, rows, **options).verdict, "pass")
        halved = lambda x: (formula(x) + lax.stop_gradient(formula(x))) / 2  # noqa: E731
        self.assertEqual(xla_ops.compare(halved, rows, **options).verdict, "wrong")

    def test_an_overflow_of_float64_is_not_taken_for_infinity(self):
        x = np.float32([900])
        self.assertEqual(scipy_special.expi(900), np.inf)
        comparison = xla_ops.compare(
            lambda x: x - jnp.log(x), x, like=lambda x: jnp.log(special.expi(x)), inputs="given"
        )
        self.assertEqual(comparison.verdict, "undecided")


if __name__ == "__main__":
    absltest.main()
