"""More array kernels, sound and wrong on purpose, each with its textbook formula.

A second set for `compare`, model-written and model-labelled from its docstring alone.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from tests.kernels.common import BF16, F32, Family, array, blocks, dot, fold, softmax

F16 = jnp.float16


def widened(fn, **settings):
    """`fn` computed in float32 and rounded once to its first argument's dtype."""
    return lambda *args: fn(*(a.astype(F32) for a in args), **settings).astype(args[0].dtype)


def rms_norm(x, w, eps=1e-6):
    return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


def rms_kernel(x, w, total_dtype=F32, scale=lambda m: lax.rsqrt(m + 1e-6)):
    wide = x.astype(F32)
    total = fold(jnp.add, jnp.zeros(len(x), total_dtype), (wide * wide).T.astype(total_dtype))
    return (wide * scale(total.astype(F32) / x.shape[-1])[:, None]).astype(x.dtype) * w


def rms_with_rule(center=True, rows=slice(None)):
    def backward(saved, g):
        x, w = saved
        r = lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)
        unit, scaled = x * r, g * w
        along = unit * (scaled * unit).mean(-1, keepdims=True) if center else 0
        return r * (scaled - along), (g * unit)[rows].sum(0)

    fn = jax.custom_vjp(lambda x, w: rms_norm(x, w))
    fn.defvjp(lambda x, w: (rms_norm(x, w), (x, w)), backward)
    return fn


def split_logsumexp(x, merge=lambda parts: jax.nn.logsumexp(parts, 0)):
    return merge(jax.nn.logsumexp(blocks(x, 64), -1))


def angles(x, dtype=F32, start=0):
    half = x.shape[-1] // 2
    rates = 10000.0 ** (-jnp.arange(half, dtype=F32) / half)
    positions = jnp.arange(start, start + len(x), dtype=F32)
    return (positions[:, None] * rates).astype(dtype).astype(F32)


def rope(x):
    (a, b), t = jnp.split(x, 2, -1), angles(x)
    cos, sin = jnp.cos(t), jnp.sin(t)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def rotate_half(x, **settings):
    (a, b), t = jnp.split(x, 2, -1), jnp.tile(angles(x, **settings), 2)
    return x * jnp.cos(t).astype(x.dtype) + jnp.concatenate([-b, a], -1) * jnp.sin(t).astype(
        x.dtype
    )


def swiglu(gate, up):
    return gate / (1 + jnp.exp(-gate)) * up


def group_norm(x):
    groups = x.reshape(len(x), 4, -1)
    centered = groups - groups.mean(-1, keepdims=True)
    return (centered / jnp.sqrt((centered**2).mean(-1, keepdims=True) + 1e-5)).reshape(x.shape)


def group_kernel(x, spread=lambda g: jnp.var(g, -1, keepdims=True)):
    groups = x.reshape(len(x) * 4, -1)
    return ((groups - groups.mean(-1, keepdims=True)) * lax.rsqrt(spread(groups) + 1e-5)).reshape(
        x.shape
    )


def causal_conv(x, w, mode="constant"):
    padded = jnp.pad(x, ((len(w) - 1, 0), (0, 0)), mode)
    return sum(padded[i : i + len(x)] * w[i] for i in range(len(w)))


def native_conv(x, w):
    return lax.conv_general_dilated(
        x[None],
        w[:, None],
        (1,),
        [(len(w) - 1, 0)],
        dimension_numbers=("NWC", "WIO", "NWC"),
        feature_group_count=x.shape[1],
        precision="highest",
    )[0]


def pool(x, start, op):
    return lax.reduce_window(x, start, op, (1, 4), (1, 4), "VALID")


def route(x):
    """The softmax of each row's two largest logits."""
    return softmax(lax.top_k(x, 2)[0])


def route_by_sigmoid(x):
    ordered = jnp.sort(x, -1)
    gap = ordered[:, -1] - ordered[:, -2]
    return jnp.stack([jax.nn.sigmoid(gap), jax.nn.sigmoid(-gap)], -1)


