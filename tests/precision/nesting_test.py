"""The audit and `emulate` find a product wherever JAX puts it, or say that they cannot."""

import contextlib
import importlib
import inspect
import sys
import tempfile
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental import sparse
from jax.extend import core
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xla_ops import precision, testing
from xla_ops.program import jaxprs

A, ONES = np.full((8, 8), 1 + 2.0**-20, np.float32), np.ones((8, 8), np.float32)
FLAGS = ("jax_remat3", "jax_scan3", "jax_custom_vjp3", "jax_custom_jvp3")


@contextlib.contextmanager
def hijax(on):
    before = {flag: jax.config.values[flag] for flag in FLAGS if flag in jax.config.values}
    try:
        for flag in before:
            jax.config.update(flag, on)
        yield
    finally:
        for flag, value in before.items():
            jax.config.update(flag, value)


def dot(a):
    return a @ ONES


def with_vjp(fn):
    wrapped = jax.custom_vjp(fn)
    wrapped.defvjp(lambda a: (fn(a), None), lambda _, g: (3 * fn(g),))
    return wrapped


def with_jvp(fn):
    wrapped = jax.custom_jvp(fn)
    wrapped.defjvp(lambda primals, tangents: (fn(*primals), fn(*tangents)))
    return wrapped


def mesh():
    return Mesh(np.array(jax.devices()[:1]), ("i",))


def sharded(fn):
    return jax.shard_map(fn, mesh=mesh(), in_specs=PartitionSpec("i"), out_specs=PartitionSpec("i"))


def exported(fn, a=A):
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("my_gemm")]
    return jax.export.export(jax.jit(fn), disabled_checks=unchecked)(a).call


def in_a_solve(fn):
    return lambda a: lax.custom_linear_solve(lambda x: x, a, lambda _, b: fn(b))


NESTS = {
    "checkpoint": jax.checkpoint,
    "scan": lambda f: lambda a: lax.scan(lambda c, _: (f(c), None), a, None, length=1)[0],
    "scan in jit": lambda f: jax.jit(NESTS["scan"](f)),
    "cond": lambda f: lambda a: lax.cond(a[0, 0] > 0, f, jnp.sin, a),
    "custom_vjp": with_vjp,
    "custom_jvp": with_jvp,
    "root": lambda f: lambda a: lax.custom_root(jnp.sin, a, lambda _, x: f(x), lambda _, y: y),
    "solve": in_a_solve,
    "shard_map": sharded,
    "composite": lambda f: lax.composite(f, "test.dot"),
    "vmap": lambda f: lambda a: jax.vmap(jax.checkpoint(f))(a[None])[0],
}


def ordinary(a):
    def kernel(a_ref, out_ref):
        out_ref[...] = jnp.exp(a_ref[...]) + pl.program_id(0)

    key = jax.random.fold_in(jax.random.key(0), 1)
    a = a + jax.random.normal(key, a.shape) + jax.random.gamma(key, 2.0, a.shape)
    a = jnp.sort(a)[jnp.argsort(a[0])].at[0].add(lax.top_k(a, 1)[0][0]).cumsum(0)
    a = lax.reduce_window(jax.nn.gelu(a), -np.inf, lax.max, (2, 2), (1, 1), "SAME")
    a = pl.pallas_call(kernel, jax.ShapeDtypeStruct(a.shape, a.dtype), grid=(1,), interpret=True)(a)
    a = sharded(lambda x: x + lax.psum(x, "i") + lax.all_gather(x, "i")[0])(a)
    a = lax.with_sharding_constraint(a, NamedSharding(mesh(), PartitionSpec()))
    return jax.nn.softmax(a) + jnp.searchsorted(a[0], a) + jax.scipy.special.erf(a)


