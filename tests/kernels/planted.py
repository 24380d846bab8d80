"""Functions with one numerical fault each, on the line that a trailing comment marks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl

from xla_ops import precision


def layer_norm(x, gain, bias):
    """Cancellation: a one-pass variance of data far from zero."""
    n = x.shape[-1]
    total = jnp.sum(x, axis=-1, keepdims=True)
    mean = total / n
    squares = x * x
    second = jnp.sum(squares, axis=-1, keepdims=True) / n
    variance = second - mean * mean  # fault
    scale = lax.rsqrt(variance + 1e-5)
    centred = x - mean
    normal = centred * scale
    return normal * gain + bias


def attention(q, k, v):
    """Overflow: a softmax without the shift."""
    depth = q.shape[-1]
    q = q * depth**-0.5
    scores = jnp.matmul(q, k.T, precision="highest")
    mask = jnp.tril(jnp.ones(scores.shape, bool))
    scores = jnp.where(mask, scores, -1e9)
    weights = jnp.exp(scores)  # fault
    total = weights.sum(-1, keepdims=True)
    weights = weights / total
    out = jnp.matmul(weights, v, precision="highest")
    return out


def hmm_likelihood(transition, emissions):
    """Underflow in a scan: the forward algorithm without rescaling."""
    states = transition.shape[0]
    transition = transition / transition.sum(-1, keepdims=True)
    start = jnp.full(states, 1 / states, transition.dtype)

    def step(alpha, emission):
        prior = jnp.sum(alpha[:, None] * transition, axis=0)
        alpha = prior * emission  # fault
        return alpha, None

    alpha, _ = lax.scan(step, start, emissions)
    evidence = alpha.sum()
    return jnp.log(evidence)


def pooled_energy(frames, window):
    """A bfloat16 accumulator in a scan."""
    count = frames.shape[0]
    window = window.astype(jnp.float32)
    start = jnp.zeros(frames.shape[1], frames.dtype)

    def step(total, frame):
        weighted = frame.astype(jnp.float32) * window
        energy = weighted * weighted
        total = (total + energy).astype(total.dtype)  # fault
        return total, None

    total, _ = lax.scan(step, start, frames)
    mean = total.astype(jnp.float32) / count
    return jnp.sqrt(mean).astype(frames.dtype)


def rotary(x, positions):
    """A narrow cast: positions pass through bfloat16."""
    half = x.shape[-1] // 2
    exponent = jnp.arange(half, dtype=x.dtype) / half
    frequency = 100.0**-exponent
    steps = positions.astype(jnp.bfloat16)  # fault
    angle = steps.astype(x.dtype)[:, None] * frequency
    cos = jnp.cos(angle)
    sin = jnp.sin(angle)
    left = x[:, :half] * cos - x[:, half:] * sin
    right = x[:, :half] * sin + x[:, half:] * cos
    return jnp.concatenate([left, right], axis=-1)


def gated_mlp(x, w_gate, w_up, w_down):
    """One product of three is left at the default precision."""
    power = jnp.mean(x * x, axis=-1, keepdims=True)
    normal = x * lax.rsqrt(power + 1e-6)
    gate = jnp.dot(normal, w_gate, precision="highest")
    up = jnp.dot(normal, w_up)  # fault
    gate = jax.nn.silu(gate)
    hidden = gate * up
    down = jnp.dot(hidden, w_down, precision="highest")
    down = 0.5 * down
    out = x + down
    return out


def contrastive_loss(points, labels):
    """A NaN in the gradient: the square root of a zero distance."""
    delta = points[:, None] - points[None]
    squared = jnp.sum(delta * delta, axis=-1)
    distance = jnp.sqrt(squared)  # fault
    same = labels[:, None] == labels[None]
    pull = distance**2
    gap = jnp.maximum(2.0 - distance, 0.0)
    push = gap**2
    terms = jnp.where(same, pull, push)
    loss = terms.mean()
    return loss


def softplus_regression(w, x, y):
    """Overflow in the branch that `where` drops, which only the gradient sees."""
    z = jnp.sum(x * w, axis=-1)
    large = z > 20.0
    grown = jnp.exp(z)  # fault
    smooth = jnp.log1p(grown)
    rate = jnp.where(large, z, smooth)
    residual = rate - y
    fit = jnp.mean(residual**2)
    penalty = 1e-3 * jnp.sum(w * w)
    loss = fit + penalty
    return loss


def quadratic_root(a, b, c):
    """Cancellation in one branch of a cond."""
    discriminant = b * b - 4 * a * c

    def real():
        root = jnp.sqrt(discriminant)
        numerator = root - b  # fault
        return numerator / (2 * a)

    def vertex():
        return -b / (2 * a)

    solvable = jnp.all(discriminant > 0)
    return lax.cond(solvable, real, vertex)


def exponential_decay(x, amplitude):
    """Cancellation in a while loop: the alternating series of exp(-x)."""

    def unfinished(state):
        return state[0] < 70

    def step(state):
        k, term, total = state
        term = term * -x / k
        total = total + term  # fault
        return k + 1, term, total

    one = jnp.ones_like(x)
    _, _, total = lax.while_loop(unfinished, step, (1, one, one))
    return amplitude * total


def discretise(log_rate, step, drive):
    """Cancellation under remat: exp(z) - 1 in a state-space layer."""

    @jax.checkpoint
    def hold(rate, dt):
        z = rate * dt
        decay = jnp.exp(z)
        growth = decay - 1.0  # fault
        return growth / rate

    rate = -jnp.exp(log_rate)
    dt = jax.nn.softplus(step)
    gain = hold(rate, dt)
    return gain * drive


def clip_by_norm(gradient, weight):
    """Overflow in float16: the squares of one example's gradient."""
    limit = 1.0
    weighted = gradient * weight
    squares = weighted * weighted  # fault
    total = jnp.sum(squares.astype(jnp.float32))
    norm = jnp.sqrt(total)
    ratio = limit / (norm + 1e-6)
    factor = jnp.minimum(ratio, 1.0)
    wide = weighted.astype(jnp.float32)
    clipped = wide * factor
    return clipped.astype(gradient.dtype)


