"""What does this op, or my own function, really compute on this device?

Only the names in `__all__`, here and in the modules listed there, are public.
"""

from xla_ops import ops, precision, rounded, testing
from xla_ops.backends import Backend
from xla_ops.execution.probe import probe
from xla_ops.explaining.api import explain
from xla_ops.hosts import host
from xla_ops.measuring.api import measure, reference
from xla_ops.measuring.compare import compare
from xla_ops.references.derivative import derivative
from xla_ops.workers.run import check

__all__ = [
    "Backend",
    "check",
    "compare",
    "derivative",
    "explain",
    "host",
    "measure",
    "ops",
    "precision",
    "probe",
    "reference",
    "rounded",
    "testing",
]
