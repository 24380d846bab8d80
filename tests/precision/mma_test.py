from functools import partial

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized

from benchmarks import plain_units
from tests.helpers import thorough
from xla_ops.numbers import formats
from xla_ops.precision import mma
from xla_ops.precision._adders import Truncating
from xla_ops.precision._units import UNITS

# From the products that Faizan A. Khattak and Mantas Mikaitis measured: the device, the dtypes, the
# bytes of a and b, c and the result. Each would come out otherwise with half the block, and each in
# float32 with one bit more or fewer kept. Ada's float8 row also would with twice the block.
ROWS = [
    (
        "V100",
        "float16",
        "float32",
        "bf38b23d7d3e13ae",
        "903d5cafccbadbba",
        "0x1.148af6p-1",
        "-0x1.86bbd0p-4",
    ),
    (
        "V100",
        "float16",
        "float16",
        "85bd37bde6b0d0b5",
        "d1b06d3e6540e3b8",
        "0x1.98c000p-1",
        "-0x1.340000p+0",
    ),
    (
        "A100",
        "bfloat16",
        "float32",
        "d03ef0be8dbfa43fa63ee93ed1bcd83f",
        "36bf193f94be89bf114065be873ee03e",
        "0x1.0e3dbep-2",
        "0x1.a0f300p-8",
    ),
    (
        "A100",
        "float32",
        "float32",
        "00603abf0080e93e0020e9bf00c042bf",
        "00e0ddbf00a0abbf00a0b93b00a0993f",
        "0x1.cc77c2p-2",
        "0x1.6a128cp-3",
    ),
    (
        "Ada",
        "float16",
        "float32",
        "833685b76abc203d343549378ca6c63e",
        "b2b9cb38a4b448bc8a402ab339340237",
        "0x1.f4bce4p-1",
        "0x1.73f132p-1",
    ),
    (
        "Ada",
        "float8_e4m3fn",
        "float32",
        "aeae39b11529b02cb62f20afbbaa303f2db0b5b2b531b03f32b72838313932bb",
        "ad3abd25bc1424c09d39b93e0211b910a238bc2d381a30aa34b6213b97ae11b6",
        "0x1.14d1b0p-1",
        "-0x1.58b000p+0",
    ),
    (
        "H100",
        "bfloat16",
        "float32",
        "88bfaabf08bf4e3fc8be82bec4bf433d1abe90bfc53eee3f3abd3c3f5dbf23bd",
        "0abfd03f553f40bf32bf6d3f29bf823f863f0fc095bf96beba3f92bead3c9e3e",
        "0x1.cebc2ep-3",
        "-0x1.019f4cp-2",
    ),
    (
        "H100",
        "float8_e4m3fn",
        "float32",
        "1bbd32bc26b12b1e3e3834b5b5aa3fb8af2bb28db638359e21ba9789ab26303e",
        "b62f3ab3b5a6b1b2b727adbac331a5bb07bc3227b238b8b0b0a628ae30bc2db1",
        "0x0.0p+0",
        "0x1.cd5800p+0",
    ),
    (
        "B200",
        "float16",
        "float32",
        "8b3fd03e11b856b8f5ba43304e3f5335a532e9baae3dff2c40b4233b3a284fbe",
        "70b679b8b43f9831612d1c41873a632670bd6635253cb72d6cbeef2de9348a37",
        "0x1.5366cap-2",
        "-0x1.c8f680p-8",
    ),
]
KINDS = [
    (f"{unit.names[0]}_{dtype}_{result}", unit.names[0], dtype, result)
    for unit in UNITS
    for dtype, adder in unit.adders.items()
    for result in ("float32", "float16")
    if result == "float32"
    or (isinstance(adder, Truncating) and dtype not in ("bfloat16", "float32"))
]


@np.errstate(all="ignore")
def hard(rng, shape, dtype, middle):
    """Each row is of one kind. The products of two of the last rows lie near 2**(2 * middle)."""
    info, x = ml_dtypes.finfo(dtype), rng.normal(size=shape)
    x[1] *= 2.0 ** rng.integers(-7, 7, shape[1])
    x[2] *= float(info.smallest_normal) / 2
    x[3] = rng.choice([0.0, -0.0], shape[1])
    x[4] = 2 - float(info.eps)
    x[5] = np.clip(x[5], -1, 1) * float(info.max)
    for row, special in zip(range(6, 9), (np.inf, -np.inf, np.nan), strict=True):
        x[row, rng.integers(shape[1])] = special
    x[9:] *= 2.0 ** (middle + rng.integers(-5, 3, x[9:].shape))
    return x.astype(dtype)


def one(device, a, b, c, dtype="float16", result="float32"):
    a, b = np.array([a], dtype), np.array([b], dtype).T
    return float(mma(a, b, np.full((1, 1), c, result), device=device)[0, 0])