def adam_update(gradient, first, second):
    """Underflow in float16: the square of a small gradient."""
    b1, b2 = 0.9, 0.999
    squared = gradient * gradient  # fault
    wide = gradient.astype(jnp.float32)
    first = b1 * first + (1 - b1) * wide
    second = b2 * second + (1 - b2) * squared.astype(jnp.float32)
    first_hat = first / (1 - b1)
    second_hat = second / (1 - b2)
    denominator = jnp.sqrt(second_hat) + 1e-8
    direction = first_hat / denominator
    return -1e-3 * direction


def saturating_gate(x, weight):
    """Cancellation in a custom backward rule."""

    @jax.custom_vjp
    def squash(z):
        return jnp.tanh(z)

    def forward(z):
        y = jnp.tanh(z)
        return y, y

    def backward(y, cotangent):
        slope = 1.0 - y * y  # fault
        return (cotangent * slope,)

    squash.defvjp(forward, backward)
    gated = squash(2.0 * x) * weight
    return gated.sum()


def focal_loss(logits, weight):
    """An infinity in a custom JVP function: the log of a saturated probability."""

    @jax.custom_jvp
    def log_miss(z):
        p = jax.nn.sigmoid(z)
        return jnp.log(1.0 - p)  # fault

    @log_miss.defjvp
    def log_miss_jvp(primals, tangents):
        slope = -jax.nn.sigmoid(primals[0])
        return log_miss(primals[0]), slope * tangents[0]

    focus = jax.nn.sigmoid(logits) ** 2
    terms = -weight * focus * log_miss(logits)
    return terms.mean(-1)


