"""Holds NumPy's meaning of the primitives that move values against JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from xla_ops.domains.reals import Reals
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.program import jaxprs
from xla_ops.program.interpreter import run

_WINDOWS = lax.GatherDimensionNumbers((0, 2), (1,), (2, 1))
_MOVES = {
    "rows": lambda x, i, mode: x.at[i].get(mode=mode),
    "one_row": lambda x, i, mode: jnp.take(x, i[0, 1], 1, mode=mode),
    "two_axes": lambda x, i, mode: x.at[i, :, i[::-1]].get(mode=mode, fill_value=7),
    "no_rows": lambda x, i, mode: x.at[i[:0]].get(mode=mode),
    "integers": lambda x, i, mode: x.astype(np.int32).at[:, i].get(mode=mode),
    "unsigned": lambda x, i, mode: x.at[i.astype(np.uint8)].get(mode=mode),
    "along_axis": lambda x, i, mode: jnp.take_along_axis(x, i[:, None], 2, mode=mode),
    "batched": lambda x, i, mode: jax.vmap(lambda a, j: a.at[j].get(mode=mode), (2, 1))(
        x[..., :2], i
    ),
    "windows": lambda x, i, mode: lax.gather(x, i, _WINDOWS, (3, 1, 2), mode=mode),
    "one_window": lambda x, i, mode: lax.gather(
        x, i[1], _WINDOWS._replace(offset_dims=(0, 1)), (3, 1, 2), mode=mode
    ),
    "split": lambda x, *_: jnp.split(x, [1, 1, 4], 1),
    "stack": lambda x, *_: jnp.stack([x, -x], 2),
    "unstack": lambda x, *_: [*jnp.unstack(x, axis=1), *jnp.unstack(x[0, 0])],
    "tile": lambda x, *_: jnp.tile(x, (2, 1, 3, 2)),
    "pad": lambda x, *_: lax.pad(x, 9.0, [(1, -2, 1), (0, 0, 0), (-1, 2, 0)]),
}


class MovementTest(parameterized.TestCase):
    @parameterized.product(name=[*_MOVES], mode=["clip", "fill"])
    def test_it_moves_values_as_jax_does(self, name, mode):
        x = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
        indices = np.array([[0, 3], [2, 1], [-9, 4], [5, 11]], np.int32)

        def move(x, indices):
            return jax.tree.leaves(_MOVES[name](x, indices, mode))

        program = ArrayFormula.of(jaxprs.trace(move, x, indices)[0]).program
        got = run(program, Reals(), [x.astype(float), indices])
        for ours, theirs in zip(got, jax.jit(move)(x, indices), strict=True):
            self.assertEqual(ours.shape, theirs.shape)
            np.testing.assert_array_equal(ours, theirs)


if __name__ == "__main__":
    absltest.main()