def route_by_masking(x):
    first = x.max(-1, keepdims=True)
    second = jnp.where(x == first, -jnp.inf, x).max(-1, keepdims=True)
    return softmax(jnp.concatenate([first, second], -1))


SEGMENTS = (jnp.arange(1024) ** 2 // 7 % 4).astype(jnp.int32)


def one_hot_sum(x, ids):
    return jnp.matmul(
        jax.nn.one_hot(ids, 4, dtype=x.dtype).T, x, preferred_element_type=F32
    ).astype(x.dtype)


def selected_sum(x, ids):
    return jnp.where((ids == jnp.arange(4)[:, None])[..., None], x, 0).sum(1)


def narrow_segment_sum(x, ids):
    return fold(
        lambda total, row: total.at[row[1]].add(row[0]),
        jnp.zeros((4, x.shape[1]), x.dtype),
        (x, ids),
    )


def recurrence(a, b, state_dtype=F32):
    def step(h, item):
        h = item[0] * h.astype(F32) + item[1]
        return h.astype(state_dtype), h

    return lax.scan(step, jnp.zeros(a.shape[1], state_dtype), (a, b))[1]


def parallel_recurrence(a, b):
    return lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, b))[1]


def chunked_recurrence(a, b, decay=True):
    def step(h, chunk):
        kept = jnp.cumprod(chunk[0], 0)
        out = parallel_recurrence(*chunk) + kept * h
        return out[-1] if decay else parallel_recurrence(*chunk)[-1], out

    chunks = [v.reshape(-1, 16, v.shape[1]) for v in (a, b)]
    return lax.scan(step, jnp.zeros(a.shape[1]), chunks)[1].reshape(a.shape)


def cosine(x, y):
    return (x * y).sum(-1) / jnp.sqrt(((x * x).sum(-1) + 1e-8) * ((y * y).sum(-1) + 1e-8))


def cosine_of_units(x, y):
    x, y = (v * lax.rsqrt((v * v).sum(-1, keepdims=True) + 1e-8) for v in (x, y))
    return jnp.einsum("ij,ij->i", x, y, precision="highest")


def distances(x, y):
    return ((x[:, None] - y) ** 2).sum(-1)


def distances_by_row(x, y):
    # The formula has no matrix product, so it lets no device cut an operand to TF32.
    return lax.map(lambda row: jnp.einsum("ij,ij->i", y - row, y - row, precision="highest"), x)


def distances_by_gram(x, y):
    return jnp.maximum((x * x).sum(-1)[:, None] + (y * y).sum(-1) - 2 * dot(x, y.T), 0)


CODES = (jnp.arange(16 * 256).reshape(16, 256) * 37 % 256 - 128).astype(jnp.int8)


def dequantize(codes, scales):
    return codes.astype(scales.dtype) * jnp.repeat(scales, 32, -1)


def grouped_dequantize(codes, scales):
    return (
        (codes.reshape(*scales.shape, 32).astype(F32) * scales[..., None])
        .reshape(codes.shape)
        .astype(F16)
    )


MASK = jnp.arange(512) < jnp.array([1, 7, 100, 257, 301, 400, 511, 512])[:, None]


def masked_mean(x, mask):
    return jnp.where(mask, x, 0).sum(-1) / mask.sum(-1)


def masked_kernel(x, mask, extra=0):
    return (
        jnp.sum(x.astype(F32), -1, where=mask) * (1 / (mask.sum(-1, dtype=F32) + extra))
    ).astype(x.dtype)


def kl(s, t):
    p, q = softmax(t), softmax(s)
    return (p * jnp.log(p / q)).sum(-1)


def kl_in_logs(s, t):
    log_p = jax.nn.log_softmax(t)
    return (jnp.exp(log_p) * (log_p - jax.nn.log_softmax(s))).sum(-1)


def kl_with_floor(s, t):
    p, q = softmax(t), softmax(s)
    return (p * (jnp.log(p + 1e-12) - jnp.log(q + 1e-12))).sum(-1)


def band(n, window):
    return jnp.tri(n, dtype=bool) & ~jnp.tri(n, k=-window, dtype=bool)


