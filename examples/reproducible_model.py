"""A small classifier whose outputs and gradients do not depend on the batch or on the devices."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xla_ops import rounded


def logits(weights, x):
    hidden = rounded.tanh(rounded.add(rounded.matmul(x, weights["first"]), weights["bias"]))
    return rounded.matmul(hidden, weights["second"])


@jax.jit
def predict(weights, x):
    return rounded.softmax(logits(weights, x))


@jax.jit
@jax.grad
def gradient(weights, x):
    return rounded.mean(rounded.logsumexp(logits(weights, x), axis=-1))


def bits(arrays):
    return b"".join(np.asarray(array).tobytes() for array in jax.tree.leaves(arrays))


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    rng = np.random.default_rng(0)
    shapes = {"first": (256, 32), "bias": (32,), "second": (32, 10)}
    weights = {name: rng.normal(0, 0.1, shape).astype("float32") for name, shape in shapes.items()}
    x = rng.normal(size=(64, 256)).astype("float32")

    mesh = Mesh(jax.devices("cpu"), "devices")
    by_rows = jax.device_put(x, NamedSharding(mesh, PartitionSpec("devices")))
    by_features = jax.device_put(x, NamedSharding(mesh, PartitionSpec(None, "devices")))
    together = bits(predict(weights, x))
    print("batches of 1 and 64:", bits([predict(weights, row[None]) for row in x]) == together)
    print("rows on 4 devices:", bits(predict(weights, by_rows)) == together)
    print("features on 4 devices:", bits(predict(weights, by_features)) == together)
    print("gradient on 4 devices:", bits(gradient(weights, by_rows)) == bits(gradient(weights, x)))
