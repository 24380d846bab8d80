"""Holds the NumPy meaning of a function against what JAX gives in float64."""

import jax
import numpy as np
from absl.testing import parameterized

from xla_ops.domains.reals import Reals
from xla_ops.engine.references.array_formula import ArrayFormula, true_backward_pass
from xla_ops.program import jaxprs
from xla_ops.program.interpreter import run


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


X, IMAGE = normal(4, 6), normal(2, 5, 6, 4)
ROWS = np.array([3, -1, 0, 9, 3, -7], np.int32)


def flat(function):
    return lambda *args: jax.tree.leaves(function(*args))


@np.errstate(all="ignore")
def in_numpy(closed, args, wide=np.float64):
    reals = Reals(wide)
    return run(ArrayFormula.of(closed).program, reals, [*map(reals.value, args)])


def in_jax(function, *args):
    # Compiling is most of the time.
    return jax.jit(function).lower(*args).compile({"xla_backend_optimization_level": 0})(*args)


class Case(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(jax.enable_x64(True))

    def assert_agrees(self, closed, args, wanted, tolerance=1e-10):
        for wide in (np.float64, np.longdouble):
            pairs = zip(in_numpy(closed, args, wide), map(Reals().value, wanted), strict=True)
            for number, (got, want) in enumerate(pairs):
                where = f"result {number} in {wide.__name__}"
                self.assertEqual(got.shape, want.shape, where)
                if want.dtype == np.float64:
                    self.assertIn(got.dtype, (np.float64, wide), where)
                    np.testing.assert_allclose(got, want, tolerance, tolerance / 100, err_msg=where)
                else:
                    np.testing.assert_array_equal(got, want, where, strict=True)

    def check(self, function, *args):
        closed, _ = jaxprs.trace(flat(function), *args)
        self.assert_agrees(closed, args, in_jax(flat(function), *args))

    def check_with_gradient(self, function, *args, tolerance=1e-10):
        closed, shapes = jaxprs.trace(flat(function), *args)
        cotangents = [np.asarray(normal(*shape.shape)) for shape in shapes]

        def both(args, cotangents):
            values, pull_back = jax.vjp(flat(function), *args)
            return values, pull_back(cotangents)

        values, gradients = in_jax(both, args, cotangents)
        self.assert_agrees(closed, args, values, tolerance)
        backward = true_backward_pass(ArrayFormula.of(closed).program, cotangents)
        self.assert_agrees(backward, [*args, *cotangents], gradients, tolerance)
