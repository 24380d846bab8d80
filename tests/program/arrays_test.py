"""The NumPy meaning of a jaxpr, against JAX's own in float64."""

import contextlib
import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax, nn, random
from jax.scipy import special

from tests.helpers import thorough
from tests.program.array_cases import IMAGE, ROWS, Case, X, in_numpy, normal
from xla_ops import catalog, ops
from xla_ops.engine.references.array_formula import ArrayFormula, true_backward_pass
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.program import jaxprs, reader


def whole(dtype):
    """Every pair of awkward integers."""
    info = jnp.iinfo(dtype)
    values = {info.min, info.min + 1, max(info.min, -3), max(info.min, -1), 0, 1, 3, 7, info.max}
    return np.array([*itertools.product(sorted(values), repeat=2)], dtype).T


UNIT = np.linspace(0.1, 0.9, 6)
EDGES = np.array([1, -0.0, np.nan, 0.0, -np.inf, 1, np.inf, -0.0, np.nan, -2.5, 0.5, 300.7, 1e30])
BYTES = (40 * X).astype(np.int8)
NHWC = ("NHWC", "HWIO", "NHWC")


def conv(x, kernel, strides=(1, 1), padding="SAME", numbers=NHWC, **options):
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=numbers, **options
    )


def pool(x, start, combine, padding="SAME", **options):
    return lax.reduce_window(x, start, combine, (2, 3), (1, 2), padding, **options)


def scans(x):
    def step(carry, row):
        return jnp.tanh(carry * row + x[0]), (carry, row, x[1], carry.sum())

    return [
        lax.scan(step, x[0], x, reverse=True),
        lax.scan(step, x[0], x[:0]),
        lax.scan(lambda c, _: ((c[0] * c[1], c[1]), None), (x[0], x[1]), length=3),
        lax.scan(lambda _, row: (None, row), None, x),
        lax.fori_loop(0, 3, lambda i, c: c + x[i] ** 2, x[3]),
    ]


def choices(x):
    def choose(row):
        branches = [jnp.sin, jnp.exp, lambda r: r * x[0]]
        return lax.switch((2 * row[0]).astype(int), branches, row)

    return choose(x[0]), jax.vmap(choose)(x), lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x)


def loops(x):
    def grow(row, key):
        def step(state):
            return 1.5 * state[0], random.fold_in(state[1], 1)

        row, key = lax.while_loop(lambda state: abs(state[0]).sum() < 20, step, (row, key))
        return row, random.key_data(key)

    keys = random.split(random.key(0), 4)
    return grow(x[0], keys[0]), jax.vmap(grow)(x, keys)


def randomness(x):
    def step(key, row):
        key, own = random.split(key)
        return key, (own, row * random.bernoulli(own, 0.7, row.shape) / 0.7)

    _, (keys, dropped) = lax.scan(step, random.key(3), x)
    return dropped, random.normal(keys[1], (3,)), random.permutation(keys[::-1][0], 5)


def rotary(x):
    angles = jnp.arange(4)[:, None] * 1e4 ** (-jnp.arange(3) / 3)
    a, b = x[:, ::2], x[:, 1::2]
    turned = a * jnp.cos(angles) - b * jnp.sin(angles), a * jnp.sin(angles) + b * jnp.cos(angles)
    return jnp.stack(turned, -1).reshape(x.shape)


def scatters(x, how, modes=("drop", "clip")):
    return [getattr(x.at[ROWS, 1:5], how)(x.T, mode=mode) for mode in modes]


def mutated(x):
    ref = jax.new_ref(x)
    ref[0] += 1
    return ref[...]


def each(module, names):
    """Returns a function that calls all the named ones, or skips the test if jax lacks one."""

    def call_all(*args):
        for name in names.split():
            if not hasattr(module, name):
                raise absltest.SkipTest(f"jax {jax.__version__} has no {module.__name__}.{name}")
        return [getattr(module, name)(*args) for name in names.split()]

    return call_all


