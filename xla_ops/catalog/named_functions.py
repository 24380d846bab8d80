"""Functions of `jax.scipy.special` with one operand."""

from xla_ops.catalog.record import Op

OPS: tuple[Op, ...] = ()