def windowed_attention(q, k, v):
    k, v = jnp.repeat(k, 2, 0), jnp.repeat(v, 2, 0)
    return dot(softmax(jnp.where(band(q.shape[1], 24), dot(q, k.mT) / 4, -jnp.inf)), v)


def grouped_attention(q, k, v, window=24, masked=-jnp.inf, score_dtype=F32):
    scores = (
        jnp.einsum("hgqd,hkd->hgqk", q.reshape(2, 2, *q.shape[1:]), k, preferred_element_type=F32)
        * 0.25
    )
    scores = jnp.where(band(q.shape[1], window), scores.astype(score_dtype).astype(F32), masked)
    weights = jax.nn.softmax(scores).astype(v.dtype)
    return (
        jnp.einsum("hgqk,hkd->hgqd", weights, v, preferred_element_type=F32)
        .reshape(q.shape)
        .astype(q.dtype)
    )


def silu_with_rule(slope):
    fn = jax.custom_vjp(lambda x: x * jax.nn.sigmoid(x))
    fn.defvjp(lambda x: (x * jax.nn.sigmoid(x), x), lambda x, g: (g * slope(x),))
    return fn


def silu_slope(x):
    return jax.nn.sigmoid(x) * (1 + x * jax.nn.sigmoid(-x))