class NestingTest(parameterized.TestCase):
    @parameterized.product(name=list(NESTS), flags=[False, True])
    def test_a_product_is_found_and_rounded(self, name, flags):
        with hijax(flags):
            fn = NESTS[name](jax.checkpoint(lambda a: dot(a)))
            (found,) = precision.audit(fn, A)
            self.assertEqual((found.reduced, found.code), (True, "return a @ ONES"))
            np.testing.assert_array_equal(precision.emulate(fn)(A), 8)

    def test_emulation_keeps_a_hijax_derivative_rule(self):
        def loss(a, scale):
            return (precision.emulate(lambda x: with_vjp(dot)(x * scale))(a) * A).sum()

        with hijax(True):
            np.testing.assert_array_equal(jax.jit(jax.grad(loss))(A, 2.0), 48)

    @parameterized.product(nest=[jax.jit, jax.checkpoint, with_vjp, with_jvp], flags=[False, True])
    def test_a_plain_call_has_a_body_that_can_be_rewritten(self, nest, flags):
        def negate(jaxpr):
            return jaxpr.replace(eqns=[e.replace(primitive=lax.neg_p) for e in jaxpr.eqns])

        with hijax(flags):
            jaxpr = jax.make_jaxpr(nest(lambda a: lax.abs(a)))(A).jaxpr
            (eqn,) = jaxpr.eqns
            body = jaxprs.body(eqn)
            np.testing.assert_array_equal(jaxprs.evaluate(body.jaxpr, body.consts, [-A])[0], A)

            def rewrite(jaxpr):
                if not jaxprs.inner(jaxpr.eqns[0]):
                    return negate(jaxpr)
                return jaxpr.replace(eqns=[jaxprs.map_inner(e, rewrite) for e in jaxpr.eqns])

            np.testing.assert_array_equal(jaxprs.evaluate(rewrite(jaxpr), [], [A])[0], -A)

    def test_a_loop_is_no_plain_call(self):
        (loop,) = jaxprs.trace(lambda a: lax.map(dot, a), A)[0].eqns
        self.assertIsNone(jaxprs.body(loop))
        self.assertLen(jaxprs.inner(loop), 1)

    def test_ordinary_code_is_no_false_alarm(self):
        for fn in (ordinary, exported(ordinary)):
            self.assertEmpty(precision.audit(fn, A))
            self.assertEqual(jax.eval_shape(precision.emulate(fn), A).shape, A.shape)


class RequestTest(parameterized.TestCase):
    @parameterized.parameters(
        (None, True),
        ("tensorfloat32", True),
        ("highest", False),
        (("highest", "default"), True),
        ("F16_F16_F16", True),
        ("BF16_BF16_F32_X3", True),
        ("BF16_BF16_F32_X6", False),
        (lax.DotAlgorithm(np.float32, np.float32, np.float32), False),
    )
    def test_an_export_reads_as_its_function_does(self, asked, reduced):
        inner = jax.jit(lambda a: lax.dot(a, a, precision=asked))

        def fn(a):
            return lax.fori_loop(0, 2, lambda _, c: inner(c), inner(a))

        call = jax.export.export(jax.jit(fn), platforms=["cuda"])(A).call
        plain, through = (
            [(p.kind, p.dtypes, p.shapes, p.precision, p.reduced) for p in precision.audit(f, A)]
            for f in (fn, call)
        )
        self.assertEqual(through, plain)
        self.assertEqual([row[-1] for row in through], [reduced] * 2)

    def test_the_mode_does_not_reach_into_an_export(self):
        call = exported(lambda a: jnp.convolve(a[0], a[1]))
        with precision.scope("highest"):
            with self.assertRaisesRegex(AssertionError, "convolution"):
                testing.assert_full_precision(call, A)
            with self.assertRaisesRegex(ValueError, "call_exported"):
                precision.emulate(call)(A)

    @precision.scope("highest")
    def test_a_scaled_dot_obeys_no_mode(self):
        def fn(a):
            return jax.nn.scaled_matmul(a, a, a[..., :1], a[..., :1])

        a = np.ones((1, 8, 32), np.float32)
        self.assertRaisesRegex(AssertionError, "scaled dot", testing.assert_full_precision, fn, a)
        self.assertRaisesRegex(ValueError, "scaled", jax.eval_shape, precision.emulate(fn), a)

    @precision.scope("highest")
    def test_float64_operands_and_a_narrow_result_can_be_reduced(self):
        def fn(a):
            return (
                lax.dot(a, a, precision="default"),
                lax.dot(a, a, precision="BF16_BF16_F32"),
                lax.dot(a, a, preferred_element_type=jnp.bfloat16),
            )

        with jax.enable_x64(True):
            found = precision.audit(fn, np.float64(A))
        self.assertEqual([p.reduced for p in found], [False, True, True])

    @parameterized.parameters("F32_F32_F32", "BF16_BF16_F32_X3", "BF16_BF16_F32_X6")
    def test_the_switch_and_the_audit_agree_on_a_preset(self, preset):
        with jax.default_matmul_precision(preset):
            (found,) = precision.audit(dot, A)
            self.assertEqual(found.reduced, precision.tensor_float_32_execution_enabled())


