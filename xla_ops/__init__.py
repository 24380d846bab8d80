"""What does this op, or my own function, really compute on this device?

Only the names in `__all__`, here and in the modules listed there, are public.
"""

from xla_ops import ops, precision, testing
from xla_ops.accuracy.api import measure, reference
from xla_ops.accuracy.derivative import derivative
from xla_ops.accuracy.probe import probe
from xla_ops.conformance.run import check

__all__ = ["check", "derivative", "measure", "ops", "precision", "probe", "reference", "testing"]