class MmaTest(parameterized.TestCase):
    def assert_same_bits(self, got, want):
        got = np.asarray(got)
        self.assertEqual((got.dtype, got.shape), (want.dtype, want.shape))
        wrong = np.argwhere(~formats.identical(got, want))
        self.assertEmpty([(*at, got[*at], want[*at]) for at in wrong[:3]])

    @parameterized.named_parameters(KINDS)
    @thorough(except_for=["H100_bfloat16_*", "Ada_float8_e4m3fn_float16", "MI?00_bfloat16_*"])
    def test_agrees_with_its_slow_twin(self, device, dtype, result):
        rng, underflow = np.random.default_rng(0), ml_dtypes.finfo(result).minexp - 8
        middle = max(underflow // 2, ml_dtypes.finfo(dtype).minexp)
        a, b = (hard(rng, (13, 37), dtype, middle) for _ in range(2))
        c = hard(rng, (13, 13), result, underflow)
        for addend in (c, rng.permuted(c), np.zeros_like(c)):
            want = plain_units.mma(a, b.T, addend, device=device)
            self.assert_same_bits(mma(a, b.T, addend, device=device), want)

    @parameterized.parameters(*ROWS)
    def test_rows_that_were_measured_on_hardware(self, device, dtype, result, a, b, c, d):
        a, b = (np.frombuffer(bytes.fromhex(x), dtype) for x in (a, b))
        self.assertEqual(one(device, a, b, float.fromhex(c), dtype, result), float.fromhex(d))

    @parameterized.parameters(("V100", 23), ("a100", 24), ("L40s", 24), (" H200", 25), ("B200", 25))
    def test_a_term_keeps_so_many_bits_below_the_largest(self, device, kept):
        for below, want in ((kept, 2.0**-kept), (kept + 1, 0)):
            self.assertEqual(one(device, [1, 2.0**-12], [1, 2.0 ** (12 - below)], -1), want)

    def test_the_two_float8_types_mix(self):
        rng = np.random.default_rng(0)
        a, b = hard(rng, (10, 40), "float8_e4m3fn", 0), hard(rng, (10, 40), "float8_e5m2", 0).T
        c = np.zeros((10, 10), np.float32)
        self.assert_same_bits(mma(a, b, c, device="H100"), plain_units.mma(a, b, c, device="H100"))

    def test_the_same_under_jit_vmap_broadcasting_and_x64(self):
        rng, run = np.random.default_rng(0), partial(mma, device="A100")
        a, b = (rng.normal(size=shape).astype(np.float32) for shape in ((2, 3, 9), (9, 4)))
        c = rng.normal(size=(3, 4)).astype(np.float32)
        want = np.stack([plain_units.mma(each, b, c, device="A100") for each in a])
        self.assert_same_bits(jax.jit(run)(a, b, c), want)
        self.assert_same_bits(jax.jit(lambda: run(a, b, c))(), want)
        self.assert_same_bits(jax.vmap(run, (0, None, None))(a, b, c), want)
        with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
            self.assert_same_bits(run(a, b, c), want)
        self.assert_same_bits(run(a[0, :, :0], b[:0], c), c)

    @parameterized.parameters((1, 2.0**-7, 2.0**-11), (3, 2.0**-13, 2.0**-19), (6, 2.0**-21, 0))
    def test_a_tpus_passes(self, passes, most, least):
        a, b = np.random.default_rng(0).uniform(1, 2, (2, 16, 1)).astype(np.float32)
        got = mma(a, b.T, np.zeros((16, 16), np.float32), device="TPU", passes=passes)
        self.assertBetween(abs(np.float64(got) / (np.float64(a) * b.T) - 1).max(), least, most)
        infinite = np.float32([[np.inf]]), np.float32([[2]]), np.float32([[0]])
        self.assertEqual(mma(*infinite, device="TPU", passes=passes), np.inf)

    def test_a_derivative_is_refused_and_not_zero(self):
        with self.assertRaisesRegex(TypeError, "no derivative"):
            jax.grad(lambda a: mma(a, a, a, device="TPU").sum())(jnp.ones((2, 2)))

    def test_memory_does_not_grow_with_k(self):
        def scratch(k):
            a, b = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in ((64, k), (k, 64)))
            lowered = jax.jit(partial(mma, device="A100")).lower(a, b, jnp.zeros((64, 64)))
            return lowered.compile().memory_analysis().temp_size_in_bytes

        self.assertLess(scratch(1 << 14), 2 * scratch(64))

    @parameterized.parameters(
        ("V100", "bfloat16", "bfloat16", "float32", "V100 takes no bfloat16, only float16"),
        ("V100", "float32", "float32", "float32", "takes no float32"),
        ("A100", "float8_e5m2", "float8_e5m2", "float32", "A100 or A2 takes no float8_e5m2"),
        ("H100", "float64", "float64", "float32", "takes no float64"),
        ("H100", "float16", "bfloat16", "float32", "of one dtype"),
        ("H100", "bfloat16", "bfloat16", "float16", "c must be an array of float32; got float16"),
        ("H100", "float16", "float16", "float64", "float32 or float16; got float64"),
        ("P100", "float16", "float16", "float32", "unknown device 'P100'"),
    )
    def test_what_a_device_lacks(self, device, a, b, c, message):
        with self.assertRaisesRegex((ValueError, TypeError), message):
            mma(*(np.ones((2, 2), dtype) for dtype in (a, b, c)), device=device)

    @parameterized.parameters(
        ((2,), (2, 2), (2, 2)), ((2, 3), (2, 2), (2, 2)), ((2, 2), (2, 2), (3, 2))
    )
    def test_wrong_shapes(self, *shapes):
        with self.assertRaisesRegex(ValueError, "takes the shapes"):
            mma(*(np.ones(shape, np.float32) for shape in shapes), device="H100")


if __name__ == "__main__":
    absltest.main()
