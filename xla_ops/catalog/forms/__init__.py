"""The records of the structural ops, which `check` tries in many forms. See `form`."""

from xla_ops.catalog.forms import bits, collectives, control, indexing, linalg, movement, sums

OPS = (
    *movement.OPS,
    *indexing.OPS,
    *sums.OPS,
    *control.OPS,
    *bits.OPS,
    *linalg.OPS,
    *collectives.OPS,
)
