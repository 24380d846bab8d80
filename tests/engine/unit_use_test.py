"""No false alarm on any matrix unit, and no fault hidden by what a unit is granted."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from tests import kernels
from tests.helpers import thorough
from tests.kernels import common, layers
from xla_ops import catalog, compare, explain
from xla_ops.conformance import config
from xla_ops.conformance.cases import experiment_of, select
from xla_ops.engine.metrics.forward_bound import ForwardBound
from xla_ops.engine.targets.devices import find_device
from xla_ops.engine.unit_use import UnitUse
from xla_ops.precision import emulate
from xla_ops.precision._units import UNITS, unit_of
from xla_ops.program.program import Equation, Variable

EACH_UNIT = [(unit.names[0], unit) for unit in UNITS]
# The unit that keeps the fewest bits, the same among those with TF32, and the one with passes.
COARSEST = [each for each in EACH_UNIT if each[0] in ("V100", "A100", "TPU")]
dot = partial(jnp.matmul, preferred_element_type=np.float32)
exact_dot = partial(dot, precision="highest")


def product(dtype, k):
    return jax.ShapeDtypeStruct((8, k), dtype), jax.ShapeDtypeStruct((k, 8), dtype)


def drawn(dtype, k):
    rng = np.random.default_rng(0)
    return [rng.normal(size=x.shape).astype(dtype) for x in product(dtype, k)]


def with_products(sound):
    members = (*kernels.of(common), *kernels.of(layers))
    return [kernel for kernel in members if kernel.sound == sound and kernel.has_a_product()]


class UnitUseTest(parameterized.TestCase):
    def assert_passes(self, comparison):
        self.assertEqual(comparison.verdict, "pass", comparison)

    @parameterized.named_parameters(COARSEST)
    @thorough
    def test_the_products_of_a_check_keep_the_bounds(self, unit):
        bounds = config.load(unit.platform)
        for case in select(["matmul", "conv"], ["float16", "bfloat16", "float32"], "quick"):
            op = catalog.ALL[case.op]
            if case.mode in ("tensorfloat32", "highest") and case.dtype != np.float32:
                continue
            emulated = emulate(op.function, unit.names[0])
            experiment = experiment_of(case, emulated, find_device(None), 0)
            if case.mode:
                experiment = replace(experiment, metric=ForwardBound(unit.platform, case.mode))
            budget = replace(bounds.budget(op, case.dtype, case.variant), exemptions=())
            self.assertEmpty(budget.hold(experiment)[1], case.id)

    @parameterized.named_parameters(EACH_UNIT)
    @thorough
    def test_sound_kernels_pass(self, unit):
        for kernel in with_products(sound=True):
            self.assert_passes(kernel.on_unit(unit.names[0]).compare())

    @thorough
    def test_faulty_kernels_still_fail(self):
        passing = [k.name for k in with_products(sound=False) if k.on_unit("H100").compare()]
        self.assertEmpty(passing)

    @parameterized.parameters("V100", "H100")
    def test_a_long_sum_of_one_sign_is_granted_its_truncation(self, device):
        a = np.random.default_rng(0).uniform(1, 2, (2, 1 << 17)).astype(np.float16)
        self.assert_passes(
            compare(emulate(dot, device), a, a.T, like=dot, inputs="given", inside="float32")
        )

    @parameterized.parameters("toward_zero", "nearest_away")
    def test_operands_that_are_all_cut_alike(self, rounding):
        a = np.full(
            (2, 4096),
            1 + 2.0**-11 if rounding == "nearest_away" else 1 + 2.0**-10 - 2.0**-23,
            np.float32,
        )
        self.assert_passes(
            compare(emulate(dot, "H100", rounding), a, a.T, like=dot, inputs="given")
        )

    def test_operands_that_fit_the_unit_are_granted_no_cut(self):
        def in_half(a, b):
            return jnp.matmul(a, b, precision="F16_F16_F16").astype(np.float32)

        found = compare(emulate(in_half, "A100"), *product("float16", 512), like=dot)
        self.assertEqual(found.verdict, "unstable", found)

    def test_tf32_is_granted_only_where_the_formula_allows_it(self):
        emulated, args = emulate(dot, "H100"), product("float32", 64)
        found = compare(emulated, *args, like=dot)
        self.assert_passes(found)
        self.assertIn("matrix unit of the H100", str(found))
        found = compare(emulated, *args, like=partial(dot, precision="highest"))
        self.assertEqual(found.verdict, "unstable")

    @parameterized.parameters("H100", "Ada")
    def test_fast_accumulation_is_named(self, device):
        args = product("float8_e4m3fn", 4096)
        fast = compare(emulate(lambda a, b: dot(a, b), device), *args, like=dot)
        self.assertEqual(fast.verdict, "unstable", fast)
        self.assertRegex(str(fast), r"unit_use_test.py:\d+ uses fast accumulation")
        self.assert_passes(
            compare(emulate(partial(dot, precision="highest"), device), *args, like=dot)
        )

    @parameterized.parameters(128, 256)
    def test_a_float8_product_excuses_no_other(self, k):
        def both(mode):
            return lambda a, b, c, d: (exact_dot(a, b), dot(c, d, precision=mode))

        args = *drawn("float8_e4m3fn", 128), *drawn("float32", k)
        for mode, verdict in ("highest", "pass"), ("tensorfloat32", "unstable"):
            found = compare(emulate(both(mode), "Ada"), *args, like=both("highest"), inputs="given")
            self.assertEqual(found.verdict, verdict, found)

    def test_a_float8_product_is_granted_its_loss_where_the_formula_widens_it(self):
        def function(a, b, c, d):
            return exact_dot(a, b), exact_dot(c, d)

        def formula(*args):
            return function(*(x.astype(np.float32) for x in args))

        args = *drawn("float8_e4m3fn", 128), *drawn("float32", 256)
        self.assert_passes(compare(emulate(function, "Ada"), *args, like=formula, inputs="given"))

    def test_a_convolution_under_vmap_is_granted_its_unit(self):
        convolve = partial(jax.lax.conv, window_strides=(1,), padding="SAME")
        args = np.random.default_rng(0).normal(size=(2, 2, 3, 3, 3)).astype(np.float32)
        emulated = jax.vmap(emulate(convolve, "A100"))
        self.assert_passes(compare(emulated, *args, like=jax.vmap(convolve), inputs="given"))

    def test_a_b200_needs_no_such_care(self):
        self.assert_passes(compare(emulate(dot, "B200"), *product("float8_e4m3fn", 4096), like=dot))

    def test_gradients_with_and_without_a_formula(self):
        emulated = emulate(lambda a, b: jnp.tanh(a @ b), "A100")
        self.assert_passes(compare(emulated, *product("float32", 16), grad=True))
        found = explain(
            emulated,
            *np.random.default_rng(0).normal(size=(2, 16, 16)).astype(np.float32),
            like=lambda a, b: jnp.tanh(dot(a, b, precision="highest")),
        )
        self.assertEqual(found.causes[0].kind, "reduced-precision product")

    @parameterized.parameters(
        ("gpu", "Tesla V100-SXM2-16GB", "V100"),
        ("gpu", "NVIDIA A100-SXM4-80GB", "A100"),
        ("gpu", "NVIDIA GeForce RTX 3090", "A100"),
        ("gpu", "NVIDIA L4", "Ada"),
        ("gpu", "NVIDIA H100 80GB HBM3", "H100"),
        ("gpu", "NVIDIA GB200", "B200"),
        ("gpu", "AMD Instinct MI300X", "MI300"),
        ("gpu", "Something else", "Ada"),
        ("tpu", "TPU v5 lite", "TPU"),
    )
    def test_the_unit_of_a_real_device(self, platform, kind, name):
        self.assertEqual(unit_of(platform, kind).names[0], name)

    def test_a_real_device_is_granted_what_its_emulation_is(self):
        args, gpu = (
            product("float8_e4m3fn", 4096),
            SimpleNamespace(platform="gpu", device_kind="NVIDIA H200"),
        )
        real = UnitUse.of(jax.make_jaxpr(dot)(*args), gpu)
        emulated = UnitUse.of(jax.make_jaxpr(emulate(dot, "H100"))(*args), find_device("cpu"))
        equation = Equation("dot_general", [Variable(x.shape, x.dtype) for x in args], [])
        self.assertEqual(real.granted(equation, 4096), emulated.granted(equation, 4096))
        self.assertIn("fast accumulation", next(real.notes("equations")))
        self.assertEqual(
            UnitUse.of(jax.make_jaxpr(dot)(*args), find_device("cpu")).granted(equation, 4096),
            (0, 0),
        )


if __name__ == "__main__":
    absltest.main()
