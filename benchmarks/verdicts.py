"""Counts the false alarms and the misses of `compare`, beside those of `allclose`."""

import argparse
import importlib
from collections import Counter

import jax
import numpy as np


def is_close(kernel, seed: int, tolerance: float) -> bool:
    """On one normal sample, against the formula as JAX runs it."""
    rng, family = np.random.default_rng(seed), kernel.family
    domains = family.options.get("domain", {})

    def drawn(leaf, domain):
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        values = rng.normal(size=leaf.shape)
        if domain == "probabilities":
            values = jax.nn.softmax(values)
        elif domain:
            values = rng.uniform(max(domain[0], -4), min(domain[1], domain[0] + 64), leaf.shape)
        return jax.numpy.asarray(values).astype(leaf.dtype)

    args = [
        jax.tree.map(lambda leaf, i=i: drawn(leaf, domains.get(i)), arg)
        for i, arg in enumerate(family.args)
    ]

    def results(function):
        if not family.options.get("grad"):
            return jax.tree.leaves(function(*args))
        values, pull_back = jax.vjp(function, *args)
        weights = jax.tree.map(
            lambda v: np.random.default_rng(seed).normal(size=v.shape).astype(v.dtype), values
        )
        both = jax.tree.leaves([values, pull_back(weights)])
        return [leaf for leaf in both if leaf.dtype != jax.dtypes.float0]

    pairs = zip(results(kernel.function), results(family.like), strict=True)
    return all(np.allclose(np.float64(a), np.float64(b), tolerance, tolerance) for a, b in pairs)


JUDGES = {
    "compare": lambda kernel, seed: kernel.compare(seed).verdict == "pass",
    "allclose at 1e-2": lambda kernel, seed: is_close(kernel, seed, 1e-2),
    "allclose at 1e-5": lambda kernel, seed: is_close(kernel, seed, 1e-5),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", required=True, help="a package of them, such as tests.kernels")
    parser.add_argument("sets", nargs="*", default=["common", "layers"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--unit", help="emulate this device, and leave out kernels with no product")
    parser.add_argument("--sound", action="store_true", help="leave out the faulty kernels")
    args = parser.parse_args()
    kernels = importlib.import_module(args.kernels)
    for name in args.sets:
        members = kernels.of(importlib.import_module(f"{args.kernels}.{name}"))
        members = [kernel for kernel in members if kernel.sound or not args.sound]
        if args.unit:
            members = [kernel.on_unit(args.unit) for kernel in members if kernel.has_a_product()]
        runs = [(kernel, seed) for kernel in members for seed in range(args.seeds)]
        total = Counter(kernel.sound for kernel, _ in runs)
        for judge, passes in [*JUDGES.items()][: 1 if args.unit else None]:
            wrong = [kernel for kernel, seed in runs if passes(kernel, seed) != kernel.sound]
            count = Counter(kernel.sound for kernel in wrong)
            print(
                f"{name}, {judge}: {count[True]} false alarms in {total[True]}, "
                f"{count[False]} misses in {total[False]}",
                *{kernel.name for kernel in wrong if judge == "compare"},
                flush=True,
            )


if __name__ == "__main__":
    main()
