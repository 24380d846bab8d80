"""Prints, for each small kernel of a package, the seconds of `compare` and those of JAX alone."""

import json
import sys
import time
from importlib import import_module

import jax
import numpy as np


def seconds(action, *args) -> float:
    start = time.perf_counter()
    action(*args)
    return time.perf_counter() - start


def compile_and_run(kernel) -> None:
    """What no harness can do without."""
    args = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), kernel.family.args)
    jax.block_until_ready(jax.jit(lambda *args: kernel.function(*args))(*args))


kernels = import_module(sys.argv[1]).of(import_module(f"{sys.argv[1]}.common"))
kernels[0].compare()
print(json.dumps({k.name: [seconds(k.compare), seconds(compile_and_run, k)] for k in kernels}))
