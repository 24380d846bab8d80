"""The NumPy meaning of Pallas kernels, against their interpretation by JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import nn
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from tests.helpers import thorough
from tests.program.array_cases import IMAGE, ROWS, Case, X, in_numpy
from xla_ops.domains.reals import Reals
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.errors import UsageError
from xla_ops.program import jaxprs
from xla_ops.program.interpreter import applied_equations, run

try:
    from jax.experimental.pallas import triton as plgpu
except ImportError:
    plgpu = None


def launch(kernel, x, shape=None, **options):
    result = jax.ShapeDtypeStruct(shape or x.shape, x.dtype)
    return pl.pallas_call(kernel, result, interpret=True, **options)(x)


def gram(x):
    def kernel(x, out, total):
        @pl.when(pl.program_id(1) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        jax.ref.addupdate(total, ..., x[...] @ x[...].T)

        @pl.when(pl.program_id(1) == pl.num_programs(1) - 1)
        def _():
            out[...] = total[...]

    return launch(
        kernel,
        x,
        (2, 2, 2),
        grid=(2, 3),
        in_specs=[pl.BlockSpec((2, 2), lambda i, k: (i, k))],
        out_specs=pl.BlockSpec((None, 2, 2), lambda i, k: (1 - i, 0, 0)),
        scratch_shapes=[pltpu.VMEM((2, 2), x.dtype)],
    )


def prefetched(x, rows):
    def kernel(rows, x, out):
        out[...] = x[...] * rows[pl.program_id(0)]

    grid = pltpu.PrefetchScalarGridSpec(
        1,
        grid=(len(rows),),
        in_specs=[pl.BlockSpec((None, 6), lambda i, rows: (rows[i], 0))],
        out_specs=pl.BlockSpec((None, 6), lambda i, _: (i, 0)),
    )
    result = jax.ShapeDtypeStruct((len(rows), 6), x.dtype)
    return pl.pallas_call(kernel, result, grid_spec=grid, interpret=True)(rows, x)


def indexing(x, out):
    out[...] = x[...]

    @pl.loop(0, 3)
    def _(i):
        before = out[0, i]
        out[0, i] = out[1, i + 1] * x[1, 1, 1, 1]
        out.at[1][i, pl.ds(i, 2)] += before[::3]

    i = jnp.arange(2)
    out[0, :2, :2, :] = x[i[:, None], 1, 2 * i[None], :] + x[0, :, :, :][:2, :2]
    out[1, :2, :, 0] = x[i, 3, :, i] + x[:, 0, pl.ds(0, 3, 2), i].sum()
    out[:, 4, :2, :3] = x[:, i, i + 1, 1:]


def masked(x, out):
    for row in range(4):
        inside = jnp.arange(8) < 6
        values = plgpu.load(x.at[row, pl.ds(0, 8)], mask=inside, other=-np.inf)
        plgpu.store(out.at[row, jnp.arange(8)], nn.softmax(values), mask=inside)


def copies(x, out):
    out[...] = x[...]


THREE_ROWS = pl.BlockSpec((3, 6), lambda i: (i, 0))
RAGGED = {"grid": (2,), "in_specs": [THREE_ROWS], "out_specs": THREE_ROWS}


class KernelsTest(Case):
    @parameterized.named_parameters(
        ("_accumulator", gram, X),
        ("_vmap", jax.vmap(gram), np.stack([X, -2 * X[::-1]])),
        ("_prefetch", prefetched, X, ROWS % 4),
        (
            "_padded_block",
            partial(launch, lambda x, out: copies(nn.softmax(x[...]), out), **RAGGED),
            X,
        ),
        ("_indexing", partial(launch, indexing), IMAGE),
    )
    @thorough(except_for=["accumulator"])
    def test_values(self, function, *args):
        self.check(function, *args)

    @absltest.skipUnless(plgpu, "this version of JAX has no masked loads")
    def test_masks(self):
        closed, _ = jaxprs.trace(partial(launch, masked), X)
        self.assert_agrees(closed, [X], [nn.softmax(X)])
        undefined = partial(launch, lambda x, out: copies(plgpu.load(x, mask=x[...] > 0), out))
        with self.assertRaisesRegex(UsageError, "depends on unwritten memory"):
            in_numpy(jaxprs.trace(undefined, X)[0], [X])

    def test_every_sum_is_applied_and_counted(self):
        program, seen = ArrayFormula.of(jaxprs.trace(gram, X)[0]).program, []

        def observe(equation, operands, results):
            seen.append(equation.name)
            return results

        run(program, Reals(), [X], observe)
        for name in ("add", "dot_general"):
            self.assertEqual([n for e, n in applied_equations(program) if e.name == name], [6])
            self.assertEqual(seen.count(name), 6)

    @parameterized.parameters(
        ("input_output_aliases", copies, {"input_output_aliases": {0: 0}}),
        ("result unwritten", lambda x, out: jax.ref.set(out, 0, x[0]), {}),
        ("unwritten memory", lambda x, out: jax.ref.addupdate(out, ..., x[...]), {}),
        (
            "out of bounds",
            lambda x, out: copies(x.at[pl.ds(jnp.int32(1), 4)], out),
            {},
        ),
        ("padding", lambda x, out: copies(x[...] - x[...].sum(0), out), RAGGED),
        ("block that is out of bounds", copies, RAGGED | {"grid": (3,)}),
        ("into an input", lambda x, out: copies(x, x), {}),
        (
            "`run_scoped`",
            lambda x, out: pl.run_scoped(lambda _: copies(x, out), pltpu.VMEM((1,), int)),
            {},
        ),
    )
    def test_refusals(self, words, kernel, options):
        closed, _ = jaxprs.trace(partial(launch, kernel, **options), X)
        with self.assertRaisesRegex(UsageError, f"{words}.*`like`"):
            in_numpy(closed, [X])


if __name__ == "__main__":
    absltest.main()