# Their gradients are checked too.
SMOOTH = {
    "dot": (
        lambda a, b: lax.dot_general(a, b, (((3, 1), (0, 2)), ((0,), (3,)))),
        IMAGE,
        normal(4, 3, 5, 2),
    ),
    "products": (lambda x: (jnp.einsum("ij,kj,k", x, x, x[:, 0]), lax.dot(x, BYTES.T * 1.0)), X),
    "ragged_dot": (lambda x, w: lax.ragged_dot(x, w, np.int32([1, 0, 2])), X, normal(3, 6, 2)),
    "conv_dilated": (
        partial(
            conv,
            strides=(2, 1),
            padding=((-1, 3), (2, -1)),
            lhs_dilation=(2, 1),
            rhs_dilation=(1, 2),
        ),
        IMAGE,
        normal(3, 2, 4, 3),
    ),
    "conv_feature_groups": (partial(conv, feature_group_count=2), IMAGE, normal(2, 3, 2, 6)),
    "conv_batch_groups": (partial(conv, batch_group_count=2), IMAGE, normal(2, 3, 4, 6)),
    "conv_layout": (partial(conv, numbers=("CWNH", "OWIH", "HCWN")), IMAGE, normal(3, 2, 2, 3)),
    "conv_transposed": (
        lambda x, k: lax.conv_transpose(x, k, (2, 3), "SAME"),
        IMAGE,
        normal(3, 2, 4, 1),
    ),
    "pools": (
        lambda x: [
            pool(x, 0.0, lax.add),
            pool(x, -np.inf, lax.max),
            pool(x, np.inf, lax.min, "VALID"),
        ],
        X,
    ),
    "gathers": (
        lambda x: [
            *(jnp.take(x, ROWS, 0, mode=mode, fill_value=2) for mode in ("fill", "clip", "wrap")),
            jnp.take_along_axis(x, ROWS[None] % 4, 0),
            jax.vmap(lambda row, i: lax.dynamic_slice(row, [i], [3]))(x, ROWS[:4]),
        ],
        X,
    ),
    "scatter_sums": (
        lambda x: [scatters(x, "add"), scatters(x, "subtract"), jax.ops.segment_sum(x.T, ROWS, 4)],
        X,
    ),
    "sorts": (
        lambda x: (jnp.sort(x, 0), lax.top_k(x, 2)[0], jnp.quantile(x, UNIT, 1), jnp.median(x)),
        X,
    ),
    "moves": (
        lambda x: [
            lax.pad(x, x[0, 0], [(-1, 2, 1), (1, -3, 2)]),
            lax.reshape(x, (3, 8), (1, 0)),
            lax.dynamic_update_slice(x, x[:2, :3], (ROWS[3], ROWS[1])),
            [jnp.tril(x), jnp.roll(x, 2, 1), jnp.tile(x, (2, 1)), x[::-2], rotary(x)],
            [jnp.split(x, [1, 4], 1), jnp.unstack(x)],
        ],
        X,
    ),
    "cumulative": (
        partial(lambda x: each(lax, "cumsum cumprod cummax cummin cumlogsumexp")(x, 1, True)),
        X[:2, :3],
    ),
    "associative_scan": (
        partial(lax.associative_scan, lambda a, b: a * b + a, reverse=True),
        X[:3],
    ),
    "reductions": (lambda x: [each(jnp, "sum prod max min mean var")(x, 1), jnp.linalg.norm(x)], X),
    "activations": (
        each(
            nn,
            """celu elu gelu glu hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid mish relu
        relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus tanh""",
        ),
        X,
    ),
    "normalizers": (
        each(nn, "softmax log_softmax logsumexp logmeanexp standardize log1mexp"),
        UNIT,
    ),
    "attention": (lambda x: nn.dot_product_attention(x, x, x, is_causal=True), IMAGE[:1, :3, :2]),
    "binary": (each(jnp, "logaddexp mod fmod hypot arctan2 maximum copysign"), X, X[::-1]),
    "special": (
        each(special, "erf erfc erfinv expit logit gammaln digamma ndtr entr i0e i1e"),
        UNIT,
    ),
    "scans": (scans, X),
    "choices": (choices, X),
    "remat": (jax.checkpoint(lambda x: jnp.sin(x @ x.T)), X),
    "empty": (
        lambda x: [x.sum(0), x.T @ x, jnp.cumsum(x, 0), jnp.sort(x, 0), jnp.pad(x, 1)],
        X[:0],
    ),
    "scalar": (
        lambda x: [x.sum(), x**-2, x**0, x**11, jnp.dot(x, x), x[None], x.at[()].add(x)],
        X[0, 0],
    ),
}
OTHERS = {
    "integer_products": (
        lambda x: [
            *(lax.dot(x, x.T, preferred_element_type=t) for t in (np.int8, np.int32, np.float64)),
            conv(x[None, None], x.T[None, None], preferred_element_type=np.int32),
            lax.dot_general(x, X, (((1,), (1,)), ((), ()))),
            (x > 0) @ (x > 0).T,
        ],
        BYTES,
    ),
    "no_window_fits": (
        lambda x: [pool(x, 0.0, lax.add, "VALID"), pool(x[:0], 0.0, lax.add)],
        X[:1],
    ),
    "dilated_pool": (
        lambda x: pool(
            x, -np.inf, lax.max, ((1, 0), (2, 1)), base_dilation=(2, 1), window_dilation=(1, 2)
        ),
        X,
    ),
    "pool_of_infinities": (
        jax.grad(lambda x: pool(x, -np.inf, lax.max, ((1, 1), (1, 1))).sum()),
        X - np.inf,
    ),
    "pool_tangent": (
        lambda x: jax.jvp(lambda x: pool(x, -np.inf, lax.max), [x], [x[::-1]]),
        X.astype(np.float32),
    ),
    "fills": (lambda x: [jnp.take(v, ROWS, 0) for v in (x, x > 0, x.astype(np.int8))], X),
    "scatters": (lambda x: [scatters(x, how) for how in ("multiply", "min", "max")], X),
    "sets": (lambda x: [x.at[ROWS[:4]].set(x, mode="drop"), x[:0].at[ROWS].add(1.0)], X),
    "segments": (lambda x: each(jax.ops, "segment_max segment_min segment_prod")(x, ROWS, 5), X.T),
    "order": (
        lambda x: [
            each(jnp, "sort argsort argmax argmin max")(x),
            [jnp.argsort(x, descending=True), lax.top_k(x, 12), lax.top_k(x, 0)],
            lax.sort([x > 0, x, jnp.arange(x.size)], num_keys=2),
            [jnp.searchsorted(jnp.sort(x), x, side=side) for side in ("left", "right")],
        ],
        EDGES,
    ),
    "edges": (
        lambda x: [
            each(jnp, "nan_to_num round floor ceil trunc isfinite isnan signbit nansum")(x),
            [1 / lax.sign(x), lax.round(x), jnp.clip(x, -1, 2), lax.clamp(0.0, x, 1.0), x // 0.3],
        ],
        EDGES,
    ),
    "zeros": (lambda x: [1 / lax.max(x, -x), 1 / lax.min(x, -x)], EDGES),
    "casts": (
        lambda x: [
            x.astype(t).astype(u)
            for t in (bool, jnp.int4, jnp.uint4, np.int8, np.uint32, np.int64, np.uint64)
            for u in (t, jnp.uint4, np.int16, np.float64)
        ],
        EDGES,
    ),
    "narrow_floats": (
        lambda x: [x.astype(t).astype(np.int8) for t in formats.FORMATS if t not in formats.RARE],
        np.arange(-4.0, 4),
    ),
    "bitcasts": (
        lambda x: [lax.bitcast_convert_type(x, t) for t in (np.uint8, np.int32, np.int64)],
        X[:, :2].astype(np.float32),
    ),
    "nibbles": (each(lax, "add mul max lt bitwise_xor"), *whole(jnp.int4)),
    **{
        f"{np.dtype(dtype)}": (
            lambda x, y: [
                each(
                    lax,
                    """add sub mul div rem max shift_left shift_right_logical
                shift_right_arithmetic bitwise_and bitwise_or bitwise_xor le""",
                )(x, y),
                each(lax, "neg sign bitwise_not clz population_count cumsum cumprod")(x),
                [x // y, x % y, x**3, jnp.bitwise_xor.reduce(x), lax.reduce_max(x[:0], [0])],
            ],
            *whole(dtype),
        )
        for dtype in (np.int8, np.int32, np.uint64)
    },
    "labels": (
        lambda i: [nn.one_hot(i, 4), lax.select_n(i % 3, i, -i, 2 * i), i.all(), i.any()],
        ROWS,
    ),
    "more_special": (
        lambda x: [
            each(special, "gammainc gammaincc xlogy xlog1py")(x + 1, x),
            [special.betainc(x, x + 1, x), special.polygamma(2, x), lax.zeta(x + 1, x)],
        ],
        UNIT,
    ),
    # Functions that some versions of jax lack have a case each, so that a skip hides no other.
    **{
        name: (each(lax, name), np.array([-0.75, 1e-9, 0.5, 1, 3, 2.0**40 + 0.25]))
        for name in (
            *("exp2", "sinpi", "cospi", "tanpi", "asinpi", "acospi", "atanpi"),
            *("exp2m1", "log2p1", "log2", "one_minus_square"),
        )
    },
    **{name: (each(lax, name), X, X[::-1]) for name in ("atan2", "atan2pi")},
    **{name: (each(lax, name), X, -X, X) for name in ("clamp", "fma", "fmuladd")},
    "polyval": (lambda x: jnp.polyval(UNIT, x[:2]), EDGES),
    "polynomial": (lambda x: each(lax, "polynomial")(x, [1.0, 2.0, 3.0]), EDGES),
    "loops": (loops, X),
    "randomness": (randomness, X),
}
REFUSED = {
    "`reduce_window`": lambda x: pool(x, 0.0, jnp.hypot),
    "`scatter`": lambda x: x.at[ROWS].apply(jnp.sin),
    "`new_ref`": mutated,
    "`(new_ref|get)`": lambda x: mutated(x.astype(int)),
    "`ragged_dot_general`": lambda x: jax.vmap(lambda x, w, n: lax.ragged_dot(x, w, n))(
        x[None], x.T[None, None], np.int32([[4]])
    ),
    "under 8 bits": lambda x: lax.bitcast_convert_type(x.astype(np.int8), jnp.int4),
    "`io_callback`": lambda x: jax.experimental.io_callback(lambda: ROWS, ROWS),
}


def named(table):
    return [(f"_{name}", *case) for name, case in table.items()]


class RulesTest(Case):
    @parameterized.named_parameters(named(SMOOTH))
    @thorough
    def test_values_and_gradients(self, function, *args):
        # JAX's attention takes its softmax in float32.
        narrow = function is SMOOTH["attention"][0]
        self.check_with_gradient(function, *args, tolerance=1e-4 if narrow else 1e-10)

    @parameterized.named_parameters(named(OTHERS))
    @thorough(except_for=["bitcasts", "casts"])
    def test_values(self, function, *args):
        self.check(function, *args)

    @thorough
    def test_the_catalogue(self):
        floats = (op for op in catalog.elementwise() if formats.FLOAT64 in op.dtypes)
        known = [op for op in floats if op.in_formulas and not op.path]
        self.check(
            lambda *xs: [op.function(*xs[: op.arity]) for op in known], 1.7 * UNIT, UNIT[::-1]
        )

    def test_a_derivative_is_not_taken_through_bits(self):
        with self.assertRaisesRegex(UsageError, "bitcast_convert_type.*`like`"):
            true_backward_pass(reader.read(jaxprs.trace(lambda x: [jnp.ldexp(x, 2)], X)[0]), [X])
        # It copies only a sign.
        self.check_with_gradient(ops.floor_mod, X, X[::-1])

    def test_hijax_flags(self):
        with contextlib.ExitStack() as stack:
            for flag in ("jax_remat3", "jax_scan3", "jax_custom_vjp3"):
                if flag in jax.config.values:
                    stack.callback(jax.config.update, flag, jax.config.values[flag])
                    jax.config.update(flag, True)
            layer = jax.checkpoint(lambda c, row: (jnp.sin(c * row), c))
            self.check_with_gradient(lambda x: layer(x, x), X)
            try:
                self.check(lambda x: lax.scan(layer, x[0], x), X)
            except UsageError as error:
                # Newer versions make it of mutable references.
                self.assertIn("jax_scan3", str(error))

    def test_a_program_of_64_bits_runs_with_them_off(self):
        closed, _ = jaxprs.trace(lambda x: [lax.clz(x)], big := np.int64([1 << 40]))
        with jax.enable_x64(False):
            self.assertEqual(in_numpy(closed, [big]), [23])

    def test_a_product_of_integers_is_not_rounded_to_its_result_dtype(self):
        x = np.int8([127, 127, 1])
        closed, _ = jaxprs.trace(partial(lax.dot, preferred_element_type=jnp.bfloat16), x, x)
        self.assertEqual(in_numpy(closed, [x, x]), [2 * 127**2 + 1])

    @parameterized.parameters(*REFUSED)
    def test_refusals(self, name):
        closed, _ = jaxprs.trace(REFUSED[name], X)
        with self.assertRaisesRegex(UsageError, rf"{name}.*arrays_test.py:\d+\. \w+"):
            ArrayFormula.of(closed)

    @parameterized.parameters(
        (lambda x, i: x.at[i].add(1.0), 6),
        (lambda x, i: x.at[i].add(1.0, unique_indices=True), 1),
        (lambda x, i: jax.vmap(lambda row, i: row.at[i].add(1.0))(x.T, i), 1),
    )
    def test_a_scatter_is_granted_only_the_sums_that_it_can_have(self, function, terms):
        self.assertEqual(ArrayFormula.of(jaxprs.trace(function, X, ROWS)[0]).longest_sum, terms)


if __name__ == "__main__":
    absltest.main()
