from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import pallas as pl

from tests.helpers import thorough
from tests.precision.emulate_test import WRAPPERS
from xla_ops import catalog, precision
from xla_ops.conformance.cases import Case, forms_of
from xla_ops.engine.targets.devices import find_device
from xla_ops.engine.targets.probe import probe_units
from xla_ops.numbers import formats
from xla_ops.precision import emulate, mma
from xla_ops.precision._rounding import round_significand
from xla_ops.precision._units import UNITS

dot = partial(jnp.matmul, preferred_element_type=np.float32)


def normal(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def on(device, a, b, result=np.float32, **options):
    return mma(a, b, np.zeros((*a.shape[:-1], b.shape[-1]), result), device=device, **options)


def in_tf32(a, b, rounding="nearest_away"):
    return on("A100", *(round_significand(x, bits=11, rounding=rounding) for x in (a, b)))


class EmulateUnitsTest(parameterized.TestCase):
    def assert_equal(self, got, want):
        np.testing.assert_array_equal(got, want, strict=True)

    @parameterized.parameters(
        ("H100", "bfloat16", "highest", "bfloat16", {}),
        ("V100", "float16", "default", "float16", {}),
        ("H100", "float8_e4m3fn", "default", "float8_e4m3fn", {}),
        ("H100", "float8_e4m3fn", "ANY_F8_ANY_F8_F32_FAST_ACCUM", "float8_e4m3fn", {}),
        ("A100", "float8_e4m3fn", "default", "float16", {}),
        ("A100", "float32", "BF16_BF16_F32", "bfloat16", {}),
        ("A100", "float32", "BF16_BF16_F32_X3", "float32", {"passes": 3}),
        ("TPU", "float32", "default", "bfloat16", {}),
        ("TPU", "float32", "tensorfloat32", "float32", {"passes": 3}),
        ("TPU", "float32", "highest", "float32", {"passes": 6}),
    )
    def test_the_unit_that_dtypes_and_precision_get(self, device, dtype, mode, taken, options):
        a, b = normal(dtype, (4, 200), (200, 5))
        got = emulate(partial(dot, precision=mode), device)(a, b)
        self.assert_equal(got, on(device, a.astype(taken), b.astype(taken), **options))

    def test_16_bits_are_summed_in_float32_unless_the_preset_says_otherwise(self):
        a, b = normal("float16", (4, 200), (200, 5))
        self.assert_equal(emulate(jnp.matmul, "v100")(a, b), on("V100", a, b).astype(np.float16))
        in_half = emulate(partial(jnp.matmul, precision="F16_F16_F16"), "V100")(a, b)
        self.assert_equal(in_half, on("V100", a, b, np.float16))

    @parameterized.parameters("highest", "ANY_F8_ANY_F8_F32")
    def test_float8_without_fast_accumulation_moves_into_float32(self, mode):
        a, b = normal("float8_e4m3fn", (4, 200), (200, 5))
        want = on("H100", a[:, :128], b[:128]) + on("H100", a[:, 128:], b[128:])
        self.assert_equal(emulate(partial(dot, precision=mode), "H100")(a, b), want)

    @parameterized.parameters(
        ("H100", "float32", "highest"),
        ("V100", "float32", "default"),
        ("V100", "bfloat16", "default"),
        ("H100", "int32", "default"),
    )
    def test_what_no_unit_takes_is_left_alone(self, device, dtype, mode):
        function, args = partial(jnp.matmul, precision=mode), normal(dtype, (4, 9), (9, 5))
        self.assertNotIn("on_unit", str(jax.make_jaxpr(emulate(function, device))(*args)))

    def test_integer_weights_are_cast_and_go_through_the_unit(self):
        a, b = normal("bfloat16", (4, 200), (200, 5))
        b = (b * 20).astype(np.int8)
        want = on("TPU", a, b.astype(a.dtype)).astype(a.dtype)
        self.assert_equal(emulate(jnp.matmul, "TPU")(a, b), want)
        self.assertIn("on_unit", str(jax.make_jaxpr(emulate(jnp.matmul, "H100"))(a, b)))

    @parameterized.parameters("MI200", "MI300")
    def test_amds_units_sum_in_float32_whatever_the_preset(self, device):
        a, b = normal("float16", (4, 9), (9, 5))
        got = emulate(partial(jnp.matmul, precision="F16_F16_F16"), device)(a, b)
        self.assert_equal(got, on(device, a, b).astype(np.float16))

    def test_float8_beyond_the_range_of_float16(self):
        a = np.full((1, 1), 2.0**20, jnp.float8_e8m0fnu)
        self.assertEqual(emulate(dot, "MI200")(a, a), 2.0**40)

    def test_the_rounding_of_operands_to_bfloat16_can_be_chosen(self):
        a = np.full((1, 1), 1.007, np.float32)
        self.assertEqual(emulate(dot, "TPU", "toward_zero")(a, a), 1)
        self.assertEqual(emulate(dot, "TPU")(a, a), (1 + 2.0**-7) ** 2)

    @parameterized.parameters("TPU", "H100")
    def test_a_float8_preset_needs_float8(self, device):
        with self.assertRaisesRegex(ValueError, "not modelled for float32"):
            emulate(partial(dot, precision="ANY_F8_ANY_F8_F32"), device)(*[jnp.ones((2, 2))] * 2)

    def test_a_ragged_dot_without_groups(self):
        got = emulate(lax.ragged_dot, "A100")(
            jnp.ones((2, 3)), jnp.ones((0, 3, 4)), jnp.zeros(0, int)
        )
        self.assert_equal(got, np.zeros((2, 4), np.float32))

    def test_a_ragged_dot_under_vmap_is_still_a_product(self):
        a, b = normal("float32", (4, 2, 3), (2, 3, 5))
        emulated, sizes = emulate(lax.ragged_dot, "TPU"), jnp.array([1, 3])
        mapped = jax.vmap(emulated, (1, None, None))
        self.assert_equal(mapped(a, b, sizes)[1], emulated(a[:, 1], b, sizes))
        self.assertLen(precision.audit(mapped, a, b, sizes), 1)

    def test_a_preset_that_the_device_lacks(self):
        with self.assertRaisesRegex(ValueError, r"units_test.py:\d+: .*V100 takes no bfloat16"):
            emulate(lambda a: dot(a, a, precision="BF16_BF16_F32"), "V100")(jnp.ones((2, 2)))

    @parameterized.named_parameters((name, fn) for name, fn in WRAPPERS.items() if name != "nested")
    def test_reaches_through(self, fn):
        a, b = normal("float32", (8, 8), (8, 8))
        a[0, 0] = 1
        self.assert_equal(emulate(fn, "A100")(a, b), in_tf32(a, b))

    def test_gradients_and_vmap(self):
        a, b, weights = normal("float32", (8, 8), (8, 8), (8, 8))
        emulated = emulate(lambda a, b: (a @ b * weights).sum(), "A100")
        of_a, of_b = jax.jit(jax.grad(emulated, (0, 1)))(a, b)
        self.assert_equal(of_a, in_tf32(weights, b.T))
        self.assert_equal(of_b, in_tf32(a.T, weights))
        self.assert_equal(jax.vmap(emulate(dot, "A100"), (0, None))(a, b), in_tf32(a, b))
        convolve = emulate(WRAPPERS["convolution"], "A100")
        self.assert_equal(jax.vmap(convolve, (0, None))(a[None], b)[0], in_tf32(a, b))

    def test_shard_map(self):
        a, b = normal("float32", (8, 8), (8, 8))
        mesh = jax.sharding.Mesh(jax.devices()[:1], ("x",))
        sharded = jax.shard_map(
            dot, mesh=mesh, in_specs=(jax.P("x"), jax.P()), out_specs=jax.P("x")
        )
        self.assert_equal(jax.jit(emulate(sharded, "A100"))(a, b), in_tf32(a, b))

    @parameterized.parameters(True, False)
    def test_a_pallas_kernel_cuts_to_tf32(self, interpret):
        def kernel(a_ref, b_ref, out_ref):
            out_ref[...] = a_ref[...] @ b_ref[...]

        a, b = normal("float32", (8, 8), (8, 8))
        call = pl.pallas_call(kernel, jax.ShapeDtypeStruct(a.shape, a.dtype), interpret=interpret)
        self.assert_equal(emulate(call, "A100")(a, b), in_tf32(a, b, "toward_zero"))

    def test_a_complex_dot(self):
        a, b, c, d = normal("float32", *[(8, 8)] * 4)
        want = lax.complex(in_tf32(a, c) - in_tf32(b, d), in_tf32(a, d) + in_tf32(b, c))
        self.assert_equal(emulate(jnp.matmul, "A100")(a + 1j * b, c + 1j * d), want)

    def test_a_ragged_dot_and_its_gradients(self):
        a, b, weights = normal("float32", (8, 8), (3, 8, 8), (8, 8))
        function = partial(lax.ragged_dot, group_sizes=jnp.array([3, 0, 4]))
        got, pull_back = jax.vjp(emulate(function, "A100"), a, b)
        self.assert_equal(
            got, np.concatenate([in_tf32(a[:3], b[0]), in_tf32(a[3:7], b[2]), 0 * a[7:]])
        )
        plain = jax.vjp(function, a, b)[1](weights)
        for ours, theirs in zip(pull_back(weights), plain, strict=True):
            self.assertBetween(abs(ours - theirs).max(), 1e-4, 2e-2)

    @parameterized.parameters(
        (((2,), (2,)), ((0,), (1,)), 1, [0], (3, 2, 4, 5)),
        (((2,), (1,)), ((0,), (0,)), 2, [], (2, 5, 4)),
    )
    def test_a_ragged_dot_with_a_batch(self, summed, batch, ragged, grouped, shape):
        numbers = lax.RaggedDotDimensionNumbers(
            ((summed[0], (shape.index(5),)), batch), [ragged], grouped
        )
        a, b = (np.rint(x * 3) for x in normal("float32", (2, 6, 5), shape))
        function = partial(
            lax.ragged_dot_general,
            group_sizes=jnp.array([[1, 2, 2], [3, 0, 1]]),
            ragged_dot_dimension_numbers=numbers,
        )
        self.assert_equal(emulate(function, "A100")(a, b), function(a, b))

    def test_a_scaled_dot(self):
        a, b = normal("float8_e4m3fn", (1, 4, 64), (1, 4, 64))
        scales = np.full((1, 4, 2), [0.5, 4], jnp.float8_e8m0fnu)
        scaled = [jnp.bfloat16(np.float32(x) * np.float32(scales).repeat(32, -1)) for x in (a, b)]
        got = emulate(jax.nn.scaled_matmul, "H100")(a, b, scales, scales)
        self.assert_equal(got, on("H100", scaled[0], scaled[1].mT))

    @parameterized.parameters("dot_general", "conv_general_dilated")
    @thorough
    def test_every_form_of_a_product_keeps_its_meaning(self, op):
        case = Case(op, formats.FLOAT32, "quick")
        for trial in forms_of(case, catalog.ALL[op].function, find_device(None), 0).trials():
            if trial.layout.quantities["size"] < 4096:
                got = jax.jit(emulate(trial.function, "TPU"))(*trial.arguments)
                np.testing.assert_array_equal(got, trial.metric.want[0], str(trial.layout))

    def test_an_audit_still_sees_the_products(self):
        (product,) = precision.audit(emulate(dot, "H100"), *normal("float32", (2, 3), (3, 4)))
        self.assertEqual((product.kind, product.reduced), ("dot", True))

    @parameterized.named_parameters((unit.names[0], unit.names) for unit in UNITS)
    @thorough(except_for=["H100"])
    def test_the_probe_tells_the_units_apart(self, names):
        emulated = emulate(partial(dot, precision="default"), names[0])
        self.assertEqual([*probe_units(find_device(None), emulated)][-1].matching, names)

    def test_the_probe_finds_no_unit_in_a_cpu(self):
        self.assertEmpty([*probe_units(find_device("cpu"))][-1].matching)


if __name__ == "__main__":
    absltest.main()
