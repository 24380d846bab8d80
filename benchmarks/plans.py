"""Measures a precision plan for distilgpt2: what it keeps, how long it takes, and whether it holds.

Run it from the root of the repository, as `python -m benchmarks.plans`. The budget is a third of the
KL divergence with all steps low. The plan is then tried on a text that it has not seen.
"""

import argparse
import time

import jax
import numpy as np

from benchmarks.porting.cases import GPT2
from benchmarks.porting.planting import LAYOUTS
from xla_ops import precision

# "The city of New York is one of the most important places in the world, and many people who live
# there say that they would not want to move to another"
OTHER_TOKENS = np.array([
    464, 1748, 286, 968, 1971, 318, 530, 286, 262, 749, 1593, 4113, 287, 262, 995, 11,
    290, 867, 661, 508, 2107, 612, 910, 326, 484, 561, 407, 765, 284, 1445, 284, 1194,
], np.int32)  # fmt: skip


def log_softmax(logits):
    shifted = np.asarray(logits, np.float64) - np.max(logits, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def kl_divergence(got, want):
    """The mean over positions, in nats."""
    ours, right = log_softmax(got), log_softmax(want)
    return (np.exp(right) * (right - ours)).sum(-1).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--small", action="store_true", help="a small random model, with no download"
    )
    parser.add_argument("--low", default="bfloat16")
    parser.add_argument("--layout", choices=LAYOUTS, default="loop")
    options = parser.parse_args()
    weights, tokens = GPT2.arguments(options.small, dtype="float32")
    model, runs = GPT2.planted(None, options.layout).function, []

    def metric(got, want):
        runs.append(kl_divergence(got, want))
        return runs[-1]

    wall, cpu = time.perf_counter(), time.process_time()
    plan = precision.plan(model, weights, tokens, low=options.low, metric=metric)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(plan)
    print(f"{wall:.0f} s, {cpu:.0f} s of CPU time, {len(runs)} runs")

    other = OTHER_TOKENS[: len(tokens)] % len(weights["tokens"])
    with precision.scope("highest"):
        error = kl_divergence(plan.fn(weights, other), jax.jit(model)(weights, other))
    print(f"on another text: error {error:.3g}, which is {error / plan.budget:.2f} of the budget")


if __name__ == "__main__":
    main()