FAMILIES = {
    "rms_norm": Family(
        rms_norm,
        (array((8, 512), BF16), array((512,), BF16)),
        {"rounded once": widened(rms_norm), "rounded before the weight": rms_kernel},
        {
            "bfloat16 total": partial(rms_kernel, total_dtype=BF16),
            "epsilon outside the root": partial(
                rms_kernel, scale=lambda m: 1 / (jnp.sqrt(m) + 1e-6)
            ),
            "epsilon of 1e-5": widened(rms_norm, eps=1e-5),
        },
    ),
    "rms_norm gradient": Family(
        rms_norm,
        (array((16, 128), F32), array((128,), F32)),
        {"fused rule": rms_with_rule()},
        {
            "no projection": rms_with_rule(center=False),
            "last row left out": rms_with_rule(rows=slice(-1)),
        },
        {"grad": True},
    ),
    "logsumexp": Family(
        lambda x: jnp.log(jnp.exp(x).sum(-1)),
        (array((8, 256), F32),),
        {"split": split_logsumexp, "pairwise": lambda x: fold(jnp.logaddexp, x[:, 0], x.T[1:])},
        {
            "unshifted merge": partial(
                split_logsumexp, merge=lambda parts: jnp.log(jnp.exp(parts).sum(0))
            ),
            "one shift for all rows": lambda x: x.max() + jnp.log(jnp.exp(x - x.max()).sum(-1)),
        },
    ),
    "rope": Family(
        rope,
        (array((256, 16), BF16),),
        {"bfloat16 tables": rotate_half, "rounded once": widened(rotate_half)},
        {
            "bfloat16 angles": partial(rotate_half, dtype=BF16),
            "positions from one": partial(rotate_half, start=1),
        },
    ),
    "swiglu": Family(
        swiglu,
        (array((8, 256), F16),) * 2,
        {"silu": widened(lambda gate, up: jax.nn.silu(gate) * up)},
        {
            "clamped gate": widened(lambda gate, up: jax.nn.silu(jnp.minimum(gate, 7)) * up),
            # NaN at gate = -300, up = 300, where the answer is 0.
            "product first": lambda gate, up: gate * up * jax.nn.sigmoid(gate),
        },
    ),
    "group_norm": Family(
        group_norm,
        (array((4, 1024), F32),),
        {"two passes": group_kernel},
        {
            "sample variance": partial(
                group_kernel, spread=lambda g: jnp.var(g, -1, keepdims=True, ddof=1)
            ),
            "one pass": partial(
                group_kernel,
                spread=lambda g: jnp.maximum((g * g).mean(-1) - g.mean(-1) ** 2, 0)[:, None],
            ),
        },
    ),
    "depthwise convolution": Family(
        causal_conv,
        (array((128, 16), F16), array((4, 16), F16)),
        {"native": widened(native_conv)},
        {
            "edge padding": widened(causal_conv, mode="edge"),
            "bfloat16 weights": widened(lambda x, w: native_conv(x, w.astype(BF16).astype(F32))),
        },
    ),
    "max pool": Family(
        lambda x: x.reshape(len(x), -1, 4).max(-1),
        (array((8, 256), BF16),),
        {"window": lambda x: pool(x, -jnp.inf, lax.max)},
        {"starts from zero": lambda x: jnp.maximum(pool(x, -jnp.inf, lax.max), 0)},
    ),
    "average pool": Family(
        lambda x: x.reshape(len(x), -1, 4).mean(-1),
        (array((8, 256), F32),),
        {"window": lambda x: pool(x, 0.0, lax.add) * 0.25},
        {
            "differences of a prefix sum": lambda x: (
                jnp.diff(jnp.cumsum(x, -1)[:, 3::4], prepend=0.0) / 4
            )
        },
    ),
    "top-2 routing": Family(
        route,
        (array((128, 16), F32),),
        {"sigmoid of the gap": route_by_sigmoid},
        {
            "ties masked together": route_by_masking,
            "not renormalized": lambda x: lax.top_k(softmax(x), 2)[0],
        },
    ),
    "segment sum": Family(
        lambda x, ids: jax.ops.segment_sum(x, ids, 4),
        (array((1024, 4), BF16), SEGMENTS),
        {"selected": selected_sum, "one-hot product": one_hot_sum},
        {"bfloat16 totals": narrow_segment_sum},
    ),
    "linear recurrence": Family(
        recurrence,
        (array((128, 16), F32),) * 2,
        {"associative scan": parallel_recurrence, "chunked": chunked_recurrence},
        {
            "state lasts one chunk": partial(chunked_recurrence, decay=False),
            "float16 state": partial(recurrence, state_dtype=F16),
        },
        {"domain": {0: (0, 1)}},
    ),
    "cosine similarity": Family(
        cosine,
        (array((16, 128), F16),) * 2,
        {"unit vectors": widened(cosine_of_units)},
        {"float16 squares": cosine_of_units},
    ),
    "squared distances": Family(
        distances,
        (array((32, 64), F32),) * 2,
        {"row by row": distances_by_row},
        {"gram matrix": distances_by_gram},
    ),
    "dequantize": Family(
        dequantize,
        (CODES, array((16, 8), F16)),
        {"by group": grouped_dequantize},
        {
            "code -128 clipped": lambda codes, scales: grouped_dequantize(
                jnp.maximum(codes, -127), scales
            )
        },
    ),
    "masked mean": Family(
        masked_mean,
        (array((8, 512), F32), MASK),
        {"reciprocal count": masked_kernel},
        {"count plus 1e-4": partial(masked_kernel, extra=1e-4)},
    ),
    "kl divergence": Family(
        kl,
        (array((16, 128), F32),) * 2,
        {},
        # The first is the usual way. It keeps few digits where the two distributions nearly agree.
        {"in logarithms": kl_in_logs, "floored probabilities": kl_with_floor},
    ),
    "windowed grouped attention": Family(
        windowed_attention,
        (array((4, 48, 16), BF16), array((2, 48, 16), BF16), array((2, 48, 16), BF16)),
        {"grouped": grouped_attention},
        {
            "window one too wide": partial(grouped_attention, window=25),
            # Leaks when all of a row's scores are near or below -1e4.
            "mask of -1e4": partial(grouped_attention, masked=-1e4),
        },
    ),
    "silu gradient": Family(
        lambda x: x / (1 + jnp.exp(-x)),
        (array((8, 256), F32),),
        {"fused rule": silu_with_rule(silu_slope), "library": jax.nn.silu},
        {
            "saved in bfloat16": silu_with_rule(lambda x: silu_slope(x.astype(BF16).astype(F32))),
            "slope overflows": silu_with_rule(
                lambda x: (1 + (1 + x) * jnp.exp(-x)) / (1 + jnp.exp(-x)) ** 2
            ),
        },
        {"grad": True},
    ),
}
