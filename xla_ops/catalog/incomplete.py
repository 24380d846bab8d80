"""Functions of `jax.scipy.special` with parameters."""

from xla_ops.catalog.record import Op

OPS: tuple[Op, ...] = ()
