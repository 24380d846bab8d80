"""The cases of TensorFlow's denormal_test.py, and the probe."""

import json
import platform

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from tests.helpers import on_cpu, run_cli, thorough
from xla_ops import ops
from xla_ops.conformance import config
from xla_ops.engine.targets.probe import LARGE, probe_format
from xla_ops.numbers import formats


@absltest.skipIf(platform.machine() in ("ppc64le", "s390x"), "these CPUs cannot flush")
class FlushTest(parameterized.TestCase):
    @parameterized.named_parameters(
        (f"_{dtype}_{name}", dtype, shape)
        for dtype in formats.FLOATS
        for name, shape in (("scalar", ()), ("large", (2**20,)))
    )
    def test_a_tenth_of_tiny(self, dtype, shape):
        tiny = np.full(shape, formats.FORMATS[dtype].tiny, dtype)
        with jax.enable_x64(True):
            got = formats.widen(np.asarray(ops.mul(0.1, tiny)))
        flushes = config.for_device(jax.devices()[0]).flushes(dtype)
        np.testing.assert_array_equal(got == 0, flushes)
        # No floating-point flag leaks to this thread.
        np.testing.assert_array_equal(tiny / dtype.type(16) * dtype.type(16), tiny)


class ProbeTest(parameterized.TestCase):
    def probe(self, mul):
        return probe_format(formats.FORMATS[formats.FLOAT16], jax.devices()[0], mul)

    @thorough
    def test_tells_inputs_from_outputs(self):
        def flush(x):
            return jnp.where(abs(x) < 2.0**-14, 0, x)

        for mul, want in (
            (lambda x, y: flush(x) * y, ("yes", "no")),
            (lambda x, y: flush(x * y), ("no", "yes")),
        ):
            self.assertEqual(
                {(s.inputs_flushed, s.outputs_flushed) for s in self.probe(mul).subnormals}, {want}
            )

    def test_sees_one_flushed_element_of_many(self):
        found = self.probe(lambda x, y: lax.mul(x, y).at[-1].set(0) if x.ndim else lax.mul(x, y))
        self.assertEqual(
            {s.size: s.outputs_flushed for s in found.subnormals}, {1: "no", LARGE: "partly"}
        )

    def test_sees_whether_a_product_is_rounded_before_the_sum(self):
        def wide(x, y):
            return lax.mul(x.astype(np.float32), y.astype(np.float32))

        self.assertEqual(self.probe(wide).fused, "yes")
        self.assertEqual(
            self.probe(lambda x, y: lax.reduce_precision(wide(x, y), 8, 10)).fused, "no"
        )

    @absltest.skipUnless(on_cpu(), "these are the CPU's habits")
    def test_on_a_cpu(self):
        found = json.loads(run_cli("probe", "--json")[1])["formats"]
        for name, want in (("float32", ("yes", "no")), ("float16", ("no", "no"))):
            scalars = {
                s["when"]: s["outputs_flushed"] for s in found[name]["subnormals"] if s["size"] == 1
            }
            self.assertEqual((scalars["run_time"], scalars["constant"]), want)


if __name__ == "__main__":
    absltest.main()