def blocked_matmul(a, b):
    """A Pallas kernel that accumulates in its bfloat16 output."""

    def kernel(a_ref, b_ref, out_ref):
        @pl.when(pl.program_id(0) == 0)
        def _():
            out_ref[...] = jnp.zeros_like(out_ref)

        part = jnp.dot(a_ref[...], b_ref[...], preferred_element_type=jnp.float32)
        out_ref[...] = (out_ref[...] + part).astype(out_ref.dtype)  # fault

    rows, columns = a.shape[0], b.shape[1]
    left = pl.BlockSpec((rows, 4), lambda k: (0, k))
    right = pl.BlockSpec((4, columns), lambda k: (k, 0))
    out = pl.BlockSpec((rows, columns), lambda k: (0, 0))
    shape = jax.ShapeDtypeStruct((rows, columns), a.dtype)
    layout = {"grid": (a.shape[1] // 4,), "in_specs": [left, right], "out_specs": out}
    return pl.pallas_call(kernel, shape, interpret=True, **layout)(a, b)


def fused_swiglu(gate, up):
    """A Pallas kernel with a stray cast to float16."""

    def kernel(gate_ref, up_ref, out_ref):
        g = gate_ref[...]
        sigmoid = jax.nn.sigmoid(g)
        active = g * sigmoid
        staged = active.astype(jnp.float16)  # fault
        out_ref[...] = staged.astype(g.dtype) * up_ref[...]

    block = pl.BlockSpec((4, gate.shape[1]), lambda i: (i, 0))
    shape = jax.ShapeDtypeStruct(gate.shape, gate.dtype)
    layout = {"grid": (gate.shape[0] // 4,), "in_specs": [block, block], "out_specs": block}
    return pl.pallas_call(kernel, shape, interpret=True, **layout)(gate, up)


def patch_embedding(index, table):
    """Only under jit: a division becomes a product with 1 / 41, which falls short of a row."""
    width = jnp.full(index.shape, 41.0, index.dtype)
    quotient = index / width  # fault
    row = jnp.floor(quotient)
    column = index - row * width
    vertical = row[:, None] * table[0]
    horizontal = column[:, None] * table[1]
    phase = vertical + horizontal
    cos = jnp.cos(phase)
    sin = jnp.sin(phase)
    return jnp.concatenate([cos, sin], axis=-1)


def mixture_posterior(x, means, prior):
    """Flushing: Gaussian densities far from every mean, then 0 / 0."""
    delta = x[:, None, :] - means[None]
    squared = jnp.sum(delta * delta, axis=-1)
    exponent = -0.5 * squared
    density = jnp.exp(exponent)  # fault
    prior = prior / prior.sum()
    joint = density * prior
    evidence = joint.sum(-1, keepdims=True)
    posterior = joint / evidence
    usage = posterior.mean(0)
    return usage


def negative_binomial(count, size, odds):
    """Cancellation between two large values of lgamma."""
    total = size + count
    rising = lax.lgamma(total) - lax.lgamma(size)  # fault
    factorial = lax.lgamma(count + 1.0)
    choose = rising - factorial
    log_miss = -jnp.log1p(odds)
    log_hit = jnp.log(odds) + log_miss
    misses = size * log_miss
    hits = count * log_hit
    log_mass = choose + misses + hits
    return -log_mass


_rng = np.random.default_rng(0)


def _normal(*shape, mean=0.0, scale=1.0, dtype=np.float32):
    return _rng.normal(mean, scale, shape).astype(dtype)


def _uniform(low, high, *shape, dtype=np.float32):
    return _rng.uniform(low, high, shape).astype(dtype)


_BF16, _F16 = jnp.bfloat16, np.float16

PLANTED = {
    "layer_norm": (jax.jit(layer_norm), (_normal(8, 64, mean=300), _normal(64), _normal(64))),
    "attention": (attention, (_normal(16, 8, scale=8), _normal(16, 8, scale=8), _normal(16, 8))),
    "hmm_likelihood": (hmm_likelihood, (_uniform(0.1, 1, 4, 4), _uniform(0.01, 0.1, 60, 4))),
    "pooled_energy": (
        pooled_energy,
        (_uniform(0.5, 1.5, 1024, 8, dtype=_BF16), _uniform(0.5, 1, 8, dtype=_BF16)),
    ),
    "rotary": (rotary, (_normal(16, 8), np.arange(300, 316, dtype=np.int32))),
    "gated_mlp": (
        precision.emulate(gated_mlp, format="bfloat16"),
        (_normal(8, 16), _normal(16, 32), _normal(16, 32), _normal(32, 16)),
    ),
    "contrastive_loss": (
        jax.grad(contrastive_loss),
        (_normal(8, 4), np.arange(8, dtype=np.int32) % 3),
    ),
    "softplus_regression": (
        jax.grad(softplus_regression),
        (_uniform(1, 2, 4), _normal(32, 4, scale=30), _uniform(0, 5, 32)),
    ),
    "quadratic_root": (
        quadratic_root,
        (_uniform(1, 2, 32), _uniform(1000, 2000, 32), _uniform(1, 2, 32)),
    ),
    "exponential_decay": (exponential_decay, (_uniform(9, 12, 16), _uniform(1, 2, 16))),
    "discretise": (discretise, (_normal(32), _uniform(-13, -11, 32), _normal(32))),
    "clip_by_norm": (
        jax.vmap(clip_by_norm),
        (_normal(4, 32, scale=300, dtype=_F16), _uniform(0.9, 1.1, 4, dtype=_F16)),
    ),
    "adam_update": (
        adam_update,
        (_normal(64, scale=5e-5, dtype=_F16), _normal(64, scale=1e-6), _uniform(0, 1e-14, 64)),
    ),
    "saturating_gate": (jax.grad(saturating_gate), (_uniform(3, 4, 32), _normal(32))),
    "focal_loss": (focal_loss, (_uniform(-5, 25, 4, 16), _uniform(0.5, 1, 16))),
    "blocked_matmul": (
        blocked_matmul,
        (_uniform(0.5, 1, 4, 2048, dtype=_BF16), _uniform(0.5, 1, 2048, 4, dtype=_BF16)),
    ),
    "fused_swiglu": (fused_swiglu, (_normal(8, 32), _normal(8, 32))),
    "patch_embedding": (
        jax.jit(patch_embedding),
        (np.arange(128, dtype=np.float32), _uniform(0.01, 0.1, 2, 4)),
    ),
    "mixture_posterior": (
        mixture_posterior,
        (_normal(8, 16, mean=4.5, scale=0.3), _normal(3, 16, scale=0.1), _uniform(0.5, 1, 3)),
    ),
    "negative_binomial": (
        jax.vmap(negative_binomial),
        (np.floor(_uniform(1, 9, 32)), np.floor(_uniform(1e5, 2e5, 32)), _uniform(1e-5, 5e-5, 32)),
    ),
}
