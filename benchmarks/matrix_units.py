"""Holds `precision.mma` against measured products, times it, and tabulates each unit's error."""

import argparse
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import xla_ops
from benchmarks import plain_units
from benchmarks.porting.cases import GPT2
from xla_ops import precision
from xla_ops.numbers import formats
from xla_ops.precision._units import UNITS

SIZE, TARGET = 1024, 200


def rows(path: str) -> None:
    """The file has the arrays a, b, c and d under "GPU/operand dtype/result dtype/", with a row each."""
    data, matching, total = np.load(path), 0, 0
    for key in (key.removesuffix("/a") for key in data if key.endswith("/a")):
        device, operand, result = key.split("/")
        a, b = (data[f"{key}/{part}"].astype(operand) for part in "ab")
        c, d = (data[f"{key}/{part}"].astype(result) for part in "cd")
        mma = jax.jit(partial(precision.mma, device=device))
        got = np.asarray(mma(a[:, None], b[:, :, None], c[:, None, None]))[:, 0, 0]
        same = int((formats.bits(got) == formats.bits(d)).sum())
        matching, total = matching + same, total + d.size
        print(f"{key:<32}{same:>6} of {d.size}")
    print(f"{matching:,} of {total:,} rows match bit for bit, with jax {jax.__version__}")


def seconds(function, *args, repeats: int = 3) -> float:
    jax.block_until_ready(function(*args))
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        times.append(time.perf_counter() - start)
    return min(times)


def other_model(a, b):
    """The name of another model of an H100, a function of no arguments, and how many products that makes."""
    try:
        import torch
        from mmasim.nv_ptx import WGMMA
    except ImportError:
        twin = partial(
            plain_units.mma, a[:4], b[:, :4], np.zeros((4, 4), np.float32), device="H100"
        )
        return "the slow twin", twin, 16 * SIZE
    # Its largest instruction, in which it is fastest.
    instruction = WGMMA("Hopper", "m64n256k16.f32.bf16.bf16")
    left, right = (torch.tensor(np.float32(x)).bfloat16() for x in (a[:64, :16], b[:16, :256]))
    return "mmasim", lambda: instruction(left, right, torch.zeros(64, 256)).numpy(), 64 * 256 * 16


def speed() -> None:
    a, b = np.random.default_rng(0).normal(size=(2, SIZE, SIZE)).astype(jnp.bfloat16)
    mma, c = jax.jit(partial(precision.mma, device="H100")), jnp.zeros((SIZE, SIZE))
    ours = seconds(mma, *map(jnp.asarray, (a, b)), c)
    xla = seconds(jax.jit(jnp.matmul), *map(jnp.float32, (a, b)), repeats=20)
    print(
        f"{SIZE}^3 in bfloat16: {ours:.2f} s, {ours / xla:.0f} times XLA's float32 (target: {TARGET})"
    )
    name, function, products = other_model(a, b)
    print(
        f"{seconds(function) / products * SIZE**3 / ours:,.0f} times as fast as {name} (target: 10)"
    )
    for k in (SIZE, 16 * SIZE):
        specs = [jax.ShapeDtypeStruct(shape, a.dtype) for shape in ((SIZE, k), (k, SIZE))]
        scratch = mma.lower(*specs, c).compile().memory_analysis().temp_size_in_bytes
        print(f"at k = {k:,} it needs {scratch / 2**20:.1f} MiB beside its operands and result")


def errors() -> None:
    """The RMS error over the RMS result, for 32 x 32 results of operands that are uniform in [0, 1)."""
    columns = {
        "float16": ("float16", "default"),
        "bfloat16": ("bfloat16", "default"),
        "float32": ("float32", "default"),
        "float8, fast": ("float8_e4m3fn", "default"),
        "float8, `highest`": ("float8_e4m3fn", "highest"),
    }
    print(f"| Unit | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for device in (None, *(unit.names[0] for unit in UNITS)):
        cells = []
        for dtype, mode in columns.values():
            dtype += "uz" if device == "MI300" and "8" in dtype else ""
            dot = partial(jnp.matmul, precision=mode, preferred_element_type=np.float32)
            dot, figures = precision.emulate(dot, device) if device else dot, []
            for k in (128, 4096):
                a, b = np.random.default_rng(0).random((2, 32, k)).astype(dtype)
                want = np.float64(a) @ np.float64(b).T
                error = np.linalg.norm(np.float64(jax.jit(dot)(a, b.T)) - want) / np.linalg.norm(
                    want
                )
                figures.append(f"{error:.0e}".replace("e-0", "e-") if error else "0")
            cells.append(", ".join(figures))
        print(f"| {device or 'this backend'} | {' | '.join(cells)} |", flush=True)


def model() -> None:
    """How far distilgpt2 in float32 drifts on an H100. It downloads the weights."""
    weights, tokens = GPT2.arguments(small=False, dtype="float32")
    port, start = GPT2.planted(None, "loop").function, time.perf_counter()
    print(xla_ops.explain(precision.emulate(port, "H100"), weights, tokens[:32], like=port))
    print(f"{len(tokens[:32])} tokens, in {time.perf_counter() - start:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["speed", "errors", "model"])
    parser.add_argument(
        "--rows", metavar="FILE.npz", help="measured products: see docs/precision.md"
    )
    args = parser.parse_args()
    if args.rows:
        rows(args.rows)
    for part in args.parts or ([] if args.rows else ["speed", "errors"]):
        {"speed": speed, "errors": errors, "model": model}[part]()


if __name__ == "__main__":
    main()