mystery_p = core.Primitive("mystery")
mystery_p.def_abstract_eval(lambda x: x)


def foreign(a):
    return jax.ffi.ffi_call("my_gemm", jax.ShapeDtypeStruct(a.shape, a.dtype))(a)


class HiddenTest(parameterized.TestCase):
    @parameterized.parameters(
        (jax.jit(lambda a: mystery_p.bind(a)), "mystery"),
        (foreign, "my_gemm"),
        (lambda a: jax.pure_callback(dot, a, a), "pure_callback"),
        (lambda a: sparse.BCOO.fromdense(a, nse=8) @ a, "bcoo_dot_general"),
        (lambda a: exported(foreign)(a), "my_gemm"),
    )
    @precision.scope("highest")
    def test_fails_with_its_line_unless_accepted(self, fn, name):
        def emulate(fn, a, **options):
            return jax.eval_shape(precision.emulate(fn, **options), a)

        for call, error in (
            (precision.audit, ValueError),
            (testing.assert_full_precision, AssertionError),
            (emulate, ValueError),
        ):
            with self.assertRaisesRegex(error, rf"nesting_test.py:\d+: {name}\n.*accept="):
                call(fn, A, accept=["another"])
            call(fn, A, accept=name)

    def test_the_line_is_the_calls_own(self):
        line = inspect.getsourcelines(foreign)[1] + 1
        for call in (precision.audit, lambda fn, a: precision.emulate(fn)(a)):
            self.assertRaisesRegex(ValueError, f":{line}: my_gemm", call, jax.jit(foreign), A)

    def test_accepting_excuses_no_product_that_can_be_seen(self):
        with self.assertRaisesRegex(AssertionError, "1 of 1"):
            testing.assert_full_precision(lambda a: dot(foreign(a)), A, accept="ffi_call")

    @parameterized.parameters(True, None, ([lax.dot_general_p],))
    def test_accept_takes_only_names(self, accept):
        self.assertRaisesRegex(TypeError, "names", precision.emulate, dot, accept=accept)

    @parameterized.parameters("cpu", "cuda", "tpu")
    def test_linear_algebra_is_known(self, platform):
        def fn(a):
            found = [getattr(jnp.linalg, name)(a) for name in ("cholesky", "qr", "inv", "slogdet")]
            if platform != "tpu":
                found += [jnp.linalg.eigh(a), jnp.linalg.svd(a), jnp.linalg.lstsq(a, a)]
            banded = lax.linalg.tridiagonal_solve(a[0], a[1], a[2], a)
            return found, banded, jnp.linalg.solve(a, a), jnp.fft.fft(a)

        for each in (fn, jax.export.export(jax.jit(fn), platforms=[platform])(A).call):
            testing.assert_full_precision(each, A)
            jax.eval_shape(precision.emulate(each), A)


class OriginTest(absltest.TestCase):
    def test_through_a_library_both_lines_show(self):
        root = Path(self.enter_context(tempfile.TemporaryDirectory()))
        for folder in ("layers", "layers-1.dist-info"):
            (root / folder).mkdir()
        (root / "layers/__init__.py").write_text("import jax\ndense = jax.jit(lambda a: a @ a)\n")
        self.enter_context(mock.patch.object(sys, "path", [str(root), *sys.path]))
        self.addCleanup(sys.modules.pop, "layers")
        layers = importlib.import_module("layers")

        def model(a):
            a = layers.dense(a)
            return layers.dense(a)

        found, first = precision.audit(model, A), inspect.getsourcelines(model)[1]
        self.assertEqual([int(p.source.split(":")[-1]) - first for p in found], [1, 2])
        self.assertRegex(str(found), r"a = layers.dense\(a\)  \(through \S*layers.__init__.py:2\)")
        self.assertIn("precision.audit", precision.audit(layers.dense, A)[0].code)


if __name__ == "__main__":
    absltest.main()
